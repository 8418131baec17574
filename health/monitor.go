package health

import (
	"context"
	"sync"
	"time"

	"github.com/sonde/sonde/probe"
)

// firstReadinessDelay is when a new instance gets an extra readiness attempt. The
// kubelet triggers one on the sync after a start, and it polls for starts once a second.
const firstReadinessDelay = time.Second

// Status is what the probes say about the current instance of a container.
type Status struct {
	// Started is true while it runs and has passed its startup probe, if any.
	Started bool
	// Ready is true while it is started and passes its readiness probe, if any.
	Ready bool
	// Failed is Startup or Liveness once that probe has reached its failure threshold, else 0.
	Failed Kind
}

// An Attempt is one run of a probe, retries included.
type Attempt struct {
	Kind   Kind
	Result probe.Result
	// Streak counts equal verdicts in a row, this one included, and Threshold
	// is how many flip the state. Both are 0 for an error, which is discarded.
	Streak, Threshold int
	// Began and Elapsed cover all the tries.
	Began   time.Time
	Elapsed time.Duration
	// Late is how long after its time the run began. A run that had to wait for
	// the one before it is on time when that one ends.
	Late time.Duration
}

// A Monitor runs the probes of one container across its restarts, as the
// kubelet does (worker.doProbe in pkg/kubelet/prober). Set the fields, call
// [Monitor.Start], and report each instance with Up and Down.
//
// The callbacks are called one at a time, in order, and must not call the
// Monitor. A slow callback delays the container's other probes.
type Monitor struct {
	Checks Checks
	// Phase is the part of a period, up to 1, before each ticker's first tick; 0
	// means a whole period. Monitors with different phases spread their load. With
	// a Pacer, it counts from the Pacer's start.
	Phase float64
	// Pacer, if set, bounds the attempts in flight across monitors.
	Pacer *Pacer
	// OnAttempt is called for each run, before the change that it causes.
	OnAttempt func(Attempt)
	// OnChange is called for each change of Status.
	OnChange func(Status)

	runs sync.WaitGroup

	mu             sync.Mutex // guards everything below, and the workers' state
	workers        [Readiness + 1]*worker
	instance       int // counts starts, to tell a stale result from a current one
	running        bool
	startedAt      time.Time
	firstReadiness *time.Timer
	status         Status
}

// Start starts the tickers, which keep their phase across restarts. It returns
// a function that stops the workers and waits for them. Call it once, before Up.
func (m *Monitor) Start(ctx context.Context) (stop func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, kind := range Kinds() {
		if check := m.Checks.Get(kind); check != nil {
			m.workers[kind] = startWorker(ctx, m, kind, check.WithDefaults())
		}
	}
	return func() {
		m.stopWorkers(Startup, Liveness, Readiness)
		m.runs.Wait()
	}
}

// Up reports a new instance of the container, which started at the given time.
// It must pass its startup probe anew.
func (m *Monitor) Up(startedAt time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.instance++
	m.running, m.startedAt = true, startedAt
	// The streaks are not reset. worker.doProbe keeps its count across a crash, so
	// earlier failures count against the next instance.
	started := m.Checks.Startup == nil
	m.setLocked(Status{Started: started, Ready: started && m.Checks.Readiness == nil})
	m.stopFirstReadinessLocked()
	if w := m.workers[Readiness]; w != nil && started {
		instance := m.instance
		wait := firstReadinessDelay + spread(m.Phase, w.check.Period)
		m.firstReadiness = time.AfterFunc(wait, func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			if instance == m.instance {
				m.triggerReadinessLocked()
			}
		})
	}
}

// Down reports that the instance has ended. The result of an attempt that is
// still in flight is dropped.
func (m *Monitor) Down() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.instance++
	m.running = false
	m.stopFirstReadinessLocked()
	m.setLocked(Status{})
}

// Terminating stops the startup and liveness probes for good, as the kubelet
// does when a pod is deleted (StopLivenessAndStartup). Readiness continues.
func (m *Monitor) Terminating() { m.stopWorkers(Startup, Liveness) }

// Status returns the current verdicts.
func (m *Monitor) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status
}

func (m *Monitor) stopWorkers(kinds ...Kind) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, kind := range kinds {
		if w := m.workers[kind]; w != nil {
			w.cancel()
			w.timer.Stop()
		}
	}
}

func (m *Monitor) stopFirstReadinessLocked() {
	if m.firstReadiness != nil {
		m.firstReadiness.Stop()
		m.firstReadiness = nil
	}
}

// dueLocked reports whether the worker probes at this tick, or skips it.
func (m *Monitor) dueLocked(w *worker) bool {
	// No timer marks the end of the delay: the first attempt is the next tick.
	return m.running && m.status.Failed != w.kind && m.status.Started != (w.kind == Startup) &&
		time.Since(m.startedAt) >= w.check.InitialDelay
}

func (m *Monitor) recordLocked(w *worker, attempt *Attempt) {
	if attempt.Result.Outcome != probe.Error {
		attempt.Streak, attempt.Threshold = w.count(attempt.Result.Outcome.Passed())
	}
	if m.OnAttempt != nil {
		m.OnAttempt(*attempt)
	}
	if attempt.Streak > 0 && attempt.Streak >= attempt.Threshold {
		m.applyVerdictLocked(w, attempt.Result.Outcome.Passed())
	}
}

func (m *Monitor) applyVerdictLocked(w *worker, passed bool) {
	next := m.status
	switch {
	case w.kind == Readiness:
		next.Ready = passed
	case !passed:
		next.Failed, w.streak = w.kind, 0
	case w.kind == Startup:
		next.Started, next.Ready, w.streak = true, m.Checks.Readiness == nil, 0
	}
	if m.setLocked(next) && next.Failed != w.kind {
		m.triggerReadinessLocked()
	}
}

func (m *Monitor) setLocked(next Status) (changed bool) {
	if next == m.status {
		return false
	}
	m.status = next
	if m.OnChange != nil {
		m.OnChange(next)
	}
	return true
}

// triggerReadinessLocked gives a started but unready container an extra readiness
// attempt, as manager.UpdatePodStatus in pkg/kubelet/prober does on each sync.
func (m *Monitor) triggerReadinessLocked() {
	if w := m.workers[Readiness]; w != nil && m.status.Started && !m.status.Ready {
		w.triggered = true
		w.armLocked()
	}
}
