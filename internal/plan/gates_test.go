package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

func TestGatesFollowTheVersion(t *testing.T) {
	const (
		h2c    = "livenessProbe: {httpGet: {port: 80, protocol: HTTP2}}"
		signal = "lifecycle: {stopSignal: SIGUSR1}"
		sleep  = "lifecycle: {preStop: {sleep: {seconds: 5}}}"
		grace  = "livenessProbe: {tcpSocket: {port: 80}, terminationGracePeriodSeconds: 5}"
	)
	for _, c := range []struct {
		field            string
		version          kubeversion.Version
		gates            map[string]string
		dropped, refused string
	}{
		{field: h2c, dropped: "--feature-gates H2CContainerProbe=true; otherwise sonde inject"},
		{field: h2c, gates: map[string]string{"H2CContainerProbe": "true"}},
		{field: h2c, version: 34, gates: map[string]string{"H2CContainerProbe": "true"}, refused: "not in Kubernetes 1.34"},
		{field: signal, dropped: "STOPSIGNAL"},
		{field: signal, gates: map[string]string{"ContainerStopSignals": "true"}},
		{field: sleep, version: 30},
		{field: sleep, version: 29, refused: "the pod is rejected"},
		{field: sleep, version: 29, gates: map[string]string{"PodLifecycleSleepAction": "true"}},
		{field: sleep, version: 28, refused: "added in 1.29"},
		{field: grace, version: 24, dropped: "ProbeTerminationGracePeriod=true"},
		{field: grace, gates: map[string]string{"ProbeTerminationGracePeriod": "false"}, dropped: "remove the field"},
	} {
		t.Run(fmt.Sprint(c.field, c.version, c.gates), func(t *testing.T) {
			input := strings.Replace(workload("web", c.field), "containers:", "os: {name: linux}, containers:", 1)
			versions := func(*manifest.Workload) kubeversion.Range { return kubeversion.Range{Newest: c.version} }
			p, err := New(manifest.Parse("in", []byte(input)), nil, Options{Gates: c.gates, Versions: versions})
			if (err != nil) != (c.refused != "") || !strings.Contains(fmt.Sprint(err), c.refused) {
				t.Fatalf("got the error %v, want %q", err, c.refused)
			}
			kept := len(podspec.GatedFields(&p.Specs[0].Pod.Spec.Containers[0], false)) > 0
			if kept != (c.dropped == "") || kept != (len(p.Warnings) == 0) {
				t.Fatalf("the field is kept: %v; the warnings are %v", kept, p.Warnings)
			}
			if !kept && !strings.Contains(p.Warnings[0].Hint, c.dropped) {
				t.Errorf("the hint is %q", p.Warnings[0].Hint)
			}
		})
	}
}
