//go:build unix

package run

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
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

// within returns a time that at least this many attempts were less late than.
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
