package agent

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/sonde/sonde/probe"
)

// sockaddrSize is the size of struct sockaddr_in6, which also holds a sockaddr_in.
const sockaddrSize = 28

// Dial opens a TCP connection from the agent's network namespace. Errors, those
// of the connection included, read as those of package net do.
func (a *Agent) Dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	c := &conn{agent: a, remote: net.TCPAddrFromAddrPort(to), closed: make(chan struct{})}
	if err := c.connect(ctx, to); err != nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: c.remote, Err: err}
	}
	return c, nil
}

func (c *conn) connect(ctx context.Context, to netip.AddrPort) (err error) {
	family, address := sockaddr(to)
	if c.fd, err = c.agent.socket(ctx, family); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = c.Close()
		}
	}()
	c.agent.send(request{name: sysSetsockopt, args: [6]int64{c.fd, ipprotoTCP, tcpNodelay, bufferAddress, 4}, in: words(1)})
	connecting := c.agent.send(request{name: sysConnect, args: [6]int64{c.fd, bufferAddress, sockaddrSize}, in: address})
	naming := c.agent.send(sizedOutput(sysGetsockname, sockaddrSize, c.fd))
	w := c.agent.watch(c.fd, pollOut)
	defer c.agent.unwatch(w)

	if _, _, err := c.await(connecting); err != nil && !errors.Is(err, syscall.EINPROGRESS) {
		return syscallError("connect", err)
	}
	_, name, err := c.await(naming)
	if err != nil {
		return syscallError("getsockname", err)
	}
	c.local = net.TCPAddrFromAddrPort(parseSockaddr(name))
	if c.local.AddrPort() == to {
		// A socket can connect to itself, on a port where nothing listens.
		return syscallError("connect", syscall.ECONNREFUSED)
	}
	select {
	case occurred := <-w.ready:
		if occurred&pollErr != 0 {
			return c.connectError()
		}
		return nil
	case <-ctx.Done():
		return c.unlessLate(contextError(ctx))
	case <-c.agent.done:
		return c.agent.err
	}
}

func (a *Agent) socket(ctx context.Context, family int64) (int64, error) {
	if ctx.Err() != nil {
		return 0, contextError(ctx)
	}
	opening := a.send(request{name: sysSocket, args: [6]int64{family, sockStream | sockNonblock}})
	select {
	case <-opening.done:
		return opening.result, syscallError("socket", opening.err)
	case <-a.done:
		return 0, a.err
	case <-ctx.Done():
	}
	go func() {
		if fd, _, err := a.await(opening); err == nil {
			a.closeFD(fd)
		}
	}()
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return 0, errLate // nothing has reached the target yet
	}
	return 0, contextError(ctx)
}

func (c *conn) connectError() error {
	_, out, err := c.await(c.agent.send(sizedOutput(sysGetsockopt, 4, c.fd, solSocket, soError)))
	if err != nil {
		return syscallError("getsockopt", err)
	}
	err = errno(int64(le.Uint32(out)))
	// These come only after a handshake. The kubelet, which looks sooner than we
	// can, has a connection by then, and meets the error when it uses it.
	if errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		c.reset.Store(errors.Is(err, syscall.ECONNRESET))
		return nil
	}
	return syscallError("connect", err)
}

// sizedOutput is a call whose last arguments point to its output and to the size of that.
func sizedOutput(name syscallName, size int64, args ...int64) request {
	r := request{name: name, in: le.AppendUint32(make([]byte, size), uint32(size)), outSize: size}
	copy(r.args[:], append(args, bufferAddress, bufferAddress+size))
	return r
}

func sockaddr(to netip.AddrPort) (family int64, raw []byte) {
	raw = make([]byte, sockaddrSize)
	family, offset := afInet, 4
	if to.Addr().Is6() {
		family, offset = afInet6, 8
	}
	le.PutUint16(raw, uint16(family))
	binary.BigEndian.PutUint16(raw[2:], to.Port())
	copy(raw[offset:], to.Addr().AsSlice())
	return family, raw
}

func parseSockaddr(raw []byte) netip.AddrPort {
	addr := netip.AddrFrom4([4]byte(raw[4:]))
	if le.Uint16(raw) == afInet6 {
		addr = netip.AddrFrom16([16]byte(raw[8:]))
	}
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(raw[2:]))
}

// syscallError names the call, unless the error is not the kernel's.
func syscallError(name string, err error) error {
	if errors.Is(err, probe.ErrLocal) || errors.Is(err, net.ErrClosed) {
		return err
	}
	return os.NewSyscallError(name, err)
}

var errLate = fmt.Errorf("%w: the container engine answered too late", probe.ErrLocal)

// contextError is the error that package net gives for a context that has ended.
func contextError(ctx context.Context) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return dialTimeout{}
	}
	return ctx.Err()
}

type dialTimeout struct{}

func (dialTimeout) Error() string     { return os.ErrDeadlineExceeded.Error() }
func (dialTimeout) Timeout() bool     { return true }
func (dialTimeout) Is(err error) bool { return err == context.DeadlineExceeded }
