package history

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/pod"
)

// IsReady reports whether the pod's Ready condition is true.
func IsReady(status *corev1.PodStatus) bool {
	return slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// HadFailures reports whether a container restarted, could not start or was killed by
// a probe, or whether a probe errored, or passed in a way that a cluster may not accept.
// Such a pod can no longer pass.
func (p *Pod) HadFailures() bool {
	return slices.ContainsFunc(p.Containers, func(c Container) bool {
		return c.Starts > 1 ||
			slices.ContainsFunc(c.Terminations, func(t Termination) bool { return t.Reason != pod.Exited }) ||
			slices.ContainsFunc(c.Probes[:], func(p Probe) bool { return p.Errors > 0 || p.OutputHeld })
	})
}

// Passed reports whether the pod was ready or had succeeded when it was judged, and
// had no failures.
func (p *Pod) Passed() bool {
	return p.Final != nil && (IsReady(p.Final) || p.Final.Phase == corev1.PodSucceeded) && !p.HadFailures() && !p.endedInFailure()
}

// endedInFailure includes a pod that is past its deadline, and is still shutting down.
func (p *Pod) endedInFailure() bool {
	return p.Final != nil && (p.Final.Phase == corev1.PodFailed || p.Final.Reason == string(pod.DeadlineExceeded))
}

// Failed reports whether the pod makes a run fail. A pod that ended in the Failed
// phase always does. With strict, so does any pod that has not passed.
func (p *Pod) Failed(strict bool) bool {
	return (strict && !p.Passed()) || p.endedInFailure()
}

// Live reports whether a container counts as alive, given its current status. Like the
// kubelet's liveness result, that is true before the container's first start.
func (h *PodHistory) Live(status corev1.ContainerStatus) bool {
	neverStarted := status.State.Waiting != nil && status.LastTerminationState.Terminated == nil
	h.mu.Lock()
	defer h.mu.Unlock()
	c := h.state.Container(status.Name)
	// An attached container is not restarted, so it recovers when a probe passes again.
	recovered := h.Attached && (c.Probes[health.Liveness].Outcome.Passed() || c.Probes[health.Startup].Outcome.Passed())
	return (neverStarted || status.State.Running != nil) && (!c.KilledByProbe || recovered)
}
