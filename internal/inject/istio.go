package inject

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/relay"
)

// In a running pod, and in the output of istioctl kube-inject, Istio has pointed the probes
// at its own proxy. Its routes have the same names as the relay's, so only the port of a relayed
// probe changes. That must not be taken for an edit by the user.

// istioRoutes returns the probes and hooks that Istio has replaced, by route.
func istioRoutes(spec *corev1.PodSpec) (routes relay.Config) {
	proxy := podspec.Container(spec, "istio-proxy")
	if proxy == nil {
		return nil
	}
	for _, variable := range proxy.Env {
		if variable.Name == relay.EnvIstioProbers {
			routes, _ = relay.DecodeConfig(variable.Value) // Istio's proxy would not start with a bad value
		}
	}
	return routes
}

// behindIstio reports whether h goes to Istio's proxy, and from there to the relay.
func (s *sidecar) behindIstio(h *handler) bool {
	return h.beforeIstio != nil && int(h.beforeIstio.Port) == s.port
}

func (p *pod) refuseRewrittenByIstio(h *handler) {
	p.refuse(h.path, "use the manifest from before Istio's injection, and let Istio rewrite the result", "%s has been rewritten by Istio", h.name())
}
