package relay

import (
	"net"
	"net/netip"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"
)

// The relay's connection is one of this process's own descriptors.
func TestSocketsLingerAsTheKubeletsDo(t *testing.T) {
	l, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	port := int(netip.MustParseAddrPort(l.Addr().String()).Port())
	r := startRelay(t, Config{livez: get(port, "/"), readyz: grpcPair(false, port, "").entry}, Options{})
	for _, route := range []string{livez, readyz} {
		r.call(route)
		conn, err := l.Accept()
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		from := int(netip.MustParseAddrPort(conn.RemoteAddr().String()).Port())
		if linger := lingerOf(from, port); linger == nil || *linger != (unix.Linger{Onoff: 1, Linger: 1}) {
			t.Errorf("%s: SO_LINGER is %+v", route, linger)
		}
	}
}

func lingerOf(from, to int) *unix.Linger {
	hasPort := func(address unix.Sockaddr, port int) bool {
		inet, ok := address.(*unix.SockaddrInet4)
		return ok && inet.Port == port
	}
	files, _ := os.ReadDir("/proc/self/fd")
	for _, file := range files {
		fd, _ := strconv.Atoi(file.Name())
		local, _ := unix.Getsockname(fd)
		remote, _ := unix.Getpeername(fd)
		if hasPort(local, from) && hasPort(remote, to) {
			linger, _ := unix.GetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER)
			return linger
		}
	}
	return nil
}
