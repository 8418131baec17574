package lint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/sysctl"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// A Version is a minor version of Kubernetes: 31 for 1.31. Zero means the newest
// that Sonde knows.
type Version int

// oldestVersion is the first in which the kubelet enforces an exec probe's timeout.
const oldestVersion Version = 20

// NewestVersion is the release of Kubernetes that Sonde follows.
var NewestVersion = Version(version.MustParseGeneric(probe.KubernetesVersion).Minor())

// ParseVersion reads a version such as 1.31 or v1.31.2-eks-5e0fdde.
func ParseVersion(s string) (Version, error) {
	v, err := version.ParseGeneric(strings.TrimSuffix(s, "+"))
	switch {
	case err != nil || v.Major() != 1:
		return 0, text.Hint(fmt.Errorf("%q is not a version of Kubernetes", s), "write it like 1.31; kubectl version shows the server's")
	case Version(v.Minor()) < oldestVersion:
		return 0, text.Hint(fmt.Errorf("%q is older than Sonde can judge", s), "give %s or later", oldestVersion)
	}
	return Version(v.Minor()), nil
}

func (v Version) String() string { return fmt.Sprintf("1.%d", v.minor()) }

func (v Version) minor() int { return int(cmp.Or(v, NewestVersion)) }

// A feature is a field that not every version of Kubernetes has.
type feature struct {
	gate string
	// added is the first version that knows the field, and on the first that has
	// the gate on by default. on is 0 while the gate is alpha.
	added, on int
	// without says what happens when the API server drops the field.
	without, hint string
}

var (
	grpcProbes = feature{"GRPCContainerProbe", 23, 24, "the probe then has no handler, and the pod is rejected", "use an exec probe that runs sondelet check"}
	probeGrace = feature{"ProbeTerminationGracePeriod", 21, 25, "a kill then uses the pod's grace period", "remove the field"}
	sidecars   = feature{"SidecarContainers", 28, 29, "the pod then waits for this init container to exit", "list the sidecar under containers"}
	sleepHooks = feature{"PodLifecycleSleepAction", 29, 30, "the hook then has no handler, and the pod is rejected", `use exec: {command: [sleep, "5"]}`}
	restarts   = feature{"ContainerRestartRules", 34, 35, "the pod's restartPolicy then applies", "use the pod's restartPolicy"}

	// alphaFeatures are those of podspec.GatedFields.
	alphaFeatures = map[string]feature{
		podspec.H2CGate:        {podspec.H2CGate, 37, 0, "the probe then speaks HTTP/1.1", injectHint + "HTTP/1.1"},
		podspec.GRPCTLSGate:    {podspec.GRPCTLSGate, 37, 0, "the probe then speaks plain text, and fails", injectHint + "plain-text gRPC"},
		podspec.StopSignalGate: {podspec.StopSignalGate, 33, 0, "the container then gets its image's stop signal", "set STOPSIGNAL in the image"},
	}
)

const (
	injectHint = "sonde inject rewrites it to work on any cluster; or probe a port that speaks "
	// zeroSleepSince is when PodLifecycleSleepActionAllowZero was turned on.
	zeroSleepSince = 33
	// probeHostRefusedSince is when Pod Security's baseline got checkHostProbesAndHostLifecycle.
	probeHostRefusedSince = 34
)

// checkVersion looks for fields that the cluster does not have, or drops.
func (c *container) checkVersion() {
	for _, field := range podspec.GatedFields(c.Container) {
		at := c.at.Key(field.Field...)
		if !slices.ContainsFunc(c.pod.relayed, at.HasPrefix) {
			c.pod.requireFeature(alphaFeatures[field.Gate], at.Key(field.Key...), field.Text)
		}
	}
	if c.RestartPolicy != nil && manifest.IsSidecar(c.Container) && c.at[0].Key == "initContainers" {
		c.pod.requireFeature(sidecars, c.at.Key("restartPolicy"), "restartPolicy on an init container")
	} else if c.RestartPolicy != nil {
		c.pod.requireFeature(restarts, c.at.Key("restartPolicy"), "a container's own restartPolicy")
	}
	for _, h := range c.orderedProbes() {
		if h.GRPC != nil && !h.relayed() {
			c.pod.requireFeature(grpcProbes, h.at.Key("grpc"), "a grpc probe")
		}
		if h.settings.TerminationGracePeriodSeconds != nil {
			c.pod.requireFeature(probeGrace, h.at.Key("terminationGracePeriodSeconds"), "terminationGracePeriodSeconds on a probe")
		}
	}
	for _, h := range c.hooks {
		if h.Sleep == nil || !c.pod.requireFeature(sleepHooks, h.at.Key("sleep"), "a sleep action") {
			continue
		}
		if h.Sleep.Seconds == 0 && c.pod.version.minor() < zeroSleepSince {
			h.report(unsupportedField, h.at.Key("sleep"), fmt.Sprintf("sleeps for 0 s, which Kubernetes %s rejects", c.pod.version), "remove the hook")
		}
	}
}

// requireFeature reports whether the cluster has the feature on by default.
func (p *pod) requireFeature(f feature, at manifest.Path, what string) bool {
	switch minor := p.version.minor(); {
	case p.rejected(at):
	case minor < f.added:
		p.report(unsupportedField, at, fmt.Sprintf("%s is not in Kubernetes %s; it was added in 1.%d", what, p.version, f.added), f.hint)
	case f.on == 0 || minor < f.on:
		p.report(droppedField, at, fmt.Sprintf("Kubernetes %s drops %s unless the feature gate %s is on; %s", p.version, what, f.gate, f.without), f.hint)
	default:
		return true
	}
	return false
}

// enforcedSecurity returns the Pod Security level of the pod's namespace if it is
// baseline or restricted, and the minor version of its rules.
func (p *pod) enforcedSecurity() (level string, minor int) {
	const label = "pod-security.kubernetes.io/enforce"
	labels := p.namespace().Labels
	if labels[label] != "baseline" && labels[label] != "restricted" {
		return "", 0
	}
	minor = p.version.minor()
	if pinned, err := version.ParseGeneric(labels[label+"-version"]); err == nil {
		minor = min(minor, int(pinned.Minor()))
	}
	return labels[label], minor
}

// checkHostAllowed reports whether Pod Security allows the handler's host.
func (h *handler) checkHostAllowed() bool {
	level, minor := h.container.pod.enforcedSecurity()
	if h.Host() == "" || minor < probeHostRefusedSince {
		return true
	}
	h.report(podSecurity, h.at.Key(h.Action(), "host"),
		fmt.Sprintf("has a host, so the namespace's Pod Security level, %s, refuses the pod", level), "remove host: the default is the pod's IP")
	return false
}

func (p *pod) checkSysctls() {
	level, securityMinor := p.enforcedSecurity()
	for i, s := range cmp.Or(p.spec.SecurityContext, &corev1.PodSecurityContext{}).Sysctls {
		at := manifest.Path{}.Key("securityContext", "sysctls").Index(i)
		switch since, safe := sysctl.Safe(s.Name); {
		case level != "" && (!safe || securityMinor < since):
			p.report(podSecurity, at, fmt.Sprintf("the namespace's Pod Security level, %s, refuses a pod with the sysctl %q", level, s.Name),
				"remove the sysctl").subject = s.Name
		case !safe || p.version.minor() < since:
			p.report(unsafeSysctl, at, fmt.Sprintf("a default kubelet of Kubernetes %s refuses a pod with the sysctl %q (SysctlForbidden)", p.version, s.Name),
				"remove it, or check that the nodes list it under allowedUnsafeSysctls").subject = s.Name
		}
	}
}
