package plan

import (
	"strings"
	"testing"

	"github.com/sonde/sonde/manifest"
)

func TestStopSignalIsAGatedField(t *testing.T) {
	input := strings.Replace(workload("web", "lifecycle: {stopSignal: SIGUSR1}"), "containers:", "os: {name: linux}, containers:", 1)
	for gate, want := range map[string]string{"true": "SIGUSR1 is honoured here", "false": "SIGUSR1 is dropped"} {
		p, err := New(manifest.Parse("in", []byte(input)), nil, Options{Gates: map[string]string{"ContainerStopSignals": gate}})
		if err != nil {
			t.Fatal(err)
		}
		if len(p.Warnings) != 1 || !strings.Contains(p.Warnings[0].Message, want) {
			t.Errorf("gate %s: the warnings are %v", gate, p.Warnings)
		}
		if kept := p.Specs[0].Pod.Spec.Containers[0].Lifecycle.StopSignal != nil; kept != (gate == "true") {
			t.Errorf("gate %s: the field is kept: %v", gate, kept)
		}
	}
}
