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
	// down, as by a container's log, and leaves room for the probes' events.
	maxQueued      = 4096
	maxQueuedLines = 256
	// maxLine is where a line of output is split, as container runtimes do.
	maxLine = 16 << 10
	// tick is how often a Sink gets to redraw, and to show what it held back.
	tick = 250 * time.Millisecond
)

// Overloaded is the reason of Sonde's own event that it cannot keep to the schedule.
const Overloaded pod.Reason = "Overloaded"

// An Entry is an event of a story, with any advice on it.
type Entry struct {
	Story *Story
	pod.Event
	Advice Advice
}

func (e Entry) severity() pod.Type {
	if e.Reason == Overloaded {
		return pod.Warning
	}
	return e.Reason.Type()
}

// hint is the advice, or else the cause that the kubelet keeps out of a hook's event.
func (e Entry) hint() string {
	if e.Advice.Quiet {
		return ""
	}
	if e.Advice.Hint == "" && e.Err != nil && e.Reason != pod.Failed {
		return brief(e.Err.Error())
	}
	return e.Advice.Hint
}

// A Sink shows entries. A Feed calls it from one goroutine.
type Sink interface {
	Event(Entry)
	// Output is given one line of a container's output, without its line break.
	Output(story *Story, container string, at time.Time, line string)
	// Flush is called when nothing is waiting, and at each tick. final is true the last time.
	Flush(final bool) error
}

type item struct {
	Entry
	advise func() Advice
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
	story     *Story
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

// Send queues an event. advise, if not nil, may block until it has the advice;
// it holds up the display, and never the pod.
func (f *Feed) Send(story *Story, e pod.Event, advise func() Advice) {
	if e.Reason == pod.Exited {
		f.mu.Lock()
		w := f.partials[partialKey{story, e.Container}]
		f.mu.Unlock()
		if w != nil {
			w.finish()
		}
	}
	f.items <- item{Entry: Entry{Story: story, Event: e}, advise: advise}
}

// Output returns a writer for the output of a container's new instance.
func (f *Feed) Output(story *Story, container string) io.Writer {
	w := &lineWriter{send: func(line string) {
		f.lines <- struct{}{}
		f.items <- item{Entry: Entry{Story: story, Event: pod.Event{Container: container, Time: time.Now()}}, line: line, isLine: true}
	}}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.partials[partialKey{story, container}] = w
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
		f.sink.Output(next.Story, next.Container, next.Time, next.line)
		<-f.lines
		return
	}
	if next.advise != nil {
		next.Advice = next.advise()
		next.Story.advise(next.Event, next.Advice)
	}
	f.sink.Event(next.Entry)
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
