package pods

import (
	"context"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/pod"
)

const (
	// maxActiveTries bounds the investigations of one symptom that send extra requests.
	// More than one is needed only if the instance died during the first.
	maxActiveTries = 3
	// The listening ports are read at each of the first eagerReads refusals, and then
	// once in every readInterval.
	eagerReads   = 10
	readInterval = 10 * time.Second
)

// A watchedContainer holds a container's findings, across its instances.
type watchedContainer struct {
	// instance ends when the latest instance is told to stop, or has stopped.
	instance    context.Context
	endInstance context.CancelFunc
	findings    []*cachedFinding
	// shown holds the hints that were printed.
	shown []string
}

// A cachedFinding is what is known about one symptom of one probe.
type cachedFinding struct {
	symptom diagnose.Symptom
	// event is the latest with that symptom.
	event   pod.Event
	finding diagnose.Finding
	// final is true once there is no need to investigate again.
	final bool
	// investigation is set while one runs, and closes at its end.
	investigation  chan struct{}
	investigations int
	investigatedAt time.Time
}

// cached returns the entry for the symptom of the event's attempt.
func (c *watchedContainer) cached(e pod.Event, symptom diagnose.Symptom) *cachedFinding {
	for _, cached := range c.findings {
		if cached.event.Attempt.Kind == e.Attempt.Kind && cached.symptom == symptom {
			cached.event = e
			return cached
		}
	}
	c.findings = append(c.findings, &cachedFinding{symptom: symptom, event: e})
	return c.findings[len(c.findings)-1]
}

// due reports whether the attempt calls for another investigation.
func (f *cachedFinding) due(a *health.Attempt) bool {
	if f.symptom.Cost() == diagnose.Active {
		return f.investigations < maxActiveTries
	}
	return f.investigations < eagerReads || a.Streak == a.Threshold || time.Since(f.investigatedAt) >= readInterval
}

// forgetClosedPorts forgets why the port of one probe was closed, or with kind 0 of
// every probe. The reason may be different next time.
func (c *watchedContainer) forgetClosedPorts(kind health.Kind) {
	for i, f := range c.findings {
		if f.symptom.Cost() == diagnose.Passive && (kind == 0 || kind == f.event.Attempt.Kind) && f.investigations > 0 {
			c.findings[i] = &cachedFinding{symptom: f.symptom, event: f.event}
		}
	}
}
