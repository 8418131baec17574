package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/node/proxy"
	"github.com/sonde/sonde/internal/puppet"
)

// TestEndsOfAConnection holds each way through the agent to what TCP does.
func TestEndsOfAConnection(t *testing.T) {
	c, l := startChild(t, wire.Node), must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer l.Close()
	openPort := func() netip.AddrPort {
		port := netip.MustParseAddrPort(fmt.Sprint("127.0.0.1:", must(puppet.FreePort())(t)))
		check(t, c.OpenPort(port))
		return port
	}
	inside, throughSonde := openPort(), openPort()
	check(t, c.SetBackend(inside, l.Addr().String()))
	check(t, c.SetBackendHere(throughSonde, func(context.Context) (net.Conn, error) { return net.Dial("tcp", l.Addr().String()) }))

	for name, dial := range map[string]func() (net.Conn, error){
		"dial":          func() (net.Conn, error) { return c.dial(t.Context(), "tcp", l.Addr().String()) },
		"service":       func() (net.Conn, error) { return net.Dial("tcp", inside.String()) },
		"through Sonde": func() (net.Conn, error) { return net.Dial("tcp", throughSonde.String()) },
	} {
		// Each case runs with the client as the side that ends, and with the server.
		for _, swap := range []bool{false, true} {
			connect := func(t *testing.T) (a, b net.Conn) {
				a, b = must(dial())(t), must(l.Accept())(t)
				t.Cleanup(func() { _, _ = a.Close(), b.Close() })
				check(t, errors.Join(a.SetDeadline(time.Now().Add(time.Minute)), b.SetDeadline(time.Now().Add(time.Minute))))
				if swap {
					return b, a
				}
				return a, b
			}
			t.Run(fmt.Sprint(name, "/swap=", swap), func(t *testing.T) { testEnds(t, connect) })
		}
	}

	check(t, c.SetFault(throughSonde, proxy.Fault{Kind: proxy.Down}))
	check(t, c.ClosePort(inside))
	for _, port := range []netip.AddrPort{inside, throughSonde} {
		if _, err := c.Dial(t.Context(), port); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("dial: %v, want a refusal", err)
		}
	}
}

func testEnds(t *testing.T, connect func(*testing.T) (a, b net.Conn)) {
	content := make([]byte, 3<<20) // more than a stream's window
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	a, b := connect(t)
	var writing sync.WaitGroup
	writing.Go(func() {
		_, _ = a.Write(content)
		_ = a.(interface{ CloseWrite() error }).CloseWrite()
	})
	if got, err := io.ReadAll(b); !bytes.Equal(got, content) || err != nil {
		t.Errorf("read %d of %d bytes, %v", len(got), len(content), err)
	}
	writing.Wait()
	must(io.WriteString(b, "after the half close"))(t)
	check(t, b.Close())
	if got, err := io.ReadAll(a); string(got) != "after the half close" || err != nil {
		t.Errorf("read %q, %v", got, err)
	}

	a, b = connect(t)
	must(io.WriteString(a, "x"))(t)
	must(b.Read(make([]byte, 1)))(t)
	proxy.Reset(a)
	if _, err := b.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("read after a reset: %v", err)
	}

	a, b = connect(t)
	check(t, a.Close())
	var err error
	for err == nil {
		_, err = b.Write(content)
	}
	if !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("write after the other side closed: %v", err)
	}
}
