//go:build e2e

package chart_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/source"
)

func TestTheChartOfHelmCreate(t *testing.T) {
	const hook = "          {{- with .Values.lifecycle }}\n          lifecycle:\n" +
		"            {{- toYaml . | nindent 12 }}\n          {{- end }}\n"
	eachHelm(t, func(t *testing.T) {
		enter(t, "")
		run(t, "helm", "create", "app")
		values := content(t, "app/values.yaml")
		more := &fix.Suggestion{PodGrace: 45, Rolling: &fix.Rolling{MaxSurge: 1}}
		written, err := write(t, read(t, source.Options{}, "app"), startup, sleep, more)
		if err != nil || !slices.Equal(written.Files, []string{"app/templates/deployment.yaml", "app/values.yaml"}) {
			t.Fatalf("%v, %v", written, err)
		}
		if got := content(t, written.Files[0]); !strings.Contains(got, hook+"          {{- with .Values.resources }}") ||
			!strings.HasPrefix(content(t, written.Files[1]), values) {
			t.Errorf("the template is\n%s", got)
		}
		w := read(t, source.Options{}, "app").Workloads[0]
		if c := w.Pod.Spec.Containers[0]; c.StartupProbe.FailureThreshold != 16 || c.Lifecycle.PreStop.Sleep.Seconds != 5 ||
			*w.Pod.Spec.TerminationGracePeriodSeconds != 45 || w.Controller.MaxUnavailable.String() != "0" {
			t.Errorf("the workload is %v, %v", w.Pod.Spec, w.Controller)
		}
	})
}

func TestTemplateLines(t *testing.T) {
	const (
		ofRelease = "    livenessProbe:\n      exec: {command: [cat, /{{ .Release.Name }}]}\n"
		ready     = "    readinessProbe:\n      httpGet: {path: /ready, port: 80}\n"
		nested    = "    {{- with .Values.web.resources }}\n    resources: {{ toJson . }}\n    {{- end }}\n"
	)
	cases := map[string]struct {
		template, want, change string
		suggestion             *fix.Suggestion
	}{
		"a literal field": {
			fixedLiveness + "      timeoutSeconds: 1 # short\n", fixedLiveness + "      timeoutSeconds: 4 # short\n",
			"set livenessProbe.timeoutSeconds to 4", timeout,
		},
		"a probe that belongs to the release": {
			ofRelease, strings.Replace(ofRelease, "\n", "\n      initialDelaySeconds: 30\n", 1),
			"set livenessProbe.initialDelaySeconds to 30", startup,
		},
		"beside the container's values": {
			nested, "    {{- with .Values.web.lifecycle }}\n    lifecycle:\n" +
				"      {{- toYaml . | nindent 6 }}\n    {{- end }}\n" + nested,
			"set lifecycle.preStop to a sleep of 5 s", sleep,
		},
		"below the container's name": {
			"    tty: true\n", "    {{- with .Values.app.lifecycle }}\n    lifecycle:\n" +
				"      {{- toYaml . | nindent 6 }}\n    {{- end }}\n    tty: true\n",
			"set lifecycle.preStop to a sleep of 5 s", sleep,
		},
		"another handler": {
			"    livenessProbe:\n      tcpSocket:\n        port: 80\n" + ready,
			"    livenessProbe:\n      httpGet:\n        path: /ready\n        port: 80\n" + ready,
			"give the livenessProbe the httpGet of the readinessProbe", nil,
		},
	}
	eachHelm(t, func(t *testing.T) {
		for name, c := range cases {
			enter(t, chart("web", c.template, "web: {}\napp: {}\n"))
			in := read(t, source.Options{}, "web")
			if c.suggestion == nil {
				handler := &in.Workloads[0].Pod.Spec.Containers[0].ReadinessProbe.ProbeHandler
				c.suggestion = &fix.Suggestion{Container: "app", LivenessHandler: handler}
			}
			written, err := write(t, in, c.suggestion)
			if got := content(t, "web/templates/pod.yaml"); err != nil || !strings.HasSuffix(got, "image: app\n"+c.want) ||
				!slices.Equal(written.Changes, []string{`container "app": ` + c.change}) {
				t.Errorf("%s: %v, %q\n%s", name, err, written.Changes, got)
			}
		}
	})
}

func TestLibraryCharts(t *testing.T) {
	const library = `-- web/Chart.yaml --
{apiVersion: v2, name: web, version: 1.0.0, dependencies: [{name: common, version: 1.0.0}]}
-- web/values.yaml --
-- web/templates/all.yaml --
{{ include "pod" . }}
-- web/charts/common/Chart.yaml --
{apiVersion: v2, name: common, version: 1.0.0, type: library}
-- web/charts/common/templates/_pod.tpl --
{{- define "pod" -}}
apiVersion: v1
kind: Pod
metadata:
  name: web
  annotations: {checksum/values: {{ toYaml .Values | sha256sum }} }
spec:
  containers:
  - name: app
    image: app
` + fixedLiveness + startupBlock + "{{- end }}\n"
	eachHelm(t, func(t *testing.T) {
		enter(t, library)
		before := content(t, "web/charts/common/templates/_pod.tpl")
		written, err := write(t, read(t, source.Options{}, "web"), startup, sleep)
		refusal, ok := errors.AsType[*fix.Refusal](err)
		if !ok || !strings.Contains(refusal.Lines, "web/charts/common/templates/_pod.tpl:9:5") ||
			content(t, refusal.Template) != before || !strings.HasSuffix(written.Changes[1], "(not written)") {
			t.Errorf("the refusal is %#v, with %q", err, written.Changes)
		}
		if got := content(t, "web/values.yaml"); got != newStartup {
			t.Errorf("the values are\n%s", got)
		}
	})
}

func TestAValueThatIsNull(t *testing.T) {
	eachHelm(t, func(t *testing.T) {
		enter(t, chart("web", blocks, liveness+"startupProbe: {tcpSocket: {port: 1}}\n")+
			"-- prod.yaml --\nstartupProbe: null\n")
		_, err := write(t, read(t, source.Options{Values: []string{"prod.yaml"}}, "web"), startup)
		if got := content(t, "prod.yaml"); err != nil || got != newStartup+"  tcpSocket: null\n" {
			t.Errorf("%v\n%s", err, got)
		}
	})
}

func TestOtherValuesFiles(t *testing.T) {
	const files = "-- env/dev.yaml --\nsize: 1\n-- env/prod.yaml --\nsize: 3\n-- env/notes.yaml --\nowner: us\n" +
		"-- env/stage.yaml --\nsize: 2\nlifecycle: {preStop: {sleep: {seconds: 9}}}\n"
	eachHelm(t, func(t *testing.T) {
		for place, want := range map[string][]string{"env/dev.yaml": {"env/prod.yaml"}, "web/values.yaml": nil} {
			enter(t, chart("web", blocks, "size: 1\n")+files)
			in := read(t, source.Options{Values: []string{"env/dev.yaml"}}, "web")
			editor, f := fix.NewEditor(in), newFix(in, in.Workloads[0], sleep)
			if editor.Choose("env/prod.yaml", in.Workloads[0]) == nil || editor.Choose(place, in.Workloads[0]) != nil {
				t.Fatalf("only %s is in the input", place)
			}
			written, err := editor.Write(t.Context(), f)
			if lacking, _ := editor.Lacking(t.Context(), f); err != nil || !slices.Equal(written.Files, []string{place}) ||
				!slices.Equal(lacking, want) {
				t.Errorf("in %s: %v, %v, and it is lacking in %v", place, err, written.Files, lacking)
			}
		}
	})
}

func TestDefaultsAreNotMadeInvalidForAnotherEnvironment(t *testing.T) {
	eachHelm(t, func(t *testing.T) {
		enter(t, chart("web", blocks, "lifecycle: {}\n")+
			"-- web/values-prod.yaml --\nlifecycle: {preStop: {exec: {command: [drain]}}}\n")
		_, err := write(t, read(t, source.Options{}, "web"), sleep)
		if err == nil || !strings.Contains(err.Error(), "values-prod.yaml") ||
			content(t, "web/values.yaml") != "lifecycle: {}\n" {
			t.Error(err)
		}
	})
}
