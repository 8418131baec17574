package relay

import (
	"bytes"
	"errors"
	"net"
	"runtime"
	"slices"
	"sync"
)

// Limits on connections. Anything in the cluster can connect, not only the kubelet.
const (
	maxPending = 256 // connections that have not yet sent a whole request
	// A request is large if it has more than smallRequestBytes besides the stored headers.
	smallRequestBytes = 4 << 10
	maxLargeRequests  = 8
	// A header line takes about 100 bytes in memory, however short it is.
	maxHeaderLines = 100
	// receiveBuffer limits unread data, which the kernel counts towards the container's memory.
	receiveBuffer = 16 << 10
)

var errRequestTooLarge = errors.New("the request is too large")

// A limitedListener bounds the memory that callers can make the relay use.
//
// When too many connections are pending, it closes the oldest. If it stopped
// accepting instead, silent callers could keep the kubelet out.
type limitedListener struct {
	net.Listener
	smallBytes, maxLines int
	large                semaphore

	mu      sync.Mutex
	pending []*limitedConn // oldest first
}

// limit raises the limits by the size of the stored headers, which the kubelet sends too.
func limit(l net.Listener, routes map[string]*route) *limitedListener {
	limited := &limitedListener{Listener: l, smallBytes: smallRequestBytes, maxLines: maxHeaderLines, large: make(semaphore, maxLargeRequests)}
	for _, rt := range routes {
		var stored bytes.Buffer
		_ = rt.header.Write(&stored) // a Buffer does not fail
		limited.smallBytes = max(limited.smallBytes, smallRequestBytes+stored.Len())
		limited.maxLines = max(limited.maxLines, maxHeaderLines+countLines(stored.Bytes()))
	}
	return limited
}

func countLines(data []byte) int { return bytes.Count(data, []byte{'\n'}) }

func (l *limitedListener) Accept() (net.Conn, error) {
	// Let the connections that were already accepted read their requests. Otherwise
	// a burst could push out the kubelet's connection before its goroutine has run.
	runtime.Gosched()
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetReadBuffer(receiveBuffer) // without it the connection still works
	}
	c := &limitedConn{Conn: conn, listener: l}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) == maxPending {
		_ = l.pending[0].Close()
		l.pending = slices.Delete(l.pending, 0, 1)
	}
	l.pending = append(l.pending, c)
	return c, nil
}

// A limitedConn carries one request, and fails a read that makes it too large.
type limitedConn struct {
	net.Conn
	listener *limitedListener

	// The listener's mutex guards these.
	bytes, lines    int
	large, complete bool
}

func (c *limitedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.complete {
		return n, err
	}
	c.bytes, c.lines = c.bytes+n, c.lines+countLines(p[:n])
	if c.bytes > l.smallBytes && !c.large {
		c.large = l.large.tryAcquire()
	}
	if c.lines > l.maxLines || (c.bytes > l.smallBytes && !c.large) {
		_ = c.Close()
		return 0, errRequestTooLarge
	}
	return n, err
}

// markComplete takes the connection off the pending list.
func (c *limitedConn) markComplete() {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.complete = true
	if i := slices.Index(c.listener.pending, c); i >= 0 {
		c.listener.pending = slices.Delete(c.listener.pending, i, i+1)
	}
}

// closed gives back what the connection used of the limits. It is called once.
func (c *limitedConn) closed() {
	c.markComplete()
	if c.large {
		c.listener.large.release()
	}
}

// CloseWrite lets net/http deliver a 431 to a caller that is still sending.
func (c *limitedConn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}
