// Package history records what happened to a pod, from its events, and judges it.
package history

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
)

// A PodHistory is what has happened to one pod so far. Its memory does not grow
// with time. It is safe for concurrent use.
type PodHistory struct {
	Spec *podspec.Spec
	// Attached is true if Sonde did not start the pod, so that kills are only reported.
	Attached bool

	began time.Time
	mu    sync.Mutex
	state Pod
}

// A Pod is the state of a [PodHistory] at one moment.
type Pod struct {
	Ready bool
	// FirstReady is how long the pod took to become ready, or 0 if it has not.
	FirstReady time.Duration
	Containers []Container
	// Final is the status that is judged. It is nil until [PodHistory.Finish].
	Final *corev1.PodStatus
}

// New begins the history of a pod.
func New(spec *podspec.Spec, attached bool) *PodHistory {
	h := &PodHistory{Spec: spec, Attached: attached, began: time.Now()}
	for _, c := range podspec.Containers(&spec.Pod.Spec) {
		h.state.Containers = append(h.state.Containers, Container{Name: c.Name, StartedAt: h.began})
	}
	return h
}

// Container returns the container with that name, or nil.
func (p *Pod) Container(name string) *Container {
	for i := range p.Containers {
		if p.Containers[i].Name == name {
			return &p.Containers[i]
		}
	}
	return nil
}

// Snapshot returns a copy of the current state.
func (h *PodHistory) Snapshot() Pod {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.state
	p.Containers = slices.Clone(p.Containers)
	for i := range p.Containers {
		p.Containers[i].Terminations = slices.Clone(p.Containers[i].Terminations)
	}
	return p
}

// Record adds an event, and ignores one that it does not know. It reports whether
// the event is worth showing, which a Probed event is only if it passed and changed
// the probe's state.
func (h *PodHistory) Record(e pod.Event) (notable bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := &h.state
	c := p.Container(e.Container)
	switch {
	case e.Reason == pod.Ready:
		p.Ready = true
		if p.FirstReady == 0 && p.Final == nil {
			p.FirstReady = max(e.Time.Sub(h.began), 1)
		}
	case e.Reason == pod.NotReady:
		p.Ready = false
	case c == nil:
	case p.Final != nil:
		c.recordDeletion(e)
		return e.Reason != pod.Probed
	case e.Reason == pod.Probed:
		return c.Probes[e.Attempt.Kind].record(e.Attempt)
	default:
		c.record(e, h.Attached)
	}
	return true
}

// AddFinding stores the explanation of an event that was recorded earlier: an
// attempt, an exit, or a hook that is slow to end.
func (h *PodHistory) AddFinding(e pod.Event, f diagnose.Finding) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c := h.state.Container(e.Container); c != nil && f.Hint != "" {
		c.addFinding(e, f)
	}
}

// Finish ends the part of the history that is judged. Later events belong to the
// pod's deletion. Only the first call counts.
func (h *PodHistory) Finish(status corev1.PodStatus) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.state.Final == nil {
		h.state.Final = &status
	}
}
