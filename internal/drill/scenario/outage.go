//go:build unix

package scenario

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
)

// Outage tries each loss on a pod of its own, and looks into the first that does harm.
func (r *Recorder) Outage(ctx context.Context, _ []*drill.Container) error {
	s, all := r.subject, &record.Outages{}
	// controlAge is how old the control pod must get. Until the outages are over, it is a guess.
	var controlAge atomic.Int64
	controlAge.Store(int64(r.Records.Starts[0].Took + r.outageLength()))
	losses, removals := r.losses()
	outages := func(ctx context.Context) (err error) {
		if all.Each, err = r.tryLosses(ctx, losses, true); err != nil {
			return err
		}
		// A removal comes last, since the dependencies may lose their data in it.
		for _, loss := range removals {
			if all.Harmed(s) != nil {
				break
			}
			o, err := repeat(ctx, r, r.outageScript(loss))
			if err != nil {
				return err
			}
			if all.Harm(s, o) == record.NoRecovery && among(loss, s.Env.Headless) == nil {
				if all.Emptied = among(loss, s.Env.Ephemeral); all.Emptied != nil {
					break
				}
			}
			all.Each = append(all.Each, o)
		}
		harmed := all.Harmed(s)
		if harmed == nil {
			controlAge.Store(0)
			return nil
		}
		controlAge.Store(int64(harmed.Restored.Sub(harmed.Pod.Began)))
		if harmed.Loss.Removed && all.Harm(s, harmed) == record.NoRecovery {
			if all.Later, err = r.startLater(ctx); err != nil {
				return err
			}
		}
		return r.Together(ctx,
			func(ctx context.Context) error { return r.trySingles(ctx, all, harmed) },
			func(ctx context.Context) error { return r.tryIdle(ctx, all, harmed) })
	}
	control := func(ctx context.Context) (err error) {
		if controlAge.Load() > 0 {
			all.Control, err = r.leaveAlone(ctx, func() time.Duration { return time.Duration(controlAge.Load()) })
		}
		return err
	}
	var err error
	if s.Options.OutageBegin == "" && !s.Env.Cluster {
		err = r.Together(ctx, outages, control)
	} else if err = outages(ctx); err == nil {
		err = control(ctx)
	}
	if err == nil {
		r.Records.Outages = all
	}
	return err
}

// losses returns those that only the pod sees, and those in which a cluster removes the dependencies.
func (r *Recorder) losses() (own, removals []record.Loss) {
	env := r.subject.Env
	for _, loss := range r.chosenLosses() {
		if env.Cluster && loss.Fault.Kind == node.FaultDown && !loss.Cold {
			removals = append(removals, record.Loss{Dependencies: loss.Dependencies, Fault: loss.Fault, Removed: true})
			// In a removal no proxy can stand before a headless Service, so nothing counts how it is used.
			// And a dependency with no claim loses its data, which alone may break the app.
			if among(loss, env.Headless) == nil && among(loss, env.Ephemeral) == nil {
				continue
			}
		}
		own = append(own, loss)
	}
	return own, removals
}

// among returns those of the loss's dependencies that are in names.
func among(loss record.Loss, names []string) (found []string) {
	for _, name := range loss.Dependencies {
		if slices.Contains(names, name) {
			found = append(found, name)
		}
	}
	return found
}

func (r *Recorder) chosenLosses() (all []record.Loss) {
	options, dependencies := r.subject.Options, r.subject.Env.Dependencies
	for _, f := range options.Faults {
		all = append(all, record.Loss{Dependencies: []string{f.Dependency}, Fault: f.Fault})
	}
	if options.OutageBegin != "" {
		return append(all, record.Loss{})
	}
	if all != nil {
		return all
	}
	down, hang := node.Fault{Kind: node.FaultDown}, node.Fault{Kind: node.FaultHang}
	return []record.Loss{
		{Dependencies: dependencies, Fault: down},
		{Dependencies: dependencies, Fault: hang},
		{Dependencies: dependencies, Fault: down, Cold: true},
	}
}

// outageLength is --outage-for. By default it is long enough for a heartbeat to go stale.
func (r *Recorder) outageLength() time.Duration {
	length := drill.DefaultOutageFor
	for _, p := range r.subject.PeriodicProbes() {
		length = max(length, p.HeartbeatAge+longestPeriod(r.subject))
	}
	return cmp.Or(r.subject.Options.OutageFor, length)
}

// longestPeriod is the longest time that a probe needs to find that the app is well.
func longestPeriod(s *drill.Subject) (longest time.Duration) {
	for _, p := range s.PeriodicProbes() {
		if !p.Rare {
			longest = max(longest, p.Check.Period*time.Duration(p.Check.SuccessThreshold)+p.Check.Timeout)
		}
	}
	return longest
}

// tryLosses returns the outages in order. Where pods run one after another, the
// first harm may be enough.
func (r *Recorder) tryLosses(ctx context.Context, losses []record.Loss, stopAtHarm bool) ([]*record.Outage, error) {
	s, outages := r.subject, make([]*record.Outage, len(losses))
	var work []func(context.Context) error
	stopped := false
	for i, loss := range losses {
		work = append(work, func(ctx context.Context) (err error) {
			if stopped {
				return nil
			}
			outages[i], err = repeat(ctx, r, r.outageScript(loss))
			if s.Options.Jobs == 1 && stopAtHarm && err == nil {
				stopped = (&record.Outages{Each: outages[:i+1]}).Harmed(s) != nil
			}
			return err
		})
	}
	err := r.Together(ctx, work...)
	return slices.DeleteFunc(outages, func(o *record.Outage) bool { return o == nil }), err
}

func (r *Recorder) outageScript(loss record.Loss) script[*record.Outage] {
	s := r.subject
	sc := script[*record.Outage]{
		drill: drill.Outage, pod: variants.safeStart, deployment: Deployment{Traffic: r.traffic},
		// A removal, and the user's commands, take the dependency away from every pod.
		avoid: record.Crowded.If(len(loss.Dependencies) == 0 || loss.Removed),
		act:   func(ctx context.Context, t *trial) *record.Outage { return t.outage(ctx, loss) },
		suspects: func(o *record.Outage) record.Doubts {
			if new(record.Outages).Harm(s, o) == record.NoHarm {
				return 0
			}
			failed := o.FailedLiveness()
			timeouts := failed.Where(record.Attempt.TimedOut)
			return record.ShortDelays | record.Busy.If(len(timeouts) == len(failed) && starved(s, o.Pod, timeouts))
		},
	}
	if loss.Removed {
		sc.deployment.Unproxied = s.Env.Headless
	}
	if loss.Cold {
		sc.pod, sc.deployment.Restarts = variants.roomToStart, true
		for _, name := range loss.Dependencies {
			sc.deployment.Faults = append(sc.deployment.Faults, drill.Fault{Dependency: name, Fault: loss.Fault})
		}
	}
	return sc
}

// leaveAlone runs a pod with no fault until it has that age, to show what it does by itself.
func (r *Recorder) leaveAlone(ctx context.Context, age func() time.Duration) (*record.Pod, error) {
	return repeat(ctx, r, script[*record.Pod]{
		drill: drill.Outage, pod: variants.safeStart, deployment: Deployment{Traffic: r.traffic},
		act: func(ctx context.Context, t *trial) *record.Pod {
			if t.await(ctx, t.readyLimit(), func() bool { return t.seen.Events.Ready() || t.crashed() }) {
				defer t.startLoad(ctx)()
				t.await(ctx, forever, func() bool { return time.Since(t.seen.Began) >= age() || t.crashed() })
			}
			return t.seen
		},
		suspects: func(p *record.Pod) record.Doubts { return record.ShortDelays.If(p.Events.End() != nil) },
	})
}

// startLater shows whether a new pod works with the dependencies as they have come back.
func (r *Recorder) startLater(ctx context.Context) (*record.Pod, error) {
	return repeat(ctx, r, script[*record.Pod]{
		drill: drill.Outage, pod: variants.safeStart, deployment: Deployment{Traffic: r.traffic},
		act: func(ctx context.Context, t *trial) *record.Pod {
			t.awaitSteady(ctx)
			return t.seen
		},
		suspects: func(*record.Pod) record.Doubts { return 0 },
	})
}

// trySingles repeats a harmful outage with each dependency alone.
func (r *Recorder) trySingles(ctx context.Context, all *record.Outages, harmed *record.Outage) (err error) {
	var singles []record.Loss
	for _, name := range harmed.Loss.Dependencies {
		singles = append(singles, record.Loss{Dependencies: []string{name}, Fault: harmed.Loss.Fault,
			Cold: harmed.Loss.Cold, Removed: harmed.Loss.Removed})
	}
	dataLost := harmed.Loss.Removed && among(harmed.Loss, r.subject.Env.Ephemeral) != nil
	if len(singles) > 1 && !dataLost {
		all.Singles, err = r.tryLosses(ctx, singles, false)
	}
	return err
}

// tryIdle repeats an outage in which liveness only timed out, with no traffic and no
// readiness probe. That shows whether liveness waited for the dependency or for a worker.
func (r *Recorder) tryIdle(ctx context.Context, all *record.Outages, harmed *record.Outage) (err error) {
	answered := harmed.FailedLiveness().Any(func(a record.Attempt) bool { return !a.TimedOut() })
	if all.Harm(r.subject, harmed) != record.LivenessFails || answered || len(harmed.Loss.Dependencies) == 0 {
		return nil
	}
	all.Idle, err = repeat(ctx, r, script[*record.Outage]{
		drill: drill.Outage,
		pod: func(v variants) *corev1.Pod {
			pod := v.safeStart()
			for _, c := range podspec.Containers(&pod.Spec) {
				c.ReadinessProbe = nil
			}
			return pod
		},
		act: func(ctx context.Context, t *trial) *record.Outage {
			o, liveness := &record.Outage{Pod: t.seen, Loss: harmed.Loss}, r.subject.Probe(harmed.FailedLiveness().Last().Probe)
			if !t.awaitSteady(ctx, liveness) {
				return o
			}
			t.step("trying again with no traffic, to find the cause")
			o.From, o.Failing = time.Now(), &liveness.ID
			t.setFault(ctx, o.Loss.Dependencies, o.Loss.Fault)
			if !t.await(ctx, harmed.To.Sub(harmed.From), func() bool { return o.FailedLiveness() != nil }) && liveness.Rare {
				t.tryOnce(ctx, liveness, liveness.Check.Timeout)
			}
			return o
		},
		suspects: func(*record.Outage) record.Doubts { return 0 },
	})
	return err
}
