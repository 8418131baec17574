//go:build unix

package run

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/output/metrics"
	"github.com/sonde/sonde/internal/output/timeline"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

const (
	// tooLate is half of the shortest period. Sonde then says that it is behind.
	tooLate   = 500 * time.Millisecond
	warnEvery = 10 * time.Second
	// Lateness is counted by the millisecond up to fineLimit, and by the second from there.
	fineLimit   = 1000
	coarseLimit = 600
)

// countAttempt feeds the metrics, and warns if attempts start late.
func (s *session) countAttempt(p *podRun, e pod.Event) {
	if s.listener != nil {
		meta := &p.runner.Pod.ObjectMeta
		labels := metrics.Labels{Kind: e.Attempt.Kind, Container: e.Container, Pod: meta.Name, Namespace: meta.Namespace, UID: string(meta.UID)}
		s.metrics.Observe(labels, e.Attempt.Result.Outcome, e.Attempt.Elapsed)
	}
	if s.pace.observe(e.Attempt) {
		message := fmt.Sprintf("Sonde is behind: attempts start %s late", text.Seconds(e.Attempt.Late))
		s.feed.Send(p.view, pod.Event{Time: e.Time, Reason: timeline.Overloaded, Message: message}, func() string {
			return "each attempt still gets its whole timeout, so verdicts hold; probe fewer targets, or less often"
		})
	}
}

// A paceMeter counts attempts, and how late they started.
type paceMeter struct {
	outcomes [probe.Success + 1]atomic.Int64
	buckets  [fineLimit + coarseLimit]atomic.Int64
	warned   atomic.Pointer[time.Time]
}

// observe counts an attempt, and reports whether it is time to warn.
func (m *paceMeter) observe(a *health.Attempt) bool {
	m.outcomes[a.Result.Outcome].Add(1)
	bucket := int(a.Late.Milliseconds())
	if bucket >= fineLimit {
		bucket = fineLimit + min(bucket/1000, coarseLimit) - 1
	}
	m.buckets[bucket].Add(1)
	if a.Late < tooLate {
		return false
	}
	last, now := m.warned.Load(), time.Now()
	return (last == nil || now.Sub(*last) >= warnEvery) && m.warned.CompareAndSwap(last, &now)
}

func (m *paceMeter) overloaded() bool { return m.warned.Load() != nil }

// within returns the least lateness that covers this many attempts.
func (m *paceMeter) within(attempts int64) time.Duration {
	bucket := 0
	for seen := m.buckets[0].Load(); seen < attempts && bucket < len(m.buckets)-1; seen += m.buckets[bucket].Load() {
		bucket++
	}
	if bucket < fineLimit {
		return time.Duration(bucket+1) * time.Millisecond
	}
	return time.Duration(bucket-fineLimit+2) * time.Second
}

func (m *paceMeter) String() string {
	failed, errored := m.outcomes[probe.Failure].Load(), m.outcomes[probe.Error].Load()
	total := failed + errored + m.outcomes[probe.Warning].Load() + m.outcomes[probe.Success].Load()
	return fmt.Sprintf("%s: %d failed, %d errored; 99%% started within %s of their time.",
		text.Count(int(total), "attempt"), failed, errored, text.Seconds(m.within(total-total/100)))
}
