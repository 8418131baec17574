package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/kube"
)

// This file holds the troubles that no probe has a part in, because the container
// does not run.

const (
	notProbes = "; probes are not the cause"
	// stuckAfter is how long a pod may wait without any sign of why.
	stuckAfter = 5 * time.Minute
)

func newTrouble(pod *corev1.Pod, cause Cause, message, hint string) *trouble {
	return &trouble{pod: pod, Diagnosis: Diagnosis{Cause: cause, Message: message, Hint: hint}}
}

// podTrouble settles the matter for a pod whose containers need no look.
func podTrouble(pod *corev1.Pod, events []kube.Event, now, cutoff time.Time) (t *trouble, settled bool) {
	scheduled := condition(pod, corev1.PodScheduled)
	switch {
	case pod.DeletionTimestamp != nil:
		return stuckTerminating(pod, now), true
	case pod.Status.Phase == corev1.PodFailed && (pod.Status.Reason != "" || condition(pod, corev1.DisruptionTarget).Status == corev1.ConditionTrue):
		return removed(pod, cutoff), true
	case scheduled.Status == corev1.ConditionFalse && scheduled.Reason == corev1.PodReasonSchedulingGated:
		return nil, true
	case scheduled.Status == corev1.ConditionFalse:
		t = newTrouble(pod, NotStarted, "no node can take the pod"+notProbes, "compare its requests, node selector, tolerations and volumes with the nodes")
		t.addEvidence("the scheduler says: %s", scheduled.Message)
		return t, true
	}
	if lost := lastEvent(events, withReason("NodeNotReady")); lost != nil && pod.Status.Phase == corev1.PodRunning {
		if ready := condition(pod, corev1.PodReady); ready.Status != corev1.ConditionTrue && condition(pod, corev1.ContainersReady).Status == corev1.ConditionTrue {
			t = newTrouble(pod, Unknown, "the pod is unready because its node is"+notProbes, "look at the node: kubectl describe node "+pod.Spec.NodeName)
			t.cite(*lost, now)
			return t, true
		}
	}
	return nil, false
}

// stuckTerminating ignores a pod that is being deleted, unless that takes far too long.
func stuckTerminating(pod *corev1.Pod, now time.Time) *trouble {
	late := now.Sub(pod.DeletionTimestamp.Time) // that is the end of the grace period
	if late < stuckAfter {
		return nil
	}
	t := newTrouble(pod, Unknown, fmt.Sprintf("the pod is still terminating, %s after its grace period ended%s", age(late), notProbes),
		"see whether its node is up: kubectl describe node "+pod.Spec.NodeName)
	if len(pod.Finalizers) > 0 {
		t.Hint = "see why the controller of its finalizer does not remove it"
		t.addEvidence("it has the finalizers %s", strings.Join(pod.Finalizers, ", "))
	}
	return t
}

// removed explains a pod that its node has evicted, refused or stopped.
func removed(pod *corev1.Pod, cutoff time.Time) *trouble {
	at := pod.CreationTimestamp.Time
	for _, c := range pod.Status.Conditions {
		if c.LastTransitionTime.After(at) {
			at = c.LastTransitionTime.Time
		}
	}
	reason, replaced := pod.Status.Reason, len(pod.OwnerReferences) > 0
	// A node that shuts down, or a pod that makes room for another, is routine.
	if routine := slices.Contains([]string{"", "Terminated", "Shutdown", "NodeShutdown", "Preempting"}, reason); replaced && (routine || at.Before(cutoff)) {
		return nil
	}
	var t *trouble
	switch {
	case reason == "Evicted" && strings.Contains(pod.Status.Message, "low on resource: memory"):
		t = newTrouble(pod, OOM, "the pod was evicted because its node ran low on memory"+notProbes, "raise resources.requests.memory to what the app really uses")
	case reason == "Evicted":
		t = newTrouble(pod, NotStarted, "the pod was evicted by its node"+notProbes, "raise its request or limit for the resource that the kubelet names, or use less of it")
	case reason == "DeadlineExceeded":
		t = newTrouble(pod, NotStarted, "the pod was stopped at its activeDeadlineSeconds"+notProbes, "raise that deadline, or check its log for what took so long")
	default:
		t = newTrouble(pod, NotStarted, "the pod's node refused it or stopped it"+notProbes, "look at the node: kubectl describe node "+pod.Spec.NodeName)
	}
	t.addEvidence("the kubelet says: %s", strings.TrimSpace(reason+": "+cmp.Or(pod.Status.Message, condition(pod, corev1.DisruptionTarget).Message)))
	t.over = replaced
	return t
}

// waitingPod explains an unready pod in which no container shows any trouble.
func waitingPod(pod *corev1.Pod, events []kube.Event, now time.Time) *trouble {
	ready := condition(pod, corev1.PodReady)
	if ready.Status == corev1.ConditionTrue || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil
	}
	since := pod.CreationTimestamp.Time
	var t *trouble
	switch {
	case pod.Status.Phase == corev1.PodPending:
		if initialized := condition(pod, corev1.PodInitialized); initialized.Status == corev1.ConditionTrue && initialized.LastTransitionTime.After(since) {
			since = initialized.LastTransitionTime.Time
		}
		t = newTrouble(pod, NotStarted, fmt.Sprintf("the pod has been pending for %s%s", age(now.Sub(since)), notProbes),
			"see its events with kubectl describe pod; a large image may take this long to pull")
		if e := lastEvent(events, withReason("FailedMount", "FailedAttachVolume", "FailedMapVolume", "FailedCreatePodSandBox", "NetworkNotReady")); e != nil {
			t.Message, t.Hint = "the node cannot set up the pod's volumes or network"+notProbes, "create or repair what the event names"
			t.cite(*e, now)
			// A first failure is common while the node's caches fill.
			const persistent = 3
			if e.Count >= persistent && condition(pod, corev1.PodReadyToStartContainers).Status != corev1.ConditionTrue {
				return t
			}
		}
	case condition(pod, corev1.ContainersReady).Status == corev1.ConditionTrue:
		since = ready.LastTransitionTime.Time
		t = newTrouble(pod, Unknown, "its containers are ready, but the pod is not"+notProbes, "look at the controller that sets its readiness gate, and at its node")
		if ready.Message != "" {
			t.addEvidence("its Ready condition says: %s", ready.Message)
		}
	default:
		return nil // one of its containers has done its work
	}
	t.young = now.Sub(since) < stuckAfter
	return t
}

// notStarted explains a container that the kubelet cannot start.
func (c *container) notStarted() *trouble {
	waiting := cmp.Or(c.status.State.Waiting, &corev1.ContainerStateWaiting{})
	var t *trouble
	switch end := c.lastEnd(); {
	case containsAny(waiting.Reason, "Image", "RegistryUnavailable", "SignatureValidationFailed"):
		t = newTrouble(c.pod, NotStarted, "its image cannot be pulled"+notProbes, "check the image's name and tag, and the pod's imagePullSecrets")
	case waiting.Reason == "CreateContainerConfigError":
		t = newTrouble(c.pod, NotStarted, "its configuration is incomplete or refused"+notProbes, "create or correct what the kubelet names")
	case !c.running() && end != nil && (end.Reason == "StartError" || end.Reason == "ContainerCannotRun"):
		t = newTrouble(c.pod, NotStarted, "its command cannot be started"+notProbes, "check its command, its mounts and its memory limit against the image")
		t.addEvidence("the runtime says: %s", end.Message)
		return t
	case strings.HasSuffix(waiting.Reason, "Error"), strings.Contains(waiting.Reason, "Hook"):
		t = newTrouble(c.pod, NotStarted, "the kubelet cannot start it"+notProbes, "correct what the kubelet names")
	case c.runsOnce && c.running() && c.status.RestartCount == 0:
		t = newTrouble(c.pod, NotStarted, fmt.Sprintf("this init container has run for %s, and the others wait for it%s", age(c.runningFor()), notProbes),
			"check its log for what it waits for")
		t.logged, t.began, t.young = currentInstance, c.startedAt(), c.runningFor() < stuckAfter
		return t
	default:
		return nil
	}
	t.addEvidence("the kubelet says: %s", strings.TrimSuffix(waiting.Reason+": "+waiting.Message, ": "))
	return t
}

// blocked explains a controller that still lacks a pod that it failed to create.
func blocked(s *kube.Snapshot, ref kube.Ref) *trouble {
	c := s.Controller(ref)
	if c == nil {
		return nil
	}
	lacking := c.Status.CurrentNumberScheduled < c.Status.DesiredNumberScheduled
	switch {
	case ref.Kind == "Job":
		lacking = c.Status.Active == 0 && !c.Has("Complete") && !c.Has("Suspended")
	case c.Spec.Replicas != nil:
		lacking = c.Status.Replicas < *c.Spec.Replicas
	}
	e := lastEvent(s.Events(ref, c), withReason("FailedCreate"))
	if e == nil || !lacking {
		return nil
	}
	t := newTrouble(nil, NotStarted, "its pods cannot be created"+notProbes, "meet the quota or the policy that the event names")
	t.cite(*e, s.Time)
	t.began = e.First
	return t
}
