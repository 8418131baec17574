package pod

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type podState struct {
	startTime time.Time
	finished  bool
	// pastDeadline is true once the pod has run past activeDeadlineSeconds.
	pastDeadline bool
	// conditions holds Initialized, Ready and ContainersReady.
	conditions [3]corev1.PodCondition
}

// Status returns the pod's status as the kubelet would report it now.
func (r *Runner) Status() corev1.PodStatus {
	r.once.Do(r.init)
	r.mu.Lock()
	defer r.mu.Unlock()
	ip := r.Runtime.IP()
	status := corev1.PodStatus{
		Phase: r.phaseLocked(), Conditions: slices.Clone(r.state.conditions[:]),
		PodIP: ip, PodIPs: []corev1.PodIP{{IP: ip}}, StartTime: new(metav1.NewTime(r.state.startTime)),
	}
	if r.state.pastDeadline {
		status.Reason, status.Message = string(DeadlineExceeded), errDeadline.Error()
	}
	for _, c := range r.containers {
		if c.role == regular {
			status.ContainerStatuses = append(status.ContainerStatuses, r.containerStatusLocked(c))
		} else {
			status.InitContainerStatuses = append(status.InitContainerStatuses, r.containerStatusLocked(c))
		}
	}
	return status
}

func (r *Runner) containerStatusLocked(c *container) corev1.ContainerStatus {
	status := corev1.ContainerStatus{
		Name: c.spec.Name, Image: c.spec.Image, RestartCount: int32(max(c.starts-1, 0)),
		Ready: c.ready(), Started: new(c.verdicts.Started || (c.role == plainInit && c.current != nil)),
	}
	previous := c.last
	switch {
	case c.creating():
		// The kubelet reports nothing new until the hook has returned.
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
	case c.current != nil:
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(c.current.startedAt)}
	case c.inBackOff && !r.state.finished:
		status.State.Waiting = &corev1.ContainerStateWaiting{
			Reason:  "CrashLoopBackOff",
			Message: fmt.Sprintf("back-off %v restarting failed container=%s pod=%s", c.backoff.delay, c.spec.Name, r.podID()),
		}
	case c.due && len(r.Pod.Spec.InitContainers) > 0:
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "PodInitializing"}
	case c.due:
		status.State.Waiting = &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
	default:
		status.State.Terminated, previous = c.last.DeepCopy(), c.before
	}
	status.LastTerminationState.Terminated = previous.DeepCopy()
	return status
}

func (c *container) creating() bool { return c.current != nil && c.current.creating }

func (c *container) succeeded() bool { return !c.due && c.current == nil && c.last.ExitCode == 0 }

func (c *container) ready() bool {
	if c.role == plainInit {
		return c.succeeded()
	}
	return c.verdicts.Ready
}

// phaseLocked follows getPhase in pkg/kubelet: sidecars and readiness do not count.
func (r *Runner) phaseLocked() corev1.PodPhase {
	waiting, failed := false, false
	for _, c := range r.containers {
		if c.role == regular {
			waiting, failed = waiting || c.due || (c.creating() && c.starts == 1), failed || !c.succeeded()
		}
	}
	switch {
	case r.state.finished && (failed || r.state.pastDeadline):
		return corev1.PodFailed
	case r.state.finished:
		return corev1.PodSucceeded
	case waiting:
		return corev1.PodPending
	}
	return corev1.PodRunning
}

// refreshLocked derives the conditions, with the messages of GeneratePodReadyCondition
// and its neighbours in pkg/kubelet/status, and queues an event if Ready flips.
func (r *Runner) refreshLocked() {
	var incomplete, unready []string
	appStarted := false
	for _, c := range r.containers {
		if c.role != plainInit && !c.ready() {
			unready = append(unready, c.spec.Name)
		}
		if c.role == regular {
			appStarted = appStarted || !c.due
		} else if !c.verdicts.Started && (c.role == sidecar || !c.succeeded()) {
			incomplete = append(incomplete, c.spec.Name)
		}
	}
	if appStarted {
		incomplete = nil
	}
	initialized := condition(corev1.PodInitialized, "ContainersNotInitialized", "incomplete", incomplete)
	containersReady := condition(corev1.ContainersReady, "ContainersNotReady", "unready", unready)
	switch r.phaseLocked() {
	case corev1.PodSucceeded:
		containersReady.Reason, containersReady.Message = "PodCompleted", ""
	case corev1.PodFailed:
		containersReady.Reason, containersReady.Message = "PodFailed", ""
	default:
	}
	ready := containersReady
	ready.Type = corev1.PodReady
	if ready.Status == corev1.ConditionTrue && len(r.Pod.Spec.ReadinessGates) > 0 {
		ready.Message = "readiness gates were not evaluated"
	}

	for i, next := range [...]corev1.PodCondition{initialized, ready, containersReady} {
		before := r.state.conditions[i]
		next.LastTransitionTime = before.LastTransitionTime
		if next.Status != before.Status {
			next.LastTransitionTime = metav1.Now()
			if next.Type == corev1.PodReady && before.Status != "" {
				r.pendingEvents = append(r.pendingEvents, readyEvent(next))
			}
		}
		r.state.conditions[i] = next
	}
}

func condition(kind corev1.PodConditionType, reason, adjective string, containers []string) corev1.PodCondition {
	if len(containers) == 0 {
		return corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue}
	}
	return corev1.PodCondition{
		Type: kind, Status: corev1.ConditionFalse, Reason: reason,
		Message: "containers with " + adjective + " status: [" + strings.Join(containers, " ") + "]",
	}
}

func readyEvent(ready corev1.PodCondition) Event {
	switch {
	case ready.Status != corev1.ConditionTrue:
		return Event{Reason: NotReady, Message: ready.Message}
	case ready.Message != "":
		return Event{Reason: Ready, Message: "Pod is ready; " + ready.Message}
	}
	return Event{Reason: Ready, Message: "Pod is ready"}
}
