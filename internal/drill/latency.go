//go:build unix

package drill

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
)

// The idle part has mostRounds, or fewer if they take longer than idleFor.
const (
	leastRounds, mostRounds = 3, 20
	idleFor                 = 3 * time.Second
)

// A sample is a container's attempts, by probe.
type sample [health.Readiness + 1]series

// A survey is what the latency drill saw of one container.
type survey struct {
	idle, loaded sample
}

// latency times each probe, idle and under load. Attempts may outlast their
// timeout, so that a better one can be sized.
func (s *session) latency(ctx context.Context, open verdicts) error {
	cast, err := s.perform(ctx, open)
	if err != nil {
		return err
	}
	cast = slices.DeleteFunc(cast, func(a *actor) bool { return !s.fitToTime(a, open[a.spec.Name]) })
	if len(cast) == 0 {
		return nil
	}
	surveys := map[*actor]*survey{}
	for _, a := range cast {
		surveys[a] = &survey{}
	}
	s.step("timing the probes")
	origin := time.Now()
	each(cast, func(a *actor) {
		surveys[a].idle = a.sample(ctx, kindsOf(a.spec), func(rounds int) bool {
			return rounds >= mostRounds || (rounds >= leastRounds && time.Since(origin) > idleFor)
		})
	})
	var bands []Band
	var failure *commandError
	if s.Load != "" && ctx.Err() == nil {
		s.step("timing the probes under load, for up to " + text.Seconds(s.LoadFor))
		load := Band{From: time.Since(origin), Label: "load"}
		loading, stop := context.WithTimeout(ctx, s.LoadFor)
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			defer stop()
			failure = s.generate(loading)
			load.To = time.Since(origin)
		}()
		each(cast, func(a *actor) {
			surveys[a].loaded = a.sample(ctx, servingKinds(a), func(int) bool { return loading.Err() != nil })
		})
		<-ended
		bands = append(bands, load)
	}
	for a, seen := range surveys {
		r := open[a.spec.Name]
		r.Timeline = Timeline{Bands: bands, Marks: a.exitMark(origin)}
		s.judgeLatency(ctx, a, r, seen, origin)
		s.judgeLoad(a, r, seen, failure)
	}
	return nil
}

// fitToTime leaves a probe that never passed to the start drill, if that runs.
func (s *session) fitToTime(a *actor, r *Result) bool {
	fit := s.fit(a, r, late, health.Liveness, health.Readiness)
	if !fit && a.boot.absent == "" && s.result(Start, a.spec.Name) == nil {
		r.fail(r.Message)
	}
	return fit
}

// servingKinds are the probes that the kubelet runs once the app has started.
func servingKinds(a *actor) []health.Kind {
	return slices.DeleteFunc(kindsOf(a.spec), func(kind health.Kind) bool { return kind == health.Startup })
}

// sample takes the probes in turn, so that they do not slow one another.
func (a *actor) sample(ctx context.Context, kinds []health.Kind, enough func(rounds int) bool) (seen sample) {
	ctx, cancel := a.during(ctx)
	defer cancel()
	for rounds := 0; len(kinds) > 0 && !enough(rounds); rounds++ {
		var pause time.Duration
		for _, kind := range kinds {
			t, ok := a.try(ctx, kind, a.patience(kind))
			if !ok {
				return seen
			}
			seen[kind], pause = append(seen[kind], t), max(pause, a.pause(kind))
			if !t.passed() && t.timedOut() {
				return seen // the verdict is in, and each further attempt would take as long
			}
		}
		sleep(ctx, pause)
	}
	return seen
}

// slowest returns the time of the slowest attempt that passed.
func (s series) slowest() (most time.Duration) {
	for _, t := range s {
		if t.passed() {
			most = max(most, t.Elapsed)
		}
	}
	return most
}

func (s *session) judgeLatency(ctx context.Context, a *actor, r *Result, seen *survey, origin time.Time) {
	r.LowerBound = !a.stage.box.Traits().Image
	var figures, faults []string
	var worst time.Duration
	attempts := 0
	for _, kind := range kindsOf(a.spec) {
		all, timeout := slices.Concat(seen.idle[kind], seen.loaded[kind]), a.timeout(kind)
		lane := s.lane(kind.String(), origin, all)
		lane.Timeout = timeout
		r.Timeline.Lanes = append(r.Timeline.Lanes, lane)
		attempts += len(all)

		// The kubelet never asks a startup probe again, so it may fail by now.
		if bad := slices.DeleteFunc(slices.Clone(all), attempt.passed); len(bad) > 0 && kind != health.Startup {
			faults = append(faults, fmt.Sprintf("%d of %s did not pass: %s", len(bad), text.Count(len(all), kind.String()+" attempt"), s.quote(bad[0])))
			if a.running() {
				r.hint(s.explain(ctx, a, kind, bad[0]))
			}
		}
		slowest := all.slowest()
		if slowest == 0 {
			continue
		}
		worst = max(worst, slowest)
		r.time(kind.String()+"Slowest", slowest)
		r.time(kind.String()+"Timeout", timeout)
		figure := fmt.Sprintf("%s %s", kind, text.Seconds(seen.idle[kind].slowest()))
		if loaded := seen.loaded[kind].slowest(); loaded > 0 {
			r.time(kind.String()+"Loaded", loaded)
			figure += fmt.Sprintf(" idle and %s under load", text.Seconds(loaded))
		}
		figures = append(figures, figure)
		if slowest > timeout/2 {
			faults = append(faults, fmt.Sprintf("its %s probe takes up to %s, over half of its timeout of %s", kind, text.Seconds(slowest), text.Seconds(timeout)))
			r.suggest(longerTimeout(kind, timeout, slowest))
		}
	}
	r.time("slowest", worst)
	r.Measurements["attempts"] = float64(attempts)
	if len(figures) > 0 {
		r.Measured = fmt.Sprintf("slowest of %s: %s", text.Count(attempts, "attempt"), strings.Join(figures, ", "))
	}
	switch {
	case s.died(a, r, "while its probes were timed"):
	case len(faults) > 0:
		r.fail(strings.Join(faults, "; "))
	case s.Load == "":
		r.pass("each probe answers within half of its timeout, when idle; --load CMD adds load")
	default:
		r.pass("each probe answers within half of its timeout, idle and under load")
	}
}

// judgeLoad takes back a pass that rests on a load that was not there.
func (s *session) judgeLoad(a *actor, r *Result, seen *survey, failure *commandError) {
	kinds := servingKinds(a)
	switch {
	case failure != nil && r.Outcome == Pass:
		r.block(failure.Error())
		r.Output = failure.output
	case failure != nil:
		r.hint(failure.Error())
	case s.Load == "" || r.Outcome != Pass:
	case len(kinds) == 0:
		r.pass("its startup probe answers within half of its timeout, and never meets load")
	case len(seen.loaded[kinds[0]]) < leastRounds:
		r.pass(fmt.Sprintf("each probe answers within half of its timeout, but the load lasted for only %s", text.Count(len(seen.loaded[kinds[0]]), "attempt")))
		r.hint("let --load run for some seconds")
	}
}
