package lint

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/inject"
	"github.com/sonde/sonde/manifest"
)

// annotation returns the pod's annotation, or else its namespace's.
func (p *pod) annotation(key string) string {
	if value, ok := p.Pod.Annotations[key]; ok {
		return value
	}
	return p.namespace().Annotations[key]
}

func (p *pod) inLinkerd() bool {
	value := p.annotation("linkerd.io/inject")
	return value == "enabled" || value == "ingress"
}

func (p *pod) inIstio() bool {
	const key = "sidecar.istio.io/inject"
	if value := cmp.Or(p.Pod.Labels[key], p.Pod.Annotations[key]); value != "" {
		return value == "true"
	}
	n := p.namespace()
	return p.Pod.Labels["istio.io/rev"] != "" || n.Labels["istio-injection"] == "enabled" || n.Labels["istio.io/rev"] != ""
}

// checkRelay looks for a relay with a startup probe, as the first release of sonde
// inject wrote it. Istio sends that probe to its own agent, which starts only
// after the relay has, unless Istio runs as a native sidecar.
func (p *pod) checkRelay() {
	i := slices.IndexFunc(p.all, func(c *container) bool { return inject.IsRelay(c.Container) })
	if i < 0 || !p.inIstio() || p.Pod.Annotations["sidecar.istio.io/nativeSidecar"] == "true" {
		return
	}
	if startup := p.all[i].probes[health.Startup]; startup != nil && startup.Exec == nil {
		startup.report(meshRelay, startup.at, "of the relay goes through Istio's proxy; unless that is a native sidecar, it starts later, and the pod stays in Init",
			"run sonde inject again, which removes this probe")
	}
}

func (h *handler) checkMesh(at manifest.Path) {
	p, number := h.container.pod, h.Port(h.container.Container)
	// No mesh injects a pod with hostNetwork. For a relayed probe, a mesh sees the request to the relay.
	if number == 0 || p.spec.HostNetwork || h.relayed() {
		return
	}
	const rewriteKey = "sidecar.istio.io/rewriteAppHTTPProbers"
	rewrite, err := strconv.ParseBool(p.Pod.Annotations[rewriteKey])
	rewrite = rewrite || err != nil
	// A pod that turns rewriting off expects Istio, even if the input does not show what injects it.
	istio := p.inIstio() || (!rewrite && cmp.Or(p.Pod.Labels["sidecar.istio.io/inject"], p.Pod.Annotations["sidecar.istio.io/inject"]) == "")
	const effect = "'s proxy, which accepts every connection, so it passes with no app listening"
	switch tcp := h.TCPSocket != nil && h.Host() == ""; {
	case tcp && p.inLinkerd() && !listsPort(p.annotation("config.linkerd.io/skip-inbound-ports"), number):
		h.report(meshTCP, at, "reaches Linkerd"+effect, "use httpGet, grpc or exec")
	case tcp && istio && !rewrite && !listsPort(p.Pod.Annotations["traffic.sidecar.istio.io/excludeInboundPorts"], number):
		h.report(meshTCP, at, "reaches Istio"+effect, "remove the annotation "+rewriteKey+", or use httpGet, grpc or exec")
	case istio && rewrite && h.Host() != "" && h.TCPSocket != nil:
		h.report(meshHost, at.Key("host"), "is rewritten by Istio, which drops its host and connects to the pod", "remove host, or use an exec probe")
	case istio && rewrite && h.Host() != "":
		h.report(meshHost, at.Key("host"), "is rewritten by Istio, which keeps its host and changes the port to its own agent's", "remove host, or use an exec probe")
	}
}

// listsPort reads a list such as "25,8000-8010".
func listsPort(list string, port int) bool {
	for entry := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(strings.TrimSpace(entry), "-")
		low, lowErr := strconv.Atoi(from)
		high, highErr := strconv.Atoi(cmp.Or(to, from))
		if lowErr == nil && highErr == nil && low <= port && port <= high {
			return true
		}
	}
	return false
}
