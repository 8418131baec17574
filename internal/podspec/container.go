package podspec

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/manifest"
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

// MayComplete reports whether an exit with code 0 is the container's proper end, as it is for
// an init container or a Job's. Any other exit that nobody asked for is a crash.
func MayComplete(spec *corev1.PodSpec, c *corev1.Container) bool {
	isInit := slices.ContainsFunc(spec.InitContainers, func(init corev1.Container) bool { return init.Name == c.Name })
	return isInit && !manifest.IsSidecar(c) || manifest.RestartPolicy(spec, c) != corev1.RestartPolicyAlways
}

// IsPID1 reports whether the main process of each container is the PID 1 of a namespace of its own.
func IsPID1(spec *corev1.PodSpec) bool {
	return !spec.HostPID && (spec.ShareProcessNamespace == nil || !*spec.ShareProcessNamespace)
}

// DefaultCapabilities are those that containerd and Docker give every container.
var DefaultCapabilities = strings.Fields(`AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW
	SETFCAP SETGID SETPCAP SETUID SYS_CHROOT`)

// AsJob changes the pod into one that runs a command: its first container alone, with
// its image, its environment and its settings from volumes.
func AsJob(pod *corev1.PodSpec, argv []string) {
	c := pod.Containers[0]
	c.Command, c.Args, c.Ports, c.Lifecycle = argv, nil, nil, nil
	c.StartupProbe, c.LivenessProbe, c.ReadinessProbe = nil, nil, nil
	for i, v := range pod.Volumes {
		if AsProjected(v.VolumeSource) == nil {
			pod.Volumes[i].VolumeSource = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
		}
	}
	pod.InitContainers, pod.Containers = nil, []corev1.Container{c}
}
