//go:build unix

package scenario

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/pod"
)

// Install is TimeStarts for a cluster: it installs the app, and follows the replicas until all are Ready.
func (r *Recorder) Install(ctx context.Context) error {
	start, install, err := r.installOnce(ctx)
	// One start that was too slow, where the next was not, may be the node's. The first start on a new claim may also be
	// slower than all later ones, so only a new install can tell.
	if err == nil && install.Killed != nil && install.KilledInTime(r.subject) && install.LastAttempt().Fault != "" {
		first := install.Killed.End
		if start, install, err = r.installOnce(ctx); err == nil && install.Killed == nil && start.Passed() {
			install.KilledOnce = first
		}
	}
	if err == nil {
		r.Records.Starts, r.Records.Install = record.Starts{start}, install
	}
	return err
}

func (r *Recorder) installOnce(ctx context.Context) (start *record.Start, install *record.Install, err error) {
	start, err = onReplicas(ctx, r, script[*record.Start]{
		drill: drill.Start,
		act: func(ctx context.Context, t *trial) *record.Start {
			install, r.givenPod = &record.Install{}, r.subject.Spec.Pod
			start := t.install(ctx, install)
			start.Pod.Missing = cmp.Or(install.Replicas.Obstacle, r.cluster.Missing())
			return start
		},
	}, traffic.Plan{})
	return start, install, err
}

func (t *trial) install(ctx context.Context, install *record.Install) *record.Start {
	s, cluster := t.subject, t.recorder.cluster
	notStarted := &record.Start{Pod: &record.Pod{}, Stuck: s.Server().Name}
	t.step("installing the app")
	hook, err := cluster.Install(ctx, Current)
	if notStarted.Hook = hook; t.failed(ctx, err) || hook != nil {
		return notStarted
	}
	t.step("waiting until every replica is Ready")
	var stuck *record.Start
	if install.Replicas, stuck = t.awaitReplicas(ctx, record.Replicas.AllReady); stuck != nil {
		install.Causes = cluster.Explain(ctx)
		if stuck.End == nil || stuck.End.Cause == 0 || !t.giveTime(ctx, install, stuck) {
			return stuck
		}
	}
	if !install.Replicas.AllReady() {
		install.Replicas.Obstacle = cmp.Or(install.Replicas.Obstacle, stalled)
		return notStarted
	}
	install.ReadyAt = time.Now()
	start := &record.Start{Pod: install.Replicas.Current()[0].Pod}
	for _, replica := range install.Replicas.Current() {
		first := slices.IndexFunc(replica.Pod.Events, func(e record.Event) bool { return e.Reason == pod.Started })
		ready := replica.Pod.Events.Last("", pod.Ready)
		start.Took = max(start.Took, ready.Time.Sub(replica.Pod.Events[max(first, 0)].Time))
	}
	for _, p := range s.Probes() {
		start.Polls = append(start.Polls, &record.Poll{Probe: p.ID, State: record.Passed})
	}
	wait.For(ctx, endpointsSettle)
	t.discover(ctx)
	return start
}

// endpointsSettle is how long kube-proxy is given to learn of a pod that has turned Ready, or is gone.
const endpointsSettle = 2 * time.Second

var stalled = &record.Missing{
	Reason: drill.LimitReached, Need: record.Certain,
	Cause: "the workload's pods made no progress for " + text.Duration(stallLimit),
	Hint:  "add --keep, and look at the namespace with sonde why",
}

// giveTime starts the workload again, so that the probe which killed a pod cannot do that. This times the start, and
// keeps a slow start from hiding other faults. It reports whether the replicas then turned Ready.
func (t *trial) giveTime(ctx context.Context, install *record.Install, killed *record.Start) bool {
	s, cluster := t.subject, t.recorder.cluster
	killer := s.Probe(drill.ProbeID{Container: killed.End.Container, Kind: killed.End.Cause})
	wasReady := killed.Pod.Events.First("", pod.Ready) != nil
	if killer == nil || (wasReady && s.Container(killer.ID.Container).Probe(health.Readiness) != nil) {
		return false // it had started
	}
	t.step("starting again with no limit, since %s killed a pod", killer.ID)
	given := s.Spec.Pod.DeepCopy()
	podspec.Container(&given.Spec, killer.ID.Container).StartupProbe = endlessStartup(killer)
	if t.failed(ctx, cluster.Recreate(ctx, given)) {
		return false
	}
	all, _ := t.awaitReplicas(ctx, record.Replicas.AllReady)
	if !all.AllReady() {
		if causes := cluster.Explain(ctx); causes != nil { // a pod that runs shows more than one that was killed
			install.Causes = causes
		}
		return false
	}
	install.Replicas, install.Killed, t.recorder.givenPod = all, killed, given
	for _, replica := range all.Current() {
		install.Needed = max(install.Needed, replica.Pod.Containers[killer.ID.Container].StartupTook)
	}
	return true
}

// WatchReplicas is Watch for a cluster. It keeps the record of the first replica that was unwell, or else of any.
func (r *Recorder) WatchReplicas(ctx context.Context, _ []*drill.Container) error {
	if r.watched.Swap(true) {
		return nil
	}
	w, err := onReplicas(ctx, r, script[*record.Watch]{drill: drill.Start, act: watchReplicas}, r.traffic)
	if err != nil {
		return err
	}
	// A probe that the kubelet cannot run has no effect, so only its cause shows it.
	r.Records.Install.Causes = slices.DeleteFunc(r.cluster.Explain(ctx), func(c record.Cause) bool {
		return !w.Failed() && !c.Misconfigured
	})
	r.Records.Watch, w.Pod.Missing = w, r.cluster.Missing()
	return nil
}

func watchReplicas(ctx context.Context, t *trial) *record.Watch {
	s, install := t.subject, t.recorder.Records.Install
	t.step("watching %s, %s", text.Count(install.Replicas.Wanted, "Ready replica"), s.Under())
	t.target.Clients().SetEndpoint(true)
	stopLoad := t.startLoad(ctx)
	t.target.Clients().HoldIdle(func(port traffic.Port) bool { return port.Routes != nil })
	// Each probe must have had enough attempts since Ready to have changed its verdict.
	length := s.Options.Watch
	for _, p := range s.PeriodicProbes() {
		delay := max(p.Check.InitialDelay-t.recorder.Records.Starts[0].Took, 0)
		length = max(length, min(delay+time.Duration(p.Check.FailureThreshold)*p.Check.Period+p.Check.Timeout, longestWatch))
	}
	w := &record.Watch{Pod: &record.Pod{}, ReadyAt: install.ReadyAt}
	t.await(ctx, 2*length+longestWatch, func() bool {
		all, err := t.recorder.cluster.Replicas()
		if t.failed(ctx, err) {
			return true
		}
		install.Replicas = all
		failing, timeouts := false, 0
		for _, replica := range all.Current() {
			w.Pod = replica.Pod.From(w.ReadyAt)
			timeouts += len(w.Pod.Attempts.Where(record.Attempt.TimedOut))
			for _, p := range s.PeriodicProbes() {
				streak := w.Pod.Failures(s, p)
				if failing = failing || len(streak) > 0; len(streak) >= enoughFailures &&
					time.Since(streak[0].Began) >= max(s.Options.Watch, drill.DefaultOutageFor) {
					w.Failing = &p.ID
				}
			}
			if w.Failed() {
				return true
			}
		}
		watched := time.Since(w.ReadyAt)
		// One timeout may be the node's. A second run of the same length shows whether it comes again.
		return watched >= length && !failing && (timeouts != 1 || watched >= 2*length)
	})
	t.await(ctx, traffic.AnswerLimit+time.Second-time.Since(t.seen.Began), func() bool {
		return w.Failed() || t.seen.AnswersSince(w.ReadyAt, s.Traffic.Ports)
	})
	stopLoad()
	w.Pod.Requests, w.Pod.Idle, w.Pod.LoadFailure = t.seen.Requests, t.seen.Idle, t.loadFailure
	w.Pod.Until = t.seen.Until
	return w
}
