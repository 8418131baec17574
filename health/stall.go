package health

import (
	"sync"
	"time"
)

const (
	// heartbeat is how often the detector reads the clock, while attempts are in flight.
	heartbeat = 100 * time.Millisecond
	// minStall is half of the shortest timeout, and far more than a busy machine's jitter.
	minStall = 500 * time.Millisecond
)

// A stallDetector notices that this process was suspended: it was stopped, or its
// machine was paused. Deadlines expire meanwhile.
type stallDetector struct {
	mu       sync.Mutex
	inFlight int
	beating  bool
	last     time.Time // when the clock was last read
	stalls   int
}

// begin returns a mark, which the caller must pass to end.
func (w *stallDetector) begin() (mark int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.checkLocked()
	w.inFlight++
	if !w.beating {
		w.beating = true
		time.AfterFunc(heartbeat, w.beat)
	}
	return w.stalls
}

// end reports whether the process was suspended since the mark.
func (w *stallDetector) end(mark int) (stalled bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.checkLocked()
	w.inFlight--
	return w.stalls != mark
}

func (w *stallDetector) beat() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.checkLocked()
	if w.beating = w.inFlight > 0; w.beating {
		time.AfterFunc(heartbeat, w.beat)
	}
}

func (w *stallDetector) checkLocked() {
	now := time.Now()
	if w.inFlight > 0 && now.Sub(w.last) >= minStall+heartbeat {
		w.stalls++
	}
	w.last = now
}
