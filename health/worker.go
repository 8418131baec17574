package health

import (
	"context"
	"time"
)

// phaseStep is what phases are rounded to. Tickers that share a step wake the process
// once, which costs far less than a wake-up each.
const phaseStep = 10 * time.Millisecond

// A worker runs one probe at each tick. Its runs never overlap. Between them it
// is only a timer: thousands of sleeping goroutines would cost their stacks, and
// lengthen every garbage collection.
type worker struct {
	monitor *Monitor
	kind    Kind
	check   Check
	ctx     context.Context
	cancel  context.CancelFunc

	// The monitor's lock guards these.
	timer     *time.Timer
	next      time.Time // the next tick
	lastEnd   time.Time // the end of the last run
	busy      bool
	triggered bool
	lane      lane
	passing   bool
	streak    int
}

func startWorker(ctx context.Context, m *Monitor, kind Kind, check Check) *worker {
	// In worker.run in pkg/kubelet/prober, the first tick comes before the container
	// exists. So the first attempt is a period later.
	w := &worker{monitor: m, kind: kind, check: check, next: time.Now().Add(check.Period)}
	if m.Phase > 0 {
		// Monitors start one after another, and would bunch up without a common origin.
		w.next = m.Pacer.origin().Add((spread(m.Phase, check.Period) + phaseStep - 1).Truncate(phaseStep))
		if now := time.Now(); w.next.Before(now) {
			w.tickPast(now)
		}
	}
	// Each worker has its own context, so that thousands of attempts do not share one lock.
	w.ctx, w.cancel = context.WithCancel(ctx)
	w.timer = time.AfterFunc(check.Period, w.tick)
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

func (w *worker) tick() {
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
	attempt := m.Pacer.run(w.ctx, w.check)
	attempt.Kind, attempt.Late = w.kind, attempt.Began.Sub(c.due)
	lane := slot.release()

	m.mu.Lock()
	defer m.mu.Unlock()
	if c.instance == m.instance && w.ctx.Err() == nil {
		m.recordLocked(w, &attempt)
	}
	w.busy, w.lastEnd, w.lane = false, time.Now(), lane
	w.armLocked()
}

// claim moves the ticker on, and reports whether this tick makes a run.
func (w *worker) claim() (claim, bool) {
	m := w.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	c := claim{m.instance, now, w.lane}
	switch {
	case w.busy || w.ctx.Err() != nil:
		return c, false
	case w.triggered:
		// An extra attempt resets the ticker, as in worker.run in pkg/kubelet/prober.
		w.triggered, w.next = false, now.Add(w.check.Period)
	case now.Before(w.next):
		return c, false // a tick and a trigger came together, and one run has served both
	default:
		if c.due = w.next; w.lastEnd.After(c.due) {
			c.due = w.lastEnd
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

// armLocked sets the timer for the next tick. During a run it does nothing, and the run
// calls it at its end.
func (w *worker) armLocked() {
	if w.busy || w.ctx.Err() != nil {
		return
	}
	if wait := time.Until(w.next); wait > 0 && !w.triggered {
		w.timer.Reset(wait)
		return
	}
	// Avoid Reset(0): under testing/synctest, a timer that is due at once can crash
	// the race detector.
	w.timer.Stop()
	go w.tick()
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
