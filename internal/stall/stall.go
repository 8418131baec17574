// Package stall notices that this process stood still: it was stopped, or its
// machine was paused or asleep. What was timed meanwhile says nothing about the target.
package stall

import (
	"sync"
	"time"
)

// tick is how often a Detector reads the clock, while anything is being timed.
const tick = 100 * time.Millisecond

// A Detector is safe for concurrent use.
type Detector struct {
	// Least is the shortest time of standing still that counts.
	Least time.Duration
	// Now is time.Now if it is nil. In a test's virtual time, no time can pass unseen.
	Now func() time.Time

	mu      sync.Mutex
	timing  int
	ticking bool
	last    time.Time // when the clock was last read
	stalls  int
}

// Begin returns a mark, which the caller must pass to End.
func (d *Detector) Begin() (mark int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.checkLocked()
	d.timing++
	if !d.ticking {
		d.ticking = true
		time.AfterFunc(tick, d.tick)
	}
	return d.stalls
}

// Since reports whether the process has stood still since the mark.
func (d *Detector) Since(mark int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.checkLocked()
	return d.stalls != mark
}

// End is the last call of Since for the mark.
func (d *Detector) End(mark int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.checkLocked()
	d.timing--
	return d.stalls != mark
}

func (d *Detector) tick() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.checkLocked()
	if d.ticking = d.timing > 0; d.ticking {
		time.AfterFunc(tick, d.tick)
	}
}

func (d *Detector) checkLocked() {
	now := time.Now()
	if d.Now != nil {
		now = d.Now()
	}
	now = now.Round(0) // the wall clock, since the monotonic one stops while a laptop sleeps
	if d.timing > 0 && now.Sub(d.last) >= d.Least+tick {
		d.stalls++
	}
	d.last = now
}
