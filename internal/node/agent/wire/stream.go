package wire

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	// window is how many bytes a stream may have sent that the other side has not read.
	window = 1 << 20
	// chunkSize is the largest data frame.
	chunkSize = 64 << 10
)

// A Stream is one request, its reply, and the bytes that follow. It behaves as a
// TCP connection does: it can be half closed, closed or reset.
type Stream struct {
	session *Session
	id      uint32
	// ctx ends when either side closes the stream.
	ctx    context.Context
	cancel context.CancelFunc

	mu                          sync.Mutex    // guards the rest
	changed                     chan struct{} // if not nil, closed at the next change
	reply                       *Reply
	inbox                       bytes.Buffer
	readErr                     error // follows the inbox
	unacknowledged, credit      int
	readDeadline, writeDeadline time.Time
	closed, closedByPeer        bool
	sentEOF, resetOnClose       bool
	writeDropped                bool
}

func newStream(session *Session, id uint32) *Stream {
	s := &Stream{session: session, id: id, credit: window}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Context ends when either side closes the stream.
func (s *Stream) Context() context.Context { return s.ctx }

// update makes a change, and wakes all that wait for one.
func (s *Stream) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// waitLocked releases the lock until a change, the deadline, or stop.
func (s *Stream) waitLocked(deadline time.Time, stop <-chan struct{}) {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	changed := s.changed
	s.mu.Unlock()
	defer s.mu.Lock()
	var expiry <-chan time.Time
	if !deadline.IsZero() {
		expiry = time.After(time.Until(deadline))
	}
	select {
	case <-changed:
	case <-expiry:
	case <-stop:
	}
}

func (s *Stream) receive(kind frameKind, payload []byte) (err error) {
	switch {
	case kind == frameReply:
		reply := new(Reply)
		err = json.Unmarshal(payload, reply)
		s.update(func() { s.reply = reply })
	case kind == frameData:
		s.update(func() {
			if s.inbox.Write(payload); s.inbox.Len() > window {
				err = errors.New("a stream sent more than its window")
			}
		})
	case kind == frameWindow && len(payload) == 4:
		s.update(func() { s.credit += int(binary.BigEndian.Uint32(payload)) })
	case kind == frameEOF:
		s.update(func() { s.readErr = cmp.Or(s.readErr, io.EOF) })
	case kind == frameClose:
		var failure *Error
		if len(payload) > 0 {
			err = json.Unmarshal(payload, &failure)
		}
		s.peerClosed(cmp.Or(failure.Err(), io.EOF))
	default:
		err = fmt.Errorf("a frame of kind %d and %d bytes is not in the protocol", kind, len(payload))
	}
	return err
}

func (s *Stream) peerClosed(reason error) {
	s.update(func() { s.closedByPeer, s.readErr = true, cmp.Or(s.readErr, reason) })
	s.cancel()
}

// Reply answers the stream's request.
func (s *Stream) Reply(reply Reply) { s.session.send(frameReply, s.id, encode(reply)) }

// AwaitReply returns the answer to the stream's request. The error is the
// context's or the session's; that of the operation is in the reply.
func (s *Stream) AwaitReply(ctx context.Context) (Reply, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.reply == nil {
		if err := cmp.Or(s.readErr, ctx.Err()); err != nil {
			return Reply{}, err
		}
		s.waitLocked(time.Time{}, ctx.Done())
	}
	return *s.reply, nil
}

func expired(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

func (s *Stream) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case s.closed:
			return 0, net.ErrClosed
		case expired(s.readDeadline):
			return 0, os.ErrDeadlineExceeded
		case s.inbox.Len() > 0 || len(p) == 0:
			n, _ := s.inbox.Read(p)
			if s.unacknowledged += n; s.unacknowledged >= window/4 {
				s.session.send(frameWindow, s.id, binary.BigEndian.AppendUint32(nil, uint32(s.unacknowledged)))
				s.unacknowledged = 0
			}
			return n, nil
		case s.readErr != nil:
			return 0, s.readErr
		}
		s.waitLocked(s.readDeadline, nil)
	}
}

func (s *Stream) Write(p []byte) (written int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for written < len(p) {
		switch {
		case s.closed:
			return written, net.ErrClosed
		case expired(s.writeDeadline):
			return written, os.ErrDeadlineExceeded
		case s.closedByPeer && !s.writeDropped && s.session.Err() == nil:
			// Over a real network the first write leaves before the news of the
			// close arrives, and the next read reports it.
			s.writeDropped = true
			return len(p), nil
		case s.closedByPeer || s.sentEOF:
			return written, cmp.Or(s.session.Err(), os.NewSyscallError("write", syscall.EPIPE))
		case s.credit == 0:
			s.waitLocked(s.writeDeadline, nil)
		default:
			n := min(len(p)-written, s.credit, chunkSize)
			s.session.send(frameData, s.id, p[written:written+n])
			written, s.credit = written+n, s.credit-n
		}
	}
	return written, nil
}

// CloseWrite gives the other side an EOF.
func (s *Stream) CloseWrite() error {
	s.update(func() {
		s.sentEOF = true
		s.session.send(frameEOF, s.id, nil)
	})
	return nil
}

// SetLinger with 0 makes Close reset the stream, as it does for a TCP connection.
func (s *Stream) SetLinger(seconds int) error {
	s.update(func() { s.resetOnClose = seconds == 0 })
	return nil
}

// Close closes the stream. The other side reads what was written, and then an EOF.
func (s *Stream) Close() error { return s.CloseWithError(nil) }

// ErrReset is what a stream reads after the other side has reset it.
var ErrReset = os.NewSyscallError("read", syscall.ECONNRESET)

// CloseWithError is Close with that error in place of the EOF.
func (s *Stream) CloseWithError(failure error) (err error) {
	s.update(func() {
		if s.closed {
			err = net.ErrClosed
			return
		}
		s.closed = true
		if failure == nil && s.resetOnClose {
			failure = ErrReset
		}
		if failure != nil {
			s.session.send(frameClose, s.id, encode(*NewError(failure)))
		} else if !s.closedByPeer {
			s.session.send(frameClose, s.id, nil)
		}
	})
	s.session.remove(s.id)
	s.cancel()
	return err
}

// LocalAddr implements [net.Conn]. A stream has no address.
func (*Stream) LocalAddr() net.Addr { return &net.TCPAddr{} }

// RemoteAddr implements [net.Conn]. A stream has no address.
func (*Stream) RemoteAddr() net.Addr { return &net.TCPAddr{} }

// SetDeadline implements [net.Conn].
func (s *Stream) SetDeadline(t time.Time) error {
	s.update(func() { s.readDeadline, s.writeDeadline = t, t })
	return nil
}

// SetReadDeadline implements [net.Conn].
func (s *Stream) SetReadDeadline(t time.Time) error {
	s.update(func() { s.readDeadline = t })
	return nil
}

// SetWriteDeadline implements [net.Conn].
func (s *Stream) SetWriteDeadline(t time.Time) error {
	s.update(func() { s.writeDeadline = t })
	return nil
}
