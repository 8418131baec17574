package podspec

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
)

// Container returns the container or init container with that name, or nil.
func Container(spec *corev1.PodSpec, name string) *corev1.Container {
	for _, c := range Containers(spec) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

// HasProbes reports whether the container has a probe of any kind.
func HasProbes(c *corev1.Container) bool {
	return c.StartupProbe != nil || c.LivenessProbe != nil || c.ReadinessProbe != nil
}

// DeclaredPorts returns the TCP ports that the container declares.
func DeclaredPorts(c *corev1.Container) (ports []int) {
	for _, declared := range c.Ports {
		if cmp.Or(declared.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
			ports = append(ports, int(declared.ContainerPort))
		}
	}
	return ports
}
