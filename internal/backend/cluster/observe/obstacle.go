package observe

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// These say how long each obstacle must last to count, since a cluster removes many by itself.
const (
	refusalPatience  = 10 * time.Second
	imagePatience    = 15 * time.Second
	schedulePatience = 20 * time.Second
	configPatience   = 30 * time.Second
	volumePatience   = time.Minute
	// nodePatience is for a pod for which an autoscaler adds a node.
	nodePatience = 10 * time.Minute
)

// blocked is what keeps the cluster from running one pod.
type blocked struct {
	// cause is nil if nothing does.
	cause    *record.Missing
	since    time.Time
	patience time.Duration
	// fromEvent is true if the pod's status does not show the cause.
	fromEvent, nodeComing bool
}

func (b *blocked) set(reason drill.Reason, patience time.Duration, cause, hint string) {
	if b.cause == nil || b.cause.Reason != reason {
		b.since = time.Now()
	}
	b.patience = patience
	b.cause = &record.Missing{Reason: reason, Need: record.Certain, Cause: text.Shorten(cause, 600), Hint: hint}
}

const storageHint = "the cluster needs a StorageClass that can serve the claim: " +
	"see kubectl get storageclass, and name one in the values"

func (b *blocked) seePod(p *corev1.Pod) {
	statuses := slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses)
	for _, status := range statuses {
		if b.seeWaiting(p, status) {
			b.fromEvent = false
			return
		}
	}
	scheduled, disrupted := condition(p, corev1.PodScheduled), condition(p, corev1.DisruptionTarget)
	hasClaims := slices.ContainsFunc(p.Spec.Volumes, func(v corev1.Volume) bool {
		return v.PersistentVolumeClaim != nil || v.Ephemeral != nil
	})
	switch unscheduled := scheduled.Status == corev1.ConditionFalse; {
	case disrupted.Status == corev1.ConditionTrue && disrupted.Reason != "EvictionByEvictionAPI",
		p.Status.Phase == corev1.PodFailed && p.Status.Reason != "" && p.Status.Reason != "DeadlineExceeded":
		b.set(drill.NoRoom, 0,
			fmt.Sprintf("the cluster stopped pod %s: %s", p.Name, cmp.Or(p.Status.Message, disrupted.Message)),
			"run it again, in a cluster with more room")
	case unscheduled && strings.Contains(strings.ToLower(scheduled.Message), "volume"):
		b.set(drill.NoStorage, configPatience, fmt.Sprintf("pod %s gets no volume: %s", p.Name, scheduled.Message),
			storageHint)
	case unscheduled:
		b.set(drill.NoRoom, schedulePatience, fmt.Sprintf("no node can take pod %s: %s", p.Name, scheduled.Message),
			"add nodes, or test with values that ask for less: fewer replicas, smaller requests, no anti-affinity")
	case p.Spec.NodeName == "" && hasClaims: // the scheduler waits for a provisioner, and says nothing
		b.set(drill.NoStorage, 2*volumePatience, fmt.Sprintf("pod %s gets no volume for its claim", p.Name), storageHint)
	case !b.fromEvent || condition(p, corev1.PodReadyToStartContainers).Status == corev1.ConditionTrue ||
		slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.ContainerID != "" }):
		b.cause = nil
	}
}

// seeWaiting reports whether the container waits for something that the cluster lacks.
func (b *blocked) seeWaiting(p *corev1.Pod, status corev1.ContainerStatus) bool {
	waiting := cmp.Or(status.State.Waiting, &corev1.ContainerStateWaiting{})
	switch c := podspec.Container(&p.Spec, status.Name); {
	case waiting.Reason == "ImagePullBackOff" && b.cause != nil: // its message says less than the error before it
	case strings.Contains(waiting.Reason, "Image"), waiting.Reason == "RegistryUnavailable":
		hint := "if it is an image of this machine, load it into the cluster, as with: kind load docker-image " + c.Image
		if c.ImagePullPolicy == corev1.PullAlways {
			hint += "; and give it a tag other than latest, or the imagePullPolicy IfNotPresent"
		}
		b.set(drill.NoImage, imagePatience, fmt.Sprintf("the cluster cannot get the image %s: %s", c.Image, waiting.Message),
			hint+"; for a private registry, use --namespace with one that has the pull secret")
	case strings.HasPrefix(waiting.Reason, "CreateContainer"):
		b.set(drill.CannotRun, configPatience,
			fmt.Sprintf("container %q of pod %s cannot be created: %s", c.Name, p.Name, waiting.Message), missingObjectHint)
	default:
		return false
	}
	return true
}

const missingObjectHint = "if a Secret or a ConfigMap is missing, pass its file too, give its values with --env, " +
	"or use --namespace with one that has it"

func (b *blocked) seeEvent(reason, message string) {
	switch reason {
	case "TriggeredScaleUp", "Nominated": // of the Cluster Autoscaler, and of Karpenter
		b.nodeComing = true
		return
	case "FailedMount", "FailedAttachVolume":
		if strings.Contains(message, "not found") {
			b.set(drill.CannotRun, configPatience, "a pod's volume cannot be set up: "+message, missingObjectHint)
		} else {
			b.set(drill.NoStorage, 2*volumePatience, "a pod's volume cannot be set up: "+message, storageHint)
		}
	case "FailedCreatePodSandBox":
		b.set(drill.NoRoom, volumePatience, "a node cannot set up a pod: "+message, "look at the cluster's nodes")
	default:
		return
	}
	b.fromEvent = true
}

// obstacle returns nil unless the pod has been blocked for long. freed is when a pod last left the namespace.
func (h *history) obstacle(freed time.Time) *record.Missing {
	b := h.blocked
	if b.cause == nil || (b.patience > 0 && !h.deletedAt.IsZero()) || (b.fromEvent && len(h.events) > 0) {
		return nil
	}
	waited := time.Since(b.since)
	if b.patience > 0 && (b.cause.Reason == drill.NoRoom || b.cause.Reason == drill.NoStorage) {
		waited = min(waited, time.Since(freed)) // that pod's place or volume is now free
		if b.nodeComing {
			b.patience = nodePatience
		}
	}
	if waited < b.patience {
		return nil
	}
	return new(*b.cause)
}

// Refused describes the API server's refusal to create a pod.
func Refused(message string) *record.Missing {
	return &record.Missing{
		Reason: drill.ClusterRefused, Need: record.Certain, Cause: "the cluster refuses a pod: " + text.Shorten(message, 600),
		Hint: write.RefusalHint(message),
	}
}

// IsReady reports whether the pod's condition says so.
func IsReady(p *corev1.Pod) bool { return condition(p, corev1.PodReady).Status == corev1.ConditionTrue }

func condition(p *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range p.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}
