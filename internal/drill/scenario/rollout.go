//go:build unix

package scenario

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/pod"
)

const (
	// leastEndpointDelay is the least time from a container's start to its first
	// request: the kubelet, the EndpointSlice controller and kube-proxy must all act.
	leastEndpointDelay = 500 * time.Millisecond
	// backendLimit is how long a Ready pod may answer "not yet" before that counts as its usual answer.
	backendLimit = 2 * time.Minute
)

// Rollout follows one pod from the earliest moment at which it could be Ready to its end.
func (r *Recorder) Rollout(ctx context.Context, _ []*drill.Container) error {
	life, err := repeat(ctx, r, script[*record.Rollout]{
		drill: drill.Rollout, pod: variants.noProbes, act: rollout,
		deployment: Deployment{Traffic: r.traffic, ManualEndpoint: true},
		suspects:   func(life *record.Rollout) record.Doubts { return rolloutSuspects(r.subject, life) },
	})
	if err == nil {
		r.Records.Rollout = life
	}
	return err
}

func rolloutSuspects(s *drill.Subject, life *record.Rollout) record.Doubts {
	if life.DeletedAt.IsZero() {
		return record.ShortDelays | record.Crowded
	}
	lost := life.Lost(s)
	early := lost.Where(func(q traffic.Record) bool { return q.End().Before(life.DeletedAt) })
	// A probe with a fixed delay may be in time on a quiet machine, and too early on a busy one.
	byDelay := slices.ContainsFunc(s.Probes(), func(p *drill.Probe) bool {
		return p.ID.Kind != health.Liveness && p.Check.InitialDelay > 0 && !life.Start.Poll(p.ID).Late()
	})
	busy := byDelay && len(early) > 0 && life.Pod.Starved(life.Pod.Began, early.FirstEnd(), record.Computing)
	busy = busy || (len(lost) > 0 && len(lost.Where(life.Pod.CutBySIGKILL)) == len(lost) && starvedToSIGKILL(life.Pod))
	delayed := !life.DelayedFrom.IsZero() && lost.With(traffic.BadAnswer).Any(func(q traffic.Record) bool {
		return q.End().After(life.DelayedFrom) && q.End().Before(life.Signalled(s.Server()))
	})
	raced := len(lost) > 0 && len(lost.Where(traffic.Record.Raced)) == len(lost)
	// Beside many other pods a client learns of that close late, so the race is longer and more frequent.
	racedSlowly := len(lost) > 0 && life.Pod.Starved(life.Pod.Began, life.Pod.Until, record.AnyUse) &&
		!lost.Any(func(q traffic.Record) bool { return !q.Reused || q.Outcome != traffic.CutOff })
	return record.ShortDelays.If(len(early) > 0) | record.Busy.If(busy) | record.Delayed.If(delayed) |
		record.Raced.If(raced) | record.Crowded.If(racedSlowly)
}

func rollout(ctx context.Context, t *trial) *record.Rollout {
	t.step("starting a new pod")
	t.pod.Clients().IgnoreRateLimit.Store(true) // the probes are off, so they need no room
	life := &record.Rollout{Pod: t.seen, Start: t.followStart(ctx, t.subject.Containers, t.seen.Began, &t.variants)}
	if !life.Start.Passed() || !wait.For(ctx, time.Until(t.earliestReady(life.Start))) {
		return life
	}
	t.step("sending requests from the earliest moment at which the pod could be Ready")
	t.serveAndLeave(ctx, life)
	return life
}

// serveAndLeave sends the pod requests from now on, and deletes it when they have settled.
func (t *trial) serveAndLeave(ctx context.Context, life *record.Rollout) {
	life.ReadyAt = time.Now()
	t.pod.SetEndpoint(true)
	defer t.startLoad(ctx)()
	if t.awaitSettled(ctx, life); !t.crashed() && t.subject.SharesClaims() && !t.subject.Env.Cluster {
		life.Surge = t.surge(ctx)
	}
	if !t.crashed() {
		t.step("deleting the pod under traffic")
		t.leave(ctx, life)
	}
}

// surge starts a second pod on the claims of this one, as a rolling update does.
func (t *trial) surge(ctx context.Context) *record.Start {
	t.step("starting a second pod on the same claim")
	second := &trial{
		recorder: t.recorder, subject: t.subject, drill: t.drill, pauseMark: t.pauseMark,
		seen: &record.Pod{}, changed: make(chan struct{}, 1),
	}
	second.deployment = Deployment{Pod: t.variants.noProbes(), Beside: t.pod.Target().IP, OnChange: second.wake}
	if second.pod, second.err = t.recorder.backend.Deploy(ctx, second.deployment); second.err != nil {
		t.err = cmp.Or(t.err, second.err)
		return nil
	}
	second.attach(second.pod)
	// The first pod has shown how long a start takes.
	limited, cancel := context.WithTimeout(ctx, t.readyLimit()+t.recorder.Records.Starts[0].Took)
	defer cancel()
	second.refresh()
	start := second.timeStart(limited, t.subject.Containers, second.seen.Began)
	t.recorder.cleanupFailed(second.pod.Close(second.seen))
	t.err = cmp.Or(t.err, second.err)
	t.refresh()
	return start
}

// earliestReady returns when the pod could first get traffic, over all phases of the kubelet's timers.
func (t *trial) earliestReady(start *record.Start) (ready time.Time) {
	later := func(other time.Time) {
		if other.After(ready) {
			ready = other
		}
	}
	for _, c := range t.subject.LongRunning() {
		if started := t.seen.Events.First(c.Name, pod.Started); started != nil {
			later(started.Time.Add(leastEndpointDelay))
		}
		if p := c.Probe(health.Readiness); p != nil {
			later(start.Poll(p.ID).Attempts.Last().End().Add(time.Duration(p.Check.SuccessThreshold-1) * p.Check.Period))
		}
	}
	return ready
}

// awaitSettled waits until requests have succeeded for a while. If they never do,
// it notes which server errors are usual for this app.
func (t *trial) awaitSettled(ctx context.Context, life *record.Rollout) {
	s := t.subject
	calm := func() bool {
		since := life.ReadyAt
		if lost := life.Lost(s); len(lost) > 0 {
			since = lost.LastEnd()
		}
		requests := t.seen.Requests.Since(since)
		silent := func(p traffic.Port) bool {
			return !requests.AnyTo(p.Number, traffic.Record.Served) && !t.seen.Dead(p.Number)
		}
		loaded := requests.Where(func(q traffic.Record) bool { return q.Request.Kind == traffic.Load })
		// The longer failures went on, the longer it takes to be sure that they are over.
		long := max(record.LeastCalm, min(since.Sub(life.ReadyAt), s.Options.Watch/2))
		return time.Since(since) >= long && t.deployment.Traffic.EachWorks(requests) &&
			!slices.ContainsFunc(s.Traffic.Ports, silent) && (len(loaded) == 0 || loaded.Any(traffic.Record.Worked))
	}
	crashed := func() bool { return t.seen.Events.Since(life.ReadyAt).End() != nil }
	limit := max(s.Options.Watch, 2*t.recorder.Records.Starts[0].Took)
	t.await(ctx, limit, func() bool { return calm() || crashed() })
	recentErrors := func() traffic.Records {
		return t.seen.Requests.Since(time.Now().Add(-limit / 2)).With(traffic.BadAnswer)
	}
	// A 502, 503 or 504, or a closed port, often means "not yet", and a slow request needs its time.
	var more time.Duration
	switch errs := recentErrors(); {
	case errs.Any(func(q traffic.Record) bool { return !q.Status.NotYet() }):
	case len(errs) > 0: // no probe has timed what a proxy waits for
		more = max(2*limit, cmp.Or(s.Options.StartLimit, backendLimit))
	case s.Traffic.HasJobs():
		more = traffic.JobLimit
	case len(t.seen.Requests.Since(time.Now().Add(-limit/2)).With(traffic.Rejected)) == 0:
		more = max(2*limit, traffic.AnswerLimit)
	}
	t.await(ctx, more, func() bool {
		// A probe has long passed, so a port that has refused every request will not open.
		dead := slices.ContainsFunc(s.Traffic.Ports, func(p traffic.Port) bool {
			return t.seen.Dead(p.Number) && s.Traffic.Needs(p, t.seen.Dead)
		})
		return calm() || crashed() || (dead && s.Probes() != nil)
	})
	if !calm() {
		for _, q := range recentErrors() {
			if !life.Usual.Any(q.Like) {
				life.Usual = append(life.Usual, q)
			}
		}
		if t.local != nil {
			life.Listeners = t.local.Listeners(ctx)
		}
	}
}

// leave deletes the pod. New connections keep coming for the endpoint lag, and
// open ones are used until the app closes them.
func (t *trial) leave(ctx context.Context, life *record.Rollout) {
	clients, options := t.pod.Clients(), t.subject.Options
	lag := *options.EndpointLag
	life.DelayedFrom = t.makeBusy(ctx)
	// The extra requests stand for the unluckiest clients: one that has just begun
	// when the pod is deleted, and one that is the last to be sent to it.
	clients.SendExtra()
	t.pod.SetEndpoint(lag > 0)
	wait.For(ctx, takeEffect/2)
	life.DeletedAt = t.pod.Delete(ctx, NoLook)
	var removal sync.WaitGroup
	removal.Go(func() {
		if lag > 0 && wait.For(ctx, lag) {
			clients.SendExtra()
		}
		t.pod.SetEndpoint(false)
		life.RemovedAt = time.Now()
	})
	defer t.afterDeletion(ctx)()
	removal.Wait()
	deadline := life.DeletedAt.Add(options.ShutdownLimit)
	if options.Load != "" { // it may keep connections
		t.await(ctx, time.Until(deadline), func() bool { return t.seen.Ended })
	}
	if t.subject.Env.Cluster { // a pod that is gone refuses nothing, so a request to it ends only at its limit
		t.await(ctx, time.Until(deadline), func() bool { return t.seen.Ended || clients.Quiet() })
		if t.seen.Ended && t.seen.Requests.Since(life.ReadyAt).Any(traffic.Record.Failed) {
			return
		}
	}
	life.Unfinished = !t.awaitQuiet(ctx, deadline)
	// The event of the exit that cut a request off comes a moment later.
	t.await(ctx, 2*time.Second, func() bool { return !t.seen.Requests.Since(life.ReadyAt).Any(traffic.Record.Failed) })
}
