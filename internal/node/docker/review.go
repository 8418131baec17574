package docker

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// A review is what can be said of a pod before the engine is asked.
type review struct {
	spec    *podspec.Spec
	options Options

	volumes []*volume
	errors  []error
	// ignored names the fields that bear on how the app runs, and have no effect here.
	ignored []string
}

// harmless are the capabilities that Kubernetes' baseline Pod Security Standard
// lets a container add, and NET_RAW. An engine grants all of them by default.
var harmless = strings.Fields(`AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW
	SETFCAP SETGID SETPCAP SETUID SYS_CHROOT`)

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

const trust = "if you trust the manifest and its images, pass --allow-privileged"

func (r *review) privilege(wanted bool, at manifest.Path, what string) {
	if wanted && !r.options.AllowPrivileged {
		r.fail(at, trust, "%s gives the pod power over the engine's host", what)
	}
}

func (r *review) pod(pod *corev1.PodSpec) {
	var root manifest.Path
	r.privilege(pod.HostNetwork, root.Key("hostNetwork"), "hostNetwork")
	r.privilege(pod.HostPID, root.Key("hostPID"), "hostPID")
	r.privilege(pod.HostIPC, root.Key("hostIPC"), "hostIPC")
	if pod.HostNetwork && (r.options.Network != "" || len(r.options.Ports) > 0) {
		r.fail(root.Key("hostNetwork"), "leave out --network and --publish", "a pod with hostNetwork has no network of its own")
	}
	r.ignore(pod.DNSConfig != nil, "dnsConfig")
	r.ignore(pod.RuntimeClassName != nil, "runtimeClassName")
	r.ignore(pod.HostUsers != nil && !*pod.HostUsers, "hostUsers")
	r.ignore(len(pod.ImagePullSecrets) > 0, "imagePullSecrets")
	r.ignore(len(pod.ResourceClaims) > 0, "resourceClaims")
	r.ignore(len(pod.EphemeralContainers) > 0, "ephemeralContainers")
	r.ignore(pod.Resources != nil && len(podspec.Containers(pod)) > 1, "the sharing of the pod's limits (each container gets them whole)")
	security := podSecurity(pod)
	r.profiles(security.SeccompProfile, security.AppArmorProfile, security.SELinuxOptions)
	for _, sysctl := range security.Sysctls {
		r.ignore(!appliesSysctl(pod, sysctl.Name), "sysctl "+sysctl.Name)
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
	added, _ := capabilities(security)
	for i, name := range added {
		r.privilege(!slices.Contains(harmless, name), at.Key("securityContext", "capabilities", "add").Index(i), "the capability "+name)
	}
	r.profiles(security.SeccompProfile, security.AppArmorProfile, security.SELinuxOptions)
	r.ignore(security.ProcMount != nil && *security.ProcMount != corev1.DefaultProcMount, "procMount")
	r.ignore(c.TTY, "tty")
	r.ignore(len(c.VolumeDevices) > 0, "volumeDevices")
	r.ignore(slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.HostPort != 0 }) && !r.spec.Pod.Spec.HostNetwork, "hostPort")
	for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
		r.ignore(name != corev1.ResourceCPU && name != corev1.ResourceMemory, "the limit on "+string(name))
	}
}

// profiles lists those that differ from the engine's defaults, which always apply.
func (r *review) profiles(seccomp *corev1.SeccompProfile, appArmor *corev1.AppArmorProfile, seLinux *corev1.SELinuxOptions) {
	r.ignore(seccomp != nil && seccomp.Type != corev1.SeccompProfileTypeRuntimeDefault, "seccompProfile")
	r.ignore(appArmor != nil && appArmor.Type != corev1.AppArmorProfileTypeRuntimeDefault, "appArmorProfile")
	r.ignore(seLinux != nil && *seLinux != corev1.SELinuxOptions{}, "seLinuxOptions")
}

func podSecurity(pod *corev1.PodSpec) *corev1.PodSecurityContext {
	return cmp.Or(pod.SecurityContext, &corev1.PodSecurityContext{})
}

func containerSecurity(c *corev1.Container) *corev1.SecurityContext {
	return cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
}

func isTrue(b *bool) bool { return b != nil && *b }
