package why

import (
	"fmt"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/inject"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text/shellword"
	"github.com/sonde/sonde/manifest"
)

// A relay is the sidecar at which Istio or sonde inject has aimed a probe.
type relay struct {
	logCommand string
	// hidesError is true if it answers 500, as it does for any failure to reach the app.
	hidesError bool
}

func (c *container) relayed(kind health.Kind) bool {
	p := c.probe(kind)
	return p != nil && p.HTTPGet != nil && strings.HasPrefix(p.HTTPGet.Path, "/app-health/"+c.spec.Name+"/")
}

// seeThroughRelay gives the trouble's container its own probes back, if the failing
// one goes through a sidecar. Istio rewrites only the pod, so the owner's template,
// which may be nil, has them. sonde inject keeps them in its sidecar's settings.
func (t *trouble) seeThroughRelay(template *manifest.Workload) {
	c, p := t.container, t.probe
	if !c.relayed(p.kind) {
		return
	}
	sidecar := "--all-containers"
	for _, name := range []string{"istio-proxy", "sonde-relay"} {
		if podspec.Container(&c.pod.Spec, name) != nil {
			sidecar = "-c " + name
		}
	}
	p.relay = &relay{
		logCommand: fmt.Sprintf("kubectl logs %s -n %s %s", shellword.Quote(c.pod.Name), shellword.Quote(c.pod.Namespace), sidecar),
		hidesError: p.status == http.StatusInternalServerError,
	}
	if p.relay.hidesError {
		p.symptom, p.status = noSymptom, 0
	}
	original, _ := inject.Original(c.pod)
	candidates := []*corev1.Pod{original}
	if template != nil {
		candidates = append(candidates, template.Pod)
	}
	for _, pod := range candidates {
		own := *c
		if own.spec = podspec.Container(&pod.Spec, c.spec.Name); sameTimings(own.spec, c.spec) && !own.relayed(p.kind) {
			t.container = &own
			return
		}
	}
}
