package health

import (
	"sync"
	"time"
)

const (
	// pulse is how often the process shows that it runs, while attempts are in flight.
	pulse = 100 * time.Millisecond
	// minStall is half of the shortest timeout, and far more than a busy machine's jitter.
	minStall = 500 * time.Millisecond
)

// A stallWatch notices that this process stood still: it was stopped, or its
// machine was paused. Deadlines run on meanwhile.
type stallWatch struct {
	mu       sync.Mutex
	inFlight int
	pulsing  bool
	last     time.Time // the latest sign of life
	stalls   int
}

// begin returns a mark, which the caller must pass to end.
func (w *stallWatch) begin() (mark int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.aliveLocked()
	w.inFlight++
	if !w.pulsing {
		w.pulsing = true
		time.AfterFunc(pulse, w.beat)
	}
	return w.stalls
}

// end reports whether the process has stood still since the mark.
func (w *stallWatch) end(mark int) (stalled bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.aliveLocked()
	w.inFlight--
	return w.stalls != mark
}

func (w *stallWatch) beat() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.aliveLocked()
	if w.pulsing = w.inFlight > 0; w.pulsing {
		time.AfterFunc(pulse, w.beat)
	}
}

func (w *stallWatch) aliveLocked() {
	now := time.Now()
	if w.inFlight > 0 && now.Sub(w.last) >= minStall+pulse {
		w.stalls++
	}
	w.last = now
}
