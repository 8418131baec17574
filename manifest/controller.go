package manifest

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// A Controller holds the settings of a Deployment, StatefulSet or the like that
// decide how its pods are replaced. A setting that the manifest leaves out is zero.
type Controller struct {
	Replicas                *int32
	MinReadySeconds         int32
	ProgressDeadlineSeconds *int32
	// Strategy is spec.strategy.type or spec.updateStrategy.type. MaxSurge and
	// MaxUnavailable are from the rollingUpdate beside it.
	Strategy                 Strategy
	MaxSurge, MaxUnavailable *intstr.IntOrString
	// Parallel is true for a StatefulSet whose podManagementPolicy is Parallel.
	Parallel bool
	// ServiceName is a StatefulSet's headless Service.
	ServiceName string
	// FirstOrdinal is the number of a StatefulSet's first pod.
	FirstOrdinal int32
}

// A Strategy is the way in which a controller replaces its pods.
type Strategy string

// The strategies of the built-in controllers.
const (
	RollingUpdate Strategy = "RollingUpdate"
	Recreate      Strategy = "Recreate"
	OnDelete      Strategy = "OnDelete"
)

// decodeController leaves out a value of the wrong type: only the pod spec is validated.
func (b *builder) decodeController() {
	d := decoder{parameters: b.object.parameters}
	for _, item := range yamldoc.Items(yamldoc.Get(b.object.node, "metadata", "ownerReferences")) {
		var owner metav1.OwnerReference
		if decodeInto(&d, item, &owner); owner.Controller != nil && *owner.Controller {
			b.Owner = &owner
		}
	}
	if b.Kind == "Pod" {
		b.PodIP = yamldoc.Text(b.object.node, "status", "podIP")
		return
	}
	c, spec := &b.Controller, yamldoc.Get(b.object.node, "spec")
	decodeInto(&d, yamldoc.Get(spec, "replicas"), &c.Replicas)
	decodeInto(&d, yamldoc.Get(spec, "minReadySeconds"), &c.MinReadySeconds)
	decodeInto(&d, yamldoc.Get(spec, "progressDeadlineSeconds"), &c.ProgressDeadlineSeconds)
	decodeInto(&d, yamldoc.Get(spec, "serviceName"), &c.ServiceName)
	decodeInto(&d, yamldoc.Get(spec, "ordinals", "start"), &c.FirstOrdinal)
	for _, template := range yamldoc.Items(yamldoc.Get(spec, "volumeClaimTemplates")) {
		b.ClaimTemplates = append(b.ClaimTemplates, yamldoc.Text(template, "metadata", "name"))
	}
	c.Parallel = yamldoc.Text(spec, "podManagementPolicy") == "Parallel"
	for _, key := range []string{"strategy", "updateStrategy"} {
		decodeInto(&d, yamldoc.Get(spec, key, "type"), &c.Strategy)
		decodeInto(&d, yamldoc.Get(spec, key, "rollingUpdate", "maxSurge"), &c.MaxSurge)
		decodeInto(&d, yamldoc.Get(spec, key, "rollingUpdate", "maxUnavailable"), &c.MaxUnavailable)
	}
}
