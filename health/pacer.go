package health

import (
	"context"
	"time"

	"github.com/sonde/sonde/internal/stall"
)

// lease is how long an attempt may hold a slot. An attempt that takes longer is
// only waiting for its target, and uses no CPU.
const lease = 100 * time.Millisecond

// A lane keeps targets that were slow last time from queueing with the others.
type lane uint8

const (
	quickLane lane = iota
	slowLane
)

// A Pacer makes attempts wait their turn when more are due than the machine can
// make. A timeout starts when its attempt does, so under overload attempts run
// late (see [Attempt.Late]) and healthy targets still pass. Targets that hang
// queue apart from those that answer. A run that used up its timeout while this
// process was suspended is repeated. A nil Pacer lets everything through.
type Pacer struct {
	start  time.Time
	lanes  [2]chan struct{}
	stalls *stall.Detector
}

// NewPacer returns a Pacer that has up to n attempts running at a time, and as
// many again for slow targets. The phases of its monitors count from start.
func NewPacer(n int, start time.Time) *Pacer {
	n = max(n, 1)
	return &Pacer{
		start: start, lanes: [2]chan struct{}{make(chan struct{}, n), make(chan struct{}, n)},
		// This is half of the shortest timeout, and far more than a busy machine's jitter.
		stalls: &stall.Detector{Least: 500 * time.Millisecond},
	}
}

// origin is what phases count from.
func (p *Pacer) origin() time.Time {
	if p == nil {
		return time.Now()
	}
	return p.start
}

// run runs a check. If that timed out while this process was suspended, it retries,
// up to three runs in all.
func (p *Pacer) run(ctx context.Context, check Check) Attempt {
	if p == nil {
		return run(ctx, check)
	}
	for try := 1; ; try++ {
		mark := p.stalls.Begin()
		attempt := run(ctx, check)
		if !p.stalls.End(mark) || attempt.Elapsed < check.Timeout || try == maxTries || ctx.Err() != nil {
			return attempt
		}
	}
}

type slot struct {
	taken  chan struct{}
	expiry *time.Timer
}

func (p *Pacer) acquire(ctx context.Context, l lane) (slot, bool) {
	if p == nil {
		return slot{}, true
	}
	taken := p.lanes[l]
	select {
	case taken <- struct{}{}:
		return slot{taken, time.AfterFunc(lease, func() { <-taken })}, true
	case <-ctx.Done():
		return slot{}, false
	}
}

// release frees the slot, and returns the lane for the target's next attempt.
func (s slot) release() lane {
	if s.expiry == nil {
		return quickLane
	}
	if !s.expiry.Stop() {
		return slowLane
	}
	<-s.taken
	return quickLane
}
