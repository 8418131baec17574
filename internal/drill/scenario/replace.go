//go:build unix

package scenario

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/internal/workload"
	"github.com/sonde/sonde/pod"
)

const (
	// budgetLimit is how long a budget may refuse an eviction while every replica is Ready.
	// budgetSettles is enough where the manifest shows that it always will.
	budgetLimit, budgetSettles = time.Minute, 5 * time.Second
)

// rolloutLimits has an entry for each repeat of a rollout that loses nothing: the time after which it is left out.
var rolloutLimits = []time.Duration{5 * time.Minute, time.Minute}

// RollReplicas is Rollout for a cluster: the real controller replaces every pod.
func (r *Recorder) RollReplicas(ctx context.Context, _ []*drill.Container) error {
	s, plan := r.subject, r.traffic
	if !s.Options.Names(drill.Rollout) && (plan.OnlyInternal() || s.PlannedDowntime() != "") {
		plan = traffic.Plan{}
	}
	var all record.Replacements
	for began := time.Now(); ; {
		sample, err := onReplicas(ctx, r, script[*record.Replacement]{
			drill: drill.Rollout,
			act:   func(ctx context.Context, t *trial) *record.Replacement { return t.roll(ctx, len(all)+1) },
		}, plan)
		if err != nil {
			return err
		}
		all = append(all, sample)
		// Only requests that work make one sample differ from the next.
		open := sample.Done && (all.Lost(s) == nil || all.OnlyRaced(s)) && all.Requests().Any(traffic.Record.Worked)
		if !open || len(all) > len(rolloutLimits) || time.Since(began) > rolloutLimits[len(all)-1] {
			break
		}
	}
	// The other drills are about the current version.
	if s.Env.Upgrade && !all.Last().Done && r.Records.Starts[0].Passed() {
		if _, err := r.cluster.Install(ctx, Current); err != nil {
			return err
		}
	}
	err := r.explainLoss(ctx, drill.Rollout, all)
	if err == nil {
		r.Records.Rollouts = all
	}
	return err
}

func (t *trial) roll(ctx context.Context, number int) *record.Replacement {
	cluster, sample := t.recorder.cluster, &record.Replacement{Traffic: &record.Rollout{Pod: t.seen}}
	if t.subject.Env.Upgrade {
		t.step("installing the earlier version")
		hook, err := cluster.Install(ctx, Earlier)
		if t.failed(ctx, err) {
			return sample
		} else if hook != nil {
			t.unsteady = "in the earlier version, " + hook.Message
			return sample
		}
	}
	t.replace(ctx, sample, func(old []*record.Replica) {
		t.step("rollout %d of up to %d", number, len(rolloutLimits)+1)
		var err error
		if t.subject.Env.Upgrade {
			sample.Hook, sample.Refusal, err = cluster.Upgrade(ctx)
		} else {
			err = cluster.Roll(ctx)
		}
		sample.Done = !t.failed(ctx, err) && sample.Hook == nil && sample.Refusal == "" &&
			t.awaitReplaced(ctx, sample, old...)
	})
	return sample
}

// Drain evicts each pod in turn, and waits for the pod that takes its place.
func (r *Recorder) Drain(ctx context.Context, _ []*drill.Container) error {
	s, plan := r.subject, r.traffic
	if r.Records.Install.Replicas.Wanted == 1 || (plan.OnlyInternal() && !s.Options.Names(drill.Drain)) {
		plan = traffic.Plan{}
	}
	sample, err := onReplicas(ctx, r, script[*record.Replacement]{
		drill: drill.Drain,
		act: func(ctx context.Context, t *trial) *record.Replacement {
			sample := &record.Replacement{Traffic: &record.Rollout{Pod: t.seen}}
			t.replace(ctx, sample, func(old []*record.Replica) {
				sample.Done = !slices.ContainsFunc(old, func(replica *record.Replica) bool {
					t.step("evicting pod %s", replica.Name)
					return !t.evict(ctx, sample, replica) || !t.awaitReplaced(ctx, sample, replica)
				})
			})
			return sample
		},
	}, plan)
	if err == nil {
		err = r.explainLoss(ctx, drill.Drain, record.Replacements{sample})
	}
	if err == nil {
		r.Records.Drain = sample
	}
	return err
}

// evict tries again while a budget refuses, as kubectl drain does. It reports whether the pod was evicted.
func (t *trial) evict(ctx context.Context, sample *record.Replacement, replica *record.Replica) bool {
	cluster, limit := t.recorder.cluster, budgetLimit
	set, w := t.subject.Spec.Set, t.subject.Spec.Workload
	if blocking, _ := workload.BlockingBudget(set, w); blocking != nil || len(workload.Budgets(set, w)) > 1 {
		limit = budgetSettles
	}
	for began := time.Now(); ; wait.For(ctx, time.Second) {
		refusal, err := cluster.Evict(ctx, replica)
		if t.failed(ctx, err) || refusal == "" {
			return err == nil
		}
		if time.Since(began) >= limit {
			if sample.Refusal = refusal; limit == budgetLimit {
				sample.Unready = cluster.Unready()
			}
			return false
		}
	}
}

// replace waits until the replicas serve their traffic, lets act replace them, and waits for the last requests.
func (t *trial) replace(ctx context.Context, sample *record.Replacement, act func(old []*record.Replica)) {
	all, ready := t.restore(ctx)
	if sample.Obstacle = all.Obstacle; !ready {
		return
	}
	clients, life := t.target.Clients(), sample.Traffic
	life.ReadyAt = time.Now()
	clients.SetEndpoint(true)
	defer t.startLoad(ctx)()
	if t.deployment.Traffic.Active() {
		t.awaitSettled(ctx, life)
	}
	if end := t.seen.Events.Since(life.ReadyAt).End(); end != nil {
		t.unsteady = end.String()
		return
	}
	clients.Hurry()
	stopExtras := t.sendExtras(ctx)
	sample.From, sample.Pods = time.Now(), len(all.Current())
	act(all.Current())
	if sample.To = time.Now(); sample.Done && t.deployment.Traffic.Active() {
		wait.For(ctx, endpointsSettle)
	}
	stopExtras()
	// A request to a pod that is gone may get no answer at all, and only its limit shows that.
	end := time.Now()
	t.await(ctx, traffic.JobLimit, func() bool {
		waiting := func(q traffic.Record) bool { return !q.IsStream() && q.Began.Before(end) }
		return !sample.Done || len(sample.Lost(t.subject)) > 1 || !t.seen.Requests.With(traffic.InFlight).Any(waiting)
	})
}

// restore reports whether all replicas are Ready. It creates the workload again if an earlier drill has harmed it.
func (t *trial) restore(ctx context.Context) (record.Replicas, bool) {
	cluster := t.recorder.cluster
	all, err := cluster.Replicas()
	justInstalled := t.subject.Env.Upgrade && t.drill == drill.Rollout
	if err == nil && all.AllReady() && !justInstalled {
		return all, true
	} else if err == nil && !justInstalled {
		t.step("creating the workload again")
		err = cluster.Recreate(ctx, t.deployment.Pod)
	}
	if t.failed(ctx, err) {
		return all, false
	}
	if all, _ = t.awaitReplicas(ctx, record.Replicas.AllReady); !all.AllReady() {
		if t.unsteady = "the replicas did not turn Ready"; justInstalled {
			t.unsteady = "the replicas of the earlier version did not turn Ready"
		}
		return all, false
	}
	return all, wait.For(ctx, endpointsSettle)
}

// awaitReplaced reports whether the old pods went, and the workload was whole again.
func (t *trial) awaitReplaced(ctx context.Context, sample *record.Replacement, old ...*record.Replica) bool {
	done := func(all record.Replicas) bool { return all.AllReady() && !all.Remain(old...) }
	all, stuck := t.awaitReplicas(ctx, done)
	for _, replica := range old {
		if !all.Remain(replica) {
			sample.Replaced++
		}
	}
	switch {
	case done(all):
		return true
	case stuck != nil:
		sample.Stuck, sample.Causes = stuck, t.recorder.cluster.Explain(ctx)
	default:
		sample.Obstacle = cmp.Or(all.Obstacle, stalled)
	}
	return false
}

// sendExtras adds requests on new connections just after a pod has turned Ready or was deleted. Requests
// are lost within a fraction of a second there, and the clients alone would often miss it.
func (t *trial) sendExtras(ctx context.Context) (stop func()) {
	const every, mostInFlight = 50 * time.Millisecond, 32
	ctx, cancel := context.WithCancel(ctx)
	var sending sync.WaitGroup
	sending.Go(func() {
		for wait.For(ctx, every) {
			all, _ := t.recorder.cluster.Replicas() // the trial's own wait reports an error
			changing := slices.ContainsFunc(all.Events(time.Now().Add(-endpointsSettle)), func(e record.Event) bool {
				return e.Reason == pod.Ready || e.Reason == pod.Killing || e.Reason == pod.Signalled
			})
			if requests, _ := t.target.Clients().Records(); changing && len(requests.With(traffic.InFlight)) < mostInFlight &&
				!queues(requests) {
				t.target.Clients().SendExtra()
			}
		}
	})
	return func() {
		cancel()
		sending.Wait()
	}
}

// queues reports whether requests have begun to wait for each other. More of them would overload the app.
func queues(requests traffic.Records) bool {
	usual := requests[:min(len(requests), 2*traffic.DefaultClients)].Slowest()
	return requests.With(traffic.InFlight).Any(func(q traffic.Record) bool {
		return !q.IsStream() && q.Elapsed > usual+time.Second/2
	})
}

// explainLoss follows one pod from its start to its end, if requests were lost. Through a
// Service, nothing shows which pod lost a request, or why.
func (r *Recorder) explainLoss(ctx context.Context, name drill.Name, samples record.Replacements) error {
	if r.Records.Rollout != nil || !samples.Last().Done || samples.Lost(r.subject) == nil {
		return nil
	}
	life, err := repeat(ctx, r, script[*record.Rollout]{
		drill: name, pod: variants.ownProbes, deployment: Deployment{Traffic: r.traffic, ManualEndpoint: true},
		act: func(ctx context.Context, t *trial) *record.Rollout {
			t.step("following one pod, to find out why requests are lost")
			life := &record.Rollout{Pod: t.seen, Start: &record.Start{Pod: t.seen}}
			if t.await(ctx, t.readyLimit(), func() bool { return t.seen.Events.Ready() || t.crashed() }) && !t.crashed() {
				t.serveAndLeave(ctx, life)
			}
			return life
		},
		suspects: func(*record.Rollout) record.Doubts { return 0 },
	})
	if err != nil {
		return fmt.Errorf("finding out why requests are lost: %w", err)
	}
	r.Records.Rollout = life
	return nil
}
