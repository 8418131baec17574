package wire

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
)

// A frame is its kind in one byte, the stream's ID and the payload's length in
// four bytes each, and then the payload.
type frameKind byte

const (
	frameRequest frameKind = iota // a Request in JSON, which opens the stream
	frameReply                    // a Reply in JSON
	frameData
	frameWindow // four bytes: the receiver has read that much, and takes as much again
	frameEOF    // the sender writes no more, and still reads
	frameClose  // the sender has closed the stream; after a failure, an Error in JSON
)

const (
	headerSize = 9
	maxPayload = 16 << 20
	readBuffer = 64 << 10
)

// ErrBroken is wrapped by the errors of a session that has ended.
var ErrBroken = errors.New("the stream to Sonde's agent broke")

// A Side is one end of a session. The two ends use different stream IDs.
type Side uint32

// The sides of a session.
const (
	SondeSide Side = iota
	AgentSide
)

// A Handler serves a request of the other side. The stream is closed when it returns.
type Handler func(Request, *Stream)

// A Session carries streams over one connection. It is safe for concurrent use.
type Session struct {
	conn    io.ReadWriteCloser
	handle  Handler
	queued  chan struct{} // the outbox is not empty
	done    chan struct{}
	running sync.WaitGroup

	mu      sync.Mutex // guards the rest; never held during I/O
	outbox  []byte     // bounded by the streams' windows
	streams map[uint32]*Stream
	lastID  uint32
	err     error
}

// NewSession starts a session, which owns conn.
func NewSession(conn io.ReadWriteCloser, side Side, handle Handler) *Session {
	s := &Session{
		conn: conn, handle: handle, lastID: uint32(side),
		queued: make(chan struct{}, 1), done: make(chan struct{}), streams: map[uint32]*Stream{},
	}
	s.running.Go(func() { s.Fail(s.writeFrames()) })
	s.running.Go(func() { s.Fail(s.readFrames()) })
	return s
}

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err returns why the session has ended, or nil.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// Close ends the session, and waits for its handlers.
func (s *Session) Close() {
	s.Fail(errors.New("closed"))
	s.running.Wait()
}

// Fail ends the session and all its streams.
func (s *Session) Fail(cause error) {
	s.mu.Lock()
	if s.err != nil {
		s.mu.Unlock()
		return
	}
	// The cause is not wrapped, so that its EOF or reset is not taken for the app's.
	s.err = fmt.Errorf("%w: %s", ErrBroken, cause.Error())
	streams := s.streams
	s.streams = nil
	s.mu.Unlock()
	close(s.done)
	_ = s.conn.Close()
	for _, stream := range streams {
		stream.peerClosed(s.err)
	}
}

// Open sends a request. The caller closes the stream.
func (s *Session) Open(request Request) *Stream {
	s.mu.Lock()
	s.lastID += 2
	id := s.lastID
	s.mu.Unlock()
	stream := s.add(id)
	s.send(frameRequest, id, encode(request))
	return stream
}

func (s *Session) add(id uint32) *Stream {
	stream := newStream(s, id)
	s.mu.Lock()
	err := s.err
	if err == nil {
		s.streams[id] = stream
	}
	s.mu.Unlock()
	if err != nil {
		stream.peerClosed(err)
	}
	return stream
}

func (s *Session) remove(id uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.streams, id)
}

func encode[T Request | Reply | Error](message T) []byte {
	payload, _ := json.Marshal(message) // these types cannot fail
	return payload
}

// send queues a frame, and never blocks.
func (s *Session) send(kind frameKind, id uint32, payload []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return
	}
	s.outbox = binary.BigEndian.AppendUint32(append(s.outbox, byte(kind)), id)
	s.outbox = append(binary.BigEndian.AppendUint32(s.outbox, uint32(len(payload))), payload...)
	select {
	case s.queued <- struct{}{}:
	default:
	}
}

func (s *Session) writeFrames() error {
	var frames []byte
	for {
		select {
		case <-s.done:
			return s.Err()
		case <-s.queued:
		}
		s.mu.Lock()
		frames, s.outbox = s.outbox, frames[:0]
		s.mu.Unlock()
		if len(frames) == 0 {
			continue
		}
		if _, err := s.conn.Write(frames); err != nil {
			return err
		}
	}
}

// readFrames never waits for a stream's reader, so a slow stream delays no other.
func (s *Session) readFrames() error {
	r := bufio.NewReaderSize(s.conn, readBuffer)
	var header [headerSize]byte
	var payload []byte
	for {
		if _, err := io.ReadFull(r, header[:]); err != nil {
			return err
		}
		size := int(binary.BigEndian.Uint32(header[5:]))
		if size > maxPayload {
			return fmt.Errorf("a frame has %d bytes, and the limit is %d", size, maxPayload)
		}
		if size > cap(payload) {
			payload = make([]byte, size)
		}
		if _, err := io.ReadFull(r, payload[:size]); err != nil {
			return err
		}
		if err := s.deliver(frameKind(header[0]), binary.BigEndian.Uint32(header[1:]), payload[:size]); err != nil {
			return err
		}
	}
}

func (s *Session) deliver(kind frameKind, id uint32, payload []byte) error {
	if kind == frameRequest {
		var request Request
		if err := json.Unmarshal(payload, &request); err != nil {
			return err
		}
		stream := s.add(id)
		s.running.Go(func() {
			defer stream.Close()
			s.handle(request, stream)
		})
		return nil
	}
	s.mu.Lock()
	stream := s.streams[id]
	s.mu.Unlock()
	if stream == nil {
		return nil // it was closed here while the frame was on its way
	}
	return stream.receive(kind, payload)
}
