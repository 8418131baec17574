//go:build unix

package drill

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// secondLook is the least number of attempts that a slow probe gets in its second run.
const secondLook = 2

// judgeLatencyOfStart gives the verdict if the timed start is enough for one.
func (s *session) judgeLatencyOfStart(r *Result) {
	c, t := s.container(r.Container), s.starts[0]
	r.LowerBound = !s.target.Traits().Image
	onlySlow := t.trouble == ""
	for _, kind := range kindsOf(c) {
		switch p := t.probe(c, kind); p.state {
		case tooSlow:
			r.addFailure("%s", s.trouble(c.Name, kind, p))
			r.time(kind.String()+"Slowest", p.takes)
			r.suggest(fix.LongerTimeout(kind, s.check(c, kind).Timeout, p.takes))
		case passed:
		default:
			onlySlow = false
		}
	}
	switch start := s.result(Start, c.Name); {
	case r.Outcome == Fail && onlySlow && start != nil:
		// One fault fails one drill.
		start.block("container %q cannot be timed while a probe outlasts its timeout: see the latency drill", c.Name)
		start.Suggestion, start.Hints = nil, nil
	case r.open() && s.blockUnlessStarts(r, health.Liveness, health.Readiness) && r.Blocked && start == nil && t.trouble == "":
		r.fail("%s", r.Message) // no other drill would tell of it
	}
}

// settledAttempts leaves out the attempts that met an app that was still starting.
func (s *session) settledAttempts(seen events, id probeID) attempts {
	started := seen.first(id.container.Name, pod.Started)
	if started == nil {
		return nil
	}
	all := seen.attempts(id.container.Name, id.kind)
	from := started.Time.Add(s.slowestStart(id.container, id.kind))
	if passes := all.where(attempt.passed); len(passes) > 0 && passes[0].Began.Before(from) {
		from = passes[0].Began
	}
	return all.begunSince(from).where(func(a attempt) bool { return a.passed() || a.timedOut() })
}

func (s *session) slowAttempts(made attempts, id probeID) attempts {
	timeout := s.check(id.container, id.kind).Timeout
	return made.where(func(a attempt) bool { return a.Elapsed > timeout/2 })
}

// judgeLatency judges the attempts of the watch. Slow ones are timed again.
func (s *session) judgeLatency(w *watch) {
	var slow []probeID
	for _, id := range s.periodicProbes() {
		// Without the latency drill, the start drill still wants a timeout that would do.
		r, start := s.result(Latency, id.container.Name), s.result(Start, id.container.Name)
		wanted := (r != nil && r.open()) || (r == nil && start != nil && start.Outcome == Fail && w.failed())
		if wanted && len(s.slowAttempts(s.settledAttempts(w.seen, id), id)) > 0 {
			slow = append(slow, id)
		}
	}
	if len(slow) == 0 {
		s.concludeLatency(w, nil)
		return
	}
	s.later(Latency, func(ctx context.Context) error {
		again, err := measure(ctx, s, Latency, func(ctx context.Context) (*retiming, error) { return s.retime(ctx, w, slow) })
		if err == nil {
			s.concludeLatency(w, again)
		}
		return err
	})
}

// A retiming is a second run of the pod, alone on this machine, in which slow
// probes may outlast their timeouts. That confirms them, and sizes a fix.
type retiming struct {
	probes   []probeID
	seen     events
	requests traffic.Records
	// hints holds the diagnosis of each probe's slowest attempt.
	hints map[probeID]string
}

func (s *session) retime(ctx context.Context, w *watch, slow []probeID) (*retiming, error) {
	p := s.podWithSafeStart(shortDelays)
	var limit time.Duration
	for _, id := range slow {
		check := s.check(id.container, id.kind)
		patience := max(leastPatience, 2*check.Timeout)
		if probe := manifest.ProbeOf(podspec.Container(&p.Spec, id.container.Name), id.kind); probe != nil {
			probe.TimeoutSeconds, probe.FailureThreshold = fix.WholeSeconds(patience), math.MaxInt32
			limit = max(limit, time.Duration(len(s.settledAttempts(w.seen, id))+secondLook)*check.Period+patience+longDelay)
		}
	}
	r, err := s.newRun(ctx, runOptions{drill: Latency, pod: p, traffic: s.traffic})
	if err != nil {
		return nil, err
	}
	defer r.close()
	s.tell(Progress{Drill: Latency, Step: "timing the slow probes again"})
	ended := func() bool { return r.endSince(r.began) != nil }
	r.await(ctx, r.readyLimit(), func() bool { return r.events().ready() || ended() })
	readyAt := time.Now()
	defer r.startLoad(ctx).stop()
	r.await(ctx, limit, func() bool {
		return ended() || !slices.ContainsFunc(slow, func(id probeID) bool {
			made := s.settledAttempts(r.events(), id).begunSince(readyAt.Add(time.Nanosecond))
			enough := len(made) >= max(len(s.settledAttempts(w.seen, id)), secondLook) || (len(made) >= secondLook && len(s.slowAttempts(made, id)) > 0)
			return r.runnerProbes(id.container.Name, id.kind) && !enough
		})
	})
	again := &retiming{probes: slow, hints: map[probeID]string{}}
	for _, id := range slow {
		c := r.containerRun(id.container.Name)
		if s.tooRare(id.container, id.kind) && wait.For(ctx, s.Watch-time.Since(readyAt)) {
			c.tryOnce(ctx, id.kind, max(leastPatience, 2*s.check(id.container, id.kind).Timeout))
		}
		again.hints[id] = c.diagnoseAttempt(ctx, s.slowAttempts(s.settledAttempts(w.seen, id), id).last()).Hint
	}
	again.seen, again.requests = r.events(), r.clients.Records()
	return again, r.err(ctx)
}

func (s *session) concludeLatency(w *watch, again *retiming) {
	for _, r := range s.applying[Latency] {
		if r.open() {
			s.describeLatency(r, w)
		}
	}
	if again != nil {
		for _, id := range again.probes {
			s.judgeSlowProbe(id, w, again)
		}
	}
	for _, r := range s.applying[Latency] {
		switch c := s.container(r.Container); {
		case !r.open():
			if r.Outcome == Fail && w.loadFailure != nil {
				r.hint(w.loadFailure.Error())
			}
		case w.loadFailure != nil:
			r.block("%s", w.loadFailure)
			r.Output = w.loadFailure.output
		case w.failed() && !s.runs(Start):
			r.fail("%s", w.describeFailure()) // no other drill would tell of it
		case r.Measurements["attempts"] == 0 && w.completed:
			r.skip("the pod completed its work before a probe ran")
		case r.Measurements["attempts"] == 0:
			r.block("no probe of container %q passed in the watch: see the start drill", c.Name)
		default:
			r.pass("each probe of container %q answers within half of its timeout", c.Name)
		}
	}
	s.excuseDependencyTrouble(s.applying[Latency], w.run.began)
}

func (w *watch) describeFailure() string {
	if w.end != nil {
		return w.end.String() + ", while its probes were timed"
	}
	id := cmp.Or(w.failing, w.unreadyProbe())
	last := w.seen.attempts(id.container.Name, id.kind).where(attempt.failed).last()
	return fmt.Sprintf("the %s probe of container %q kept failing while it was timed: %s", id.kind, id.container.Name, w.run.quote(last))
}

func (s *session) describeLatency(r *Result, w *watch) {
	c := s.container(r.Container)
	var figures []string
	var worst time.Duration
	count := 0
	for _, kind := range kindsOf(c) {
		made := s.settledAttempts(w.seen, probeID{c, kind})
		if kind == health.Startup {
			// The kubelet needs one pass of it, so one slow attempt does no harm.
			made = s.starts[0].probe(c, kind).attempts.where(attempt.passed)
		} else {
			lane := s.lane(kind.String(), w.run.began, w.seen.attempts(c.Name, kind))
			lane.Timeout = s.check(c, kind).Timeout
			r.Timeline.Lanes = append(r.Timeline.Lanes, lane)
		}
		if len(made) == 0 {
			continue
		}
		slowest := slices.MaxFunc(made, func(a, b attempt) int { return cmp.Compare(a.Elapsed, b.Elapsed) })
		count, worst = count+len(made), max(worst, slowest.Elapsed)
		r.time(kind.String()+"Slowest", slowest.Elapsed)
		r.time(kind.String()+"Timeout", s.check(c, kind).Timeout)
		if s.Load != "" && kind != health.Startup {
			r.time(kind.String()+"Loaded", made.begunSince(w.readyAt).slowest())
		}
		figure := fmt.Sprintf("%s %s", kind, text.Seconds(slowest.Elapsed))
		if slowest.timedOut() {
			figure = fmt.Sprintf("%s timed out after %s", kind, text.Seconds(s.check(c, kind).Timeout))
		}
		figures = append(figures, figure)
	}
	r.time("slowest", worst)
	r.Measurements["attempts"] = float64(count)
	if count > 0 {
		r.Measured = fmt.Sprintf("slowest of %s %s: %s", text.Count(count, "attempt"), s.underWhat(), strings.Join(figures, ", "))
	}
}

func (s *session) judgeSlowProbe(id probeID, w *watch, again *retiming) {
	c, timeout := id.container, s.check(id.container, id.kind).Timeout
	first, second := s.settledAttempts(w.seen, id), s.settledAttempts(again.seen, id)
	slow := s.slowAttempts(second, id)
	if ready := again.seen.first("", pod.Ready); ready != nil && len(slow) == 1 && slow[0].Began.Before(ready.Time) {
		slow = nil // only the first answer of a new app was slow
	}
	r := s.result(Latency, c.Name)
	if len(slow) == 0 && len(second) > 0 {
		if r != nil {
			r.hint(fmt.Sprintf("%d of %s took over half of the timeout; in a second run of %s, none did",
				len(s.slowAttempts(first, id)), text.Count(len(first), id.kind.String()+" attempt"), text.Count(len(second), "attempt")))
		}
		return
	}
	all := slices.Concat(first, second)
	slowest := all.slowest()
	switch {
	case r == nil:
		r = s.result(Start, c.Name)
	case len(second) == 0 || slow.last().timedOut():
		r.addFailure("the %s probe of container %q gets no answer in time: %s", id.kind, c.Name, s.quote(s.slowAttempts(all, id).last()))
	default:
		r.time(id.kind.String()+"Slowest", slowest)
		r.time("slowest", max(slowest, time.Duration(r.Measurements["slowestSeconds"]*float64(time.Second))))
		how := "over half of"
		if slowest > timeout {
			how = "past"
		}
		r.addFailure("the %s probe of container %q takes up to %s, %s its timeout of %s", id.kind, c.Name, text.Seconds(slowest), how, text.Seconds(timeout))
	}
	queue := s.queueHint(id, again, max(slowest, timeout))
	if queue != "" && !slices.Contains(r.Hints, queue) {
		r.Message = "the probes queue behind requests, so the app needs more workers: " + r.Message
	}
	r.hint(cmp.Or(queue, again.hints[id]))
	if start := s.result(Start, c.Name); queue != "" && start != nil && start.Outcome == Fail && w.failed() {
		start.Hints = []string{queue} // in place of the guesses about a timeout
	}
	if slowest > timeout/2 {
		r.suggest(fix.LongerTimeout(id.kind, timeout, slowest))
	}
}

// queueHint explains a probe that is quick on an idle app, and slow beside slow requests.
func (s *session) queueHint(id probeID, again *retiming, slowest time.Duration) string {
	quickWhenIdle := slices.ContainsFunc(s.starts, func(t *timedStart) bool {
		idle := t.probe(id.container, id.kind).attempts
		return idle.last().passed() && idle.last().Elapsed < slowest/4 && !slices.ContainsFunc(idle, attempt.timedOut)
	})
	if !quickWhenIdle || (s.Load == "" && again.requests.Slowest() < s.check(id.container, id.kind).Timeout/2) {
		return ""
	}
	return "the probes are quick while the app is idle, and wait for a free worker under traffic; " +
		"first give the app more workers or threads, or answer probes on a thread of their own, since a longer timeout only covers this much traffic"
}
