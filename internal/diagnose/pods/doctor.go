// Package pods applies diagnosis to the events of running pods. It decides when
// to look, and gives each hint once.
package pods

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/output/timeline"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

const (
	// maxLooks bounds the looks under way. One that finds no room is not queued:
	// the probe's next failure asks again.
	maxLooks = 8
	// patience is how long the display, or a kill, waits for a look. A finding
	// that takes longer goes out with the probe's next failure.
	patience = 750 * time.Millisecond
	// crowdPatience is for --attach, where a display that waits could fill its
	// queue with the events of thousands of pods.
	crowdPatience = 100 * time.Millisecond
)

// A Doctor diagnoses the pods of one run. A nil Doctor finds nothing, which is
// how diagnosis is turned off.
type Doctor struct {
	attached bool
	machine  diagnose.Machine
	slots    chan struct{}
	ctx      context.Context
	cancel   context.CancelFunc
	looks    sync.WaitGroup

	mu     sync.Mutex // guards charts, and all that they hold
	charts map[chartKey]*chart
}

type chartKey struct {
	spec      *podspec.Spec
	container string
}

// New returns a Doctor. attached is true if the pods are not Sonde's own; it then
// keeps nothing about a container until that has a symptom.
func New(attached bool) *Doctor {
	d := &Doctor{attached: attached, slots: make(chan struct{}, maxLooks), charts: map[chartKey]*chart{}}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	return d
}

// Close ends the looks under way, and waits for them. Call it when the pods have
// ended, and before their sandboxes are closed.
func (d *Doctor) Close() {
	if d != nil {
		d.cancel()
		d.looks.Wait()
	}
}

// Observe takes each event of a pod, from its Runner's OnEvent. It returns nil,
// or a function that gives the advice on that event and may block briefly. Call
// those in the order of their events, and not from OnEvent.
//
// Observe itself blocks only on a Killing event, briefly, for a look under way.
func (d *Doctor) Observe(spec *podspec.Spec, box node.Sandbox, e pod.Event) func() timeline.Advice {
	if d == nil || e.Container == "" {
		return nil
	}
	key := chartKey{spec, e.Container}
	switch {
	case e.Reason == pod.Probed && e.Attempt.Result.Outcome == probe.Success:
		return d.passed(key, box, e.Attempt)
	case e.Reason == pod.Unhealthy, e.Reason == pod.ProbeWarning:
		return d.failed(key, box, e.Attempt)
	case d.attached: // its instances are only pretended
	case e.Reason == pod.Started:
		d.started(key, box)
	case e.Reason == pod.Killing:
		d.killing(key, box)
	case e.Reason == pod.SlowHook, e.Reason == pod.Signalled:
		return d.hooked(key, box)
	case e.Reason == pod.Exited:
		return d.exited(key, box, e.Exit)
	}
	return nil
}

// Output returns the writer for a new instance's output, which passes it on to w.
// It is optional: with it, the app's own complaint can show that it may not bind
// its port, where only its image knows its user.
func (d *Doctor) Output(spec *podspec.Spec, box node.Sandbox, container string, w io.Writer) io.Writer {
	if d == nil || d.attached {
		return w
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.chartLocked(chartKey{spec, container}, box)
	if !slices.ContainsFunc(c.ports(), c.privileged) {
		return w
	}
	c.output = &denialWatch{}
	return io.MultiWriter(c.output, w)
}

// Latest returns the advice on the latest attempt of that probe that did not
// succeed, or for kind 0 on the container's latest crash. It waits for a look
// that is under way, and gives the hint even if it was given before.
func (d *Doctor) Latest(spec *podspec.Spec, container string, kind health.Kind) timeline.Advice {
	if d == nil {
		return timeline.Advice{}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.charts[chartKey{spec, container}]
	if c == nil || c.latest[kind] == nil {
		return timeline.Advice{}
	}
	n := c.latest[kind]
	d.awaitLocked(n.looking, time.Now().Add(diagnose.Limit))
	return timeline.Advice{Cause: n.finding.Cause, Hint: n.finding.Hint}
}

// awaitLocked lets go of the lock until the look is over, or until the deadline.
func (d *Doctor) awaitLocked(looking <-chan struct{}, deadline time.Time) {
	wait := time.Until(deadline)
	if looking == nil || wait <= 0 {
		return
	}
	d.mu.Unlock()
	defer d.mu.Lock()
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-looking:
	case <-timer.C:
	}
}

func (d *Doctor) chartLocked(key chartKey, box node.Sandbox) *chart {
	c := d.charts[key]
	if c == nil {
		c = &chart{subject: d.subject(key, box), life: &life{ctx: d.ctx, end: func() {}}}
		d.charts[key] = c
	}
	return c
}

func (d *Doctor) started(key chartKey, box node.Sandbox) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.chartLocked(key, box)
	c.life = &life{open: map[int]bool{}}
	c.life.ctx, c.life.end = context.WithCancel(d.ctx)
	c.reopen(0)
}

// killing holds the stop signal back for the looks under way, since a probe with
// a failureThreshold of 1 would otherwise never be explained.
func (d *Doctor) killing(key chartKey, box node.Sandbox) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.chartLocked(key, box)
	deadline := time.Now().Add(patience)
	for _, n := range c.notes {
		d.awaitLocked(n.looking, deadline)
	}
	c.life.end()
}

// hooked explains a hook that is slow to end, or was cut short.
func (d *Doctor) hooked(key chartKey, box node.Sandbox) func() timeline.Advice {
	n := &note{finding: diagnose.HeldHook(box.HookHolders(key.container))}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.adviseLocked(d.chartLocked(key, box), n, false)
}

func (d *Doctor) exited(key chartKey, box node.Sandbox, exit *pod.Exit) func() timeline.Advice {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.chartLocked(key, box)
	crashed := c.life.ctx.Err() == nil && exit.Code != 0 && !exit.OOMKilled
	c.life.end()
	if !crashed {
		return nil
	}
	n := &note{finding: cmp.Or(c.explainKill(exit), c.explainCrash(c.life.open, c.output.sawDenial()))}
	c.latest[0] = n
	return d.adviseLocked(c, n, false)
}

// passed finds what is wrong with a pass, from the attempt alone.
func (d *Doctor) passed(key chartKey, box node.Sandbox, a *health.Attempt) func() timeline.Advice {
	strays := box.Strays(key.container)
	if a.Streak > 1 && !a.Result.Truncated && len(strays) == 0 && d.attached {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.charts[key]
	if c == nil {
		if s := d.subject(key, box); s.caseOf(a, strays).Symptom() == (diagnose.Symptom{}) {
			return nil
		}
		c = d.chartLocked(key, box)
	}
	attempt := c.record(a, strays)
	c.reopen(a.Kind)
	symptom := attempt.Symptom()
	if symptom == (diagnose.Symptom{}) || c.life.ctx.Err() != nil {
		return nil
	}
	n := c.note(a.Kind, symptom)
	if n.settled {
		return nil
	}
	n.finding, n.settled = attempt.Explain(d.ctx), true
	return d.adviseLocked(c, n, false)
}

func (d *Doctor) failed(key chartKey, box node.Sandbox, a *health.Attempt) func() timeline.Advice {
	strays := box.Strays(key.container)
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.chartLocked(key, box)
	if c.life.ctx.Err() != nil {
		return nil // an app that is shutting down may fail in any way
	}
	attempt := c.record(a, strays)
	symptom := attempt.Symptom()
	n := c.note(a.Kind, symptom)
	c.latest[a.Kind] = n
	// Waiting for a port is what a startup probe is for.
	starting := a.Kind == health.Startup && a.Streak < a.Threshold
	if !n.settled && n.looking == nil {
		switch f := c.explainManifest(a); {
		case f != diagnose.Finding{}:
			n.finding, n.settled = f, true
		case symptom.Cost() == diagnose.Free:
			n.finding, n.settled = attempt.Explain(d.ctx), true
		case n.due(a):
			d.lookLocked(c, n, attempt, starting)
		}
	}
	return d.adviseLocked(c, n, starting)
}

func (d *Doctor) lookLocked(c *chart, n *note, attempt diagnose.Case, starting bool) {
	select {
	case d.slots <- struct{}{}:
	default:
		return
	}
	done, life := make(chan struct{}), c.life
	n.looking, n.looked = done, time.Now()
	n.looks++
	d.looks.Go(func() {
		defer close(done)
		finding := attempt.Explain(life.ctx)
		d.mu.Lock()
		idle := finding.Early && (starting || slices.Contains(c.told, finding.Hint))
		d.mu.Unlock()
		// A finding that is neither shown nor final is not worth the proof of life.
		alive := idle || c.alive(life.ctx)
		<-d.slots
		d.mu.Lock()
		defer d.mu.Unlock()
		n.looking = nil
		if alive && life.ctx.Err() == nil {
			n.finding, n.settled = finding, !finding.Early
		}
	})
}

// adviseLocked returns the advice from a note. starting keeps a hint that may
// only mean "not yet" for the summary.
func (d *Doctor) adviseLocked(c *chart, n *note, starting bool) func() timeline.Advice {
	if n.looking == nil && n.finding.Hint == "" {
		return nil
	}
	looking, deadline := n.looking, n.looked.Add(patience)
	if d.attached {
		deadline = n.looked.Add(crowdPatience)
	}
	return func() timeline.Advice {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.awaitLocked(looking, deadline)
		f := n.finding
		return timeline.Advice{Cause: f.Cause, Hint: f.Hint, Quiet: f.Hint != "" && ((starting && f.Early) || !c.tell(f.Hint))}
	}
}
