// Package proxy forwards the TCP connections of one Service port to its backend,
// and injects faults into them.
//
// It imports only the standard library, because the agent that runs inside a
// container engine is built from it with no module download.
package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// A Kind is a way in which a dependency fails.
type Kind string

const (
	// None lets everything through.
	None Kind = ""
	// Down refuses new connections, and resets open ones.
	Down Kind = "down"
	// Hang accepts connections, and moves no byte. The bytes move on when the fault ends.
	Hang Kind = "hang"
	// Slow holds back the start of each reply for the fault's Delay.
	Slow Kind = "slow"
)

// A Fault is what is wrong with a Service. The zero value is no fault.
type Fault struct {
	Kind Kind
	// Delay counts only for Slow.
	Delay time.Duration
}

// String returns none, down, hang, or a form such as slow:2s.
func (f Fault) String() string {
	switch f.Kind {
	case None:
		return "none"
	case Slow:
		return "slow:" + f.Delay.String()
	default:
		return string(f.Kind)
	}
}

// A DialFunc connects to a backend.
type DialFunc func(context.Context) (net.Conn, error)

const (
	bufferSize = 64 << 10
	// acceptPause keeps a lack of file descriptors from becoming a busy loop.
	acceptPause = 20 * time.Millisecond
)

// Use counts what clients have done at a port.
type Use struct {
	// Connections have reached the backend, and Open of them still are open.
	Connections, Open int64
	// Writes counts the pieces of data that clients have sent to it.
	Writes int64
}

// Total grows whenever a client connects or sends.
func (u Use) Total() int64 { return u.Connections + u.Writes }

// Add returns the use of two ports together.
func (u Use) Add(other Use) Use {
	return Use{u.Connections + other.Connections, u.Open + other.Open, u.Writes + other.Writes}
}

// A Port is one port of a Service. It is safe for concurrent use.
type Port struct {
	address netip.AddrPort
	running sync.WaitGroup
	// These are the fields of Use.
	connections, connected, writes atomic.Int64

	mu       sync.Mutex // guards the rest
	backend  DialFunc
	fault    Fault
	closed   bool
	listener *net.TCPListener // nil while the port refuses
	changed  chan struct{}    // closed when the fault changes
	open     context.Context  // ends to reset the open connections
	resetAll context.CancelFunc
}

// NewPort returns a port with no backend, which refuses connections. It fails if
// the address is in use. Port 0 stands for a free one.
func NewPort(address netip.AddrPort) (*Port, error) {
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	bound, err := netip.ParseAddrPort(l.Addr().String())
	p := &Port{address: bound, changed: make(chan struct{})}
	p.open, p.resetAll = context.WithCancel(context.Background())
	return p, errors.Join(err, l.Close())
}

// Address returns where clients connect.
func (p *Port) Address() netip.AddrPort { return p.address }

// Use returns what clients have done so far.
func (p *Port) Use() Use { return Use{p.connections.Load(), p.connected.Load(), p.writes.Load()} }

// SetBackend says where new connections go. With nil they are refused, and open
// ones stay open, as with a Service that has no ready endpoint.
func (p *Port) SetBackend(dial DialFunc) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backend = dial
	return p.updateListener()
}

// SetFault applies the fault to open connections and to new ones.
func (p *Port) SetFault(fault Fault) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fault = fault
	err := p.updateListener()
	if fault.Kind == Down {
		p.resetAll()
		p.open, p.resetAll = context.WithCancel(context.Background())
	}
	close(p.changed)
	p.changed = make(chan struct{})
	return err
}

// Close resets the open connections, and waits until they have ended.
func (p *Port) Close() error {
	p.mu.Lock()
	p.closed = true
	err := p.updateListener()
	p.resetAll()
	p.mu.Unlock()
	p.running.Wait()
	return err
}

// updateListener closes the listener when the port must refuse. Accepting and
// then resetting would pass a check that only connects.
func (p *Port) updateListener() error {
	accepts := !p.closed && (p.fault.Kind == Hang || (p.backend != nil && p.fault.Kind != Down))
	switch l := p.listener; {
	case accepts && l == nil:
		l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(p.address))
		if err != nil {
			return err
		}
		p.listener = l
		open := p.open
		p.running.Go(func() { p.accept(open, l) })
	case !accepts && l != nil:
		p.listener = nil
		return l.Close()
	}
	return nil
}

func (p *Port) accept(ctx context.Context, l *net.TCPListener) {
	for {
		client, err := l.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(acceptPause)
		default:
			p.running.Go(func() { p.serve(ctx, client) })
		}
	}
}

func (p *Port) serve(ctx context.Context, client net.Conn) {
	p.wait(ctx, false)
	p.mu.Lock()
	dial := p.backend
	p.mu.Unlock()
	if dial == nil || ctx.Err() != nil {
		Reset(client)
		return
	}
	backend, err := dial(ctx)
	if err != nil {
		Reset(client)
		return
	}
	p.connections.Add(1)
	p.connected.Add(1)
	defer p.connected.Add(-1)
	// A reply starts with the backend's first bytes after the client has sent some.
	var replying atomic.Bool
	join(ctx, client, backend,
		func(ctx context.Context) { p.wait(ctx, false); replying.Store(false); p.writes.Add(1) },
		func(ctx context.Context) { p.wait(ctx, !replying.Swap(true)) })
}

// wait returns when the fault lets bytes move, or when ctx ends.
func (p *Port) wait(ctx context.Context, startsReply bool) {
	for ctx.Err() == nil {
		p.mu.Lock()
		fault, changed := p.fault, p.changed
		p.mu.Unlock()
		var delayed <-chan time.Time
		if fault.Kind == Slow && startsReply {
			delayed = time.After(fault.Delay)
		} else if fault.Kind != Hang {
			return
		}
		select {
		case <-delayed:
			return
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// join copies bytes both ways until both connections have ended, and closes them.
// An EOF reaches the other side as an EOF, and any failure as a reset. When ctx
// ends, both are reset. beforeB and beforeA run before anything is passed to that side.
func join(ctx context.Context, a, b net.Conn, beforeB, beforeA func(context.Context)) {
	ctx, fail := context.WithCancel(ctx)
	defer fail()
	stop := context.AfterFunc(ctx, func() { Reset(a); Reset(b) })
	// The kernel reports a reset once. If a write gets that report, the reader of
	// the same connection sees a plain EOF after the last bytes.
	var aBroken, bBroken atomic.Bool
	var copies sync.WaitGroup
	copies.Go(func() { forward(ctx, fail, b, a, &bBroken, &aBroken, beforeB) })
	forward(ctx, fail, a, b, &aBroken, &bBroken, beforeA)
	copies.Wait()
	if !stop() || aBroken.Load() || bBroken.Load() {
		Reset(a)
		Reset(b)
		return
	}
	_, _ = a.Close(), b.Close()
}

// forward copies one direction. A failed write ends only this direction, because
// the other may still have to deliver what dst sent before its reset.
func forward(ctx context.Context, fail func(), dst, src net.Conn, dstBroken, srcBroken *atomic.Bool, before func(context.Context)) {
	buffer := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buffer)
	for {
		n, err := src.Read(buffer[:])
		if before(ctx); ctx.Err() != nil {
			return
		}
		if n > 0 {
			if _, err := dst.Write(buffer[:n]); err != nil {
				dstBroken.Store(true)
				return
			}
		}
		if err == nil {
			continue
		}
		if half, ok := dst.(interface{ CloseWrite() error }); ok && errors.Is(err, io.EOF) && !srcBroken.Load() {
			_ = half.CloseWrite() // if dst is broken, the other direction finds out
		} else {
			fail()
		}
		return
	}
}

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// Reset closes the connection so that its peer reads ECONNRESET.
func Reset(conn net.Conn) {
	if tcp, ok := conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0) // fails only if it is closed already
	}
	_ = conn.Close()
}
