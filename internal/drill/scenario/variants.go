//go:build unix

package scenario

import (
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

const (
	// longDelay is the longest initial delay that is waited for at first.
	longDelay = 20 * time.Second
	// longTimeout is how long an attempt may take when the question is how long it takes.
	longTimeout = 20 * time.Second
)

// variants makes the copies of the pod that the scenarios run. They differ from the
// manifest only in their probes. In a cluster, each is the given pod.
type variants struct {
	subject *drill.Subject
	starts  record.Starts
	// A short delay can only make a drill stricter, so a failure is confirmed with full delays.
	fullDelays bool
	given      *corev1.Pod
}

// delay returns the probe's initial delay in a trial. That of an exec probe is never
// cut short: a command that runs too early can harm the start, as by creating a file.
func (v variants) delay(p *drill.Probe) time.Duration {
	if v.fullDelays || p.IsExec() {
		return p.Check.InitialDelay
	}
	return min(p.Check.InitialDelay, max(longDelay, v.starts.Slowest(p.ID)*3/2).Truncate(time.Second))
}

func (v variants) shortens() bool {
	return slices.ContainsFunc(v.subject.Probes(), func(p *drill.Probe) bool { return v.delay(p) < p.Check.InitialDelay })
}

// ownProbes is the pod as the manifest has it.
func (v variants) ownProbes() *corev1.Pod {
	pod := v.given.DeepCopy()
	if v.subject.Env.Cluster {
		return pod
	}
	for _, p := range v.subject.Probes() {
		if probeIn(pod, p).InitialDelaySeconds = fix.WholeSeconds(v.delay(p)); p.Rare {
			removeProbe(pod, p)
		}
	}
	return pod
}

// safeStart is the pod for the drills that do not judge its start. No probe can kill
// it until it has started, so a slow start hides no other fault. Probes that never
// passed in the timed start are left out.
func (v variants) safeStart() *corev1.Pod {
	pod := v.ownProbes()
	if v.subject.Env.Cluster {
		return pod
	}
	for _, c := range v.subject.LongRunning() {
		var slowest *drill.Probe
		for _, p := range c.Probes {
			switch poll := v.starts[0].Poll(p.ID); {
			case poll.State != record.Passed:
				removeProbe(pod, p)
			case p.IsExec() && !poll.Late() && p.ID.Kind != health.Startup: // its initial delay protects it
			case slowest == nil || v.starts.Slowest(p.ID) > v.starts.Slowest(slowest.ID)+time.Second/2:
				slowest = p
			}
		}
		changed := podspec.Container(&pod.Spec, c.Name)
		if c.Role == drill.Sidecar {
			// The next containers wait for a sidecar's startup probe, so it keeps its own.
			slowest = c.Probe(health.Startup)
			v.leaveRoom(pod, c.Probe(health.Liveness))
		}
		changed.StartupProbe = endlessStartup(slowest)
	}
	return pod
}

// roomToStart is the pod for a start during an outage. Its probes can kill, since a
// restart may be what cures it, but not for a start that is slow anyway.
func (v variants) roomToStart() *corev1.Pod {
	pod := v.ownProbes()
	for _, c := range v.subject.LongRunning() {
		for _, p := range c.Probes {
			if p.ID.Kind != health.Readiness && 2*v.starts.Slowest(p.ID) > c.Forecast.StartBudget.Min {
				v.leaveRoom(pod, p)
			}
		}
	}
	return pod
}

// leaveRoom delays a probe, which may be nil, for twice the time that it needs to pass.
func (v variants) leaveRoom(pod *corev1.Pod, p *drill.Probe) {
	if p != nil && probeIn(pod, p) != nil && (v.starts[0].Poll(p.ID).Late() || !p.IsExec()) {
		changed := probeIn(pod, p)
		changed.InitialDelaySeconds = max(changed.InitialDelaySeconds, fix.WholeSeconds(2*v.starts.Slowest(p.ID)))
	}
}

// noProbes is the pod that Sonde polls itself. A sidecar keeps its startup probe,
// for which the containers after it wait.
func (v variants) noProbes() *corev1.Pod {
	pod := v.subject.Spec.Pod.DeepCopy()
	for _, p := range v.subject.Probes() {
		if removeProbe(pod, p); p.ID.Kind == health.Startup && v.subject.Container(p.ID.Container).Role == drill.Sidecar {
			startup := endlessStartup(p)
			startup.TimeoutSeconds = max(startup.TimeoutSeconds, fix.WholeSeconds(longTimeout))
			podspec.Container(&pod.Spec, p.ID.Container).StartupProbe = startup
		}
	}
	return pod
}

// endlessStartup returns a startup probe with p's handler that never gives up, or nil for nil.
func endlessStartup(p *drill.Probe) *corev1.Probe {
	if p == nil {
		return nil
	}
	startup := p.Spec.DeepCopy()
	startup.SuccessThreshold, startup.FailureThreshold, startup.TerminationGracePeriodSeconds = 1, math.MaxInt32, nil
	if startup.PeriodSeconds = min(startup.PeriodSeconds, 10); !p.IsExec() {
		startup.InitialDelaySeconds, startup.PeriodSeconds = 0, 1
	}
	return startup
}

// probeIn returns the probe in a copy of the pod, or nil if it was removed.
func probeIn(pod *corev1.Pod, p *drill.Probe) *corev1.Probe {
	return manifest.ProbeOf(podspec.Container(&pod.Spec, p.ID.Container), p.ID.Kind)
}

func removeProbe(pod *corev1.Pod, p *drill.Probe) {
	switch c := podspec.Container(&pod.Spec, p.ID.Container); p.ID.Kind {
	case health.Startup:
		c.StartupProbe = nil
	case health.Liveness:
		c.LivenessProbe = nil
	case health.Readiness:
		c.ReadinessProbe = nil
	}
}
