//go:build unix

package drill

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

const (
	// settle is how long a container must stay up for its start to count.
	settle = 500 * time.Millisecond
	// errorsInARow is how many the kubelet sees before it discards a run.
	errorsInARow = 3
	// errorPatience is how long errors are put up with during the initial delay.
	errorPatience = 5 * time.Second
)

// A standing is how far a probe got while its container started.
type standing uint8

const (
	untried  standing = iota
	failing           // until the limit
	broken            // it errors
	withheld          // it exits with 0, and a child keeps its output, and so its verdict
	late              // it passes, but not within its timeout
	passing
)

// An ascent is one probe's way to passing.
type ascent struct {
	standing standing
	seen     series
	// after is when it first passed, from the container's start.
	after time.Duration
	// slowest is how long a late probe took.
	slowest time.Duration
	hint    string
}

// A boot is what was seen of one start of a container.
type boot struct {
	probes [health.Readiness + 1]ascent
	limit  time.Duration
	// absent says why the container was not running at the end, and culprit is the
	// container at fault, if that is known.
	absent  string
	culprit *actor
}

// answered reports whether any probe has passed, however late.
func (b *boot) answered() bool {
	return slices.ContainsFunc(b.probes[:], func(up ascent) bool { return up.standing >= late || up.after > 0 })
}

// startLimit leaves room to measure a start that is well past its budget.
func (s *session) startLimit(a *actor) time.Duration {
	const least, most = time.Minute, 30 * time.Minute
	if s.StartLimit > 0 {
		return s.StartLimit
	}
	var allowed time.Duration
	if budget := a.forecast().StartBudget; budget != nil {
		allowed = budget.Min
	}
	if readiness := a.checks.Readiness; readiness != nil {
		allowed = max(allowed, readiness.InitialDelay)
	}
	return min(max(min(allowed, most)*3/2, least), most)
}

// awaitBoot returns when each container is up, or will not be.
func (s *session) awaitBoot(ctx context.Context) {
	st := s.stage
	// stuck ends when no more containers are going to start.
	stuck, giveUp := context.WithCancel(ctx)
	defer giveUp()
	defer context.AfterFunc(st.over, giveUp)()

	var wg sync.WaitGroup
	var queue time.Duration
	for _, a := range st.actors {
		limit := s.startLimit(a)
		if slices.Contains(s.subjects, a.spec) {
			a.boot = &boot{limit: limit}
		}
		wait := queue + limit
		wg.Go(func() {
			select {
			case <-a.started:
			case <-a.alive.Done():
			case <-stuck.Done():
			case <-time.After(wait):
			}
			if !s.bringUp(ctx, a, limit) {
				giveUp()
			}
		})
		if a.init || (a.spec.Lifecycle != nil && a.spec.Lifecycle.PostStart != nil) {
			queue += limit
		}
	}
	wg.Wait()
	sleep(ctx, settle)
	heldUp := slices.ContainsFunc(st.actors, func(a *actor) bool { return a.stuck > 0 })
	for _, a := range st.actors {
		if a.boot != nil && (heldUp || !a.running()) {
			reason, culprit := st.whyAbsent(a)
			a.boot.absent, a.boot.culprit = s.hide(reason), culprit
		}
	}
}

// bringUp follows a container's start, and reports whether those after it can start.
func (s *session) bringUp(ctx context.Context, a *actor, limit time.Duration) bool {
	if a.hasStarted() && a.boot != nil {
		s.climb(ctx, a)
	}
	// The kubelet probes none of the containers that it has just started until the hook ends.
	for a.running() && a.inHook() && sleep(ctx, 50*time.Millisecond) {
		if time.Since(a.startedAt) >= limit {
			a.stuck = limit
			return false
		}
	}
	return !a.init || a.spec.StartupProbe == nil || a.boot.probes[health.Startup].standing >= late
}

// inHook reports whether a container that runs is yet to finish its postStart hook.
func (a *actor) inHook() bool {
	status := a.stage.runner.Status()
	return slices.ContainsFunc(slices.Concat(status.InitContainerStatuses, status.ContainerStatuses), func(c corev1.ContainerStatus) bool {
		return c.Name == a.spec.Name && c.State.Waiting != nil
	})
}

func (st *stage) whyAbsent(a *actor) (reason string, culprit *actor) {
	if mishap := a.mishap(); mishap != "" {
		return "it " + mishap, a
	}
	fate := "it never started"
	if a.running() {
		fate = "it would never be probed"
	} else if a.hasStarted() {
		fate = "it was stopped"
	}
	for _, other := range st.actors {
		if mishap := other.mishap(); mishap != "" {
			return fmt.Sprintf("%s, because container %q %s", fate, other.spec.Name, mishap), other
		}
	}
	for _, other := range slices.Backward(st.actors) {
		if other.running() {
			return fmt.Sprintf("%s, because it was still waiting for container %q", fate, other.spec.Name), other
		}
	}
	return fate, nil
}

// climb follows a container's probes in the kubelet's order, and ignores their delays.
func (s *session) climb(outer context.Context, a *actor) {
	ctx, cancel := a.during(outer)
	defer cancel()
	ctx, expire := context.WithDeadline(ctx, a.startedAt.Add(a.boot.limit))
	defer expire()
	ascend := func(kind health.Kind, enough func() bool) {
		if a.checks.Get(kind) == nil {
			return
		}
		up := &a.boot.probes[kind]
		s.ascend(ctx, a, kind, up, enough)
		if up.standing < late && len(up.seen) > 0 && a.running() {
			up.hint = s.explain(outer, a, kind, up.seen.last())
		}
	}
	always := func() bool { return true }
	if ascend(health.Startup, always); a.checks.Startup != nil && a.boot.probes[health.Startup].standing < late {
		return
	}
	// Liveness is watched until the app is ready, since it can pass and then fail again.
	ready, arrive := context.WithCancel(context.Background())
	go func() {
		defer arrive()
		ascend(health.Readiness, always)
	}()
	ascend(health.Liveness, func() bool { return ready.Err() != nil })
	<-ready.Done()
}

// ascend polls until the probe passes and enough agrees, or there is no use in going on.
func (s *session) ascend(ctx context.Context, a *actor, kind health.Kind, up *ascent, enough func() bool) {
	up.standing = failing
	for timeouts := 0; ; {
		t, ok := a.knock(ctx, kind)
		if !ok {
			if last := a.lastWord(kind, up.seen); last != nil {
				up.seen = append(up.seen, *last)
			}
			return
		}
		up.seen, up.standing = append(up.seen, t), failing
		switch {
		case t.passed():
			if up.standing, timeouts = passing, 0; up.after == 0 {
				up.after = a.passedAfter(ctx, kind, t)
			}
			if enough() {
				return
			}
		case errored(t) && a.beyondHope(kind, up.seen):
			up.standing = broken
			return
		case failed(t) && t.timedOut():
			if timeouts++; timeouts%2 == 0 {
				if a.tryPatiently(ctx, kind, up); up.standing != failing {
					return
				}
			}
		}
		if !t.passed() {
			s.tell(Progress{News: fmt.Sprintf("%s: %s", kind, s.quote(t))})
		}
		// The pause grows with the start, and costs its figure about a hundredth.
		if !sleep(ctx, min(max(a.pause(kind), time.Since(a.startedAt)/100), 500*time.Millisecond)) {
			return
		}
	}
}

// knock is an attempt that returns at once from a closed port. A gRPC attempt
// would wait there, and retry on a schedule too coarse to time a start with.
func (a *actor) knock(ctx context.Context, kind health.Kind) (attempt, bool) {
	if p, ok := a.checks.Get(kind).Prober.(*probe.GRPC); ok {
		t := attempt{time.Now(), (&probe.TCP{Host: p.Host, Port: p.Port, Dial: p.Dial}).Probe(ctx, a.timeout(kind))}
		if !t.passed() {
			return t, ctx.Err() == nil
		}
	}
	return a.try(ctx, kind, a.timeout(kind))
}

// lastWord stands for the attempt that the limit cut short, if it was the only one.
func (a *actor) lastWord(kind health.Kind, seen series) *attempt {
	if len(seen) > 0 || !a.running() {
		return nil
	}
	message := fmt.Sprintf("the first attempt, with its timeout of %s, had no answer yet", text.Seconds(a.timeout(kind)))
	return &attempt{time.Now(), probe.Result{Outcome: probe.Failure, Message: message}}
}

// passedAfter dates a first pass. One that took long may have waited in the
// listen queue for the app to start, and a second attempt tells how long.
func (a *actor) passedAfter(ctx context.Context, kind health.Kind, first attempt) time.Duration {
	at := first.began
	if first.Elapsed > 2*a.pause(kind) {
		if second, ok := a.try(ctx, kind, a.timeout(kind)); ok && second.passed() {
			at = first.end().Add(-min(first.Elapsed, second.Elapsed))
		}
	}
	return max(at.Sub(a.startedAt), time.Nanosecond)
}

// beyondHope reports whether the latest errors are ones that the kubelet would see too.
func (a *actor) beyondHope(kind health.Kind, seen series) bool {
	n := seen.streak(errored)
	if n < errorsInARow {
		return false
	}
	return time.Since(a.startedAt) >= a.checks.Get(kind).InitialDelay || time.Since(seen[len(seen)-n].began) >= errorPatience
}

// tryPatiently tells a slow probe from an app that is not answering yet. The probe
// is late if it passes after its timeout twice in a row.
func (a *actor) tryPatiently(ctx context.Context, kind health.Kind, up *ascent) {
	var took time.Duration
	for range 2 {
		t, ok := a.try(ctx, kind, a.patience(kind))
		if ok && t.held() && t.timedOut() {
			up.seen, up.standing = append(up.seen, t), withheld
		}
		if !ok || !t.passed() || t.Elapsed <= a.timeout(kind) {
			return
		}
		took = t.Elapsed
	}
	up.standing, up.slowest = late, took
}

// trouble says why a probe is not passing, or returns "".
func (s *session) trouble(a *actor, kind health.Kind) string {
	up := &a.boot.probes[kind]
	switch {
	case a.checks.Get(kind) == nil, up.standing == passing, up.standing == untried:
		return ""
	case up.standing == late:
		return fmt.Sprintf("its %s probe takes %s, past its timeout of %s", kind, text.Seconds(up.slowest), text.Seconds(a.timeout(kind)))
	case up.standing == withheld:
		return fmt.Sprintf("its %s probe gives no verdict: %s", kind, s.quote(up.seen.last()))
	case up.standing == broken:
		return fmt.Sprintf("its %s probe errors: %s", kind, s.quote(up.seen.last()))
	case up.after > 0:
		return fmt.Sprintf("its %s probe passed after %s, and then kept failing: %s", kind, text.Seconds(up.after), s.quote(up.seen.last()))
	}
	return fmt.Sprintf("its %s probe never passed in %s: %s", kind, text.Seconds(a.boot.limit), s.quote(up.seen.last()))
}

// fit blocks the result, and reports false, unless the container runs and its
// startup probe and these others got at least that far.
func (s *session) fit(a *actor, r *Result, least standing, kinds ...health.Kind) bool {
	told := s.result(Start, a.spec.Name) != nil
	if a.boot.absent != "" {
		if r.block(a.boot.absent); told {
			r.block("it did not start")
		} else if a.boot.culprit != nil {
			r.Output = a.boot.culprit.output.lines(s.hide)
		}
		return false
	}
	for _, kind := range append([]health.Kind{health.Startup}, kinds...) {
		up := &a.boot.probes[kind]
		if manifest.ProbeOf(a.spec, kind) == nil || up.standing >= least || (kind == health.Startup && up.standing == late) {
			continue
		}
		if r.block(s.trouble(a, kind)); told {
			r.block(fmt.Sprintf("its %s probe does not pass to begin with", kind))
		} else {
			r.hint(up.hint)
		}
		return false
	}
	return true
}

// died fails the result, and reports true, if the container ended during the drill.
func (s *session) died(a *actor, r *Result, when string) bool {
	if a.running() {
		return false
	}
	reason, culprit := a.stage.whyAbsent(a)
	if r.block(reason); culprit == a {
		r.fail(when + ", " + reason)
		r.Output = a.output.lines(s.hide)
	}
	return true
}

// exitMark is the container's end, if it has come.
func (a *actor) exitMark(origin time.Time) []Mark {
	if e := a.event(pod.Exited); e != nil {
		return []Mark{{At: e.Time.Sub(origin), Label: fmt.Sprintf("exit %d", e.Exit.Code)}}
	}
	return nil
}
