package puppet

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync/atomic"
)

// Ports are handed out from below the kernel's ephemeral range, where no
// outgoing connection can take one before its test does.
const (
	firstPort = 10000
	portCount = 20000
)

var portsGiven atomic.Int32

// FreePort returns a port that nothing listens on, and a new one at each call.
// Test processes that run side by side start far apart.
func FreePort() (int, error) {
	for range portCount {
		port := firstPort + (os.Getpid()*631+int(portsGiven.Add(1)))%portCount
		if l, err := net.Listen("tcp", ":"+strconv.Itoa(port)); err == nil {
			return port, l.Close()
		}
	}
	return 0, errors.New("no port is free")
}

// T is the part of testing.TB that Start needs.
type T interface {
	Helper()
	Fatal(args ...any)
	Cleanup(func())
}

// Start serves on a loopback port until the test ends, and returns the port.
func Start(t T, serve func(net.Listener) error) int {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = serve(l) // it ends with an error when l closes
	}()
	t.Cleanup(func() {
		_ = l.Close()
		<-done
	})
	return int(netip.MustParseAddrPort(l.Addr().String()).Port())
}
