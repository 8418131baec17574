package timeline

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

// maxLiveLines is how many containers get a line each; more share one.
const maxLiveLines = 10

// A liveStatus is the block at the foot of a terminal. Its methods do nothing on nil.
type liveStatus struct {
	stories []*Story
	colour  text.Palette
	width   int
	shown   int // lines on the screen
	block   string
	made    time.Time
}

func (l *liveStatus) erase(w io.Writer) {
	if l != nil && l.shown > 0 {
		// The carriage return also covers the ^C that the terminal echoed.
		fmt.Fprintf(w, "\r\x1b[%dA\x1b[J", l.shown)
		l.shown = 0
	}
}

func (l *liveStatus) draw(w io.Writer) {
	if l == nil {
		return
	}
	block := l.block
	if len(l.stories) <= maxLiveLines || time.Since(l.made) >= tick {
		block, l.made = l.compose(), time.Now()
	}
	if l.shown > 0 && block == l.block {
		return
	}
	l.erase(w)
	// With wrapping off, a narrow terminal cuts a line, and the count of lines holds.
	fmt.Fprint(w, "\x1b[?7l", block, "\x1b[?7h")
	l.block, l.shown = block, strings.Count(block, "\n")
}

func (l *liveStatus) compose() string {
	var lines []string
	containers, ready := 0, 0
	for _, s := range l.stories {
		s.mu.Lock()
		containers += len(s.chapters)
		if s.ready {
			ready++
		}
		for _, c := range s.chapters {
			if containers <= maxLiveLines {
				lines = append(lines, fmt.Sprintf("%10s%-*s  %s", "", l.width, text.Clean(s.label(c.name)), l.describe(s, c)))
			}
		}
		s.mu.Unlock()
	}
	if containers > maxLiveLines {
		lines = []string{fmt.Sprintf("%10s%d of %s ready", "", ready, text.Count(len(l.stories), "pod"))}
	}
	return l.colour.Dim(strings.Repeat("─", 8)) + "\n" + strings.Join(lines, "\n") + "\n"
}

func (l *liveStatus) describe(s *Story, c *chapter) string {
	var parts []string
	switch wait := time.Until(c.backOff); {
	case s.Attached:
		parts = append(parts, "attached")
	case c.running && c.killing:
		parts = append(parts, l.colour.Warn("stopping"))
	case c.running:
		parts = append(parts, fmt.Sprintf("up %d s", int(time.Since(c.startedAt).Seconds())))
	case wait > 0 && s.final == nil:
		parts = append(parts, l.colour.Bad(fmt.Sprintf("CrashLoopBackOff, %d s left", int(wait.Seconds())+1)))
	case c.starts > 0:
		parts = append(parts, "exited")
	default:
		parts = append(parts, "waiting")
	}
	for _, kind := range health.Kinds() {
		if tale := &c.probes[kind]; tale.current && (c.running || s.Attached) {
			parts = append(parts, kind.String()+" "+l.verdict(tale))
		}
	}
	if c.starts > 1 {
		parts = append(parts, l.colour.Bad(text.Count(c.starts-1, "restart")))
	}
	return strings.Join(parts, l.colour.Dim(" · "))
}

func (l *liveStatus) verdict(t *probeTale) string {
	switch {
	case t.outcome == probe.Error:
		return l.colour.Bad("errors")
	case t.outcome.Passed() && t.streak >= t.threshold:
		return l.colour.Good("ok")
	case t.outcome.Passed():
		return l.colour.Good(fmt.Sprintf("passed %d of %d", t.streak, t.threshold))
	case t.streak > t.threshold:
		return l.colour.Bad(fmt.Sprintf("failed %d in a row", t.streak))
	}
	return l.colour.Warn(fmt.Sprintf("failed %d of %d", t.streak, t.threshold))
}
