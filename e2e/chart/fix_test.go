//go:build e2e

package chart_test

import (
	"strings"
	"testing"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/manifest"
)

var (
	startup = &fix.Suggestion{Container: "app", NewStartup: true, Changes: []fix.Change{
		{Probe: health.Startup, Field: fix.Period, To: 2}, {Probe: health.Startup, Field: fix.FailureThreshold, To: 16},
	}}
	timeout = &fix.Suggestion{Container: "app", Changes: []fix.Change{{Probe: health.Liveness, Field: fix.Timeout, To: 4}}}
	sleep   = &fix.Suggestion{Container: "app", PreStopSleep: 5}
)

const newStartup = "startupProbe:\n  httpGet:\n    path: /livez\n    port: 80\n  periodSeconds: 2\n  failureThreshold: 16\n"

func newFix(in *source.Input, w *manifest.Workload, suggestions ...*fix.Suggestion) *fix.Fix {
	f := fix.New(&podspec.Spec{Pod: w.Pod.DeepCopy(), Workload: w, Set: in.Scope(w)})
	f.Add(suggestions...)
	return f
}

func write(t *testing.T, in *source.Input, suggestions ...*fix.Suggestion) (fix.Written, error) {
	t.Helper()
	return fix.NewEditor(in).Write(t.Context(), newFix(in, in.Workloads[0], suggestions...))
}

func TestValuesAreFound(t *testing.T) {
	const withSwitch = fixedLiveness + `    {{- if .Values.boot.startup.enabled }}
    startupProbe:
      httpGet: {path: {{ .Values.boot.startup.path }}, port: 80}
      initialDelaySeconds: {{ .Values.boot.startup.wait }}
      periodSeconds: {{ .Values.boot.startup.every }}
      failureThreshold: {{ .Values.boot.startup.tries }}
    {{- end }}
`
	const random = "    env: [{name: KEY, value: k{{ randAlpha 16 }}}]\n"
	cases := map[string]struct {
		template, values string
		suggestion       *fix.Suggestion
		want             string
	}{
		"an empty block": {random + blocks, "# probes\nstartupProbe: {}\n" + liveness, startup, "# probes\n" + newStartup + liveness},
		"a switch with scalars": {
			withSwitch, "boot:\n  startup:\n    enabled: false # off\n    path: /\n    wait: 5\n    every: 10\n    tries: 3\n",
			startup, "boot:\n  startup:\n    enabled: true # off\n    path: /livez\n    wait: 0\n    every: 2\n    tries: 16\n",
		},
		"a name that misleads": {
			fixedLiveness + "      timeoutSeconds: {{ .Values.patience }}\n", "livenessProbe: {timeoutSeconds: 1}\npatience: 1\n",
			timeout, "livenessProbe: {timeoutSeconds: 1}\npatience: 4\n",
		},
		"a parent block": {
			fixedLiveness + "    {{- with .Values.more }}{{ toYaml . | nindent 4 }}{{ end }}\n", "more: {}\n",
			sleep, "more:\n  lifecycle:\n    preStop:\n      sleep:\n        seconds: 5\n",
		},
		"a switch and a block of any name": {
			fixedLiveness + "    {{- if .Values.slow }}\n    startupProbe: {{ toJson .Values.boot }}\n    {{- end }}\n",
			"slow: false\nboot: {}\n", startup, "slow: true\n" + strings.Replace(newStartup, "startupProbe", "boot", 1),
		},
		"a hook in place of another": {
			blocks, "lifecycle:\n  preStop:\n    exec: {command: [slep]}\n",
			sleep, "lifecycle:\n  preStop:\n    sleep:\n      seconds: 5\n",
		},
	}
	eachHelm(t, func(t *testing.T) {
		for name, c := range cases {
			enter(t, chart("web", c.template, c.values))
			written, err := write(t, read(t, source.Options{}, "web"), c.suggestion)
			if got := content(t, "web/values.yaml"); err != nil || got != c.want || len(written.Files) != 1 || written.Note != "" {
				t.Errorf("%s: %v, %v\n%s", name, err, written, got)
			}
		}
	})
}

func TestTheLastValuesFileGetsTheFix(t *testing.T) {
	eachHelm(t, func(t *testing.T) {
		const values = liveness + "lifecycle:\n  preStop:\n    exec: {command: [slep]}\n"
		enter(t, chart("web", blocks, values)+"-- common.yaml --\nunused: 1\n-- prod.yaml --\n# production\n")
		in := read(t, source.Options{Values: []string{"common.yaml", "prod.yaml"}}, "web")
		editor, f := fix.NewEditor(in), newFix(in, in.Workloads[0])
		for _, s := range []*fix.Suggestion{startup, sleep, timeout} { // each round builds on the last
			f.Add(s)
			if _, err := editor.Write(t.Context(), f); err != nil {
				t.Fatal(err)
			}
		}
		const want = "# production\n" + newStartup + "  timeoutSeconds: 4\nlifecycle:\n  preStop:\n    sleep:\n      seconds: 5\n    exec: null\nlivenessProbe:\n  timeoutSeconds: 4\n"
		if got := content(t, "prod.yaml"); got != want || content(t, "web/values.yaml") != values {
			t.Errorf("prod.yaml is\n%s", got)
		}
	})
}

func TestAValueThatChangesMoreIsLeftAlone(t *testing.T) {
	eachHelm(t, func(t *testing.T) {
		enter(t, chart("web", blocks+"  - name: other\n    image: other\n"+blocks, liveness))
		_, err := write(t, read(t, source.Options{}, "web"), timeout)
		if err == nil || !strings.Contains(err.Error(), "livenessProbe would also change spec.containers[1]") || content(t, "web/values.yaml") != liveness {
			t.Errorf("a value of two containers: %v", err)
		}

		enter(t, chart("a", blocks, liveness)+chart("b", blocks, liveness)+"-- prod.yaml --\n")
		_, err = write(t, read(t, source.Options{Values: []string{"prod.yaml"}}, "a", "b"), timeout)
		if err == nil || !strings.Contains(err.Error(), "also change the chart b") || content(t, "prod.yaml") != "" {
			t.Errorf("a file of two charts: %v", err)
		}
	})
}
