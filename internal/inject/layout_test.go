package inject

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	kyaml "sigs.k8s.io/yaml"
	flow "sigs.k8s.io/yaml/kyaml"
)

const commentedProbes = `livenessProbe:   # trailing
  httpGet:
    protocol: HTTP2
    path: /livez  # the path
    port: 80
  # between
  periodSeconds: 1
readinessProbe:
  grpc:
    port: 90
    mode: TLS
    # below`

// manyContainers returns a Pod with n containers that each need the relay.
func manyContainers(n int) string {
	var b strings.Builder
	head, container, _ := strings.Cut(podWith(commentedProbes), "  containers:\n")
	b.WriteString(head + "  containers:\n")
	for i := range n {
		b.WriteString(strings.Replace(container, "name: web", fmt.Sprint("name: web", i), 1))
	}
	return b.String()
}

func TestUndoKeepsMixedLineEnds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 30 {
		// Line ends change in runs, as when text is pasted from another file.
		var text strings.Builder
		newline := "\r\n"
		for line := range strings.Lines(manyContainers(1 + 3*(round%2))) {
			text.WriteString(strings.TrimSuffix(line, "\n") + newline)
			if random.IntN(2+round/3) == 0 {
				newline = map[string]string{"\n": "\r\n", "\r\n": "\n"}[newline]
			}
		}
		roundTrip(t, text.String(), needed)
	}
}

func layouts(text string) map[string]string {
	compact := must(kyaml.YAMLToJSON([]byte(text)))
	var indented, kyamlText bytes.Buffer
	if json.Indent(&indented, compact, "", "  ") != nil || (&flow.Encoder{}).FromYAML(bytes.NewReader(compact), &kyamlText) != nil {
		panic("cannot convert")
	}
	list := "kind: List\nitems:\n" + strings.Repeat("- "+strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n  ")+"\n", 2)
	return map[string]string{
		"YAML": text, "no final newline": strings.TrimSpace(text), "List": list,
		"JSON": indented.String(), "compact JSON": string(compact), "KYAML": kyamlText.String(),
	}
}

// anchored returns Pods whose n containers use anchors in different ways.
func anchored(n int) map[string]string {
	const probe = "\n      httpGet:\n        port: 80\n        protocol: HTTP2\n"
	pod := func(first, others string) string {
		head, _, _ := strings.Cut(manyContainers(1), "  containers:\n")
		text := head + "  containers:\n  - name: first\n    image: web\n    " + first
		for i := 1; i < n; i++ {
			text += fmt.Sprintf("  - name: web%d\n    image: web\n    %s", i, others)
		}
		return text
	}
	own := "livenessProbe: &own" + probe + "    readinessProbe: *own\n"
	return map[string]string{
		"a shared probe":    pod("livenessProbe: &p"+probe, "livenessProbe: *p # as above\n"),
		"a merged probe":    pod("livenessProbe: &p"+probe, "livenessProbe:\n      <<: *p\n      periodSeconds: 2\n"),
		"a shared variable": pod("env: &e [{name: A}]\n", "env: *e\n    livenessProbe:"+probe),
		"an anchor in each": pod(own, own),
	}
}

func TestUndoRestoresAnAliasToAnotherItemOfAList(t *testing.T) {
	item := func(probe string) string {
		return "- " + strings.ReplaceAll(strings.TrimSpace(podWith(probe)), "\n", "\n  ") + "\n"
	}
	roundTrip(t, "kind: List\nitems:\n"+item("livenessProbe: &p {httpGet: {port: 80, protocol: HTTP2}}")+item("livenessProbe: *p"), needed)
}

// Allocations stand in for time, which a loaded machine would distort.
func TestWorkGrowsLinearlyWithContainers(t *testing.T) {
	pods := func(n int) map[string]string {
		all := layouts(manyContainers(n))
		maps.Copy(all, anchored(2*n))
		return all
	}
	large := pods(16)
	for name, small := range pods(4) {
		roundTrip(t, small, needed)
		allocations := func(text string) float64 {
			return testing.AllocsPerRun(1, func() { injected(t, text, needed) })
		}
		if ratio := allocations(large[name]) / allocations(small); ratio > 5 {
			t.Errorf("%s: 4 times the containers take %.1f times the allocations", name, ratio)
		}
	}
}
