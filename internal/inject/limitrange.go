package inject

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/manifest"
)

// readLimitRanges returns the input's LimitRanges by namespace. One that cannot
// be decoded is left out: the API server would reject it too.
func readLimitRanges(set *manifest.Set, file *edit.File) map[string][]corev1.LimitRange {
	if !slices.ContainsFunc(set.Skipped, func(s manifest.Skipped) bool { return s.Kind == "LimitRange" }) {
		return nil
	}
	found := map[string][]corev1.LimitRange{}
	for doc := range file.Documents() {
		whole := file.Get(doc, nil)
		var list struct{ Items []json.RawMessage }
		if json.Unmarshal(whole, &list) != nil {
			_ = json.Unmarshal(whole, &list.Items) // a bare array of objects
		}
		for _, object := range append(list.Items, whole) {
			var limitRange corev1.LimitRange
			if json.Unmarshal(object, &limitRange) == nil && limitRange.Kind == "LimitRange" {
				namespace := cmp.Or(limitRange.Namespace, corev1.NamespaceDefault)
				found[namespace] = append(found[namespace], limitRange)
			}
		}
	}
	return found
}

// fitLimitRange moves the relay's default resources into the range's bounds.
func fitLimitRange(r corev1.ResourceRequirements, limitRange corev1.LimitRange) {
	for _, item := range limitRange.Spec.Limits {
		if item.Type != corev1.LimitTypeContainer {
			continue
		}
		for name := range r.Requests {
			ratio, hasRatio := item.MaxLimitRequestRatio[name]
			if hasRatio && !has(r.Limits, name) {
				r.Limits[name] = defaultLimits[name]
			}
			for _, list := range []corev1.ResourceList{r.Requests, r.Limits} {
				if exceeds(item.Min, list, name) {
					list[name] = item.Min[name]
				} else if exceeds(list, item.Max, name) {
					list[name] = item.Max[name]
				}
			}
			if limit := r.Limits[name]; ratio.Sign() > 0 && limitToRequest(r, name) > ratio.AsApproximateFloat64() {
				r.Requests[name] = divideUp(name, limit, ratio)
			}
		}
	}
}

// divideUp rounds up to a whole millicore, or to a whole MiB of memory.
func divideUp(name corev1.ResourceName, limit, ratio resource.Quantity) resource.Quantity {
	quotient := limit.AsApproximateFloat64() / ratio.AsApproximateFloat64()
	if name == corev1.ResourceCPU {
		return *resource.NewMilliQuantity(min(int64(math.Ceil(quotient*1000)), limit.MilliValue()), resource.DecimalSI)
	}
	return *resource.NewQuantity(min(int64(math.Ceil(quotient/(1<<20)))<<20, limit.Value()), resource.BinarySI)
}

// exceeds reports whether both lists have the resource, and a has more of it.
func exceeds(a, b corev1.ResourceList, name corev1.ResourceName) bool {
	return has(a, name) && has(b, name) && new(a[name]).Cmp(b[name]) > 0
}

// limitToRequest is infinite if the limit or the request is missing or zero.
func limitToRequest(r corev1.ResourceRequirements, name corev1.ResourceName) float64 {
	limit, request := r.Limits[name], r.Requests[name]
	if limit.IsZero() || request.IsZero() {
		return math.Inf(1)
	}
	return float64(limit.MilliValue()) / float64(request.MilliValue())
}

// withLimitRangeDefaults returns a container's resources as the API server would
// store them: see SetDefaults_Pod and SetDefaults_LimitRangeItem in pkg/apis/core/v1.
func (p *pod) withLimitRangeDefaults(r corev1.ResourceRequirements) corev1.ResourceRequirements {
	filled := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	fill := func(list corev1.ResourceList, sources ...corev1.ResourceList) {
		for _, source := range sources {
			for name, quantity := range source {
				if !has(list, name) {
					list[name] = quantity
				}
			}
		}
	}
	fill(filled.Limits, r.Limits)
	fill(filled.Requests, r.Requests, r.Limits)
	for _, limitRange := range p.limitRanges {
		for _, item := range limitRange.Spec.Limits {
			if item.Type == corev1.LimitTypeContainer {
				fill(filled.Limits, item.Default, item.Max)
				fill(filled.Requests, item.DefaultRequest, item.Default, item.Max, item.Min)
			}
		}
	}
	return filled
}

// checkLimitRanges follows PodValidateLimitFunc in plugin/pkg/admission/limitranger.
func (p *pod) checkLimitRanges(name corev1.ResourceName, relayResources corev1.ResourceRequirements) {
	for _, limitRange := range p.limitRanges {
		for _, item := range limitRange.Spec.Limits {
			subject, r := "the relay", relayResources
			if item.Type == corev1.LimitTypePod && p.Pod.Spec.Resources == nil {
				subject, r = "the pod with the relay", p.podTotals(name, relayResources)
			} else if item.Type != corev1.LimitTypeContainer {
				continue
			}
			if reason := violation(item, r, name); reason != "" {
				p.refuse(nil, "give the relay other values with --relay-resources, or change the LimitRange",
					"LimitRange %q would reject %s: %s", limitRange.Name, subject, reason)
				return
			}
		}
	}
}

// podTotals returns the sum of one resource over all containers and the relay.
func (p *pod) podTotals(name corev1.ResourceName, relayResources corev1.ResourceRequirements) corev1.ResourceRequirements {
	total := func(list func(corev1.ResourceRequirements) corev1.ResourceList) corev1.ResourceList {
		sum := p.sumWithoutRelay(name, list)
		if sum.Add(list(relayResources)[name]); sum.IsZero() {
			return nil
		}
		return corev1.ResourceList{name: sum}
	}
	return corev1.ResourceRequirements{
		Requests: total(func(r corev1.ResourceRequirements) corev1.ResourceList { return r.Requests }),
		Limits:   total(func(r corev1.ResourceRequirements) corev1.ResourceList { return r.Limits }),
	}
}

// violation says which bound of item the resources break, or returns "".
func violation(item corev1.LimitRangeItem, r corev1.ResourceRequirements, name corev1.ResourceName) string {
	request, limit, ratio := r.Requests[name], r.Limits[name], item.MaxLimitRequestRatio[name]
	switch {
	case exceeds(item.Min, corev1.ResourceList{name: request}, name):
		return fmt.Sprintf("its %s request of %s is below the minimum of %s", name, &request, new(item.Min[name]))
	case exceeds(r.Limits, item.Max, name):
		return fmt.Sprintf("its %s limit of %s is above the maximum of %s", name, &limit, new(item.Max[name]))
	case item.Type == corev1.LimitTypeContainer && exceeds(r.Requests, r.Limits, name):
		return fmt.Sprintf("its %s request of %s is above the default limit of %s", name, &request, &limit)
	case ratio.Sign() > 0 && limitToRequest(r, name) > ratio.AsApproximateFloat64():
		return fmt.Sprintf("it needs a %s request, and a limit of at most %s times that request", name, &ratio)
	}
	return ""
}
