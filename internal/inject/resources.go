package inject

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

var (
	resourceNames   = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}
	defaultRequests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("16Mi")}
	defaultLimits   = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("64Mi")}
)

// ParseResources reads a list such as "requests.cpu=50m,limits.memory=64Mi". The
// keys are those of a ResourceQuota. "none" is the empty list.
func ParseResources(list string) (*corev1.ResourceRequirements, error) {
	const hint = "write a list such as requests.cpu=50m,requests.memory=32Mi,limits.memory=64Mi, or none"
	r := &corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	if list == "none" {
		return r, nil
	}
	for item := range strings.SplitSeq(list, ",") {
		key, value, _ := strings.Cut(strings.TrimSpace(item), "=")
		kind, suffix, _ := strings.Cut(key, ".")
		name, target := corev1.ResourceName(suffix), map[string]corev1.ResourceList{"requests": r.Requests, "limits": r.Limits}[kind]
		if target == nil || !slices.Contains(resourceNames, name) {
			return nil, text.Hint(fmt.Errorf("%q is not a request or limit of cpu, memory or ephemeral-storage", key), hint)
		}
		quantity, err := resource.ParseQuantity(value)
		if err != nil || quantity.Sign() < 0 {
			return nil, text.Hint(fmt.Errorf("%s: %q is not a quantity of zero or more", key, value), hint)
		}
		target[name] = quantity
	}
	for _, name := range resourceNames {
		request := r.Requests[name]
		if limit, limited := r.Limits[name]; limited && request.Cmp(limit) > 0 {
			return nil, text.Hint(fmt.Errorf("requests.%s %s is above limits.%[1]s %[3]s", name, &request, &limit), "lower the request, or raise the limit")
		}
	}
	return r, nil
}

// relayResources returns the relay's requests and limits, and refuses the pod if
// the API server would reject it with them.
func (p *pod) relayResources(given *corev1.ResourceRequirements) (r corev1.ResourceRequirements) {
	switch {
	case given != nil:
		r = *given
	case p.existing != nil:
		r = p.Pod.Spec.InitContainers[p.existing.index].Resources
	default:
		r = p.defaultResources()
		for _, limitRange := range p.limitRanges {
			fitLimitRange(r, limitRange)
		}
	}
	admitted := p.withLimitRangeDefaults(r)
	for _, name := range resourceNames {
		p.checkLimitRanges(name, admitted)
		p.checkPodLevel(name, admitted)
	}
	tested := defaultLimits.Memory()
	if limit := admitted.Limits.Memory(); !limit.IsZero() && limit.Cmp(*tested) < 0 {
		p.warn(nil, "give the relay a memory limit of "+tested.String()+" or more",
			"the relay's memory limit is %s; many callers at once can get the relay killed, and then the app's probes fail", limit)
	}
	return r
}

// defaultResources limits a resource only if every other container does, because
// a ResourceQuota may then require it. It keeps a Guaranteed pod in that class.
func (p *pod) defaultResources() corev1.ResourceRequirements {
	spec := &p.Pod.Spec
	r := corev1.ResourceRequirements{Requests: defaultRequests.DeepCopy(), Limits: defaultLimits.DeepCopy()}
	// With pod-level resources, the containers' values do not decide the class.
	guaranteed := spec.Resources == nil || len(spec.Resources.Requests)+len(spec.Resources.Limits) == 0
	for name := range defaultRequests {
		requested := false
		for _, c := range podspec.Containers(spec) {
			own := p.withLimitRangeDefaults(c.Resources)
			limit, limited := own.Limits[name]
			if !limited {
				delete(r.Limits, name)
			}
			requested = requested || has(c.Resources.Requests, name)
			guaranteed = guaranteed && limited && limit.Equal(own.Requests[name])
		}
		if spec.Resources != nil && exceeds(r.Limits, spec.Resources.Limits, name) {
			delete(r.Limits, name) // the pod's lower limit applies anyway
		}
		// A missing pod-level request defaults to the sum of the containers' requests, or
		// to the pod-level limit if they have none (defaultPodRequests in
		// pkg/apis/core/v1). A request on the relay alone would shrink it to the relay's.
		if spec.Resources != nil && !requested && has(spec.Resources.Limits, name) && !has(spec.Resources.Requests, name) {
			delete(r.Requests, name)
		}
	}
	if guaranteed {
		r.Requests = r.Limits.DeepCopy()
	}
	return r
}

func has(list corev1.ResourceList, name corev1.ResourceName) bool {
	_, ok := list[name]
	return ok
}

// checkPodLevel follows validatePodResourceConsistency in pkg/apis/core/validation.
func (p *pod) checkPodLevel(name corev1.ResourceName, relayResources corev1.ResourceRequirements) {
	level := p.Pod.Spec.Resources
	if level == nil {
		return
	}
	field, list := "requests", level.Requests
	if !has(list, name) {
		field, list = "limits", level.Limits
	}
	available, relayRequest := list[name], relayResources.Requests[name]
	total := p.sumWithoutRelay(name, func(r corev1.ResourceRequirements) corev1.ResourceList { return r.Requests })
	if total.Add(relayRequest); has(list, name) && total.Cmp(available) > 0 {
		p.refuse(manifest.Path{}.Key("resources", field, string(name)),
			fmt.Sprintf("raise the pod's resources to at least %s, or give the relay a smaller request with --relay-resources", &total),
			"the relay does not fit: with its %s the containers request %s of %s, and the pod's resources.%s allows %s", &relayRequest, &total, name, field, &available)
	}
}

// sumWithoutRelay adds up one resource as AggregateContainerRequests in
// k8s.io/component-helpers does: an ordinary init container runs alone, beside the
// sidecars above it. The relay runs the whole time, so its share adds to the result.
func (p *pod) sumWithoutRelay(name corev1.ResourceName, list func(corev1.ResourceRequirements) corev1.ResourceList) resource.Quantity {
	var running, peak resource.Quantity
	for i, c := range podspec.Containers(&p.Pod.Spec) {
		if IsRelay(c) {
			continue
		}
		sum := running.DeepCopy()
		sum.Add(list(p.withLimitRangeDefaults(c.Resources))[name])
		if i >= len(p.Pod.Spec.InitContainers) || valueOf(c.RestartPolicy) == string(corev1.ContainerRestartPolicyAlways) {
			running = sum
		}
		if sum.Cmp(peak) > 0 {
			peak = sum.DeepCopy()
		}
	}
	return peak
}
