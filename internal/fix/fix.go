// Package fix applies the drills' suggestions to a pod, to the user's files, or
// as a patch.
package fix

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// A Fix is the sum of some suggestions for one pod.
type Fix struct {
	spec       *podspec.Spec
	containers []*containerFix
	podGrace   int32 // 0 leaves it as it is
	rolling    *Rolling
}

// A containerFix is the part of a fix that applies to one container.
type containerFix struct {
	name string
	// newProbes holds the handler, as it runs, of each probe that the fix adds.
	newProbes map[health.Kind]*corev1.ProbeHandler
	// liveness, if not nil, is the new handler of the liveness probe.
	liveness     *corev1.ProbeHandler
	changes      []Change
	preStopSleep int32 // 0 leaves the hook as it is
}

// New returns a fix that changes nothing yet. It never changes spec.
func New(spec *podspec.Spec) *Fix { return &Fix{spec: spec} }

// Add adds the suggestions to the fix. Of two values for one field it keeps the
// larger, which is the more lenient for every field.
func (f *Fix) Add(suggestions ...*Suggestion) {
	for _, s := range suggestions {
		f.podGrace, f.rolling = max(f.podGrace, s.PodGrace), cmp.Or(s.Rolling, f.rolling)
		for _, name := range slices.Sorted(maps.Keys(s.OtherSleeps)) {
			f.Add(&Suggestion{Container: name, PreStopSleep: s.OtherSleeps[name]})
		}
		c := podspec.Container(&f.spec.Pod.Spec, s.Container)
		if c == nil { // the suggestion is for the pod alone
			continue
		}
		i := slices.IndexFunc(f.containers, func(cf *containerFix) bool { return cf.name == c.Name })
		if i < 0 {
			i = len(f.containers)
			f.containers = append(f.containers, &containerFix{name: c.Name, newProbes: map[health.Kind]*corev1.ProbeHandler{}})
		}
		f.containers[i].add(s, c)
		if f.spec.Workload.Knative() {
			f.containers[i].completeForKnative(c)
		}
	}
}

func (cf *containerFix) add(s *Suggestion, c *corev1.Container) {
	var liveness *corev1.ProbeHandler
	if c.LivenessProbe != nil {
		liveness = &c.LivenessProbe.ProbeHandler
	}
	if cf.liveness = cmp.Or(s.LivenessHandler, cf.liveness); cf.liveness != nil {
		if cf.newProbes[health.Startup] == liveness {
			cf.newProbes[health.Startup] = cf.liveness
		}
		liveness = cf.liveness
	}
	if s.NewStartup {
		cf.newProbes[health.Startup] = cmp.Or(s.StartupHandler, cf.newProbes[health.Startup], liveness)
	}
	if s.NewReadiness != nil {
		cf.newProbes[health.Readiness] = s.NewReadiness
	}
	cf.preStopSleep = max(cf.preStopSleep, s.PreStopSleep)
	for _, change := range s.Changes {
		cf.set(change)
	}
	// A startup probe that sends the liveness probe's request needs the same timeout.
	if i := cf.find(health.Liveness, Timeout); i >= 0 && cf.newProbes[health.Startup] == liveness {
		cf.set(Change{Probe: health.Startup, Field: Timeout, To: cf.changes[i].To})
	}
}

// completeForKnative writes out the readiness probe's period. Knative rejects a
// timeout or a threshold without one, in validateReadinessProbe.
func (cf *containerFix) completeForKnative(c *corev1.Container) {
	changed := cf.find(health.Readiness, Timeout) >= 0 || cf.find(health.Readiness, FailureThreshold) >= 0
	if changed && cf.find(health.Readiness, Period) < 0 && c.ReadinessProbe != nil {
		cf.set(Change{Probe: health.Readiness, Field: Period, To: c.ReadinessProbe.PeriodSeconds})
	}
}

func (cf *containerFix) set(change Change) {
	if i := cf.find(change.Probe, change.Field); i >= 0 {
		cf.changes[i].To = max(cf.changes[i].To, change.To)
	} else {
		cf.changes = append(cf.changes, change)
	}
}

func (cf *containerFix) find(kind health.Kind, field Field) int {
	return slices.IndexFunc(cf.changes, func(c Change) bool { return c.Probe == kind && c.Field == field })
}

// Spec returns a copy of the spec whose pod has the fix.
func (f *Fix) Spec() *podspec.Spec {
	spec := *f.spec
	spec.Pod = spec.Pod.DeepCopy()
	if f.podGrace > 0 {
		spec.Pod.Spec.TerminationGracePeriodSeconds = new(int64(f.podGrace))
	}
	if f.rolling != nil {
		controller := spec.Controller()
		controller.MaxUnavailable = new(intstr.FromInt32(f.rolling.MaxUnavailable))
		if f.rolling.MaxSurge > 0 {
			controller.MaxSurge = new(intstr.FromInt32(f.rolling.MaxSurge))
		}
		spec.FixedController = &controller
	}
	for _, cf := range f.containers {
		c := podspec.Container(&spec.Pod.Spec, cf.name)
		cf.applyProbes(c)
		if cf.preStopSleep > 0 {
			c.Lifecycle = cmp.Or(c.Lifecycle, &corev1.Lifecycle{})
			c.Lifecycle.PreStop = f.sleep(cf.preStopSleep)
		}
	}
	return &spec
}

func (cf *containerFix) applyProbes(c *corev1.Container) {
	if handler := cf.newProbes[health.Startup]; handler != nil {
		c.StartupProbe = newProbe(handler)
	}
	if handler := cf.newProbes[health.Readiness]; handler != nil {
		c.ReadinessProbe = newProbe(handler)
	}
	if cf.liveness != nil {
		c.LivenessProbe.ProbeHandler = *cf.liveness.DeepCopy()
	}
	for _, change := range cf.changes {
		assign(manifest.ProbeOf(c, change.Probe), change)
	}
}

// newProbe returns a probe with the API server's defaults, as in SetDefaults_Probe
// and SetDefaults_HTTPGetAction.
func newProbe(handler *corev1.ProbeHandler) *corev1.Probe {
	p := &corev1.Probe{ProbeHandler: *handler.DeepCopy(), TimeoutSeconds: 1, PeriodSeconds: 10, SuccessThreshold: 1, FailureThreshold: 3}
	if get := p.HTTPGet; get != nil {
		get.Path, get.Scheme = cmp.Or(get.Path, "/"), cmp.Or(get.Scheme, corev1.URISchemeHTTP)
	}
	return p
}

// sleep returns a hook that waits, in a form that the pod's oldest cluster accepts.
func (f *Fix) sleep(seconds int32) *corev1.LifecycleHandler {
	if !f.spec.Accepts(kubeversion.SleepHooks) {
		return &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sleep", strconv.Itoa(int(seconds))}}}
	}
	return &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: int64(seconds)}}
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
