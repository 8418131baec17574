package relay

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sonde/sonde/probe"
)

// Limits on attempts. Together with those on connections, they keep the relay
// within its memory limit. If the relay were killed, the app's probes would fail.
const (
	maxAttempts = 32 // in flight on one route
	// reservedAttempts are always available to a route, so that routes which hang cannot block it.
	reservedAttempts = 2
	// sharedAttempts are available to all routes together, beyond their reserved ones.
	sharedAttempts = maxAttempts - reservedAttempts
	maxQueued      = 64 // calls that wait for an attempt, on all routes together
	// maxQueueTime absorbs a burst, and leaves the attempt most of the shortest timeout.
	maxQueueTime = 100 * time.Millisecond
)

var errBusy = fmt.Errorf("%w: the relay has too many attempts in flight", probe.ErrLocal)

// A semaphore counts how much of a limit is in use. A send takes a place.
type semaphore chan struct{}

func (s semaphore) release() { <-s }

func (s semaphore) tryAcquire() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

type sharedLimits struct{ attempts, queue semaphore }

func newSharedLimits() sharedLimits {
	return sharedLimits{attempts: make(semaphore, sharedAttempts), queue: make(semaphore, maxQueued)}
}

// An attemptLimiter limits the attempts in flight on one route.
type attemptLimiter struct {
	reserved semaphore
	shared   sharedLimits
	// reportedAt is the Unix time of the last refusal that was reported.
	reportedAt atomic.Int64
}

func newAttemptLimiter(shared sharedLimits) *attemptLimiter {
	return &attemptLimiter{reserved: make(semaphore, reservedAttempts), shared: shared}
}

// shouldReport is true for one refused call in each second, so that a flood cannot fill the log.
func (l *attemptLimiter) shouldReport() bool {
	now := time.Now().Unix()
	return l.reportedAt.Swap(now) != now
}

// acquire waits briefly for a place. The caller must call release after its attempt.
func (l *attemptLimiter) acquire() (release func(), err error) {
	switch {
	case l.reserved.tryAcquire():
		return l.reserved.release, nil
	case l.shared.attempts.tryAcquire():
		return l.shared.attempts.release, nil
	case !l.shared.queue.tryAcquire():
		return nil, errBusy
	}
	defer l.shared.queue.release()
	select {
	case l.reserved <- struct{}{}:
		return l.reserved.release, nil
	case l.shared.attempts <- struct{}{}:
		return l.shared.attempts.release, nil
	case <-time.After(maxQueueTime):
		return nil, errBusy
	}
}
