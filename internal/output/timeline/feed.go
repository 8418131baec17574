package timeline

import (
	"bytes"
	"io"
	"sync"
	"time"

	"github.com/sonde/sonde/pod"
)

const (
	// maxQueued bounds the entries that wait to be shown, and maxQueuedLines the
	// part of them that is app output. An app that floods its output is slowed
	// down, so that the probes' events still find room.
	maxQueued      = 4096
	maxQueuedLines = 256
	// maxLine is where a line of output is split, as container runtimes do.
	maxLine = 16 << 10
	// tick is how often a Sink gets to redraw, and to show what it held back.
	tick = 250 * time.Millisecond
)

// Overloaded is the reason of Sonde's own event that it cannot keep to the schedule.
const Overloaded pod.Reason = "Overloaded"

// An Entry is an event of a pod, and the hint to show with it. Its Message and Hint
// are redacted.
type Entry struct {
	Pod *Pod
	pod.Event
	Hint string
}

func (e Entry) severity() pod.Type {
	if e.Reason == Overloaded {
		return pod.Warning
	}
	return e.Reason.Type()
}

// A Sink shows entries. A Feed calls it from one goroutine.
type Sink interface {
	Event(Entry)
	// Output is given one line of a container's output, without its line break.
	Output(p *Pod, container string, at time.Time, line string)
	// Flush is called when nothing is waiting, and at each tick. final is true the last time.
	Flush(final bool) error
}

type item struct {
	Entry
	hint   func() string
	line   string
	isLine bool
}

// A Feed puts events and output from many goroutines in one order.
type Feed struct {
	sink  Sink
	items chan item
	lines chan struct{}
	done  chan struct{}

	mu       sync.Mutex
	partials map[partialKey]*lineWriter
}

type partialKey struct {
	pod       *Pod
	container string
}

// NewFeed starts a feed into sink. broken is called when the sink cannot write.
func NewFeed(sink Sink, broken func()) *Feed {
	f := &Feed{
		sink: sink, items: make(chan item, maxQueued), lines: make(chan struct{}, maxQueuedLines),
		done: make(chan struct{}), partials: map[partialKey]*lineWriter{},
	}
	go f.drain(broken)
	return f
}

// Send queues an event. hint may be nil. If it blocks, it delays the display, and
// not the pod.
func (f *Feed) Send(p *Pod, e pod.Event, hint func() string) {
	if e.Reason == pod.Exited {
		f.mu.Lock()
		w := f.partials[partialKey{p, e.Container}]
		f.mu.Unlock()
		if w != nil {
			w.finish()
		}
	}
	f.items <- item{Entry: Entry{Pod: p, Event: e}, hint: hint}
}

// Output returns a writer for the output of a container's new instance.
func (f *Feed) Output(p *Pod, container string) io.Writer {
	w := &lineWriter{send: func(line string) {
		f.lines <- struct{}{}
		f.items <- item{Entry: Entry{Pod: p, Event: pod.Event{Container: container, Time: time.Now()}}, line: line, isLine: true}
	}}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.partials[partialKey{p, container}] = w
	return w
}

// Close ends the feed, once nothing sends any more. The channel closes when
// all has been shown.
func (f *Feed) Close() <-chan struct{} {
	close(f.items)
	return f.done
}

func (f *Feed) drain(broken func()) {
	defer close(f.done)
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for open := true; open; {
		select {
		case next, ok := <-f.items:
			if open = ok; ok {
				f.show(next)
			}
			if len(f.items) > 0 {
				continue
			}
		case <-ticker.C:
		}
		if f.sink.Flush(!open) != nil {
			broken()
		}
	}
}

func (f *Feed) show(next item) {
	if next.isLine {
		f.sink.Output(next.Pod, next.Container, next.Time, next.Pod.redactor.String(next.line))
		<-f.lines
		return
	}
	e := next.Entry
	e.Message = e.Pod.redactor.String(e.Message)
	if next.hint != nil {
		e.Hint = e.Pod.redactor.String(next.hint())
	}
	if e.Hint == "" && e.Err != nil && e.Reason != pod.Failed {
		e.Hint = e.Pod.brief(e.Err.Error()) // the kubelet leaves the cause out of a hook's event
	}
	f.sink.Event(e)
}

type lineWriter struct {
	send    func(line string)
	mu      sync.Mutex
	partial []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for rest := p; len(rest) > 0; {
		room := rest[:min(len(rest), maxLine-len(w.partial))]
		line, _, complete := bytes.Cut(room, []byte("\n"))
		w.partial = append(w.partial, line...)
		rest = rest[len(line):]
		if complete {
			rest = rest[1:]
		}
		if complete || len(w.partial) == maxLine {
			w.sendLocked()
		}
	}
	return len(p), nil
}

func (w *lineWriter) sendLocked() {
	w.send(string(bytes.TrimSuffix(w.partial, []byte("\r"))))
	w.partial = w.partial[:0]
}

// finish sends a last line that has no line break.
func (w *lineWriter) finish() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.partial) > 0 {
		w.sendLocked()
	}
}
