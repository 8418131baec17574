package fix_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/source"
)

func TestAPatchSelectsOneOfTwoTwins(t *testing.T) {
	for want, other := range map[string]string{
		"annotationSelector": "nameSuffix: -canary",
		"track!=canary":      "nameSuffix: -canary\nlabels: [{pairs: {track: canary}}]",
		"namespace: a":       "namespace: b",
	} {
		own := "{resources: [../base]}"
		if want == "namespace: a" {
			own = "{resources: [../base], namespace: a}"
		}
		enter(t, base+"-- a/kustomization.yaml --\n"+own+"\n-- b/kustomization.yaml --\nresources: [../base]\n"+other+
			"\n-- prod/kustomization.yaml --\nresources: [../a, ../b]\n")
		in := source.Read(t.Context(), []string{"prod"}, nil, source.Options{})
		if _, err := fix.NewEditor(in).Write(t.Context(), newFix(in, 0, timeout)); err != nil {
			t.Fatalf("%s: %v", want, err)
		}
		var timeouts []int32
		for _, w := range source.Read(t.Context(), []string{"prod"}, nil, source.Options{}).Workloads {
			timeouts = append(timeouts, w.Pod.Spec.Containers[1].LivenessProbe.TimeoutSeconds)
		}
		got := read(t, "prod/kustomization.yaml")
		if !strings.Contains(got, want) || !slices.Equal(timeouts, []int32{3, 1}) {
			t.Errorf("the timeouts are %v, with\n%s", timeouts, got)
		}
	}
}

func TestOtherOverlays(t *testing.T) {
	for place, want := range map[string]struct{ files, lacking []string }{
		"dev":           {[]string{"dev/kustomization.yaml", "dev/web-probes.yaml"}, []string{"prod"}},
		"base":          {[]string{"base/web.yaml"}, nil},
		"base/web.yaml": {[]string{"base/web.yaml"}, nil},
	} {
		const overlay = "/kustomization.yaml --\nresources: [../base]\n"
		enter(t, base+"-- dev"+overlay+"-- prod"+overlay)
		in := source.Read(t.Context(), []string{"dev"}, nil, source.Options{})
		editor, f := fix.NewEditor(in), newFix(in, 0, timeout, &fix.Suggestion{Rolling: &fix.Rolling{}})
		if editor.Choose("prod", in.Workloads[0]) == nil || editor.Choose(place, in.Workloads[0]) != nil {
			t.Fatalf("only %s is in the input", place)
		}
		written, err := editor.Write(t.Context(), f)
		if lacking, _ := editor.Lacking(t.Context(), f); err != nil || !slices.Equal(written.Files, want.files) ||
			!slices.Equal(lacking, want.lacking) {
			t.Errorf("in %s: %v, %v, and it is lacking in %v", place, err, written.Files, lacking)
		}
	}
}

func TestABaseIsNotMadeInvalidForAnOverlay(t *testing.T) {
	enter(t, base+`-- prod/kustomization.yaml --
resources: [../base]
patches:
- patch: |
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec: {template: {spec: {containers: [{name: app, lifecycle: {preStop: {exec: {command: [drain]}}}}]}}}
`)
	before := read(t, "base/web.yaml")
	in := source.Read(t.Context(), []string{"base"}, nil, source.Options{})
	_, err := fix.NewEditor(in).Write(t.Context(), newFix(in, 0, &fix.Suggestion{Container: "app", PreStopSleep: 5}))
	if err == nil || !strings.Contains(err.Error(), "reject Deployment web of prod") ||
		read(t, "base/web.yaml") != before {
		t.Error(err)
	}
}

func TestAnotherLivenessHandler(t *testing.T) {
	const pod = head + "  - name: app\n    readinessProbe:\n      httpGet: {path: /up, port: 80}\n    livenessProbe:\n"
	name := save(t, pod+"      tcpSocket: {port: 80}\n      periodSeconds: 3 # often\n")
	in := load(t, name)
	handler := &in.Workloads[0].Pod.Spec.Containers[0].ReadinessProbe.ProbeHandler
	f, editor := newFix(in, 0, &fix.Suggestion{Container: "app", LivenessHandler: handler}), fix.NewEditor(in)
	for range 2 {
		if _, err := editor.Write(t.Context(), f); err != nil {
			t.Fatal(err)
		}
	}
	got := read(t, name)
	if got != pod+"      httpGet:\n        path: /up\n        port: 80\n      periodSeconds: 3 # often\n" {
		t.Errorf("got\n%s", got)
	}
	if patch := f.Patch().Text; !strings.Contains(patch, "tcpSocket: null") || !strings.Contains(patch, "path: /up") {
		t.Errorf("the patch is\n%s", patch)
	}
}
