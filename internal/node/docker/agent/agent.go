package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sonde/sonde/probe"
)

// answerLimit is how long the agent may take over a call that does not block.
const answerLimit = 30 * time.Second

// sizedByResult is the output length of a call that returns how much it wrote.
const sizedByResult = -1

var le = binary.LittleEndian

// An Agent is our end of one running agent. It is safe for concurrent use.
type Agent struct {
	arch    *Arch
	stream  io.ReadWriteCloser
	queued  chan struct{} // the outbox has something
	done    chan struct{}
	running sync.WaitGroup

	mu      sync.Mutex // guards the rest, and is never held while the stream is used
	outbox  []byte
	pending []*call // sent or in the outbox, and not answered; oldest first
	waiters map[*waiter]bool
	err     error
}

// A request is one system call.
type request struct {
	name    syscallName
	args    [6]int64
	in      []byte
	outSize int64
}

// A call is a request on its way. The fields after done are set when it closes.
type call struct {
	outSize int64
	polled  []*waiter // set for the one call that blocks
	done    chan struct{}
	result  int64
	out     []byte
	err     error
}

// New speaks to the agent whose standard input and output are stream.
func New(arch *Arch, stream io.ReadWriteCloser) *Agent {
	a := &Agent{arch: arch, stream: stream, queued: make(chan struct{}, 1), done: make(chan struct{}), waiters: map[*waiter]bool{}}
	a.running.Go(func() { a.fail(a.writeRequests()) })
	a.running.Go(func() { a.fail(a.readReplies()) })
	return a
}

// Done is closed once the agent is out of reach. From then on every method
// fails with an error that wraps [probe.ErrLocal].
func (a *Agent) Done() <-chan struct{} { return a.done }

// Close closes the stream, which ends the agent.
func (a *Agent) Close() {
	a.fail(errors.New("closed"))
	a.running.Wait()
}

func (a *Agent) fail(cause error) {
	a.mu.Lock()
	first := a.err == nil
	if first {
		// The cause is not wrapped: its EOF or reset must not pass for the target's.
		a.err = fmt.Errorf("%w: the stream to the container engine broke: %s", probe.ErrLocal, cause.Error())
		close(a.done)
	}
	a.mu.Unlock()
	if first {
		_ = a.stream.Close()
	}
}

// do makes a call that does not block, and returns its result and output.
func (a *Agent) do(r request) (int64, []byte, error) { return a.await(a.send(r)) }

// send queues a call. Calls are made in the order in which they are queued.
func (a *Agent) send(r request) *call {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.sendLocked(r)
}

func (a *Agent) sendLocked(r request) *call {
	c := &call{outSize: r.outSize, done: make(chan struct{})}
	if a.err != nil {
		return c
	}
	a.outbox = append(append(a.outbox, words(a.arch.numbers[r.name])...), words(r.args[:]...)...)
	a.outbox = append(append(a.outbox, words(int64(len(r.in)), r.outSize)...), r.in...)
	a.pending = append(a.pending, c)
	select {
	case a.queued <- struct{}{}:
	default:
	}
	return c
}

func words(values ...int64) []byte {
	b := make([]byte, 0, 8*len(values))
	for _, v := range values {
		b = le.AppendUint64(b, uint64(v))
	}
	return b
}

func (a *Agent) await(c *call) (int64, []byte, error) {
	select {
	case <-c.done:
		return c.result, c.out, c.err
	case <-time.After(answerLimit):
		a.fail(fmt.Errorf("no answer for %v", answerLimit))
	case <-a.done:
	}
	return 0, nil, a.err
}

func (a *Agent) writeRequests() error {
	for {
		select {
		case <-a.done:
			return a.err
		case <-a.queued:
		}
		a.mu.Lock()
		batch := a.outbox
		a.outbox = nil
		a.mu.Unlock()
		if _, err := a.stream.Write(batch); err != nil {
			return err
		}
	}
}

func (a *Agent) readReplies() error {
	for {
		var word [8]byte
		if _, err := io.ReadFull(a.stream, word[:]); err != nil {
			return err
		}
		a.mu.Lock()
		pending := a.pending
		a.mu.Unlock()
		if len(pending) == 0 {
			return errors.New("a reply without a request")
		}
		c := pending[0]
		if err := c.readReply(int64(le.Uint64(word[:])), a.stream); err != nil {
			return err
		}
		a.mu.Lock()
		a.pending = a.pending[1:]
		a.wakeLocked(c)
		a.mu.Unlock()
		close(c.done)
	}
}

func (c *call) readReply(result int64, stream io.Reader) error {
	size := c.outSize
	if size == sizedByResult {
		size = max(result, 0)
	}
	if size > bufferSize {
		return errors.New("a reply that is too long")
	}
	if result < 0 {
		c.err = errno(-result)
	}
	c.result, c.out = max(result, 0), make([]byte, size)
	_, err := io.ReadFull(stream, c.out)
	return err
}
