package why

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/kube"
)

// A trouble is what one pod's status and events show to be wrong.
type trouble struct {
	// pod is nil if a controller cannot create it, and container is nil if the
	// trouble is the whole pod's.
	pod       *corev1.Pod
	container *container
	// Diagnosis is complete unless probe is set.
	Diagnosis
	probe *failingProbe
	// logged says which instance's log can help, until it has been read into log.
	logged instance
	log    []kube.LogLine
	// began is when the latest failure began: that of the last instance, or the last change of readiness.
	began time.Time
	// over is true if the container runs and is ready again.
	over bool
	// young is true for trouble that a healthy start would show too, if it took
	// about as long as this one has run.
	young bool
}

type instance uint8

const (
	noInstance instance = iota
	currentInstance
	previousInstance
)

// An effect is what a failing probe does to its container.
type effect uint8

const (
	kills effect = iota
	// mayKill is for an end that looks like a kill, when no event is left to tell.
	mayKill
	neverReady
	becameUnready
	flaps
	// neverFires is the effect of a probe whose attempts the kubelet discards, on a
	// container that is ready.
	neverFires
)

// A failingProbe is a probe that is at fault.
type failingProbe struct {
	// failure has no symptom if no event says how the probe failed.
	failure
	effect effect
	// firstFailed and lastFailed are the times of the failure's event.
	firstFailed, lastFailed time.Time
	// lasted is how long the instance ran before the kill, or has been unready.
	lasted time.Duration
	// neverPassed is true if the probe may have failed since the instance started.
	neverPassed bool
	// relay is set if the probe goes through a sidecar.
	relay *relay
	// tried is true if Sonde has tried to repeat the probe.
	tried bool
}

// cite quotes an event as evidence.
func (d *Diagnosis) cite(e kube.Event, now time.Time) {
	when := age(now.Sub(e.Last)) + " ago"
	if e.Count > 1 {
		d.addEvidence("event, %d times, last %s: %s", e.Count, when, e.Message)
	} else {
		d.addEvidence("event, %s: %s", when, e.Message)
	}
}

// blame makes the record the probe's failure, and cites it.
func (t *trouble) blame(r record) {
	t.probe.failure, t.probe.firstFailed, t.probe.lastFailed = r.failure, r.event.First, r.event.Last
	t.cite(r.event, t.container.now)
	if r.event.Merged {
		t.addCaveat("the kubelet has merged several messages into that event, and kept only the last")
	}
}

// onset is when the trouble first showed. In a restart loop that is long before the latest failure.
func (t *trouble) onset() time.Time {
	switch {
	case t.probe != nil && !t.probe.firstFailed.IsZero():
		return t.probe.firstFailed
	case t.container != nil:
		if e := lastEvent(t.container.events, withReason("BackOff")); e != nil {
			return e.First
		}
	}
	if t.began.IsZero() && t.pod != nil {
		return cmp.Or(condition(t.pod, corev1.PodReady).LastTransitionTime.Time, t.pod.CreationTimestamp.Time)
	}
	return t.began
}

// troubles returns what is wrong with a pod. A trouble that ended before cutoff is left out.
func troubles(s *kube.Snapshot, pod *corev1.Pod, cutoff time.Time) (all []*trouble) {
	events := s.Events(kube.PodRef(pod), pod)
	if t, settled := podTrouble(pod, events, s.Time, cutoff); settled {
		if t != nil {
			all = append(all, t)
		}
		return all
	}
	for _, c := range containersOf(s, pod) {
		if t := c.trouble(cutoff); t != nil {
			t.pod, t.container = pod, c
			all = append(all, t)
		}
	}
	if len(all) == 0 {
		if t := waitingPod(pod, events, s.Time); t != nil {
			all = append(all, t)
		}
	}
	return all
}

// trouble returns the container's most pressing trouble, or nil.
func (c *container) trouble(cutoff time.Time) *trouble {
	if t := c.notStarted(); t != nil {
		return t
	}
	t, unready := c.ended(cutoff), c.unready()
	// An instance that has outlived the one before it has a trouble of its own.
	if t == nil || (unready != nil && !unready.young && c.outlivedLast()) {
		t = unready
	}
	if flapping := c.flapping(); flapping != nil && (t == nil || t == unready || t.over) {
		t = flapping
	}
	broken := c.brokenProbe()
	switch {
	case broken == nil:
	case t == nil, t.over, t.young, t.probe != nil && t.probe.kind == broken.probe.kind:
		return broken
	default:
		t.addEvidence("besides, its %s probe cannot run: %s", broken.probe.kind, broken.probe.output)
	}
	return t
}

// brokenProbe finds a probe that the kubelet cannot run. Such a probe neither
// passes nor fails, so the pod may look healthy.
func (c *container) brokenProbe() *trouble {
	if !c.running() {
		return nil
	}
	for _, kind := range []health.Kind{health.Startup, health.Readiness, health.Liveness} {
		if c.probe(kind) == nil || (kind == health.Startup && !c.inStartup()) {
			continue
		}
		t := &trouble{container: c, probe: &failingProbe{failure: failure{kind: kind}, effect: neverFires, lasted: c.runningFor()}}
		t.began = c.startedAt()
		if !c.status.Ready && kind != health.Liveness {
			t.probe.effect = neverReady
		}
		latest := c.latestError(kind)
		switch {
		case latest != nil:
			t.blame(*latest)
		case c.hasUnknownPort(kind): // the spec says it all, even after the events have expired
			t.probe.symptom, t.probe.errored, t.probe.output = unknownPort, true, "its port is not declared"
		default:
			continue
		}
		return t
	}
	return nil
}

// latestError returns the probe's latest attempt if that errored, and if the probe
// seems to do so still.
func (c *container) latestError(kind health.Kind) *record {
	records := c.failures(kind, c.startedAt(), c.now)
	if len(records) == 0 {
		return nil
	}
	latest := records[len(records)-1]
	errors := attempts(records, func(r record) bool { return r.errored && r.symptom == latest.symptom })
	quiet := 3*c.check(kind).Period + 10*time.Second
	if c.eventsDropped() {
		quiet += 3 * eventInterval
	}
	// A busy node can make any one attempt time out or break off.
	const enough = 3
	if !latest.errored || c.now.Sub(latest.event.Last) > quiet || (errors < enough && latest.symptom != commandNotRun && latest.symptom != unknownPort) {
		return nil
	}
	return &latest
}
