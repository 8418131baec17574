package plan

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// The feature gates that --feature-gates can turn off.
const (
	H2CGate     = "H2CContainerProbe"
	GRPCTLSGate = "GRPCContainerProbeTLS"
)

// gates says which of the feature gates are on.
type gates map[string]bool

func parseGates(given map[string]string) (gates, error) {
	parsed := gates{H2CGate: true, GRPCTLSGate: true}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if _, known := parsed[name]; !known {
			return nil, text.Hint(fmt.Errorf("--feature-gates: unknown gate %q", name), "the gates are %s and %s", H2CGate, GRPCTLSGate)
		}
		on, err := strconv.ParseBool(given[name])
		if err != nil {
			return nil, text.Hint(fmt.Errorf("--feature-gates: %s is %q", name, given[name]), "write %s=true or %[1]s=false", name)
		}
		parsed[name] = on
	}
	return parsed, nil
}

// applyGates drops a field whose gate is off, as the API server does, and warns
// of one whose gate is on, since few clusters have it on.
func (p *Plan) applyGates(spec *podspec.Spec, c *corev1.Container, on gates) {
	for _, h := range podspec.Handlers(c) {
		var gate, field string
		var drop func()
		switch {
		case h.Hook:
			continue
		case h.HTTPGet != nil && h.HTTPGet.Protocol != nil && *h.HTTPGet.Protocol == corev1.HTTPProtocolHTTP2:
			gate, field, drop = H2CGate, "httpGet.protocol: HTTP2", func() { h.HTTPGet.Protocol = nil }
		case h.GRPC != nil && h.GRPC.Mode != nil && *h.GRPC.Mode == corev1.GRPCProbeModeTLS:
			gate, field, drop = GRPCTLSGate, "grpc.mode: TLS", func() { h.GRPC.Mode = nil }
		default:
			continue
		}
		at := spec.Path(c.Name).Key(h.Field...)
		const hint = "sonde inject makes it work on any cluster"
		if on[gate] {
			p.warnOnce(gate, spec.Errorf(at, hint+"; --feature-gates "+gate+"=false shows what most clusters do",
				"%s is honoured here, but a cluster without the alpha gate %s drops it silently", field, gate))
		} else {
			drop()
			p.warnOnce(gate, spec.Errorf(at, hint, "%s is dropped, as on a cluster without the gate %s", field, gate))
		}
	}
}
