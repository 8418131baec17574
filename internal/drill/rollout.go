//go:build unix

package drill

import (
	"cmp"
	"context"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/wait"
)

const (
	// leastEndpointDelay is the least time from a container's start to its first
	// request: the kubelet, the EndpointSlice controller and kube-proxy must all act.
	leastEndpointDelay = 500 * time.Millisecond
	// leastCalm is how long every request must succeed before the app counts as settled.
	leastCalm = 3 * time.Second
	// backendLimit is how long a Ready pod may answer "not yet" before that counts as its usual answer.
	backendLimit = 2 * time.Minute
)

// A podLife is one pod's arrival and departure, under traffic.
type podLife struct {
	*podRun
	start *timedStart
	// readyAt is when requests began, deletedAt when the pod was deleted, and
	// removedAt when new connections stopped.
	readyAt, deletedAt, removedAt time.Time
	// usual holds the 5xx answers that the settled app gives too.
	usual     map[answer]bool
	listeners []netip.AddrPort
	// unfinished is true if requests were still in flight at --shutdown-limit.
	unfinished bool
}

// An answer is one kind of reply to one kind of request.
type answer struct {
	port, status int
	request      traffic.Request
}

func answerOf(r traffic.Record) answer { return answer{r.Port, r.Status, r.Request} }

// rollout follows one pod's life, and counts the requests that it loses.
func (s *session) rollout(ctx context.Context) error {
	if !s.runs(Rollout) {
		return nil
	}
	r := s.applying[Rollout][0]
	if s.blockUnlessStarts(r, health.Readiness) {
		return nil
	}
	if !s.traffic.Active() {
		s.judgeStrategy(r)
		return nil
	}
	lostOnArrival := func(r *Result) bool { return r.Blocked || r.Measurements["lostArriving"] > 0 }
	results, err := s.judge(ctx, Rollout, lostOnArrival, s.followPod)
	if err == nil {
		s.accept(results)
	}
	return err
}

func (s *session) followPod(ctx context.Context, d delays) ([]*Result, error) {
	r, err := s.newRun(ctx, runOptions{drill: Rollout, pod: s.podWithoutProbes(), traffic: s.traffic, manualTraffic: true})
	if err != nil {
		return nil, err
	}
	defer r.close()
	r.clients.IgnoreRateLimit = true
	life, result := &podLife{podRun: r}, newResult(Rollout, s.applying[Rollout][0].Container)
	s.tell(Progress{Drill: Rollout, Step: "starting a new pod"})
	if trouble := life.awaitEarliestReady(ctx, d); trouble != "" {
		result.block("%s", trouble)
		return []*Result{result}, r.err(ctx)
	}
	s.tell(Progress{Drill: Rollout, Step: "sending requests from the earliest moment at which the pod could be Ready"})
	life.readyAt = time.Now()
	r.setEndpoint(true)
	defer r.startLoad(ctx).stop()
	life.awaitSettled(ctx)
	if end := r.endSince(r.began); end != nil {
		result.block("%s, before the pod was deleted", end)
		result.Output = s.lastLines(&r.containerRun(end.Container).output)
		return []*Result{result}, r.err(ctx)
	}
	s.tell(Progress{Drill: Rollout, Step: "deleting the pod under traffic"})
	life.leave(ctx)
	life.judge(result)
	return []*Result{result}, r.err(ctx)
}

// awaitEarliestReady returns at the earliest moment at which the pod could get
// traffic, over all phases of the kubelet's timers. It says what went wrong, if anything did.
func (l *podLife) awaitEarliestReady(ctx context.Context, d delays) (trouble string) {
	l.start = l.followStart(ctx, l.containers, l.began, func(_ context.Context, c *containerRun, inst *instance, seen *containerStart) {
		kinds := slices.DeleteFunc(kindsOf(c.spec), func(kind health.Kind) bool { return kind == health.Liveness })
		// The limit is for the app's start, and must not end within a long delay.
		waiting, cancel := context.WithTimeout(ctx, l.startLimit(c.spec)+l.plan(c.spec).Forecast().FirstProbe[health.Readiness].Min)
		defer cancel()
		defer context.AfterFunc(inst.alive, cancel)()
		c.pollProbes(waiting, inst, seen, kinds, func(kind health.Kind) time.Duration { return l.delayOf(c.spec, kind, d) })
		left := leastEndpointDelay - time.Since(inst.startedAt)
		if c.spec.ReadinessProbe != nil {
			check := l.check(c.spec, health.Readiness)
			left = max(left, time.Duration(check.SuccessThreshold-1)*check.Period)
		}
		wait.For(waiting, left)
	})
	for _, c := range l.longRunning() {
		for _, kind := range kindsOf(c) {
			trouble = cmp.Or(trouble, l.trouble(c.Name, kind, l.start.probe(c, kind)))
		}
	}
	return cmp.Or(l.start.trouble, trouble)
}

// awaitSettled waits until requests have succeeded for a while. If they never do,
// it notes which server errors are usual for this app.
func (l *podLife) awaitSettled(ctx context.Context) {
	calm := func() bool {
		requests := l.clients.Records()
		since := l.readyAt
		for _, r := range requests.Where(traffic.Record.Failed) {
			since = r.End()
		}
		// The longer failures went on, the longer it takes to be sure that they are over.
		return time.Since(since) >= max(leastCalm, min(since.Sub(l.readyAt), l.Watch/2)) && l.answersEachRequest(requests.Since(since))
	}
	limit := max(l.Watch, 2*l.starts[0].took)
	settled := l.await(ctx, limit, func() bool { return calm() || l.endSince(l.began) != nil })
	recent := func() traffic.Records { return l.clients.Records().Since(time.Now().Add(-limit / 2)) }
	// A 502, 503 or 504, or a closed port, often means "not yet", and a slow request needs its time.
	final := func(r traffic.Record) bool {
		return r.Status < http.StatusBadGateway || r.Status > http.StatusGatewayTimeout
	}
	if errs := recent().With(traffic.ServerError); !settled && !slices.ContainsFunc(errs, final) {
		more := max(2*limit, traffic.AnswerLimit)
		if len(errs) > 0 { // no probe has timed what a proxy waits for
			more = max(more, cmp.Or(l.StartLimit, backendLimit))
		}
		settled = l.await(ctx, more, func() bool {
			return calm() || l.endSince(l.began) != nil || l.closedForGood(limit)
		}) && calm()
	}
	l.usual = map[answer]bool{}
	if !settled {
		for _, r := range recent().With(traffic.ServerError) {
			l.usual[answerOf(r)] = true
		}
		l.listeners, _ = l.sandbox.Listeners(ctx) // they only improve a hint
	}
}

// closedForGood reports whether a port has refused every request, although the app
// has long been listening elsewhere.
func (l *podLife) closedForGood(after time.Duration) bool {
	probed := slices.ContainsFunc(l.longRunning(), podspec.HasProbes)
	return probed && time.Since(l.readyAt) >= after && len(l.deadPorts()) > 0
}

// deadPorts returns the ports that have failed every request so far.
func (l *podLife) deadPorts() []traffic.Port {
	requests := l.clients.Records()
	return slices.DeleteFunc(slices.Clone(l.traffic.Ports), func(port traffic.Port) bool {
		to := requests.To(port.Number)
		return slices.ContainsFunc(to, isAnswer) || !slices.ContainsFunc(to, traffic.Record.Failed)
	})
}

// answersEachRequest reports whether every kind of request has had a good answer.
func (l *podLife) answersEachRequest(requests traffic.Records) bool {
	for _, port := range l.traffic.Ports {
		kinds := map[traffic.Request]bool{}
		for _, r := range requests.To(port.Number).With(traffic.Answered) {
			kinds[r.Request] = true
		}
		if !kinds[traffic.Request{}] && slices.ContainsFunc(l.traffic.Requests, func(r traffic.Request) bool { return !kinds[r] }) || len(kinds) == 0 {
			return false
		}
	}
	return true
}

// leave deletes the pod. New connections keep coming for the endpoint lag, and
// open ones are used until the app closes them.
func (l *podLife) leave(ctx context.Context) {
	for _, c := range l.containers {
		c.onStop.Store(new((*instance).stopAsInCluster))
	}
	// The extra requests stand for the unluckiest clients: one that has just begun
	// when the pod is deleted, and one that is the last to be sent to it.
	l.clients.SendExtra()
	l.setEndpoint(*l.EndpointLag > 0)
	wait.For(ctx, takeEffect/2)
	l.deletedAt = time.Now()
	l.delete()
	if *l.EndpointLag > 0 && wait.For(ctx, *l.EndpointLag) {
		l.clients.SendExtra()
	}
	l.setEndpoint(false)
	l.removedAt = time.Now()
	// The pod's end does not end the wait: requests in flight must first learn of it.
	for deadline := l.deletedAt.Add(l.ShutdownLimit); !l.clients.Idle() && wait.For(ctx, recheck); {
		if l.unfinished = time.Now().After(deadline); l.unfinished {
			return
		}
	}
	if len(l.lost()) > 0 {
		// The event of the exit that cut a request off comes a moment later.
		l.await(ctx, 2*time.Second, func() bool { return l.running.Err() != nil })
	}
}

// lost returns the requests that count as lost.
func (l *podLife) lost() traffic.Records {
	return l.clients.Records().Where(func(r traffic.Record) bool {
		return r.Failed() && (r.Outcome != traffic.ServerError || !l.usual[answerOf(r)])
	})
}
