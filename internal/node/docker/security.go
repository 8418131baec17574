package docker

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
)

func podSecurity(pod *corev1.PodSpec) *corev1.PodSecurityContext {
	return cmp.Or(pod.SecurityContext, &corev1.PodSecurityContext{})
}

func containerSecurity(c *corev1.Container) *corev1.SecurityContext {
	return cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
}

func isTrue(b *bool) bool { return b != nil && *b }

// userName is the USER of the image without its group. Kubernetes drops the group
// (containerd's getUserFromImage), and takes the one in /etc/passwd, or else 0.
func (img image) userName() string {
	name, _, _ := strings.Cut(img.user, ":")
	return name
}

// checkNonRoot has the rule and the words of the kubelet's verifyRunAsNonRoot.
func checkNonRoot(pod *corev1.PodSpec, c *corev1.Container, img image) error {
	if !isTrue(cmp.Or(containerSecurity(c).RunAsNonRoot, podSecurity(pod).RunAsNonRoot)) {
		return nil
	}
	if uid := cmp.Or(containerSecurity(c).RunAsUser, podSecurity(pod).RunAsUser); uid != nil {
		if *uid == 0 {
			return errors.New("container's runAsUser breaks non-root policy")
		}
		return nil
	}
	switch uid, err := strconv.ParseInt(cmp.Or(img.userName(), "0"), 10, 64); {
	case err != nil:
		return fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), cannot verify user is non-root", img.userName())
	case uid == 0:
		return errors.New("container has runAsNonRoot and image will run as root")
	}
	return nil
}

const allCapabilities = "ALL"

// otherCapabilities are the rest of those in capabilities(7).
var otherCapabilities = strings.Fields(`AUDIT_CONTROL AUDIT_READ BLOCK_SUSPEND BPF CHECKPOINT_RESTORE DAC_READ_SEARCH IPC_LOCK IPC_OWNER
	LEASE LINUX_IMMUTABLE MAC_ADMIN MAC_OVERRIDE NET_ADMIN NET_BROADCAST PERFMON SYS_ADMIN SYS_BOOT SYS_MODULE SYS_NICE SYS_PACCT
	SYS_PTRACE SYS_RAWIO SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG SYSLOG WAKE_ALARM`)

// capabilityName returns the name in capitals, or "" if it has no effect. A node passes
// over an unknown name, where an engine would refuse the container. CAP_CHOWN is unknown too,
// because containerd's WithCapabilities puts CAP_ before every name.
func capabilityName(c corev1.Capability) string {
	if name := strings.ToUpper(string(c)); name == allCapabilities || slices.Contains(podspec.DefaultCapabilities, name) || slices.Contains(otherCapabilities, name) {
		return name
	}
	return ""
}

// capabilities returns the lists for the engine. Where a manifest both adds and
// drops a name, containerd drops it and Docker would add it.
func capabilities(security *corev1.SecurityContext) (add, drop []string) {
	wanted := cmp.Or(security.Capabilities, &corev1.Capabilities{})
	for _, c := range wanted.Drop {
		if name := capabilityName(c); name != "" {
			drop = append(drop, name)
		}
	}
	for _, c := range wanted.Add {
		if name := capabilityName(c); name != "" && !slices.Contains(drop, name) {
			add = append(add, name)
		}
	}
	return add, drop
}

// unprivilegedPorts is the sysctl for the lowest port that any user may bind.
const unprivilegedPorts = "net.ipv4.ip_unprivileged_port_start"

// sysctlName turns net/ipv4/conf/eth0.1/rp_filter into net.ipv4.conf.eth0/1.rp_filter,
// as the kubelet's NormalizeName does.
func sysctlName(name string) string {
	if i := strings.IndexAny(name, "./"); i < 0 || name[i] == '.' {
		return name
	}
	return strings.NewReplacer("/", ".", ".", "/").Replace(name)
}

// ownsSysctl reports whether the sysctl belongs to a namespace that is the pod's
// own. The kubelet allows no other, whatever its settings.
func ownsSysctl(pod *corev1.PodSpec, name string) bool {
	if strings.HasPrefix(name, "net.") {
		return !pod.HostNetwork
	}
	isIPC := name == "kernel.sem" || slices.ContainsFunc([]string{"kernel.shm", "kernel.msg", "fs.mqueue."},
		func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	return isIPC && !pod.HostIPC
}
