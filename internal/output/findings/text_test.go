package findings

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/lint"
	"github.com/sonde/sonde/manifest"
)

func TestSummaryStaysShort(t *testing.T) {
	var input strings.Builder
	for i := range 200 {
		fmt.Fprintf(&input, "{kind: Kind%03d}\n---\n{kind: Service}\n---\n{notKubernetes: true}\n---\n{livenessProbe: {}}\n---\n", i)
		input.WriteString("{kind: Pod, spec: {containers: [{name: a, readinessProbe: {httpGet: {port: web}}}]}}\n---\n")
	}
	set := manifest.Parse("in.yaml", []byte(input.String()))
	var out strings.Builder
	Text{Out: &out, Excerpt: set.Excerpt}.Write(lint.Run(set, lint.Options{HideNotes: true}))

	summary := out.String()[strings.LastIndex(out.String(), "\n\n"):]
	for _, want := range []string{
		"195 more documents with probes outside a container",
		"195 more documents with no Kubernetes object",
		"400 objects with no container: 200 Service, 1 Kind000, 1 Kind001, 1 Kind002, 1 Kind003, and 196 other kinds\n",
		"   200  error    unknown-port\n",
	} {
		if !strings.Contains(summary, want) {
			t.Errorf("no %q in:%s", want, summary)
		}
	}
	if lines := strings.Count(summary, "\n"); lines > 20 {
		t.Errorf("the summary has %d lines", lines)
	}
}

func TestFingerprintsSurviveMovedLines(t *testing.T) {
	fingerprints := func(input string) (all []string) {
		var out strings.Builder
		if err := WriteSARIF(&out, lint.Run(manifest.Parse("in.yaml", []byte(input)), lint.Options{HideNotes: true}), "test", true); err != nil {
			t.Fatal(err)
		}
		for _, rest := range strings.Split(out.String(), `"finding/v1":"`)[1:] {
			all = append(all, rest[:strings.IndexByte(rest, '"')])
		}
		return all
	}
	const pod = "{kind: Pod, metadata: {name: %s}, spec: {containers: [{name: a, readinessProbe: {httpGet: {port: web}}}]}}\n---\n"
	before := fingerprints(fmt.Sprintf(pod+pod, "a", "b"))
	after := fingerprints(fmt.Sprintf("# A comment.\n"+pod+pod+pod, "b", "a", "a"))
	if len(before) != 2 || len(after) != 3 || before[0] == before[1] || before[0] != after[1] || before[1] != after[0] || after[1] == after[2] {
		t.Errorf("before: %q, after: %q", before, after)
	}
}
