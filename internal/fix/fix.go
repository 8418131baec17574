// Package fix carries the drills' suggestions into a pod, a file or a patch.
package fix

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/sandbox"
	"github.com/sonde/sonde/manifest"
)

// A Fix is the sum of some suggestions for one pod.
type Fix struct {
	spec       *sandbox.Spec
	containers []*mend
}

// A mend is the part of a fix that falls on one container.
type mend struct {
	name string
	// newStartup adds a startup probe with the liveness probe's handler.
	newStartup bool
	changes    []drill.Change
}

// New returns a fix that changes nothing yet. It never changes spec.
func New(spec *sandbox.Spec) *Fix { return &Fix{spec: spec} }

// Add takes in the results' suggestions, and reports whether there was any.
func (f *Fix) Add(results ...*drill.Result) (added bool) {
	for _, r := range results {
		if r.Suggestion == nil {
			continue
		}
		added = true
		i := slices.IndexFunc(f.containers, func(m *mend) bool { return m.name == r.Container })
		if i < 0 {
			i, f.containers = len(f.containers), append(f.containers, &mend{name: r.Container})
		}
		f.containers[i].add(r.Suggestion)
	}
	return added
}

func (m *mend) add(s *drill.Suggestion) {
	m.newStartup = m.newStartup || s.NewStartup
	for _, change := range s.Changes {
		m.set(change)
	}
	// A new startup probe asks what liveness asks, so it needs as long.
	if i := m.find(health.Liveness, drill.Timeout); i >= 0 && m.newStartup {
		m.set(drill.Change{Probe: health.Startup, Field: drill.Timeout, To: m.changes[i].To})
	}
}

// set keeps the larger of two values, which is the more lenient for every field.
func (m *mend) set(change drill.Change) {
	if i := m.find(change.Probe, change.Field); i >= 0 {
		m.changes[i].To = max(m.changes[i].To, change.To)
	} else {
		m.changes = append(m.changes, change)
	}
}

func (m *mend) find(kind health.Kind, field drill.Field) int {
	return slices.IndexFunc(m.changes, func(c drill.Change) bool { return c.Probe == kind && c.Field == field })
}

// isNew reports whether the change falls on a probe that the fix itself adds.
func (m *mend) isNew(c drill.Change) bool { return m.newStartup && c.Probe == health.Startup }

// Spec returns a copy of the spec whose pod has the fix.
func (f *Fix) Spec() *sandbox.Spec {
	spec := *f.spec
	spec.Pod = spec.Pod.DeepCopy()
	for _, m := range f.containers {
		c := container(spec.Pod, m.name)
		if m.newStartup {
			c.StartupProbe = &corev1.Probe{ProbeHandler: *c.LivenessProbe.ProbeHandler.DeepCopy()}
		}
		for _, change := range m.changes {
			assign(manifest.ProbeOf(c, change.Probe), change)
		}
	}
	return &spec
}

func container(pod *corev1.Pod, name string) *corev1.Container {
	all := sandbox.Containers(&pod.Spec)
	return all[slices.IndexFunc(all, func(c *corev1.Container) bool { return c.Name == name })]
}

func assign(p *corev1.Probe, change drill.Change) {
	switch change.Field {
	case drill.InitialDelay:
		p.InitialDelaySeconds = change.To
	case drill.Timeout:
		p.TimeoutSeconds = change.To
	case drill.Period:
		p.PeriodSeconds = change.To
	case drill.FailureThreshold:
		p.FailureThreshold = change.To
	case drill.Grace:
		p.TerminationGracePeriodSeconds = new(int64(change.To))
	}
}

// startup returns the new startup probe as it is to be written: with the
// manifest's own handler, whatever the flags did to it, and without defaults.
func (f *Fix) startup(m *mend) *corev1.Probe {
	p := &corev1.Probe{ProbeHandler: *container(f.spec.Workload.Pod, m.name).LivenessProbe.ProbeHandler.DeepCopy()}
	if p.HTTPGet != nil && p.HTTPGet.Scheme == corev1.URISchemeHTTP {
		p.HTTPGet.Scheme = ""
	}
	for _, change := range m.changes {
		if m.isNew(change) {
			assign(p, change)
		}
	}
	return p
}

// probePath leads from the document's root to one of a container's probes.
func (f *Fix) probePath(m *mend, kind health.Kind) manifest.Path {
	return f.spec.Workload.Locate(f.spec.Path(m.name)).Key(probeKey(kind))
}

func probeKey(kind health.Kind) string { return kind.String() + "Probe" }

// handlerKey returns the name of the probe's handler.
func handlerKey(p *corev1.Probe) string {
	switch {
	case p.Exec != nil:
		return "exec"
	case p.HTTPGet != nil:
		return "httpGet"
	case p.TCPSocket != nil:
		return "tcpSocket"
	}
	return "grpc"
}
