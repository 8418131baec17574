package pods

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/history"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

const (
	// maxInvestigations bounds those that run at once. One that finds no room is not
	// queued: the probe's next failure tries again.
	maxInvestigations = 8
	// maxWait is how long the display, or a kill, waits for an investigation. A
	// finding that takes longer is shown with the probe's next failure.
	maxWait = 750 * time.Millisecond
	// maxAttachedWait is for --attach, where the events of thousands of pods could
	// fill the display's queue while it waits.
	maxAttachedWait = 100 * time.Millisecond
	// maxHints bounds the hints about one container, whose ports may keep changing.
	maxHints = 32
)

// A Watcher diagnoses the pods of one run in the background, and adds its findings
// to their histories. A nil Watcher finds nothing, which is how diagnosis is turned off.
type Watcher struct {
	machine        diagnose.Machine
	slots          chan struct{}
	ctx            context.Context
	cancel         context.CancelFunc
	investigations sync.WaitGroup
}

// NewWatcher returns a Watcher. The caller closes it.
func NewWatcher() *Watcher {
	w := &Watcher{slots: make(chan struct{}, maxInvestigations)}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	return w
}

// Close ends the investigations, and waits for them. Call it after the pods have
// ended, and before their sandboxes are closed.
func (w *Watcher) Close() {
	if w != nil {
		w.cancel()
		w.investigations.Wait()
	}
}

// A WatchedPod is one pod of a [Watcher]. It may be nil, like the Watcher.
type WatchedPod struct {
	watcher   *Watcher
	diagnoser Diagnoser

	mu sync.Mutex // guards containers, and all that they hold
	// containers has an attached pod's container only once it has shown a symptom,
	// because there may be thousands.
	containers map[string]*watchedContainer
}

// Watch adds a pod.
func (w *Watcher) Watch(h *history.PodHistory, sandbox node.Sandbox) *WatchedPod {
	if w == nil {
		return nil
	}
	return &WatchedPod{watcher: w, diagnoser: Diagnoser{history: h, sandbox: sandbox, machine: &w.machine}}
}

// Output is [Diagnoser.Output].
func (p *WatchedPod) Output(container string, w io.Writer) io.Writer {
	if p == nil {
		return w
	}
	return p.diagnoser.Output(container, w)
}

// A PendingHint returns the hint to show with an event, or "". It may block briefly,
// so do not call it from the Runner's OnEvent. Call those of a pod in order.
type PendingHint func() string

// Observe takes each event of the pod, after its history has recorded it. It returns
// nil if there will be no hint. It blocks only on a Killing event, for at most 750 ms.
func (p *WatchedPod) Observe(e pod.Event) PendingHint {
	if p == nil || e.Container == "" || p.isUneventfulPass(e) {
		return nil
	}
	p.diagnoser.collect(e)
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.containerLocked(e.Container)
	switch {
	case e.Reason == pod.Probed && e.Attempt.Result.Outcome == probe.Success:
		return p.passedLocked(c, e)
	case e.Reason == pod.Unhealthy, e.Reason == pod.ProbeWarning:
		return p.failedLocked(c, e)
	case p.diagnoser.history.Attached: // it has no real starts and kills
	case e.Reason == pod.Started:
		c.instance, c.endInstance = context.WithCancel(p.watcher.ctx)
		c.forgetClosedPorts(0)
	case e.Reason == pod.Killing:
		// This delays the stop signal. Otherwise a probe with a failureThreshold of 1
		// could never be explained.
		deadline := time.Now().Add(maxWait)
		for _, cached := range c.findings {
			p.awaitLocked(cached.investigation, deadline)
		}
		c.endInstance()
	case e.Reason == pod.SlowHook, e.Reason == pod.Signalled:
		return p.reportLocked(c, &cachedFinding{event: e, finding: p.diagnoser.Hook(e.Container)}, false)
	case e.Reason == pod.Exited:
		c.endInstance()
		return p.reportLocked(c, &cachedFinding{event: e, finding: p.diagnoser.Exit(e.Container)}, false)
	}
	return nil
}

// isUneventfulPass keeps an attached pod's ordinary passes free of cost.
func (p *WatchedPod) isUneventfulPass(e pod.Event) bool {
	a := e.Attempt
	if !p.diagnoser.history.Attached || e.Reason != pod.Probed || a.Result.Outcome != probe.Success ||
		a.Result.Truncated || a.Result.Err != nil || len(p.diagnoser.sandbox.Strays(e.Container)) > 0 {
		return false
	}
	if a.Streak > 1 {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.containers[e.Container] != nil {
		return false
	}
	c := p.diagnoser.container(e.Container)
	return c.newCase(a).Symptom() == diagnose.Symptom{}
}

func (p *WatchedPod) containerLocked(name string) *watchedContainer {
	if p.containers[name] == nil {
		if p.containers == nil {
			p.containers = map[string]*watchedContainer{}
		}
		p.containers[name] = &watchedContainer{instance: p.watcher.ctx, endInstance: func() {}}
	}
	return p.containers[name]
}

// passedLocked finds what is wrong with a pass. That needs no extra request.
func (p *WatchedPod) passedLocked(c *watchedContainer, e pod.Event) PendingHint {
	c.forgetClosedPorts(e.Attempt.Kind)
	_, attempt := p.diagnoser.caseOf(e.Container, e.Attempt)
	symptom := attempt.Symptom()
	if symptom == (diagnose.Symptom{}) || c.instance.Err() != nil {
		return nil
	}
	cached := c.cached(e, symptom)
	if cached.final {
		return nil
	}
	cached.finding, cached.final = attempt.Explain(p.watcher.ctx), true
	return p.reportLocked(c, cached, false)
}

func (p *WatchedPod) failedLocked(c *watchedContainer, e pod.Event) PendingHint {
	if c.instance.Err() != nil {
		return nil // an app that is shutting down may fail in any way
	}
	a := e.Attempt
	spec, attempt := p.diagnoser.caseOf(e.Container, a)
	if f := spec.explainFromSpec(a); f.Hint != "" {
		return p.reportLocked(c, &cachedFinding{event: e, finding: f}, false)
	}
	cached := c.cached(e, attempt.Symptom())
	// A startup probe is expected to fail while the app starts.
	starting := a.Kind == health.Startup && a.Streak < a.Threshold
	switch {
	case cached.final || cached.investigation != nil:
	case cached.symptom.Cost() == diagnose.Free:
		cached.finding, cached.final = attempt.Explain(p.watcher.ctx), true
	case cached.due(a):
		p.investigateLocked(c, cached, spec, attempt, starting)
	}
	return p.reportLocked(c, cached, starting)
}

func (p *WatchedPod) investigateLocked(c *watchedContainer, cached *cachedFinding, spec *container, attempt diagnose.Case, starting bool) {
	select {
	case p.watcher.slots <- struct{}{}:
	default:
		return
	}
	done, instance := make(chan struct{}), c.instance
	cached.investigation, cached.investigatedAt = done, time.Now()
	cached.investigations++
	p.watcher.investigations.Go(func() {
		defer close(done)
		finding := attempt.Explain(instance)
		p.mu.Lock()
		unshown := finding.Provisional && (starting || slices.Contains(c.shown, finding.Hint))
		p.mu.Unlock()
		// A finding is wrong if the container died meanwhile. Checking that is costly,
		// so skip it if the finding is provisional and will not be printed.
		valid := unshown || spec.running(instance)
		<-p.watcher.slots
		p.mu.Lock()
		defer p.mu.Unlock()
		cached.investigation = nil
		if valid && instance.Err() == nil {
			cached.finding, cached.final = finding, !finding.Provisional
			p.diagnoser.history.AddFinding(cached.event, finding)
		}
	})
}

// reportLocked adds the finding to the history, and returns its hint. While the app is
// starting, a provisional finding is kept for the summary only.
func (p *WatchedPod) reportLocked(c *watchedContainer, cached *cachedFinding, starting bool) PendingHint {
	if cached.investigation == nil && cached.finding.Hint == "" {
		return nil
	}
	p.diagnoser.history.AddFinding(cached.event, cached.finding)
	investigation, deadline := cached.investigation, cached.investigatedAt.Add(maxWait)
	if p.diagnoser.history.Attached {
		deadline = cached.investigatedAt.Add(maxAttachedWait)
	}
	return func() string {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.awaitLocked(investigation, deadline)
		f := cached.finding
		if f.Hint == "" || (starting && f.Provisional) || len(c.shown) == maxHints || slices.Contains(c.shown, f.Hint) {
			return ""
		}
		c.shown = append(c.shown, f.Hint)
		return f.Hint
	}
}

// awaitLocked releases the lock until the investigation is over, or until the deadline.
func (p *WatchedPod) awaitLocked(investigation <-chan struct{}, deadline time.Time) {
	wait := time.Until(deadline)
	if investigation == nil || wait <= 0 {
		return
	}
	p.mu.Unlock()
	defer p.mu.Lock()
	select {
	case <-investigation:
	case <-time.After(wait):
	}
}
