package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// FieldValue returns what the downward API gives for a fieldRef's path, in a
// variable or in a volume's file.
func FieldValue(pod *corev1.Pod, fieldPath string) (string, error) {
	for prefix, values := range map[string]map[string]string{"metadata.labels": pod.Labels, "metadata.annotations": pod.Annotations} {
		if fieldPath == prefix {
			return formatMap(values), nil
		}
		if key, ok := strings.CutPrefix(fieldPath, prefix+"['"); ok && strings.HasSuffix(key, "']") {
			return values[strings.TrimSuffix(key, "']")], nil
		}
	}
	var podIPs, hostIPs []string
	for _, ip := range pod.Status.PodIPs {
		podIPs = append(podIPs, ip.IP)
	}
	for _, ip := range pod.Status.HostIPs {
		hostIPs = append(hostIPs, ip.IP)
	}
	value, ok := map[string]string{
		"metadata.name":           pod.Name,
		"metadata.namespace":      pod.Namespace,
		"metadata.uid":            string(pod.UID),
		"spec.nodeName":           pod.Spec.NodeName,
		"spec.serviceAccountName": cmp.Or(pod.Spec.ServiceAccountName, "default"),
		"status.podIP":            pod.Status.PodIP,
		"status.podIPs":           cmp.Or(strings.Join(podIPs, ","), pod.Status.PodIP),
		"status.hostIP":           pod.Status.HostIP,
		"status.hostIPs":          cmp.Or(strings.Join(hostIPs, ","), pod.Status.HostIP),
	}[fieldPath]
	if !ok {
		return "", fmt.Errorf("the downward API has no field %q", fieldPath)
	}
	return value, nil
}

// formatMap follows pkg/fieldpath: sorted key="value" lines, with no final line end.
func formatMap(values map[string]string) string {
	lines := make([]string, 0, len(values))
	for _, key := range slices.Sorted(maps.Keys(values)) {
		lines = append(lines, key+"="+strconv.Quote(values[key]))
	}
	return strings.Join(lines, "\n")
}

// ResourceValue returns what the downward API gives for a resourceFieldRef,
// rounded up to its divisor. container is used if ref names none.
//
// For a limit that is not set the kubelet gives the node's capacity. Here that
// is this machine's CPUs, 4 GiB of memory and 16 GiB of storage.
func ResourceValue(pod *corev1.Pod, container string, ref *corev1.ResourceFieldSelector) (string, error) {
	container = cmp.Or(ref.ContainerName, container)
	c, _ := containerNamed(pod, container)
	if c == nil {
		return "", fmt.Errorf("no container named %q", container)
	}
	list, key, _ := strings.Cut(ref.Resource, ".")
	name := corev1.ResourceName(key)
	capacity, known := map[corev1.ResourceName]int64{
		corev1.ResourceCPU:              int64(runtime.NumCPU()),
		corev1.ResourceMemory:           4 << 30,
		corev1.ResourceEphemeralStorage: 16 << 30,
	}[name]
	if (!known && !strings.HasPrefix(key, corev1.ResourceHugePagesPrefix)) || (list != "limits" && list != "requests") {
		return "", fmt.Errorf("the downward API has no resource %q", ref.Resource)
	}
	amount := c.Resources.Requests[name]
	if list == "limits" {
		if amount = c.Resources.Limits[name]; amount.IsZero() && pod.Spec.Resources != nil {
			amount = pod.Spec.Resources.Limits[name]
		}
		if amount.IsZero() {
			amount.Set(capacity)
		}
	}
	divisor := ref.Divisor
	if divisor.IsZero() {
		divisor.Set(1)
	}
	var scale resource.Scale
	if name == corev1.ResourceCPU {
		scale = resource.Milli
	}
	n, unit := amount.ScaledValue(scale), divisor.ScaledValue(scale)
	if unit <= 0 {
		return "", fmt.Errorf("the divisor %s is out of range", &divisor)
	}
	return strconv.FormatInt(n/unit+min(n%unit, 1), 10), nil
}
