package docker

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
)

// The kubelet's terms for a CPU limit, in microseconds.
const (
	cpuPeriod   = 100_000
	minCPUQuota = 1000
)

// unprivilegedPorts is the sysctl for the lowest port that any user may bind.
const unprivilegedPorts = "net.ipv4.ip_unprivileged_port_start"

// pauseConfig gives the pause helper the settings that belong to the pod as a whole.
func pauseConfig(pod *corev1.Pod, options Options, serviceHosts []Host) (*container.Config, *container.HostConfig) {
	config := &container.Config{ExposedPorts: network.PortSet{}}
	host := &container.HostConfig{NetworkMode: options.networkMode(), PortBindings: network.PortMap{}, IpcMode: container.IPCModeShareable}
	if pod.Spec.HostIPC {
		host.IpcMode = container.IPCModeHost
	}
	if pod.Spec.HostNetwork {
		host.NetworkMode = network.NetworkHost
	} else {
		config.Hostname, config.Domainname = hostname(pod)
		// Docker lets any user bind any port. Many nodes do not, and there the app would crash.
		host.Sysctls = map[string]string{unprivilegedPorts: "1024"}
	}
	for _, sysctl := range podSecurity(&pod.Spec).Sysctls {
		if appliesSysctl(&pod.Spec, sysctl.Name) {
			host.Sysctls[sysctl.Name] = sysctl.Value
		}
	}
	host.ExtraHosts = extraHosts(pod, options.Hosts, serviceHosts)
	for _, p := range options.Ports {
		port, _ := network.PortFrom(p.Pod, network.TCP)
		config.ExposedPorts[port] = struct{}{}
		host.PortBindings[port] = append(host.PortBindings[port], network.PortBinding{HostIP: p.Host.Addr(), HostPort: fmt.Sprint(p.Host.Port())})
	}
	return config, host
}

// extraHosts returns NAME:IP for the pod's /etc/hosts. The first of these that has
// a name decides its address: the flags, the pod's aliases, the pod itself, its Services.
func extraHosts(pod *corev1.Pod, flagHosts, serviceHosts []Host) (lines []string) {
	var aliases []Host
	for _, alias := range pod.Spec.HostAliases {
		for _, name := range alias.Hostnames {
			aliases = append(aliases, Host{name, alias.IP})
		}
	}
	name, domain := hostname(pod)
	own := []Host{{Name: name}, {Name: name + "." + domain}} // the engine writes this line
	var taken []string
	for _, hosts := range [][]Host{flagHosts, aliases, own, serviceHosts} {
		for _, h := range hosts {
			if h.Address != "" && !slices.Contains(taken, h.Name) {
				lines = append(lines, h.Name+":"+h.Address)
			}
		}
		for _, h := range hosts {
			taken = append(taken, h.Name)
		}
	}
	return lines
}

// appliesSysctl is true for those of the pod's own network namespace.
func appliesSysctl(pod *corev1.PodSpec, name string) bool {
	return strings.HasPrefix(name, "net.") && !pod.HostNetwork
}

// hostname follows the kubelet's GeneratePodHostNameAndDomain and GetNodenameForKernel.
func hostname(pod *corev1.Pod) (name, domain string) {
	if pod.Spec.HostnameOverride != nil {
		return *pod.Spec.HostnameOverride, ""
	}
	const limit = 63
	name = cmp.Or(pod.Spec.Hostname, pod.Name)
	name = strings.TrimRight(name[:min(len(name), limit)], "-.")
	if pod.Spec.Subdomain == "" {
		return name, ""
	}
	domain = pod.Spec.Subdomain + "." + cmp.Or(pod.Namespace, corev1.NamespaceDefault) + ".svc.cluster.local"
	if isTrue(pod.Spec.SetHostnameAsFQDN) {
		return name + "." + domain, ""
	}
	return name, domain
}

// containerConfig is one of the pod's containers, without its mounts.
func containerConfig(pod *corev1.PodSpec, c *corev1.Container, run podspec.Invocation, img image, pauseID string) (*container.Config, *container.HostConfig) {
	config := &container.Config{
		// Like Kubernetes, the engine drops the image's arguments with its entrypoint.
		Image: img.id, Entrypoint: run.Command, Cmd: run.Args, Env: run.Env,
		WorkingDir: c.WorkingDir, User: user(pod, c, img), OpenStdin: c.Stdin,
	}
	if len(img.declared.Healthcheck) > 0 { // Kubernetes never runs it
		config.Healthcheck = &container.HealthConfig{Test: []string{"NONE"}}
	}
	pause, security := "container:"+pauseID, containerSecurity(c)
	host := &container.HostConfig{
		NetworkMode: container.NetworkMode(pause), IpcMode: container.IpcMode(pause),
		Init:       new(false), // an engine can be set to add one, which would hide how the app behaves as PID 1
		Privileged: isTrue(security.Privileged), ReadonlyRootfs: isTrue(security.ReadOnlyRootFilesystem),
		Resources: limits(pod, c),
	}
	host.CapAdd, host.CapDrop = capabilities(security)
	if escalate := security.AllowPrivilegeEscalation; escalate != nil && !*escalate {
		host.SecurityOpt = []string{"no-new-privileges"}
	}
	for _, group := range podSecurity(pod).SupplementalGroups {
		host.GroupAdd = append(host.GroupAdd, fmt.Sprint(group))
	}
	if group := podSecurity(pod).FSGroup; group != nil {
		host.GroupAdd = append(host.GroupAdd, fmt.Sprint(*group))
	}
	if pod.HostIPC {
		host.IpcMode = container.IPCModeHost
	}
	if pod.HostPID {
		host.PidMode = "host"
	} else if isTrue(pod.ShareProcessNamespace) {
		host.PidMode = container.PidMode(pause)
	}
	return config, host
}

func limits(pod *corev1.PodSpec, c *corev1.Container) (r container.Resources) {
	cpu, memory := c.Resources.Limits.Cpu(), c.Resources.Limits.Memory()
	if pod.Resources != nil && cpu.IsZero() {
		cpu = pod.Resources.Limits.Cpu()
	}
	if pod.Resources != nil && memory.IsZero() {
		memory = pod.Resources.Limits.Memory()
	}
	// Unlike NanoCPUs, a quota may exceed the engine's CPUs.
	if !cpu.IsZero() {
		r.CPUPeriod, r.CPUQuota = cpuPeriod, max(cpu.MilliValue()*cpuPeriod/1000, minCPUQuota)
	}
	r.Memory, r.MemorySwap = memory.Value(), memory.Value() // which leaves no swap
	return r
}

func capabilities(security *corev1.SecurityContext) (add, drop []string) {
	names := func(list []corev1.Capability) (names []string) {
		for _, c := range list {
			names = append(names, strings.TrimPrefix(strings.ToUpper(string(c)), "CAP_"))
		}
		return names
	}
	if security.Capabilities == nil {
		return nil, nil
	}
	return names(security.Capabilities.Add), names(security.Capabilities.Drop)
}

// user returns USER[:GROUP], or "" for the image's.
func user(pod *corev1.PodSpec, c *corev1.Container, img image) string {
	name := ""
	if uid := cmp.Or(containerSecurity(c).RunAsUser, podSecurity(pod).RunAsUser); uid != nil {
		name = fmt.Sprint(*uid)
	}
	if gid := cmp.Or(containerSecurity(c).RunAsGroup, podSecurity(pod).RunAsGroup); gid != nil {
		imageUser, _, _ := strings.Cut(img.user, ":")
		return fmt.Sprintf("%s:%d", cmp.Or(name, imageUser, "0"), *gid)
	}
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
	name, _, _ := strings.Cut(img.user, ":")
	switch uid, err := strconv.ParseInt(cmp.Or(name, "0"), 10, 64); {
	case err != nil:
		return fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), cannot verify user is non-root", name)
	case uid == 0:
		return errors.New("container has runAsNonRoot and image will run as root")
	}
	return nil
}

func stopSignal(c *corev1.Container, img image) string {
	if c.Lifecycle != nil && c.Lifecycle.StopSignal != nil {
		return string(*c.Lifecycle.StopSignal)
	}
	return cmp.Or(img.stopSignal, "SIGTERM")
}
