//go:build unix

package test

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/text"
)

const (
	redraw = 200 * time.Millisecond
	// heartbeat is how often a log hears of a step that goes on.
	heartbeat = 10 * time.Second
)

// A progress shows the current step: on a terminal as one line that changes, and
// elsewhere as a log.
type progress struct {
	out  io.Writer
	live bool

	mu          sync.Mutex
	now         drill.Progress
	since, told time.Time
	drawn       bool
}

func newProgress(out io.Writer) *progress {
	return &progress{out: out, live: output.IsTerminal(out)}
}

// pause clears the line until the next step, so that others can write.
func (p *progress) pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
	p.now, p.drawn = drill.Progress{}, false
}

func (p *progress) tell(news drill.Progress) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if news.Step == "" {
		p.now.News = news.News
		return
	}
	p.now, p.since = news, time.Now()
	p.show()
}

// start keeps the display fresh until the function that it returns is called.
func (p *progress) start(ctx context.Context) (stop func()) {
	unwatch := context.AfterFunc(ctx, func() { p.tell(drill.Progress{Drill: "interrupted", Step: "cleaning up"}) })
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
		p.pause()
	}
}

func (p *progress) refresh() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.now.Step != "" && (p.live || time.Since(p.told) >= heartbeat) {
		p.show()
	}
}

func (p *progress) show() {
	line := fmt.Sprintf("%s: %s", p.now.Drill, p.now.Step)
	if elapsed := time.Since(p.since); elapsed >= time.Second {
		line += fmt.Sprintf(" (%d s)", int(elapsed.Seconds()))
	}
	if p.now.News != "" {
		line += "; " + p.now.News
	}
	line, p.told = text.Clean(line), time.Now()
	if !p.live {
		fmt.Fprintln(p.out, line)
		return
	}
	// With wrapping off, a narrow terminal cuts the line, and it stays one line.
	fmt.Fprint(p.out, "\r\x1b[K\x1b[?7l", output.Palette(p.out).Dim(text.Shorten(line, max(width(p.out)-1, 40))), "\x1b[?7h")
	p.drawn = true
}

// width returns that of a terminal, or 0.
func width(w io.Writer) (columns int) {
	if file, ok := w.(*os.File); ok {
		columns, _, _ = term.GetSize(int(file.Fd())) // an error means that it is no terminal
	}
	return max(columns, 0)
}
