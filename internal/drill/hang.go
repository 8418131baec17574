//go:build unix

package drill

import (
	"context"
	"fmt"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
)

const (
	// takeEffect is how long a signal is given to reach every process.
	takeEffect = 100 * time.Millisecond
	// convincing is how many like outcomes in a row show how a frozen app answers.
	convincing = 2
	// thawLimit is how long an app has to recover before it is started anew.
	thawLimit = 10 * time.Second
)

// hang freezes one container at a time, and asks its liveness probe.
func (s *session) hang(ctx context.Context, open verdicts) error {
	for _, c := range s.subjects {
		r := open[c.Name]
		if r == nil {
			continue
		}
		if _, err := s.perform(ctx, open); err != nil {
			return err
		}
		a := s.stage.actor(c.Name)
		if up := &a.boot.probes[health.Liveness]; up.standing == broken && a.boot.absent == "" {
			s.neverFires(r, up.seen.last())
			r.hint(up.hint)
		} else if s.fit(a, r, passing, health.Liveness) {
			s.freeze(ctx, a, r)
		}
	}
	return nil
}

func (s *session) neverFires(r *Result, seen attempt) {
	r.fail("its liveness probe only errors, so a frozen app is never restarted: " + s.quote(seen))
	r.Computed = "the kubelet discards an error, and counts only failures"
}

func (s *session) freeze(outer context.Context, a *actor, r *Result) {
	ctx, cancel := a.during(outer)
	defer cancel()
	s.step(fmt.Sprintf("freezing container %q", a.spec.Name))
	origin := time.Now()
	// A probe that fails anyway would seem to notice the freeze.
	before := a.poll(ctx, health.Liveness, func(seen series) bool { return seen.last().passed() || len(seen) == errorsInARow })
	if s.died(a, r, "before it was frozen") {
		return
	}
	if !before.last().passed() {
		r.block("its liveness probe had stopped passing before it was frozen: " + s.quote(before.last()))
		return
	}
	frozen := Band{From: time.Since(origin), Label: "frozen"}
	during, err := s.whileFrozen(ctx, a)
	frozen.To = time.Since(origin)
	if err != nil {
		a.stage.spoilt = true
		r.block("it could not be frozen and thawed: " + err.Error())
		return
	}
	after := s.awaitThaw(ctx, a)
	r.Timeline = Timeline{Bands: []Band{frozen}, Lanes: []Lane{s.lane("liveness", origin, append(append(before, during...), after...))}}
	if len(during) == 0 {
		r.block("it ended as it was frozen")
		return
	}
	s.judgeHang(a, r, during, origin.Add(frozen.From))
	if r.Outcome == Pass {
		kill := *a.forecast().KillAfter
		blind := frozen.From + time.Duration(r.Measurements["blindSeconds"]*float64(time.Second))
		r.Timeline.Marks = []Mark{{blind + min(kill.Min, century), "earliest kill", true}, {blind + min(kill.Max, century), "latest kill", true}}
	}
}

// century keeps a sum of forecasts from overflowing.
const century = 100 * 365 * 24 * time.Hour

func (s *session) whileFrozen(ctx context.Context, a *actor) (seen series, err error) {
	box := a.stage.box
	defer func() {
		// Even a freeze that failed may have stopped some of the processes.
		thawing, cancel := context.WithTimeout(context.WithoutCancel(ctx), thawLimit)
		defer cancel()
		if thawErr := box.Thaw(thawing, a.spec.Name); err == nil && a.running() {
			err = thawErr
		}
	}()
	if err := box.Freeze(ctx, a.spec.Name); err != nil {
		return nil, err
	}
	sleep(ctx, takeEffect)
	end := time.Now().Add(s.HangFor)
	return a.poll(ctx, health.Liveness, func(seen series) bool {
		switch last := seen.last(); {
		case failed(last):
			return seen.streak(failed) >= convincing || time.Now().After(end)
		case errored(last):
			return seen.streak(errored) >= errorsInARow || time.Now().After(end)
		}
		// More connections would only fill the listen queue, which the kubelet's take far longer to do.
		return a.spec.LivenessProbe.TCPSocket != nil || time.Now().After(end)
	}), nil
}

// awaitThaw waits until the probes that passed before the freeze pass again.
func (s *session) awaitThaw(ctx context.Context, a *actor) (liveness series) {
	ctx, cancel := context.WithTimeout(ctx, thawLimit)
	defer cancel()
	for _, kind := range servingKinds(a) {
		if a.boot.probes[kind].standing != passing {
			continue
		}
		seen := a.poll(ctx, kind, func(seen series) bool { return seen.last().passed() })
		a.stage.spoilt = a.stage.spoilt || !seen.last().passed()
		if kind == health.Liveness {
			liveness = seen
		}
	}
	return liveness
}

func (s *session) judgeHang(a *actor, r *Result, seen series, frozenAt time.Time) {
	last := seen.last()
	r.Measurements["attempts"] = float64(len(seen))
	r.time("frozen", last.end().Sub(frozenAt))
	switch handler := a.spec.LivenessProbe; {
	case failed(last):
		s.noticed(a, r, seen, frozenAt)
		return
	case errored(last):
		s.neverFires(r, last)
		return
	case handler.TCPSocket != nil:
		r.hint("the kernel accepts connections for a frozen process; use httpGet or grpc, which the app itself must answer")
	case handler.Exec != nil:
		r.hint("make the command ask the app for an answer; if it checks the age of a heartbeat, raise --hang-for past that age")
	default:
		r.hint("something other than this container answers the probe; aim it at the container's own port")
	}
	r.fail("its liveness probe passes while it is frozen, so a hung app is not restarted")
	r.Measured = fmt.Sprintf("liveness still passed %s after SIGSTOP", text.Seconds(last.began.Sub(frozenAt)))
}

func (s *session) noticed(a *actor, r *Result, seen series, frozenAt time.Time) {
	failures, f := seen.streak(failed), a.forecast()
	r.pass("its liveness probe notices when it is frozen")
	r.Measured = fmt.Sprintf("%s in a row failed after SIGSTOP", text.Count(failures, "attempt"))
	since := "after it hangs"
	if failures < len(seen) {
		blind := seen[len(seen)-failures].began.Sub(frozenAt)
		r.time("blind", blind)
		r.Measured += ", from " + text.Seconds(blind) + " on"
		since = "after the probe begins to fail"
	}
	r.time("killAfter", f.KillAfter.Max)
	r.Computed = fmt.Sprintf("the kubelet decides to kill it %s %s", text.Span(*f.KillAfter), since)
	if f.RestartAfter != nil {
		r.time("restartAfter", f.RestartAfter.Max)
		r.Computed += ", and restarts it within " + text.Duration(f.RestartAfter.Max)
	}
}
