package plan

import (
	"errors"
	"fmt"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

func (p *Plan) chooseAttached(workloads []*manifest.Workload) ([]*manifest.Workload, error) {
	probed := keep(workloads, hasProbes)
	if len(probed) == 0 {
		return nil, text.Hint(errors.New("the input has no probe to run"), "--attach starts nothing, so it needs probes to judge the app")
	}
	if skipped := len(workloads) - len(probed); skipped > 0 {
		p.note("skipping %s without probes", text.Count(skipped, "workload"))
	}
	return p.keepPodsAtHost(probed)
}

// keepPodsAtHost handles a dump of a cluster, whose pods have addresses of their
// own. Probing them all at one host would give each the verdict of one of them.
func (p *Plan) keepPodsAtHost(workloads []*manifest.Workload) ([]*manifest.Workload, error) {
	host := p.options.Attach
	if atHost := keep(workloads, func(w *manifest.Workload) bool { return w.PodIP == host }); len(atHost) > 0 {
		if skipped := len(workloads) - len(atHost); skipped > 0 {
			p.note("probing only %s, whose address is %s; skipping %s", listWorkloads(atHost), host, text.Count(skipped, "other workload"))
		}
		return atHost, nil
	}
	addresses, probedAt := map[string]bool{}, map[int]*manifest.Workload{}
	for _, w := range keep(workloads, func(w *manifest.Workload) bool { return w.PodIP != "" }) {
		addresses[w.PodIP] = true
		for _, port := range probedPorts(w) {
			if other := probedAt[port]; other != nil && other.PodIP != w.PodIP {
				return nil, text.Hint(fmt.Errorf("pods %s and %s have addresses of their own, and both would be probed at %s, port %d", other.Name, w.Name, host, port),
					"give one pod's address, such as --attach %s; or, behind a port-forward, choose the pod with --workload %s", w.PodIP, w.Name)
			}
			probedAt[port] = w
		}
	}
	if len(addresses) > 1 {
		p.note("the pods have %d addresses of their own, and all are probed at %s", len(addresses), host)
	}
	return workloads, nil
}

func probedPorts(w *manifest.Workload) (ports []int) {
	for _, c := range podspec.Containers(&w.Pod.Spec) {
		for _, h := range podspec.Handlers(c) {
			if port := h.Port(c); port != 0 && !h.Hook {
				ports = append(ports, port)
			}
		}
	}
	return ports
}
