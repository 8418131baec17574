//go:build unix

package drill

import (
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// This file makes the copies of the pod that the drills run. They differ from the
// manifest only in their probes.

const (
	// longDelay is the longest initial delay that is waited for at first.
	longDelay = 20 * time.Second
	// longPeriod is the longest period that is waited for, unless --watch is longer.
	longPeriod = 30 * time.Second
	// leastPatience is how long an attempt may take when the question is how long it takes.
	leastPatience = 20 * time.Second
)

// delays says whether long initial delays are waited for.
type delays bool

// A short delay can only make a drill stricter, so a failure is confirmed with full delays.
const (
	shortDelays delays = false
	fullDelays  delays = true
)

func kindsOf(c *corev1.Container) (kinds []health.Kind) {
	for _, kind := range health.Kinds() {
		if manifest.ProbeOf(c, kind) != nil {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// periodicKinds are the probes that the kubelet runs once the container has started.
func periodicKinds(c *corev1.Container) []health.Kind {
	return slices.DeleteFunc(kindsOf(c), func(kind health.Kind) bool { return kind == health.Startup })
}

func setProbe(c *corev1.Container, kind health.Kind, p *corev1.Probe) {
	switch kind {
	case health.Startup:
		c.StartupProbe = p
	case health.Liveness:
		c.LivenessProbe = p
	case health.Readiness:
		c.ReadinessProbe = p
	}
}

func (s *session) plan(c *corev1.Container) health.Plan { return manifest.Plan(&s.spec.Pod.Spec, c) }

// check returns the settings of a probe that the container has.
func (s *session) check(c *corev1.Container, kind health.Kind) health.Check {
	return s.plan(c).Checks.Get(kind).WithDefaults()
}

// tooRare reports whether the probe's period is too long to wait for. The runner
// then does not get the probe, and Sonde makes single attempts in its place.
func (s *session) tooRare(c *corev1.Container, kind health.Kind) bool {
	return kind != health.Startup && s.check(c, kind).Period > max(longPeriod, s.Watch)
}

// delayOf returns the initial delay that a drill gives the probe.
func (s *session) delayOf(c *corev1.Container, kind health.Kind, d delays) time.Duration {
	delay := s.check(c, kind).InitialDelay
	if d == fullDelays {
		return delay
	}
	return min(delay, max(longDelay, s.slowestStart(c, kind)*3/2).Truncate(time.Second))
}

// shortensDelays reports whether shortDelays changes anything.
func (s *session) shortensDelays() bool {
	for _, c := range s.longRunning() {
		for _, kind := range kindsOf(c) {
			if s.delayOf(c, kind, shortDelays) < s.delayOf(c, kind, fullDelays) {
				return true
			}
		}
	}
	return false
}

// podWithOwnProbes is the pod as the manifest has it.
func (s *session) podWithOwnProbes(d delays) *corev1.Pod {
	p := s.spec.Pod.DeepCopy()
	for _, original := range s.longRunning() {
		c := podspec.Container(&p.Spec, original.Name)
		for _, kind := range kindsOf(original) {
			manifest.ProbeOf(c, kind).InitialDelaySeconds = fix.WholeSeconds(s.delayOf(original, kind, d))
			if s.tooRare(original, kind) {
				setProbe(c, kind, nil)
			}
		}
	}
	return p
}

// podWithSafeStart is the pod for the drills that do not judge its start. No probe
// can kill it until it has started, so a slow start hides no other fault. Probes
// that never passed in the timed start are left out.
func (s *session) podWithSafeStart(d delays) *corev1.Pod {
	p := s.podWithOwnProbes(d)
	for _, original := range s.longRunning() {
		c := podspec.Container(&p.Spec, original.Name)
		var slowest health.Kind
		for _, kind := range kindsOf(original) {
			if s.starts[0].probe(original, kind).state != passed {
				setProbe(c, kind, nil)
			} else if slowest == 0 || s.slowestStart(original, kind) > s.slowestStart(original, slowest)+time.Second/2 {
				slowest = kind
			}
		}
		switch {
		case s.isInit(original):
			// The next containers wait for a sidecar's startup probe, so it keeps its own.
			c.StartupProbe = patientStartup(original.StartupProbe)
			if c.LivenessProbe != nil {
				c.LivenessProbe.InitialDelaySeconds = max(c.LivenessProbe.InitialDelaySeconds, fix.WholeSeconds(2*s.slowestStart(original, health.Liveness)))
			}
		case slowest != 0:
			c.StartupProbe = patientStartup(manifest.ProbeOf(original, slowest))
		}
	}
	return p
}

// podWithoutProbes is the pod that fast polling measures. A sidecar keeps its
// startup probe, for which the containers after it wait.
func (s *session) podWithoutProbes() *corev1.Pod {
	p := s.spec.Pod.DeepCopy()
	for _, c := range podspec.Containers(&p.Spec) {
		c.LivenessProbe, c.ReadinessProbe = nil, nil
		if !s.isInit(c) {
			c.StartupProbe = nil
		} else if c.StartupProbe = patientStartup(c.StartupProbe); c.StartupProbe != nil {
			c.StartupProbe.TimeoutSeconds = max(c.StartupProbe.TimeoutSeconds, fix.WholeSeconds(leastPatience))
		}
	}
	return p
}

// patientStartup returns a startup probe with p's handler that never gives up, or nil for nil.
func patientStartup(p *corev1.Probe) *corev1.Probe {
	if p == nil {
		return nil
	}
	return &corev1.Probe{ProbeHandler: *p.ProbeHandler.DeepCopy(), TimeoutSeconds: p.TimeoutSeconds, PeriodSeconds: 1, SuccessThreshold: 1, FailureThreshold: math.MaxInt32}
}
