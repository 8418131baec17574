package agent

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// lateAnswer is the round trip to the agent beyond which a timeout may be the
// engine's doing, and so says nothing about the target.
const lateAnswer = 500 * time.Millisecond

// A conn is a non-blocking socket of the agent's.
type conn struct {
	agent         *Agent
	fd            int64
	local, remote *net.TCPAddr

	reading, writing direction
	reset            atomic.Bool // the socket's pending error, which connect took from it
	late             atomic.Bool

	// mu keeps a call from being queued after the close, when the descriptor may be another's.
	mu     sync.Mutex
	closed chan struct{}
}

// A direction is the reading or the writing half of a conn.
type direction struct {
	turn sync.Mutex // held for a whole Read or Write

	mu       sync.Mutex
	deadline time.Time
	moved    chan struct{} // closed when the deadline changes
}

func (d *direction) setDeadline(t time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.moved != nil {
		close(d.moved)
	}
	d.deadline, d.moved = t, nil
}

func (d *direction) watchDeadline() (time.Time, <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.moved == nil {
		d.moved = make(chan struct{})
	}
	return d.deadline, d.moved
}

func (d *direction) expired() bool {
	deadline, _ := d.watchDeadline()
	return !deadline.IsZero() && !time.Now().Before(deadline)
}

func (c *conn) Read(p []byte) (int, error) {
	c.reading.turn.Lock()
	defer c.reading.turn.Unlock()
	for len(p) > 0 {
		if err := c.wait(&c.reading, pollIn); err != nil {
			return 0, c.opError("read", err)
		}
		n, data, err := c.do(readRequest(sysRead, c.fd, len(p)))
		if n == 0 && c.reset.Swap(false) {
			err = syscall.ECONNRESET
		}
		switch {
		case errors.Is(err, syscall.EAGAIN):
		case err != nil:
			return 0, c.opError("read", syscallError("read", err))
		case n == 0:
			return 0, io.EOF
		default:
			return copy(p, data), nil
		}
	}
	return 0, nil
}

func (c *conn) Write(p []byte) (int, error) {
	c.writing.turn.Lock()
	defer c.writing.turn.Unlock()
	written := 0
	for written < len(p) {
		if c.writing.expired() {
			return written, c.opError("write", c.unlessLate(os.ErrDeadlineExceeded))
		}
		part := p[written:min(len(p), written+bufferSize)]
		n, _, err := c.do(request{name: sysSendto, args: [6]int64{c.fd, bufferAddress, int64(len(part)), msgNosignal}, in: part})
		written += int(n)
		switch {
		case errors.Is(err, syscall.EAGAIN):
			err = c.wait(&c.writing, pollOut)
		case errors.Is(err, syscall.EPIPE) && c.reset.Load():
			// The kubelet's request is out before the reset comes in: it fails on reading.
			return len(p), nil
		default:
			err = syscallError("write", err)
		}
		if err != nil {
			return written, c.opError("write", err)
		}
	}
	return written, nil
}

// wait returns when the socket is ready, or with the reason why it gave up.
func (c *conn) wait(d *direction, events uint16) error {
	w := c.agent.watch(c.fd, events)
	defer c.agent.unwatch(w)
	for {
		deadline, moved := d.watchDeadline()
		if d.expired() {
			// Whether the agent still answers tells whose silence this is.
			if _, _, err := c.do(request{name: sysGetpid}); err != nil {
				return err
			}
			return c.unlessLate(os.ErrDeadlineExceeded)
		}
		var expiry <-chan time.Time
		if !deadline.IsZero() {
			expiry = time.After(time.Until(deadline))
		}
		select {
		case <-w.ready:
			return nil
		case <-c.closed:
			return net.ErrClosed
		case <-c.agent.done:
			return c.agent.err
		case <-expiry:
		case <-moved:
		}
	}
}

func (c *conn) do(r request) (int64, []byte, error) {
	c.mu.Lock()
	if c.isClosed() {
		c.mu.Unlock()
		return 0, nil, net.ErrClosed
	}
	sent := c.agent.send(r)
	c.mu.Unlock()
	return c.await(sent)
}

func (c *conn) await(sent *call) (int64, []byte, error) {
	began := time.Now()
	result, out, err := c.agent.await(sent)
	if time.Since(began) > lateAnswer {
		c.late.Store(true)
	}
	return result, out, err
}

func (c *conn) unlessLate(timeout error) error {
	if c.late.Load() {
		return errLate
	}
	return timeout
}

func (c *conn) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

func (c *conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isClosed() {
		return c.opError("close", net.ErrClosed)
	}
	close(c.closed)
	c.agent.closeFD(c.fd)
	return nil
}

func (c *conn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.local, Addr: c.remote, Err: err}
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) SetDeadline(t time.Time) error {
	c.reading.setDeadline(t)
	return c.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.reading.setDeadline(t)
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.writing.setDeadline(t)
	return nil
}
