package podspec

import corev1 "k8s.io/api/core/v1"

// The alpha feature gates that decide whether a cluster keeps a field.
const (
	H2CGate        = "H2CContainerProbe"
	GRPCTLSGate    = "GRPCContainerProbeTLS"
	StopSignalGate = "ContainerStopSignals"
)

// Gates returns the names of the alpha gates.
func Gates() []string { return []string{H2CGate, GRPCTLSGate, StopSignalGate} }

// A GatedField is a field that the API server drops, with no message, unless an
// alpha gate is on. Few clusters have alpha gates on.
type GatedField struct {
	Gate string
	// Text shows the field and its value, such as "grpc.mode: TLS".
	Text string
	// Field leads from the container to the probe, or to lifecycle.stopSignal.
	// Key leads on from a probe to the field itself.
	Field, Key []string
	// Drop removes the field from the container.
	Drop func()
}

// GatedFields returns those that the container uses.
func GatedFields(c *corev1.Container) (fields []GatedField) {
	for _, h := range Handlers(c) {
		if field, ok := GatedProbeField(h.ProbeHandler); ok && !h.Hook {
			field.Field = h.Field
			fields = append(fields, field)
		}
	}
	if l := c.Lifecycle; l != nil && l.StopSignal != nil {
		fields = append(fields, GatedField{
			Gate: StopSignalGate, Text: "lifecycle.stopSignal: " + string(*l.StopSignal),
			Field: []string{"lifecycle", "stopSignal"}, Drop: func() { l.StopSignal = nil },
		})
	}
	return fields
}

// GatedProbeField returns the gated field that a probe uses, if any. Its Field is nil.
func GatedProbeField(h corev1.ProbeHandler) (GatedField, bool) {
	switch {
	case h.HTTPGet != nil && h.HTTPGet.Protocol != nil && *h.HTTPGet.Protocol == corev1.HTTPProtocolHTTP2:
		return GatedField{
			Gate: H2CGate, Text: "httpGet.protocol: HTTP2", Key: []string{"httpGet", "protocol"}, Drop: func() { h.HTTPGet.Protocol = nil },
		}, true
	case h.GRPC != nil && h.GRPC.Mode != nil && *h.GRPC.Mode == corev1.GRPCProbeModeTLS:
		return GatedField{Gate: GRPCTLSGate, Text: "grpc.mode: TLS", Key: []string{"grpc", "mode"}, Drop: func() { h.GRPC.Mode = nil }}, true
	}
	return GatedField{}, false
}
