// Package fix carries the drills' suggestions into a pod, a file or a patch.
package fix

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// A Fix is the sum of some suggestions for one pod.
type Fix struct {
	spec       *podspec.Spec
	containers []*mend
}

// A mend is the part of a fix that falls on one container.
type mend struct {
	name string
	// newStartup adds a startup probe with the liveness probe's handler.
	newStartup bool
	changes    []Change
}

// New returns a fix that changes nothing yet. It never changes spec.
func New(spec *podspec.Spec) *Fix { return &Fix{spec: spec} }

// Add takes in the suggestions.
func (f *Fix) Add(suggestions ...*Suggestion) {
	for _, s := range suggestions {
		i := slices.IndexFunc(f.containers, func(m *mend) bool { return m.name == s.Container })
		if i < 0 {
			i, f.containers = len(f.containers), append(f.containers, &mend{name: s.Container})
		}
		f.containers[i].add(s)
	}
}

func (m *mend) add(s *Suggestion) {
	m.newStartup = m.newStartup || s.NewStartup
	for _, change := range s.Changes {
		m.set(change)
	}
	// A new startup probe asks what liveness asks, so it needs as long.
	if i := m.find(health.Liveness, Timeout); i >= 0 && m.newStartup {
		m.set(Change{Probe: health.Startup, Field: Timeout, To: m.changes[i].To})
	}
}

// set keeps the larger of two values, which is the more lenient for every field.
func (m *mend) set(change Change) {
	if i := m.find(change.Probe, change.Field); i >= 0 {
		m.changes[i].To = max(m.changes[i].To, change.To)
	} else {
		m.changes = append(m.changes, change)
	}
}

func (m *mend) find(kind health.Kind, field Field) int {
	return slices.IndexFunc(m.changes, func(c Change) bool { return c.Probe == kind && c.Field == field })
}

// isNew reports whether the change falls on a probe that the fix itself adds.
func (m *mend) isNew(c Change) bool { return m.newStartup && c.Probe == health.Startup }

// Spec returns a copy of the spec whose pod has the fix.
func (f *Fix) Spec() *podspec.Spec {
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
	all := podspec.Containers(&pod.Spec)
	return all[slices.IndexFunc(all, func(c *corev1.Container) bool { return c.Name == name })]
}

func assign(p *corev1.Probe, change Change) {
	switch change.Field {
	case InitialDelay:
		p.InitialDelaySeconds = change.To
	case Timeout:
		p.TimeoutSeconds = change.To
	case Period:
		p.PeriodSeconds = change.To
	case FailureThreshold:
		p.FailureThreshold = change.To
	case Grace:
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
