package pods

import (
	"context"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
)

const (
	// maxTries bounds the looks with extra requests at one symptom. More than one
	// is needed only if the instance died under the first.
	maxTries = 3
	// The listeners are read at each of the first eagerLooks refusals, and then
	// once in lazyPause.
	eagerLooks = 10
	lazyPause  = 10 * time.Second
	// maxHints bounds what an app that keeps changing its ports can have said of it.
	maxHints = 32
)

// A chart is what is known about one container, across its instances.
type chart struct {
	subject
	life *life
	// output watches the latest instance. It is nil unless a port is privileged.
	output *denialWatch
	notes  []*note
	// latest holds the note on each probe's latest trouble, and at 0 on the latest crash.
	latest [health.Readiness + 1]*note
	told   []string
}

// A life is one instance of a container.
type life struct {
	// ctx ends when the instance is told to stop, or has stopped.
	ctx context.Context
	end context.CancelFunc
	// open holds the ports that have accepted a probe. It is nil for --attach.
	open map[int]bool
}

// A note is what is known about one symptom of one probe.
type note struct {
	kind    health.Kind
	symptom diagnose.Symptom
	finding diagnose.Finding
	// settled is true once there is no need to look again.
	settled bool
	// looking is set while a look is under way, and closes at its end.
	looking chan struct{}
	looks   int
	looked  time.Time
}

func (c *chart) note(kind health.Kind, symptom diagnose.Symptom) *note {
	for _, n := range c.notes {
		if n.kind == kind && n.symptom == symptom {
			return n
		}
	}
	n := &note{kind: kind, symptom: symptom}
	c.notes = append(c.notes, n)
	return n
}

// due reports whether the attempt calls for another look.
func (n *note) due(a *health.Attempt) bool {
	if n.symptom.Cost() == diagnose.Active {
		return n.looks < maxTries
	}
	return n.looks < eagerLooks || a.Streak == a.Threshold || time.Since(n.looked) >= lazyPause
}

// reopen forgets why the port of a probe, or with kind 0 of any, was closed: the
// reason may be another next time.
func (c *chart) reopen(kind health.Kind) {
	for i, n := range c.notes {
		if n.symptom.Cost() == diagnose.Passive && (kind == 0 || kind == n.kind) && n.looks > 0 {
			c.notes[i] = &note{kind: n.kind, symptom: n.symptom}
		}
	}
}

// record notes an open port, and returns the attempt's case.
func (c *chart) record(a *health.Attempt, strays []string) diagnose.Case {
	attempt := c.caseOf(a, strays)
	port := diagnose.Port(attempt.Prober)
	if c.life.open != nil && (a.Result.Outcome.Passed() || a.Result.Phases.FirstByte > 0) {
		c.life.open[port] = true
	}
	attempt.WasOpen = c.life.open[port]
	if denied := c.output.sawDenial(); attempt.Place != diagnose.Elsewhere {
		attempt.Forbidden = func(port int) bool { return c.forbidden(port, denied) }
	}
	return attempt
}

// tell reports whether the hint is yet to be given, and takes it as given.
func (c *chart) tell(hint string) bool {
	if len(c.told) == maxHints || slices.Contains(c.told, hint) {
		return false
	}
	c.told = append(c.told, hint)
	return true
}
