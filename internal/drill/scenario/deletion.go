//go:build unix

package scenario

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/pod"
)

const (
	// answerDelay is added to each answer of a dependency around a deletion, so that even a
	// quick request is in flight at the stop signal. It is well within the usual timeouts.
	answerDelay = 150 * time.Millisecond
	// delayLead is how long before the deletion that begins. A request that fails of the
	// delay alone then shows it before the signal.
	delayLead = 600 * time.Millisecond
)

// makeBusy sees to it that requests are in flight from now on. It returns when the
// dependencies' answers began to be delayed, or the zero time if they are not.
func (t *trial) makeBusy(ctx context.Context) (delayedFrom time.Time) {
	if done := t.seen.Requests.To(0).With(traffic.Succeeded); len(done) > 0 {
		// A worker takes the next job when one is done, and a quarter of a job later it has that in hand.
		t.await(ctx, traffic.JobLimit, func() bool { return len(t.seen.Requests.To(0).With(traffic.Succeeded)) > len(done) })
		quickest := slices.MinFunc(done, func(a, b traffic.Record) int { return cmp.Compare(a.Elapsed, b.Elapsed) })
		wait.For(ctx, quickest.Elapsed/4)
	}
	t.pod.Clients().Hurry()
	if dependencies := t.subject.Env.Dependencies; len(dependencies) > 0 && t.deployment.Traffic.Active() &&
		!t.avoid.Has(record.Delayed) {
		delayedFrom = time.Now()
		t.setFault(ctx, dependencies, node.Fault{Kind: node.FaultSlow, Delay: answerDelay})
		wait.For(ctx, delayLead)
	}
	return delayedFrom
}

// afterDeletion ends what makeBusy began, once the server has its stop signal. If there
// are jobs, it starts a pod in the place of the deleted one, since a job that is handed
// back counts as done. The caller calls closeReplacement when the jobs have ended.
func (t *trial) afterDeletion(ctx context.Context) (closeReplacement func()) {
	s, limit := t.subject, t.subject.Options.ShutdownLimit
	closeReplacement = func() {}
	replace := func() {
		replacement, err := t.recorder.backend.Deploy(ctx, Deployment{Pod: t.variants.safeStart(), OnChange: func() {}})
		if t.err = cmp.Or(t.err, err); err == nil {
			closeReplacement = func() { t.recorder.cleanupFailed(replacement.Close(&record.Pod{Began: time.Now()})) }
		}
	}
	if s.Traffic.HasJobs() && s.Env.SideBySide {
		replace()
	}
	signalled := func() bool { return t.seen.Events.Last(s.Server().Name, pod.Signalled, pod.Exited) != nil }
	if t.await(ctx, limit, signalled) && len(s.Env.Dependencies) > 0 && wait.For(ctx, answerDelay) {
		t.setFault(ctx, s.Env.Dependencies, node.Fault{})
	}
	if s.Traffic.HasJobs() && !s.Env.SideBySide {
		t.await(ctx, limit, func() bool { return t.seen.Ended })
		replace()
	}
	return closeReplacement
}

// awaitQuiet reports whether all requests ended by the deadline. The pod's end does not
// end the wait: requests in flight must first learn of it.
func (t *trial) awaitQuiet(ctx context.Context, deadline time.Time) bool {
	for !t.pod.Clients().Quiet() && time.Now().Before(deadline) && wait.For(ctx, recheck) {
		continue
	}
	t.refresh()
	return t.pod.Clients().Quiet()
}
