package lint

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/manifest"
)

const (
	// zeroSleepSince is when PodLifecycleSleepActionAllowZero was turned on.
	zeroSleepSince = 33
	// probeHostRefusedSince is when Pod Security's baseline got checkHostProbesAndHostLifecycle.
	probeHostRefusedSince = 34
)

// checkVersion looks for fields that the cluster does not have, or drops.
func (c *container) checkVersion() {
	for _, field := range podspec.GatedFields(c.Container, c.at[0].Key == "initContainers") {
		if at := c.at.Key(field.Field...); !slices.ContainsFunc(c.pod.relayed, at.HasPrefix) {
			c.requireFeature(field, at.Key(field.Key...))
		}
	}
	for _, h := range c.hooks {
		if h.Sleep == nil || !c.pod.version.Enables(kubeversion.SleepHooks) {
			continue
		}
		if h.Sleep.Seconds == 0 && c.pod.version.Minor() < zeroSleepSince {
			h.report(unsupportedField, h.at.Key("sleep"), fmt.Sprintf("sleeps for 0 s, which Kubernetes %s rejects", c.pod.version), "remove the hook")
		}
	}
}

// requireFeature reports a feature that the cluster does not have on by default.
func (c *container) requireFeature(field podspec.GatedField, at manifest.Path) {
	p := c.pod
	switch {
	case p.rejected(at):
	case !p.version.Knows(field.Feature):
		p.report(unsupportedField, at,
			fmt.Sprintf("%s is not in Kubernetes %s; it was added in %s", field.Text, p.version, field.Added), field.Hint)
	case !p.version.Enables(field.Feature):
		effect := field.Without
		if field.Feature == kubeversion.Sidecars && len(c.probes)+len(c.hooks) > 0 {
			effect = "an init container may then have no probe or hook, and the pod is rejected"
		}
		f := p.report(droppedField, at, fmt.Sprintf("Kubernetes %s drops %s unless the feature gate %s is on; %s",
			p.version, field.Text, field.Gate, effect), field.Hint)
		if field.Drop == nil { // the pod cannot run without it
			f.Severity = Error
		}
	}
}

// enforcedSecurity returns the Pod Security level of the pod's namespace if it is
// baseline or restricted, and the minor version of its rules.
func (p *pod) enforcedSecurity() (level string, minor int) {
	const label = "pod-security.kubernetes.io/enforce"
	labels := p.namespace().Labels
	if labels[label] != "baseline" && labels[label] != "restricted" {
		return "", 0
	}
	minor = p.version.Minor()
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
		switch since, safe := quirk.SafeSysctl(s.Name); {
		case level != "" && (!safe || securityMinor < since):
			p.report(podSecurity, at, fmt.Sprintf("the namespace's Pod Security level, %s, refuses a pod with the sysctl %q", level, s.Name),
				"remove the sysctl").subject = s.Name
		case !safe || p.version.Minor() < since:
			p.report(unsafeSysctl, at, fmt.Sprintf("a default kubelet of Kubernetes %s refuses a pod with the sysctl %q (SysctlForbidden)", p.version, s.Name),
				"remove it, or check that the nodes list it under allowedUnsafeSysctls").subject = s.Name
		}
	}
}
