package health

import (
	"context"
	"time"
)

// phaseStep is the grain of phases. Tickers that share a step wake the process
// once, which costs far less than a wake-up each.
const phaseStep = 10 * time.Millisecond

// A worker takes the turns of one probe. Its runs never overlap.
type worker struct {
	monitor *Monitor
	kind    Kind
	check   Check
	cancel  context.CancelFunc
	nudge   chan struct{}

	// Only loop uses these.
	next time.Time
	lane lane

	// The monitor's lock guards these.
	passing bool
	streak  int
}

func newWorker(m *Monitor, kind Kind, check Check, cancel context.CancelFunc) *worker {
	// The kubelet's first turn comes before the container exists, so the first
	// that counts is a period later.
	first := time.Now().Add(check.Period)
	if m.Phase > 0 {
		first = time.Now().Add(spread(m.Phase, check.Period))
		// Round up by hand, since Time.Truncate drops the monotonic clock.
		first = first.Add((phaseStep - time.Duration(first.UnixNano())%phaseStep) % phaseStep)
	}
	return &worker{monitor: m, kind: kind, check: check, cancel: cancel, nudge: make(chan struct{}, 1), next: first}
}

// spread returns the part of a period that a phase stands for.
func spread(phase float64, period time.Duration) time.Duration {
	return time.Duration(min(max(phase, 0), 1) * float64(period))
}

func (w *worker) loop(ctx context.Context) {
	timer := time.NewTimer(time.Until(w.next))
	defer timer.Stop()
	due := w.next
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			// Like a time.Ticker: keep the phase, and drop the ticks that were missed.
			w.next = w.next.Add((time.Since(w.next)/w.check.Period + 1) * w.check.Period)
		case <-w.nudge:
			// An extra turn resets the ticker, as in the kubelet's pkg/kubelet/prober.
			due = time.Now()
			w.next = due.Add(w.check.Period)
		}
		w.turn(ctx, due)
		now := time.Now()
		if due = w.next; due.Before(now) {
			due = now
		}
		timer.Reset(due.Sub(now))
	}
}

func (w *worker) turn(ctx context.Context, due time.Time) {
	instance, ok := w.monitor.due(w)
	if !ok {
		return
	}
	slot, ok := w.monitor.Pacer.acquire(ctx, w.lane)
	if !ok {
		return
	}
	began := time.Now()
	result := run(ctx, w.check.Prober, w.check.Timeout)
	w.lane = slot.release()
	w.monitor.record(ctx, w, instance, Attempt{
		Kind: w.kind, Result: result, Began: began, Elapsed: time.Since(began), Late: max(began.Sub(due), 0),
	})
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
