package lint

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sonde/sonde/manifest"
)

func baselineOf(t *testing.T, set *manifest.Set) *Baseline {
	t.Helper()
	data, _, err := Run(set, Options{HideNotes: true}).EncodeBaseline("known.yaml")
	if err != nil {
		t.Fatal(err)
	}
	baseline, err := decodeBaseline("known.yaml", data)
	if err != nil {
		t.Fatalf("%v in:\n%s", err, data)
	}
	return baseline
}

func TestBaselineCoversEveryScenario(t *testing.T) {
	inputs := []string{"", `{kind: Pod, metadata: {name: "a\n}, #'", namespace: "no"}, spec: {containers: [{name: "null", "x: y": 1}]}}`}
	for _, s := range scenarios {
		inputs = append(inputs, s.text())
	}
	for _, input := range inputs {
		baseline := baselineOf(t, manifest.Parse("in.yaml", []byte(input)))
		report := Run(manifest.Parse("./in.yaml", []byte("\n\n"+input)), Options{Baseline: baseline})
		if len(report.Findings) > 0 || report.Stale > 0 {
			t.Errorf("%d stale entries, and %+v are new in:\n%s", report.Stale, report.Findings, input)
		}
	}
}

func TestBaselineDoesNotCoverMore(t *testing.T) {
	headers := func(n int) string {
		return live("httpGet: {port: 80, httpHeaders: [" + strings.Repeat("{name: A, value: $(A)},", n) + "]}")
	}
	for _, test := range []struct{ name, before, after, want string }{
		{"a note that became a warning", live(get) + ready(get), live(get) + ready(get+", failureThreshold: 9"), "kill-before-unready"},
		{"a second finding in one field", headers(1), headers(2), "literal-variable"},
		{"the same finding in another probe", fetch("//a"), ready("timeoutSeconds: 2, httpGet: {port: 80, path: //a}") + "ports: [{containerPort: 80}]", "misread-path"},
	} {
		parse := func(container string) *manifest.Set {
			return manifest.Parse("in.yaml", []byte(scenario{container: container, controller: "replicas: 2"}.text()))
		}
		report := Run(parse(test.after), Options{Baseline: baselineOf(t, parse(test.before))})
		if len(report.Findings) != 1 || report.Findings[0].Rule.Name != test.want {
			t.Errorf("%s: got %+v, want %s", test.name, report.Findings, test.want)
		}
	}
}

func TestExceptionHoldsThroughItsLastDay(t *testing.T) {
	set := manifest.Parse("in.yaml", []byte(scenario{container: fetch("//a")}.text()))
	lastDay := time.Date(2030, time.March, 31, 0, 0, 0, 0, time.UTC)
	policy := Policy{Exceptions: []Exception{{Workload: "web", Expires: lastDay}}}
	for after, want := range map[time.Duration]string{24*time.Hour - 1: "false 0", 24 * time.Hour: "true 1"} {
		report := Run(set, Options{Policy: policy, Now: lastDay.Add(after)})
		if got := fmt.Sprint(report.Reaches(Warning), len(report.Expired)); got != want {
			t.Errorf("after %v: a warning and expired exceptions are %s, want %s", after, got, want)
		}
	}
}
