package manifest

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
)

// RestartPolicy returns the container's own policy, or else the pod's.
func RestartPolicy(spec *corev1.PodSpec, c *corev1.Container) corev1.RestartPolicy {
	if c.RestartPolicy != nil {
		return corev1.RestartPolicy(*c.RestartPolicy)
	}
	return cmp.Or(spec.RestartPolicy, corev1.RestartPolicyAlways)
}

// IsSidecar reports whether an init container keeps running beside the app.
func IsSidecar(init *corev1.Container) bool {
	return init.RestartPolicy != nil && *init.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// Grace returns the grace period of a kill by the given probe: its own if it has
// one, else the pod's. A nil probe gives the pod's.
func Grace(spec *corev1.PodSpec, killer *corev1.Probe) time.Duration {
	switch {
	case killer != nil && killer.TerminationGracePeriodSeconds != nil:
		return seconds(*killer.TerminationGracePeriodSeconds)
	case spec.TerminationGracePeriodSeconds == nil:
		return seconds[int64](corev1.DefaultTerminationGracePeriodSeconds)
	case *spec.TerminationGracePeriodSeconds < 0:
		return time.Second
	}
	return seconds(*spec.TerminationGracePeriodSeconds)
}

// Plan returns what decides the container's timings.
func Plan(spec *corev1.PodSpec, c *corev1.Container) health.Plan {
	plan := health.Plan{
		Checks:    Checks(c, Target{}),
		Grace:     Grace(spec, c.LivenessProbe),
		NoRestart: RestartPolicy(spec, c) == corev1.RestartPolicyNever,
	}
	if c.Lifecycle != nil && c.Lifecycle.PreStop != nil {
		plan.PreStop = health.Range{Max: plan.Grace}
		if sleep := c.Lifecycle.PreStop.Sleep; sleep != nil {
			plan.PreStop = health.Range{Min: seconds(sleep.Seconds), Max: seconds(sleep.Seconds)}
		}
	}
	return plan
}
