package docker

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/manifest"
)

// A review holds what is wrong with a pod, and what is ignored in it. It needs no engine.
type review struct {
	spec    *podspec.Spec
	options Options

	volumes []*volume
	errors  []error
	// ignored names the fields that change how the app runs on a cluster, and have no effect here.
	ignored []string
}

func newReview(spec *podspec.Spec, options Options) *review {
	r := &review{spec: spec, options: options}
	r.pod(&spec.Pod.Spec)
	for _, c := range podspec.Containers(&spec.Pod.Spec) {
		r.container(c)
	}
	r.planVolumes()
	return r
}

func (r *review) fail(at manifest.Path, hint, format string, args ...any) {
	r.errors = append(r.errors, r.spec.Errorf(at, hint, format, args...))
}

func (r *review) ignore(present bool, field string) {
	if present && !slices.Contains(r.ignored, field) {
		r.ignored = append(r.ignored, field)
	}
}

const trustHint = "if you trust the manifest and its images, pass --allow-privileged"

func (r *review) privilege(wanted bool, at manifest.Path, what string) {
	if wanted && !r.options.AllowPrivileged {
		r.fail(at, trustHint, "%s gives the pod power over the engine's host", what)
	}
}

func (r *review) pod(pod *corev1.PodSpec) {
	var root manifest.Path
	r.privilege(pod.HostNetwork, root.Key("hostNetwork"), "hostNetwork")
	r.privilege(pod.HostPID, root.Key("hostPID"), "hostPID")
	r.privilege(pod.HostIPC, root.Key("hostIPC"), "hostIPC")
	if pod.HostNetwork && !r.options.AllowNetwork {
		r.fail(root.Key("hostNetwork"), "if it may reach that, pass --allow-network",
			"hostNetwork lets the pod reach all that the engine's host reaches")
	}
	if pod.HostNetwork && (r.options.Network != "" || len(r.options.Ports) > 0) {
		r.fail(root.Key("hostNetwork"), "leave out --network and --publish", "a pod with hostNetwork has no network of its own")
	}
	r.ignore(pod.DNSConfig != nil, "dnsConfig")
	r.ignore(pod.DNSPolicy == corev1.DNSNone, "dnsPolicy")
	r.ignore(isTrue(pod.AutomountServiceAccountToken), "automountServiceAccountToken")
	r.ignore(pod.RuntimeClassName != nil, "runtimeClassName")
	r.ignore(pod.HostUsers != nil && !*pod.HostUsers, "hostUsers")
	r.ignore(len(pod.ImagePullSecrets) > 0, "imagePullSecrets")
	r.ignore(len(pod.ResourceClaims) > 0, "resourceClaims")
	r.ignore(len(pod.EphemeralContainers) > 0, "ephemeralContainers")
	r.ignore(pod.Resources != nil && len(podspec.Containers(pod)) > 1, "the sharing of the pod's limits (each container gets them whole)")
	security := podSecurity(pod)
	r.profiles(security.SeccompProfile, security.AppArmorProfile, security.SELinuxOptions)
	for i, setting := range security.Sysctls {
		at, name := root.Key("securityContext", "sysctls").Index(i), sysctlName(setting.Name)
		if !ownsSysctl(pod, name) {
			r.fail(at, "remove it from the pod, and set it on the node", "every kubelet refuses this pod (SysctlForbidden): the sysctl %s would change the node", name)
		} else if _, safe := quirk.SafeSysctl(name); !safe && !r.options.AllowPrivileged {
			r.fail(at, "if your kubelets list it in allowedUnsafeSysctls, pass --allow-privileged", "a default kubelet refuses this pod (SysctlForbidden): the sysctl %s is not a safe one", name)
		}
	}
}

func (r *review) container(c *corev1.Container) {
	at := r.spec.Path(c.Name)
	supply := fmt.Sprintf("name one with --image %s=REF", c.Name)
	if c.Image == "" {
		r.fail(at, supply, "container %q has no image", c.Name)
	} else if err := checkReference(c.Image); err != nil {
		r.fail(at.Key("image"), supply, "%q is not the name of an image: %v", c.Image, err)
	}
	security := containerSecurity(c)
	r.privilege(isTrue(security.Privileged), at.Key("securityContext", "privileged"), "privileged")
	if wanted := security.Capabilities; wanted != nil {
		added, _ := capabilities(security)
		for i, capability := range wanted.Add {
			name := capabilityName(capability)
			r.privilege(slices.Contains(added, name) && !slices.Contains(podspec.DefaultCapabilities, name),
				at.Key("securityContext", "capabilities", "add").Index(i), "the capability "+name)
		}
		for _, capability := range slices.Concat(wanted.Add, wanted.Drop) {
			reason := "a node ignores an unknown name"
			if strings.HasPrefix(strings.ToUpper(string(capability)), "CAP_") {
				reason = "containerd ignores a name that starts with CAP_"
			}
			r.ignore(capabilityName(capability) == "", fmt.Sprintf("the capability %s (%s)", capability, reason))
		}
	}
	r.profiles(security.SeccompProfile, security.AppArmorProfile, security.SELinuxOptions)
	r.ignore(security.ProcMount != nil && *security.ProcMount != corev1.DefaultProcMount, "procMount")
	r.ignore(c.TTY, "tty")
	r.ignore(len(c.Resources.Claims) > 0, "resourceClaims")
	for _, variable := range c.Env {
		r.ignore(variable.ValueFrom != nil && variable.ValueFrom.FileKeyRef != nil, "fileKeyRef")
	}
	r.ignore(len(c.VolumeDevices) > 0, "volumeDevices")
	r.ignore(slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.HostPort != 0 }) && !r.spec.Pod.Spec.HostNetwork, "hostPort")
	for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
		r.ignore(name != corev1.ResourceCPU && name != corev1.ResourceMemory, "the limit on "+string(name))
	}
}

// profiles lists the security profiles that differ from the engine's defaults, which always apply.
func (r *review) profiles(seccomp *corev1.SeccompProfile, appArmor *corev1.AppArmorProfile, seLinux *corev1.SELinuxOptions) {
	r.ignore(seccomp != nil && seccomp.Type != corev1.SeccompProfileTypeRuntimeDefault, "seccompProfile")
	r.ignore(appArmor != nil && appArmor.Type != corev1.AppArmorProfileTypeRuntimeDefault, "appArmorProfile")
	r.ignore(seLinux != nil && *seLinux != corev1.SELinuxOptions{}, "seLinuxOptions")
}
