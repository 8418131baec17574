//go:build unix

package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A fixture is a port, and the listener behind it.
type fixture struct {
	*Port
	t       *testing.T
	backend net.Listener
}

func (f fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func newFixture(t *testing.T) fixture {
	f := fixture{t: t}
	var err error
	f.backend, err = net.Listen("tcp", "127.0.0.1:0")
	f.check(err)
	f.Port, err = NewPort(netip.MustParseAddrPort("127.0.0.1:0"))
	f.check(err)
	t.Cleanup(func() { f.check(errors.Join(f.Close(), f.backend.Close())) })
	f.wantRefused()
	f.check(f.SetBackend(func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", f.backend.Addr().String())
	}))
	return f
}

func (f fixture) keep(conn net.Conn, err error) *net.TCPConn {
	f.t.Helper()
	f.check(err)
	f.t.Cleanup(func() { _ = conn.Close() })
	f.check(conn.SetDeadline(time.Now().Add(time.Minute)))
	return conn.(*net.TCPConn)
}

func (f fixture) dial() *net.TCPConn { return f.keep(net.Dial("tcp", f.Address().String())) }

func (f fixture) connect() (client, server *net.TCPConn) { return f.dial(), f.keep(f.backend.Accept()) }

func (f fixture) wantRefused() {
	f.t.Helper()
	if _, err := net.Dial("tcp", f.Address().String()); !errors.Is(err, syscall.ECONNREFUSED) {
		f.t.Errorf("dial: %v, want a refusal", err)
	}
}

func (f fixture) send(conn net.Conn, message string) {
	f.t.Helper()
	_, err := io.WriteString(conn, message)
	f.check(err)
}

func (f fixture) want(conn net.Conn, message string) {
	f.t.Helper()
	got := make([]byte, len(message))
	if _, err := io.ReadFull(conn, got); string(got) != message {
		f.t.Fatalf("read %q, %v; want %q", got, err, message)
	}
}

func (f fixture) wantError(conn net.Conn, want error) {
	f.t.Helper()
	if errors.Is(want, os.ErrDeadlineExceeded) {
		f.check(conn.SetDeadline(time.Now().Add(50 * time.Millisecond)))
		defer func() { f.check(conn.SetDeadline(time.Now().Add(time.Minute))) }()
	}
	if n, err := conn.Read(make([]byte, 1)); !errors.Is(err, want) {
		f.t.Errorf("read %d bytes, %v; want %v", n, err, want)
	}
}

func TestEndsPassThrough(t *testing.T) {
	f := newFixture(t)
	client, server := f.connect()
	f.send(client, "request")
	f.check(client.CloseWrite())
	f.want(server, "request")
	f.wantError(server, io.EOF)
	f.send(server, "reply")
	f.check(server.Close())
	f.want(client, "reply")
	f.wantError(client, io.EOF)

	client, server = f.connect()
	Reset(server)
	f.wantError(client, syscall.ECONNRESET)
}

func TestNoBackendKeepsOpenConnections(t *testing.T) {
	f := newFixture(t)
	client, server := f.connect()
	f.check(f.SetBackend(nil))
	f.wantRefused()
	f.send(client, "still here")
	f.want(server, "still here")
}

func TestDown(t *testing.T) {
	f := newFixture(t)
	client, server := f.connect()
	f.send(client, "a")
	f.want(server, "a")
	f.check(f.SetFault(Fault{Kind: Down}))
	f.wantRefused()
	f.wantError(client, syscall.ECONNRESET)
	f.wantError(server, syscall.ECONNRESET)

	f.check(f.SetFault(Fault{}))
	client, server = f.connect()
	f.send(client, "again")
	f.want(server, "again")
}

func TestHangLosesNoByte(t *testing.T) {
	f := newFixture(t)
	client, server := f.connect()
	f.check(f.SetFault(Fault{Kind: Hang}))
	newer := f.dial()
	f.send(newer, "new")
	f.send(client, "up")
	f.check(server.CloseWrite())
	f.wantError(server, os.ErrDeadlineExceeded)
	f.wantError(client, os.ErrDeadlineExceeded)

	f.check(f.SetFault(Fault{}))
	f.want(server, "up")
	f.wantError(client, io.EOF)
	f.want(f.keep(f.backend.Accept()), "new")
}

func TestSlowDelaysEachReplyOnce(t *testing.T) {
	f := newFixture(t)
	client, server := f.connect()
	const delay = 30 * time.Millisecond
	f.check(f.SetFault(Fault{Slow, delay}))
	for range 2 {
		f.send(client, "?")
		f.want(server, "?")
		began := time.Now()
		f.send(server, "start")
		if f.want(client, "start"); time.Since(began) < delay {
			t.Error("the reply was not delayed")
		}
	}
	f.check(f.SetFault(Fault{Slow, time.Hour}))
	f.send(server, "rest")
	f.want(client, "rest")
}

// A backend that stops reading and then closes must not leave its client waiting.
func TestBackendThatClosesUnderAnUpload(t *testing.T) {
	f := newFixture(t)
	client, server := f.connect()
	f.check(server.Close())
	f.wantError(client, io.EOF)
	if _, err := client.Write(make([]byte, 64<<20)); !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("write: %v, want a broken connection", err)
	}
}
