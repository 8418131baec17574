package docker

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
)

// The constants of the kubelet's milliCPUToQuota, in microseconds.
const (
	cpuPeriod   = 100_000
	minCPUQuota = 1000
)

// pauseConfig gives the pause helper the settings that belong to the pod as a whole.
func pauseConfig(pod *corev1.Pod, options Options, serviceHosts []Host) (*container.Config, *container.HostConfig) {
	config := &container.Config{ExposedPorts: network.PortSet{}}
	host := &container.HostConfig{NetworkMode: options.networkMode(), PortBindings: network.PortMap{}, IpcMode: container.IPCModeShareable, Sysctls: map[string]string{}}
	if pod.Spec.HostIPC {
		host.IpcMode = container.IPCModeHost
	}
	if pod.Spec.HostNetwork {
		host.NetworkMode = network.NetworkHost
	} else {
		config.Hostname, config.Domainname = hostname(pod)
		// Since 2.0, containerd lets any user bind any port. Podman would not.
		host.Sysctls[unprivilegedPorts] = "0"
	}
	for _, sysctl := range podSecurity(&pod.Spec).Sysctls {
		host.Sysctls[sysctlName(sysctl.Name)] = sysctl.Value
	}
	if !pod.Spec.HostNetwork && !options.AllowNetwork {
		host.DNS, host.DNSSearch = []netip.Addr{netip.MustParseAddr(node.NoDNS)}, []string{"."}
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

// containerConfig returns the engine's settings for one container, apart from its mounts.
func containerConfig(pod *corev1.PodSpec, c *corev1.Container, run podspec.Invocation, img image, pauseID string) (*container.Config, *container.HostConfig) {
	config := &container.Config{
		// Like Kubernetes, the engine drops the image's arguments with its entrypoint.
		Image: img.id, Entrypoint: run.Command, Cmd: run.Args, Env: run.Env,
		WorkingDir: c.WorkingDir, OpenStdin: c.Stdin,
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
	config.User, host.GroupAdd = identity(pod, c, img)
	host.Mounts = terminationLog(c)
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

// terminationLog lets every user write to the file for a last message, even under a read-only
// root, as the kubelet's makeMounts does. Sonde does not read the message.
func terminationLog(c *corev1.Container) []mount.Mount {
	target := path.Join("/", cmp.Or(c.TerminationMessagePath, corev1.TerminationMessagePathDefault))
	// The engine would have to create the file in the volume, which may be the host's or read-only.
	if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return isWithin(target, path.Join("/", m.MountPath)) }) {
		return nil
	}
	return []mount.Mount{{Type: mount.TypeBind, Source: "/dev/null", Target: target}}
}

// isWithin reports whether name is the folder, or is below it.
func isWithin(name, folder string) bool { return strings.HasPrefix(name+"/", folder+"/") }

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
	r.Memory, r.MemorySwap = memory.Value(), memory.Value() // equal values leave no swap
	return r
}

func stopSignal(c *corev1.Container, img image) string {
	if c.Lifecycle != nil && c.Lifecycle.StopSignal != nil {
		return string(*c.Lifecycle.StopSignal)
	}
	return cmp.Or(img.stopSignal, "SIGTERM")
}
