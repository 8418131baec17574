package workload

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/manifest"
)

// keptPods returns how many old pods a Deployment keeps until a new one is Ready, and
// whether that is all of them.
func keptPods(set *manifest.Set, w *manifest.Workload) (kept int, all bool) {
	if w.Kind != "Deployment" || w.Controller.Strategy == manifest.Recreate {
		return 0, false
	}
	replicas := Replicas(set, w)
	_, unavailable := RollingLimits(w.Controller, replicas)
	return max(replicas-unavailable, 0), replicas > 0 && unavailable == 0
}

// HeldClaim returns a claim that an old pod still holds when a rolling update starts
// the new one, and that only one node or one pod can hold. It also returns the index
// of its volume. The claim is nil if there is none.
func HeldClaim(set *manifest.Set, w *manifest.Workload) (claim *corev1.PersistentVolumeClaim, volume int) {
	if kept, _ := keptPods(set, w); kept == 0 {
		return nil, 0
	}
	for i, v := range w.Pod.Spec.Volumes {
		for _, c := range set.Claims {
			if v.PersistentVolumeClaim == nil || c.Name != v.PersistentVolumeClaim.ClaimName || c.Namespace != w.Namespace {
				continue
			}
			modes := c.Spec.AccessModes
			// A volume that was made by hand is mostly NFS or a node's own disk, and is never attached.
			oneNode := slices.Equal(modes, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}) &&
				c.Spec.VolumeName == "" && c.Spec.Selector == nil
			if slices.Contains(modes, corev1.ReadWriteOncePod) || (oneNode && !staysOnOneNode(&w.Pod.Spec)) {
				return c, i
			}
		}
	}
	return nil, 0
}

func staysOnOneNode(spec *corev1.PodSpec) bool {
	if spec.NodeName != "" || spec.NodeSelector[corev1.LabelHostname] != "" {
		return true
	}
	return spec.Affinity != nil && spec.Affinity.PodAffinity != nil &&
		slices.ContainsFunc(spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution,
			func(term corev1.PodAffinityTerm) bool { return term.TopologyKey == corev1.LabelHostname })
}

// SpareTopology returns the topology key of a required anti-affinity between the
// workload's own pods, if a rolling update may not stop an old pod first. The rollout
// then needs one more node or zone than there are replicas. Otherwise it returns "".
func SpareTopology(set *manifest.Set, w *manifest.Workload) string {
	affinity := cmp.Or(w.Pod.Spec.Affinity, &corev1.Affinity{}).PodAntiAffinity
	if _, all := keptPods(set, w); !all || affinity == nil {
		return ""
	}
	for _, term := range affinity.RequiredDuringSchedulingIgnoredDuringExecution {
		// With this key, a pod avoids only those of its own revision.
		if matches(term.LabelSelector, w.Pod.Labels) && !slices.Contains(term.MatchLabelKeys, "pod-template-hash") {
			return term.TopologyKey
		}
	}
	return ""
}

var leadingSleep = regexp.MustCompile(`^(?:\S*sh -\w*c\s+)?\S*\bsleep ([\d.]+)s?\s*($|;|&&|\n)`)

// PreStopSleep returns how long the container's preStop hook sleeps before it does anything else.
func PreStopSleep(c *corev1.Container) (sleep time.Duration) {
	switch hook := cmp.Or(c.Lifecycle, &corev1.Lifecycle{}).PreStop; {
	case hook == nil:
	case hook.Sleep != nil:
		sleep = time.Duration(hook.Sleep.Seconds) * time.Second
	case hook.Exec != nil:
		if m := leadingSleep.FindStringSubmatch(strings.Join(hook.Exec.Command, " ")); m != nil {
			sleep, _ = time.ParseDuration(m[1] + "s") // 0 if it is no number
		}
	}
	return sleep
}

// SleepUsesGrace reports whether the preStop sleep lasts for the pod's whole grace
// period. The kubelet then leaves the app 2 s between the stop signal and SIGKILL.
func SleepUsesGrace(spec *corev1.PodSpec, c *corev1.Container) bool {
	grace := *cmp.Or(spec.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))
	sleep := PreStopSleep(c)
	return sleep > 0 && sleep.Seconds() >= float64(grace)
}
