package podspec

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/manifest"
)

// A GatedField is a field that the API server drops, with no message, unless its
// feature gate is on.
type GatedField struct {
	*kubeversion.Feature
	// Text names the field for a message, such as "grpc.mode: TLS".
	Text string
	// Field leads from the container to the probe or hook whose action has the field.
	// It is nil for a field outside an action. Key leads on to the field itself.
	Field, Key []string
	// Drop removes the field from the container. It is nil if the pod cannot run without the field.
	Drop func()
}

// GatedFields returns those that the container uses. init says whether it is an init container.
func GatedFields(c *corev1.Container, init bool) (fields []GatedField) {
	add := func(f *kubeversion.Feature, text string, drop func(), field []string, key ...string) {
		fields = append(fields, GatedField{Feature: f, Text: text, Field: field, Key: key, Drop: drop})
	}
	for _, h := range Handlers(c) {
		if h.Hook {
			if h.Sleep != nil {
				add(kubeversion.SleepHooks, "a sleep action", nil, h.Field, "sleep")
			}
			continue
		}
		if field, ok := GatedProbeField(h.ProbeHandler); ok {
			add(field.Feature, field.Text, field.Drop, h.Field, field.Key...)
		}
		if h.GRPC != nil {
			add(kubeversion.GRPCProbes, "a grpc probe", nil, h.Field, "grpc")
		}
		if p := manifest.ProbeOf(c, h.Kind); p.TerminationGracePeriodSeconds != nil {
			add(kubeversion.ProbeGrace, "terminationGracePeriodSeconds on a probe",
				func() { p.TerminationGracePeriodSeconds = nil }, nil, h.Name(), "terminationGracePeriodSeconds")
		}
	}
	if l := c.Lifecycle; l != nil && l.StopSignal != nil {
		add(kubeversion.StopSignals, "lifecycle.stopSignal: "+string(*l.StopSignal),
			func() { l.StopSignal = nil }, nil, "lifecycle", "stopSignal")
	}
	if init && manifest.IsSidecar(c) {
		add(kubeversion.Sidecars, "restartPolicy on an init container", nil, nil, "restartPolicy")
	} else if c.RestartPolicy != nil {
		add(kubeversion.RestartRules, "a container's own restartPolicy",
			func() { c.RestartPolicy, c.RestartPolicyRules = nil, nil }, nil, "restartPolicy")
	}
	for _, rule := range c.RestartPolicyRules {
		if rule.Action == corev1.ContainerRestartRuleActionRestartAllContainers {
			add(kubeversion.RestartAll, "the action RestartAllContainers", nil, nil, "restartPolicyRules")
			break
		}
	}
	return fields
}

// GatedProbeField returns the alpha field that a probe's action uses, if any. Its Field is nil.
func GatedProbeField(h corev1.ProbeHandler) (GatedField, bool) {
	switch {
	case h.HTTPGet != nil && h.HTTPGet.Protocol != nil && *h.HTTPGet.Protocol == corev1.HTTPProtocolHTTP2:
		return GatedField{
			Feature: kubeversion.H2CProbes, Text: "httpGet.protocol: HTTP2", Key: []string{"httpGet", "protocol"},
			Drop: func() { h.HTTPGet.Protocol = nil },
		}, true
	case h.GRPC != nil && h.GRPC.Mode != nil && *h.GRPC.Mode == corev1.GRPCProbeModeTLS:
		return GatedField{
			Feature: kubeversion.GRPCTLSProbes, Text: "grpc.mode: TLS", Key: []string{"grpc", "mode"},
			Drop: func() { h.GRPC.Mode = nil },
		}, true
	}
	return GatedField{}, false
}

// Accepts reports whether every cluster that the pod is for has the feature on.
func (s *Spec) Accepts(f *kubeversion.Feature) bool {
	if on, given := s.Gates[f.Gate]; given {
		return on && s.Versions.Oldest.Knows(f)
	}
	return s.Versions.Oldest.Enables(f)
}
