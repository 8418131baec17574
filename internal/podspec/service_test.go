package podspec

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func TestOnlyASidecarLendsItsPortName(t *testing.T) {
	pod := &corev1.PodSpec{InitContainers: []corev1.Container{
		{Ports: []corev1.ContainerPort{{Name: "init", ContainerPort: 1}}},
		{
			Ports:         []corev1.ContainerPort{{Name: "sidecar", ContainerPort: 2}},
			RestartPolicy: new(corev1.ContainerRestartPolicyAlways),
		},
	}}
	for name, want := range map[string]int{"init": 0, "sidecar": 2} {
		if got := TargetPort(pod, corev1.ServicePort{TargetPort: intstr.FromString(name)}); got != want {
			t.Errorf("%s: got %d, want %d", name, got, want)
		}
	}
}
