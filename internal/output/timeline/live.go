package timeline

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/history"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

// maxLiveLines is how many containers get a line each; more share one.
const maxLiveLines = 10

// A liveStatus is the block at the foot of a terminal. Its methods do nothing on nil.
type liveStatus struct {
	pods   []*Pod
	colour text.Palette
	width  int
	shown  int // lines on the screen
	block  string
	made   time.Time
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
	if len(l.pods) <= maxLiveLines || time.Since(l.made) >= tick {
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
	for _, p := range l.pods {
		state := p.Snapshot()
		containers += len(state.Containers)
		if state.Ready {
			ready++
		}
		for i := 0; i < len(state.Containers) && containers <= maxLiveLines; i++ {
			c := &state.Containers[i]
			lines = append(lines, fmt.Sprintf("%10s%-*s  %s", "", l.width, text.Clean(p.label(c.Name)), l.describe(c, p.Attached, state.Final != nil)))
		}
	}
	if containers > maxLiveLines {
		lines = []string{fmt.Sprintf("%10s%d of %s ready", "", ready, text.Count(len(l.pods), "pod"))}
	}
	return l.colour.Dim(strings.Repeat("─", 8)) + "\n" + strings.Join(lines, "\n") + "\n"
}

func (l *liveStatus) describe(c *history.Container, attached, deleted bool) string {
	var parts []string
	switch wait := time.Until(c.BackOffUntil); {
	case attached:
		parts = append(parts, "attached")
	case c.Running && c.Stopping:
		parts = append(parts, l.colour.Warn("stopping"))
	case c.Running:
		parts = append(parts, fmt.Sprintf("up %d s", int(time.Since(c.StartedAt).Seconds())))
	case wait > 0 && !deleted:
		parts = append(parts, l.colour.Bad(fmt.Sprintf("CrashLoopBackOff, %d s left", int(wait.Seconds())+1)))
	case c.Starts > 0:
		parts = append(parts, "exited")
	default:
		parts = append(parts, "waiting")
	}
	for _, kind := range health.Kinds() {
		if p := &c.Probes[kind]; p.Ran && (c.Running || attached) {
			parts = append(parts, kind.String()+" "+l.describeProbe(p))
		}
	}
	if c.Starts > 1 {
		parts = append(parts, l.colour.Bad(text.Count(c.Starts-1, "restart")))
	}
	return strings.Join(parts, l.colour.Dim(" · "))
}

func (l *liveStatus) describeProbe(p *history.Probe) string {
	switch {
	case p.Outcome == probe.Error:
		return l.colour.Bad("errors")
	case p.Outcome.Passed() && p.Streak >= p.Threshold:
		return l.colour.Good("ok")
	case p.Outcome.Passed():
		return l.colour.Good(fmt.Sprintf("passed %d of %d", p.Streak, p.Threshold))
	case p.Streak > p.Threshold:
		return l.colour.Bad(fmt.Sprintf("failed %d in a row", p.Streak))
	}
	return l.colour.Warn(fmt.Sprintf("failed %d of %d", p.Streak, p.Threshold))
}
