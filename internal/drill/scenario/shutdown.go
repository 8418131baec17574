//go:build unix

package scenario

import (
	"context"
	"slices"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/pod"
)

// shellLimit is how long a shell that has no handler may outlive the signal, where
// the grace period is too long to wait for.
const shellLimit = 5 * time.Second

// Shutdown deletes the pod, and follows each container to its end.
func (r *Recorder) Shutdown(ctx context.Context, _ []*drill.Container) error {
	d, err := repeat(ctx, r, script[*record.Deletion]{
		drill: drill.Shutdown, pod: variants.safeStart, deployment: Deployment{Traffic: r.traffic}, act: shutdown,
		suspects: func(d *record.Deletion) (doubts record.Doubts) {
			for name, c := range d.Pod.Containers {
				if killed := d.Pod.Events.First(name, pod.Killed); killed != nil {
					doubts |= record.Held.If(c.Stop.Held) | record.Young.If(c.Stop.Unhandled && c.Stop.HandledLater)
				}
			}
			return doubts | record.Busy.If(starvedToSIGKILL(d.Pod))
		},
	})
	if err == nil {
		r.Records.Deletion = d
	}
	return err
}

// starvedToSIGKILL reports whether a busy machine can explain that a container did not exit in time.
func starvedToSIGKILL(p *record.Pod) bool {
	for name, c := range p.Containers {
		signalled, killed := p.Events.First(name, pod.Signalled), p.Events.First(name, pod.Killed)
		if signalled != nil && killed != nil && !c.Stop.Unhandled && p.Starved(signalled.Time, killed.Time, record.Exiting) {
			return true
		}
	}
	return false
}

func shutdown(ctx context.Context, t *trial) *record.Deletion {
	s, d := t.subject, &record.Deletion{Pod: t.seen}
	if !t.awaitSteady(ctx) {
		return d
	}
	// A deploy deletes a pod that has run for long. Nothing shows when a container with
	// no probe has finished its start, so it gets as long as the pod is watched.
	var age time.Duration
	if slices.ContainsFunc(s.LongRunning(), func(c *drill.Container) bool { return c.Probes == nil }) {
		age = s.Options.Watch
	}
	if t.avoid.Has(record.Young) { // the last pod had its handler by then
		age += t.recorder.Records.Starts[0].Took + s.Grace + leastAge
	}
	t.await(ctx, age-t.age(s.Server()), t.crashed)
	if end := t.seen.Events.End(); end != nil || t.seen.Completed {
		t.unsteady = "the pod ended by itself"
		return d
	}
	defer t.startLoad(ctx)()
	if s.Options.Load != "" {
		wait.For(ctx, time.Second) // for the load to reach the app
	}
	t.step("deleting the pod, which has %s", text.Seconds(s.Grace))
	look := HoldServers
	if t.avoid.Has(record.Held) {
		look = SeeProcesses
	}
	t.pod.Clients().HoldIdle(func(traffic.Port) bool { return true })
	t.makeBusy(ctx)
	t.pod.SetEndpoint(false)
	d.From = t.pod.Delete(ctx, look)
	defer t.afterDeletion(ctx)()
	t.await(ctx, s.Options.ShutdownLimit-time.Since(d.From), func() bool {
		return !slices.ContainsFunc(s.Containers, func(c *drill.Container) bool {
			signalled := t.seen.Events.Since(d.From).First(c.Name, pod.Signalled)
			useless := s.Grace >= s.Options.ShutdownLimit && signalled != nil &&
				time.Since(signalled.Time) >= shellLimit && d.NeverTold(s, c)
			return t.seen.Events.Running(c.Name) && !useless
		})
	})
	if s.Traffic.HasJobs() && t.seen.Events.Last(s.Server().Name, pod.Exited) != nil {
		t.awaitQuiet(ctx, time.Now().Add(traffic.JobLimit))
	}
	if s.Env.Cluster {
		t.repeatFailedHooks(ctx, d)
	}
	return d
}

// repeatFailedHooks finds out how each exec hook failed. The kubelet's event does not say, and
// it also reports a hook that stopped the app, and so was killed with its container.
func (t *trial) repeatFailedHooks(ctx context.Context, d *record.Deletion) {
	wait.For(ctx, time.Second) // an event may come later than the pod's status
	t.refresh()
	d.Hooks = map[string]record.TriedHook{}
	for _, c := range t.subject.LongRunning() {
		if d.Pod.Events.First(c.Name, pod.FailedPreStopHook) != nil && c.PreStop() != nil && c.PreStop().Exec != nil {
			t.step("running the preStop hook of container %q again, to see how it fails", c.Name)
			if hook, output, err := t.recorder.cluster.TryPreStop(ctx, c.Name); !t.failed(ctx, err) {
				d.Hooks[c.Name] = record.TriedHook{Hook: hook, Output: output}
			}
		}
	}
}
