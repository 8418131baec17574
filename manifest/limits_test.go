package manifest_test

import (
	"strings"
	"testing"

	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

func TestAliasesCannotMultiplyText(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	set := manifest.Parse("in.yaml", []byte("{kind: Pod, spec: {containers: [{name: a, livenessProbe: {exec: {command: [&s "+long+strings.Repeat(", *s", 2000)+"]}}}]}}"))
	if len(set.Workloads) > 0 || len(set.Errors) != 1 || !strings.Contains(set.Errors[0].Message, "16 MiB") {
		t.Errorf("%d workloads, and %v", len(set.Workloads), set.Errors)
	}
}

func TestReferencesCannotMultiplyText(t *testing.T) {
	w := only(t, "{kind: Pod, spec: {containers: [{name: a, env: [{name: A, value: "+strings.Repeat("x", 100_000)+"}], "+
		"livenessProbe: {exec: {command: ['"+strings.Repeat("$(A)", 2000)+"']}}}]}}")
	exec, _ := manifest.Checks(&w.Pod.Spec.Containers[0], manifest.Target{}).Liveness.Prober.(*probe.Exec)
	if size := len(exec.Command[0]); size > 17<<20 {
		t.Errorf("the command has %d bytes", size)
	}
}
