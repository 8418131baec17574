//go:build unix

package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// leastPatience is how long an attempt may take when the question is how long it takes.
const leastPatience = 10 * time.Second

type attempt struct {
	began time.Time
	probe.Result
}

func (t attempt) passed() bool   { return t.Outcome.Passed() }
func (t attempt) timedOut() bool { return errors.Is(t.Err, context.DeadlineExceeded) }
func (t attempt) held() bool     { return errors.Is(t.Err, probe.ErrOutputHeld) }
func (t attempt) end() time.Time { return t.began.Add(t.Elapsed) }

// A series is one probe's attempts, in order.
type series []attempt

func (s series) last() attempt {
	if len(s) == 0 {
		return attempt{}
	}
	return s[len(s)-1]
}

// streak counts the latest attempts that are all alike.
func (s series) streak(like func(attempt) bool) (n int) {
	for n < len(s) && like(s[len(s)-1-n]) {
		n++
	}
	return n
}

func failed(t attempt) bool  { return t.Outcome == probe.Failure }
func errored(t attempt) bool { return t.Outcome == probe.Error }

// A spell is a time in which no attempt passed.
type spell struct {
	// from and to are beginnings of attempts, since those decide what the kubelet sees.
	from, to time.Time
	// over is when the next pass came in, which may have waited for the cure; zero if none has.
	over time.Time
	last attempt
}

// outlasted reports whether the spell was not over at that time.
func (s spell) outlasted(t time.Time) bool { return s.over.IsZero() || s.over.After(t) }

func (s series) spells() (spells []spell) {
	for i, t := range s {
		inSpell := i > 0 && !s[i-1].passed()
		switch {
		case t.passed() && inSpell:
			spells[len(spells)-1].to, spells[len(spells)-1].over = t.began, t.end()
		case inSpell:
			spells[len(spells)-1].to, spells[len(spells)-1].last = t.began, t
		case !t.passed():
			spells = append(spells, spell{from: t.began, to: t.began, last: t})
		}
	}
	return spells
}

// try makes one attempt. It reports false if ctx ended, when the attempt says nothing.
func (a *actor) try(ctx context.Context, kind health.Kind, timeout time.Duration) (attempt, bool) {
	t := attempt{time.Now(), a.checks.Get(kind).Prober.Probe(ctx, timeout)}
	switch {
	case t.passed() && t.held():
		// In a cluster the pass would come no sooner than this, and perhaps never.
		t.Outcome, t.Err = probe.Failure, errors.Join(t.Err, context.DeadlineExceeded)
		t.Message = fmt.Sprintf("the command exited with 0, but a child still held its output after %s", text.Seconds(timeout))
	case t.passed():
		t.Message = ""
	}
	return t, ctx.Err() == nil
}

func (a *actor) timeout(kind health.Kind) time.Duration { return a.checks.Get(kind).Timeout }

func (a *actor) patience(kind health.Kind) time.Duration {
	return max(leastPatience, 2*a.timeout(kind))
}

// pause is the time between attempts. Commands get longer, because they run on
// the app's own share of the CPU.
func (a *actor) pause(kind health.Kind) time.Duration {
	if manifest.ProbeOf(a.spec, kind).Exec != nil {
		return 200 * time.Millisecond
	}
	return 50 * time.Millisecond
}

// poll makes attempts with the manifest's timeout until done is content, or ctx ends.
func (a *actor) poll(ctx context.Context, kind health.Kind, done func(series) bool) (seen series) {
	for {
		t, ok := a.try(ctx, kind, a.timeout(kind))
		if !ok {
			return seen
		}
		if seen = append(seen, t); done(seen) || !sleep(ctx, a.pause(kind)) {
			return seen
		}
	}
}

func (a *actor) forecast() health.Forecast { return a.plan().Forecast() }

func (a *actor) plan() health.Plan { return manifest.Plan(a.stage.original, a.spec) }

// quote gives the kubelet's words for an attempt that did not pass.
func (s *session) quote(t attempt) string {
	message := text.Shorten(strings.TrimSpace(s.hide(t.Message)), 200)
	return cmp.Or(message, fmt.Sprintf("the command exited with code %d, and printed nothing", t.Code))
}

func (s *session) lane(label string, origin time.Time, seen series) Lane {
	lane := Lane{Label: label}
	for _, t := range seen {
		shown := Attempt{At: max(t.began.Sub(origin), 0), Elapsed: t.Elapsed, Outcome: t.Outcome}
		if !t.passed() {
			shown.Message = s.quote(t)
		}
		lane.Attempts = append(lane.Attempts, shown)
	}
	return lane
}
