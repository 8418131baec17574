package health

import (
	"context"
	"runtime"
	"time"
)

// phaseStep is the grain of phases. Tickers that share a step wake the process
// once, which costs far less than a wake-up each.
const phaseStep = 10 * time.Millisecond

// A worker takes the turns of one probe. Its runs never overlap. Between them it
// is only a timer: thousands of sleeping goroutines would cost their stacks, and
// lengthen every garbage collection.
type worker struct {
	monitor *Monitor
	kind    Kind
	check   Check
	ctx     context.Context
	cancel  context.CancelFunc

	// The monitor's lock guards these.
	timer   *time.Timer
	next    time.Time // the next tick
	rested  time.Time // the end of the last run
	busy    bool
	nudged  bool
	lane    lane
	passing bool
	streak  int
}

func startWorker(ctx context.Context, m *Monitor, kind Kind, check Check) *worker {
	// The kubelet's first turn comes before the container exists, so the first
	// that counts is a period later.
	w := &worker{monitor: m, kind: kind, check: check, next: time.Now().Add(check.Period)}
	if m.Phase > 0 {
		// Monitors start one after another, and would bunch up without a common origin.
		w.next = m.Pacer.origin().Add((spread(m.Phase, check.Period) + phaseStep - 1).Truncate(phaseStep))
		if now := time.Now(); w.next.Before(now) {
			w.tickPast(now)
		}
	}
	// A context each, so that thousands of attempts do not share one lock.
	w.ctx, w.cancel = context.WithCancel(ctx)
	w.timer = time.AfterFunc(check.Period, w.turn)
	w.armLocked()
	return w
}

// spread returns the part of a period that a phase stands for.
func spread(phase float64, period time.Duration) time.Duration {
	return time.Duration(min(max(phase, 0), 1) * float64(period))
}

// A claim is the right to make one run.
type claim struct {
	instance int
	due      time.Time
	lane     lane
}

func (w *worker) turn() {
	m := w.monitor
	c, ok := w.claim()
	if !ok {
		return
	}
	defer m.runs.Done()
	slot, ok := m.Pacer.acquire(w.ctx, c.lane)
	if !ok {
		return
	}
	growStack()
	attempt := m.Pacer.run(w.ctx, w.check)
	attempt.Kind, attempt.Late = w.kind, attempt.Began.Sub(c.due)
	lane := slot.release()

	m.mu.Lock()
	defer m.mu.Unlock()
	if c.instance == m.instance && w.ctx.Err() == nil {
		m.recordLocked(w, &attempt)
	}
	w.busy, w.rested, w.lane = false, time.Now(), lane
	w.armLocked()
}

// growStack takes at once the stack that a dial needs. Growing in steps, from deep
// inside it, adds about 4% to an HTTP probe's cost.
//
//go:noinline
func growStack() {
	var frame [6 << 10]byte
	runtime.KeepAlive(&frame)
}

// claim moves the ticker on, and reports whether this turn makes a run.
func (w *worker) claim() (claim, bool) {
	m := w.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	c := claim{m.instance, now, w.lane}
	switch {
	case w.busy || w.ctx.Err() != nil:
		return c, false
	case w.nudged:
		// An extra turn resets the ticker, as in the kubelet's pkg/kubelet/prober.
		w.nudged, w.next = false, now.Add(w.check.Period)
	case now.Before(w.next):
		return c, false // a tick and a nudge came together, and have had their turn
	default:
		if c.due = w.next; w.rested.After(c.due) {
			c.due = w.rested
		}
		w.tickPast(now)
	}
	if w.busy = m.dueLocked(w); w.busy {
		m.runs.Add(1)
	} else {
		w.armLocked()
	}
	return c, w.busy
}

// tickPast keeps the phase, and drops the ticks that were missed, like a time.Ticker.
func (w *worker) tickPast(now time.Time) {
	w.next = w.next.Add((now.Sub(w.next)/w.check.Period + 1) * w.check.Period)
}

// armLocked sets the timer for the next turn. A run does that when it ends.
func (w *worker) armLocked() {
	if w.busy || w.ctx.Err() != nil {
		return
	}
	if wait := time.Until(w.next); wait > 0 && !w.nudged {
		w.timer.Reset(wait)
		return
	}
	// Not Reset(0): under testing/synctest, a timer that is due at once runs beside
	// the others on one state of the race detector, which can crash it.
	w.timer.Stop()
	go w.turn()
}

// count adds a verdict to the streak, and returns it with its threshold.
func (w *worker) count(passed bool) (streak, threshold int) {
	if passed != w.passing {
		w.passing, w.streak = passed, 0
	}
	w.streak++
	if passed {
		return w.streak, w.check.SuccessThreshold
	}
	return w.streak, w.check.FailureThreshold
}
