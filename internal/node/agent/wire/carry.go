package wire

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/sonde/sonde/internal/node/proxy"
)

// writeGrace is how long an EOF waits for a write that is under way. See [sharedConn].
const writeGrace = 100 * time.Millisecond

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// Carry makes the stream's other side the user of conn: bytes, an EOF, a reset
// and a close each pass through as what they are. It closes conn before it returns.
func (s *Stream) Carry(conn net.Conn) {
	shared := &sharedConn{conn: conn, writing: make(chan struct{}, 1)}
	var receiving sync.WaitGroup
	defer receiving.Wait()
	receiving.Go(func() {
		if err := copyAll(s, shared); err != nil {
			_ = s.CloseWithError(err)
		} else {
			_ = s.CloseWrite()
		}
	})
	switch err := copyAll(shared, s); {
	case shared.writeErr != nil:
		receiving.Wait() // what arrived before the failure is still to be delivered
	case err != nil:
		proxy.Reset(conn)
	default:
		if half, ok := conn.(interface{ CloseWrite() error }); ok {
			_ = half.CloseWrite() // if conn is broken, its reader finds out
		}
		<-s.ctx.Done()
	}
	_ = conn.Close()
}

func copyAll(dst io.Writer, src io.Reader) error {
	chunk := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	_, err := io.CopyBuffer(dst, src, chunk[:])
	return err
}

// A sharedConn is read and written at the same time. The kernel reports a reset
// only once: if the write gets the report, the read gets a plain EOF. A sharedConn
// gives the reset to its reader in both cases.
type sharedConn struct {
	conn     net.Conn
	writing  chan struct{} // a lock on writeErr that can be waited for with a timeout
	writeErr error
}

func (c *sharedConn) Write(p []byte) (n int, err error) {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	n, c.writeErr = c.conn.Write(p)
	return n, c.writeErr
}

func (c *sharedConn) Read(p []byte) (int, error) {
	n, err := c.conn.Read(p)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	select {
	case c.writing <- struct{}{}:
		defer func() { <-c.writing }()
		if errors.Is(c.writeErr, syscall.ECONNRESET) {
			return n, ErrReset
		}
	case <-time.After(writeGrace): // a reset would have ended the write
	}
	return n, err
}
