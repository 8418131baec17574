//go:build unix

package test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/text"
)

const (
	redraw = 200 * time.Millisecond
	// logEvery is how often a log hears of steps that go on.
	logEvery = 15 * time.Second
)

// A progress shows what the drills are doing: on a terminal as one line that
// changes, and elsewhere as a log.
type progress struct {
	streams *cli.Streams
	live    bool

	mu     sync.Mutex
	steps  []*step
	notes  []string // that have been shown
	logged time.Time
	drawn  bool
}

// A step is what one drill is doing.
type step struct {
	workload   *workload
	drill      drill.Name
	what, news string
	since      time.Time
}

func newProgress(streams *cli.Streams) *progress {
	return &progress{streams: streams, live: output.IsTerminal(streams.Err)}
}

// aside takes the line away while others write.
func (p *progress) aside(write func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.eraseLocked()
	write()
}

func (p *progress) eraseLocked() {
	if p.drawn {
		fmt.Fprint(p.streams.Err, "\r\x1b[K")
	}
	p.drawn = false
}

func (p *progress) tell(w *workload, news drill.Progress) {
	if note := p.update(w, news); note != "" {
		p.streams.Note("%s", note)
	}
}

// update returns the news's note, unless that has been shown.
func (p *progress) update(w *workload, news drill.Progress) (note string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	ofDrill := func(s *step) bool { return s.workload == w && s.drill == news.Drill }
	switch i := slices.IndexFunc(p.steps, ofDrill); {
	case news.Done:
		p.steps = slices.DeleteFunc(p.steps, ofDrill)
	case news.Note != "":
		if note = strings.TrimPrefix(w.label+": "+news.Note, ": "); slices.Contains(p.notes, note) {
			return ""
		}
		p.notes = append(p.notes, note)
	case news.Step != "":
		next := &step{workload: w, drill: news.Drill, what: news.Step, since: time.Now()}
		p.steps = append(slices.DeleteFunc(p.steps, ofDrill), next)
		p.showLocked(next)
	case news.News != "" && i >= 0:
		p.steps[i].news = news.News
	}
	return note
}

// start keeps the display of a workload's drills fresh until the function that it returns is called.
func (p *progress) start(ctx context.Context, w *workload) (stop func()) {
	unwatch := context.AfterFunc(ctx, func() { p.tell(w, drill.Progress{Drill: "interrupted", Step: "cleaning up"}) })
	ticking, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for tick := time.Tick(redraw); ticking.Err() == nil; {
			select {
			case <-ticking.Done():
			case <-tick:
				p.refresh()
			}
		}
	})
	return func() {
		unwatch()
		cancel()
		wg.Wait()
		p.aside(func() { p.steps = slices.DeleteFunc(p.steps, func(s *step) bool { return s.workload == w }) })
	}
}

func (p *progress) refresh() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if since := time.Since(p.logged); len(p.steps) > 0 && (p.live && since >= redraw/2 || since >= logEvery) {
		p.showLocked(p.steps[len(p.steps)-1])
	}
}

func (p *progress) showLocked(s *step) {
	line := strings.TrimSpace(fmt.Sprintf("%s %s: %s", s.workload.label, s.drill, s.what))
	if elapsed := time.Since(s.since); elapsed >= time.Second {
		line += fmt.Sprintf(" (%d s)", int(elapsed.Seconds()))
	}
	if s.news != "" {
		line += "; " + s.news
	}
	out := p.streams.Err
	if p.logged = time.Now(); !p.live {
		fmt.Fprintln(out, text.Clean(line))
		return
	}
	if others := len(p.steps) - 1; others > 0 {
		line = fmt.Sprintf("[%d drills] %s", others+1, line)
	}
	// With wrapping off, a narrow terminal cuts the line, and it stays one line.
	fmt.Fprint(out, "\r\x1b[K\x1b[?7l", output.Palette(out).Dim(text.Shorten(text.Clean(line), max(output.Columns(out)-1, 40))), "\x1b[?7h")
	p.drawn = true
}
