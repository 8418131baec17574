// Package workload says what a workload's controller, and the objects beside it, do
// to its pods. Each function takes the set of objects that is deployed with the workload.
package workload

import (
	"cmp"
	"slices"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/manifest"
)

// HasReplicas reports whether the workload's controller keeps a number of pods running.
func HasReplicas(w *manifest.Workload) bool {
	return slices.Contains([]string{"Deployment", "StatefulSet", "Rollout", "DeploymentConfig"}, w.Kind)
}

// Autoscaler returns the autoscaler that scales the workload, or nil.
func Autoscaler(set *manifest.Set, w *manifest.Workload) *autoscalingv2.HorizontalPodAutoscaler {
	for _, a := range slices.Backward(set.Autoscalers) {
		if target := a.Spec.ScaleTargetRef; target.Name == w.Name && target.Kind == w.Kind && a.Namespace == w.Namespace {
			return a
		}
	}
	return nil
}

// Replicas returns the least number of pods that the workload has while it runs. It
// is 0 only if the workload is switched off.
func Replicas(set *manifest.Set, w *manifest.Workload) int {
	one := new(int32(1))
	written := int(*cmp.Or(w.Controller.Replicas, one))
	if a := Autoscaler(set, w); a != nil && written > 0 { // an autoscaler leaves 0 replicas alone
		return max(int(*cmp.Or(a.Spec.MinReplicas, one)), 1)
	}
	return written
}

// OverriddenAutoscaler returns the workload's autoscaler if the manifest also sets
// replicas. Each apply then undoes the autoscaler's work.
func OverriddenAutoscaler(set *manifest.Set, w *manifest.Workload) *autoscalingv2.HorizontalPodAutoscaler {
	a, written := Autoscaler(set, w), w.Controller.Replicas
	// In a dump of a cluster, it was the autoscaler that set replicas.
	if a == nil || a.UID != "" || written == nil || *written == 0 || *written >= a.Spec.MaxReplicas {
		return nil
	}
	return a
}

// RollingLimits returns a Deployment's maxSurge and maxUnavailable as numbers of pods.
// It follows ResolveFenceposts in the Deployment controller.
func RollingLimits(c manifest.Controller, replicas int) (surge, unavailable int) {
	quarter := new(intstr.FromString("25%"))
	// A value that does not parse counts as 0. The API server would reject it.
	surge, _ = intstr.GetScaledValueFromIntOrPercent(cmp.Or(c.MaxSurge, quarter), replicas, true)
	unavailable, _ = intstr.GetScaledValueFromIntOrPercent(cmp.Or(c.MaxUnavailable, quarter), replicas, false)
	if surge == 0 && unavailable == 0 {
		return 0, 1
	}
	return surge, unavailable
}
