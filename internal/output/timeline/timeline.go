package timeline

import (
	"bufio"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/history"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

const (
	// shortStreak is the longest threshold whose every step is shown.
	shortStreak = 3
	// maxHeld is how long repeats are counted before the count is shown.
	maxHeld = 30 * time.Second
	// maxLabel is the widest that the column of names gets.
	maxLabel = 24
)

// A Timeline is a Sink for people: one line for each thing that happened, with
// repeats collapsed into a count, and on a terminal a live status below.
type Timeline struct {
	out     *bufio.Writer
	colour  text.Palette
	verbose bool
	began   time.Time
	swept   time.Time // when overdue repeats were last looked for
	width   int
	live    *liveStatus // nil unless on a terminal
	repeats map[source]*repeat
}

// A source is what can repeat itself: a probe, or with kind 0 the app's output.
type source struct {
	pod       *Pod
	container string
	kind      health.Kind
}

type repeat struct {
	key         string
	held        int
	since, last time.Time
	line        string // the latest that was held back
}

// NewTimeline returns a sink for the pods. verbose collapses nothing.
func NewTimeline(w io.Writer, pods []*Pod, verbose bool) *Timeline {
	t := &Timeline{out: bufio.NewWriter(w), colour: output.Palette(w), verbose: verbose, began: time.Now(), repeats: map[source]*repeat{}}
	for _, p := range pods {
		for _, c := range podspec.Containers(&p.Spec.Pod.Spec) {
			t.width = min(max(t.width, utf8.RuneCountInString(p.label(c.Name))), maxLabel)
		}
	}
	if output.IsTerminal(w) {
		t.live = &liveStatus{pods: pods, colour: t.colour, width: t.width}
	}
	return t
}

// Event implements Sink.
func (t *Timeline) Event(e Entry) {
	from := source{pod: e.Pod, container: e.Container}
	if a := e.Attempt; a != nil {
		if e.Reason == pod.Probed && a.Result.Outcome != probe.Success {
			return // the event that follows says more
		}
		from.kind = a.Kind
		decisive := a.Streak > 0 && (a.Streak == a.Threshold || (a.Streak < a.Threshold && a.Threshold <= shortStreak))
		t.printOrHold(from, e.Time, history.MessageKey(e.Message), t.attemptLine(e), decisive || e.Hint != "")
	} else if e.Reason != pod.Created || t.verbose {
		for _, kind := range [...]health.Kind{0, health.Startup, health.Liveness, health.Readiness} {
			t.release(source{e.Pod, e.Container, kind}, e.Time)
		}
		t.print(from, e.Time, t.eventLine(e))
	}
	if e.Hint != "" {
		fmt.Fprintf(t.out, "%*s%s %s\n", t.width+12, "", t.colour.Hint("hint:"), text.Clean(e.Hint))
	}
}

func (t *Timeline) attemptLine(e Entry) string {
	a := e.Attempt
	var count string
	switch {
	case a.Streak == 0:
		count = " (not counted)"
	case a.Streak > a.Threshold && !a.Result.Outcome.Passed():
		count = fmt.Sprintf(" (%d in a row)", a.Streak)
	case a.Streak <= a.Threshold && (a.Threshold > 1 || !a.Result.Outcome.Passed()):
		count = fmt.Sprintf(" (%d of %d)", a.Streak, a.Threshold)
	}
	if e.Reason == pod.Probed {
		return t.colour.Good(a.Kind.Title()+" probe passed"+count) + t.colour.Dim(" in "+text.Seconds(a.Elapsed))
	}
	what, detail, _ := strings.Cut(e.Message, ": ")
	if detail = e.Pod.brief(detail); detail == "" {
		detail = fmt.Sprintf("exit code %d", a.Result.Code)
	}
	return t.colour.Warn(what+count+":") + " " + detail
}

func (t *Timeline) eventLine(e Entry) string {
	message := e.Pod.brief(e.Message)
	switch {
	case e.Reason == pod.Ready:
		return t.colour.Good(message)
	case e.Reason == pod.NotReady:
		return t.colour.Warn("Pod is not ready")
	case e.Reason == pod.BackOff:
		return t.colour.Bad("Back-off restarting failed container " + text.Clean(e.Container) + " (CrashLoopBackOff): next start in " + text.Seconds(e.Delay))
	case e.severity() == pod.Warning, e.Cause != 0, e.Reason == pod.DeadlineExceeded:
		return t.colour.Bad(message)
	}
	return t.colour.Bold(message)
}

// Output implements Sink.
func (t *Timeline) Output(p *Pod, container string, at time.Time, line string) {
	t.printOrHold(source{pod: p, container: container}, at, line, t.colour.Dim("│ ")+cleanOutput(line, "    "), false)
}

var escapeSequence = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]`)

// cleanOutput drops an app's colours whole, and writes each of its tabs as tab.
func cleanOutput(line, tab string) string {
	if strings.Contains(line, "\x1b") {
		line = escapeSequence.ReplaceAllLiteralString(line, "")
	}
	fields := strings.Split(line, "\t")
	for i, field := range fields {
		fields[i] = text.Clean(field)
	}
	return strings.Join(fields, tab)
}

// printOrHold prints the line, or holds it back if it repeats the last one from its source.
func (t *Timeline) printOrHold(from source, at time.Time, key, line string, urgent bool) {
	r := t.repeats[from]
	if r == nil || r.key != key || t.verbose {
		t.release(from, at)
		t.repeats[from] = &repeat{key: key, since: at}
		t.print(from, at, line)
		return
	}
	r.held, r.line, r.last = r.held+1, line, at
	if urgent {
		t.showHeld(from, r, at)
	}
}

// release shows what the source has held back, and forgets it.
func (t *Timeline) release(from source, at time.Time) {
	if r := t.repeats[from]; r != nil {
		t.showHeld(from, r, at)
		delete(t.repeats, from)
	}
}

func (t *Timeline) showHeld(from source, r *repeat, at time.Time) {
	switch r.held {
	case 0:
		return
	case 1:
		t.print(from, at, r.line)
	default:
		t.print(from, at, r.line+t.colour.Dim(fmt.Sprintf(" [×%d]", r.held)))
	}
	r.held, r.since = 0, at
}

func (t *Timeline) print(from source, at time.Time, line string) {
	t.live.erase(t.out)
	label := text.Clean(from.pod.label(from.container))
	fmt.Fprintf(t.out, "%s  %-*s  %s\n", t.colour.Dim(fmt.Sprintf("%7.1fs", max(at.Sub(t.began), 0).Seconds())), t.width, label, line)
}

// Flush implements Sink.
func (t *Timeline) Flush(final bool) error {
	if now := time.Now(); final || now.Sub(t.swept) >= time.Second {
		t.swept = now
		t.showOverdue(now, final)
	}
	if final {
		t.live.erase(t.out)
	} else {
		t.live.draw(t.out)
	}
	return t.out.Flush()
}

func (t *Timeline) showOverdue(now time.Time, all bool) {
	var due []source
	for from, r := range t.repeats {
		if r.held > 0 && (all || now.Sub(r.since) >= maxHeld) {
			due = append(due, from)
		}
	}
	slices.SortFunc(due, func(a, b source) int { return t.repeats[a].last.Compare(t.repeats[b].last) })
	for _, from := range due {
		t.showHeld(from, t.repeats[from], now)
	}
}
