package source_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"

	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/manifest"
)

// enter makes a new working folder with the files of a txtar archive.
func enter(t *testing.T, archive string) {
	t.Helper()
	t.Chdir(t.TempDir())
	files, err := txtar.FS(txtar.Parse([]byte(archive)))
	if err == nil {
		err = os.CopyFS(".", files)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, options source.Options, paths ...string) *source.Input {
	t.Helper()
	return source.Read(t.Context(), paths, nil, options)
}

func names(in *source.Input) (all []string) {
	for _, w := range in.Workloads {
		all = append(all, w.Name)
	}
	return all
}

func field(container int, path string) manifest.Path {
	return manifest.Path{}.Key("containers").Index(container).Key(strings.Fields(path)...)
}

const pod = "{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {containers: [{name: app, image: app}]}}\n"

const overlays = `
-- base/kustomization.yaml --
resources: [web.yaml]
-- base/web.yaml --
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
  - name: app
    image: app
    livenessProbe: &probe
      httpGet: {path: /, port: 80}
      periodSeconds: 5
      timeoutSeconds: 5
      failureThreshold: 5
    readinessProbe: *probe
-- dev/kustomization.yaml --
namePrefix: dev-
resources: [../base, service.yaml]
-- dev/service.yaml --
{apiVersion: v1, kind: Service, metadata: {name: web}}
-- prod/kustomization.yaml --
namePrefix: prod-
bases: [../base]
patches:
- path: patch.yaml
- target: {kind: Pod}
  patch: |
    - op: replace
      path: /spec/containers/1/livenessProbe/timeoutSeconds
      value: 5
-- prod/patch.yaml --
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
  - {name: proxy, image: proxy}
  - name: app
    livenessProbe:
      periodSeconds: 5
`

func TestOverlays(t *testing.T) {
	for _, newline := range []string{"\n", "\r\n"} {
		enter(t, strings.ReplaceAll(strings.ReplaceAll(overlays, "\n", newline), "--\r\n", "--\n"))
		in := read(t, source.Options{}, ".")
		if got := names(in); !slices.Equal(got, []string{"dev-web", "prod-web"}) || len(in.Errors)+len(in.Notes) > 0 {
			t.Fatal(got, in.Errors, in.Notes)
		}
		dev, prod := in.Workloads[0], in.Workloads[1]
		if len(in.Scope(dev).Services) != 1 || len(in.Scope(prod).Services) != 0 {
			t.Error("dev's Service must be in the scope of dev alone")
		}
		for want, path := range map[string]manifest.Path{
			"prod/patch.yaml:6:5":         field(0, ""),
			"base/web.yaml:6:5":           field(1, ""),
			"base/web.yaml:7:5":           field(1, "image"),
			"base/web.yaml:9:17":          field(1, "livenessProbe httpGet path"),
			"base/web.yaml:12:7":          field(1, "livenessProbe failureThreshold"),
			"prod/patch.yaml:9:7":         field(1, "livenessProbe periodSeconds"),
			"prod/kustomization.yaml:9:7": field(1, "livenessProbe timeoutSeconds"),
			"prod/patch.yaml:8:5":         field(1, "livenessProbe successThreshold"),
			"base/web.yaml:11:7":          field(1, "readinessProbe timeoutSeconds"),
		} {
			if got := prod.Position(path); got.String() != want {
				t.Errorf("%s is at %s, want %s", path, got, want)
			}
		}
		if _, after := in.Excerpt(prod.Position(field(1, "livenessProbe timeoutSeconds")), 80); after != "value: 5" {
			t.Errorf("the excerpt is %q", after)
		}
	}
}

func TestWhichFilesAreRead(t *testing.T) {
	enter(t, overlays+"-- dev/extra.yaml --\n"+fmt.Sprintf(pod, "extra"))
	for _, c := range []struct {
		options source.Options
		paths   []string
		want    []string
	}{
		{source.Options{}, []string{"base", "prod/kustomization.yaml"}, []string{"web", "prod-web"}},
		{source.Options{}, []string{"dev", "./dev/"}, []string{"extra", "dev-web"}},
		{source.Options{NoRender: true}, []string{"."}, []string{"web", "extra", "web"}},
		{source.Options{Exclude: []string{"prod/", "**/extra.yaml"}}, []string{"."}, []string{"dev-web"}},
		{source.Options{Exclude: []string{"dev"}}, []string{"dev/extra.yaml"}, nil},
	} {
		if in := read(t, c.options, c.paths...); !slices.Equal(names(in), c.want) || len(in.Errors) > 0 {
			t.Errorf("%v with %+v gives %v, %v", c.paths, c.options, names(in), in.Errors)
		}
	}
	if in := read(t, source.Options{Exclude: []string{"a["}}, "."); len(in.Errors) != 1 {
		t.Errorf("a broken glob gives %v", in.Errors)
	}
	if in := read(t, source.Options{Set: []string{"a=b"}}, "."); len(in.Notes) != 1 {
		t.Errorf("--set without a chart gives %v", in.Notes)
	}
}

func TestAKustomizationFetchesAndRunsNothing(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was fetched", r.URL) }))
	defer server.Close()
	const transformer = "{apiVersion: builtin, kind: PatchTransformer, metadata: {name: p}, path: 'URL'}"
	for lines, cause := range map[string]string{
		"bases: ['URL']":                                    "is remote",
		"Components: ['URL']":                               "is remote",
		"patches: [path: URL]":                              "is remote",
		"openapi: {path: URL}":                              "is remote",
		"transformers: [t.yml]":                             "is remote",
		"configMapGenerator: [{name: c, files: [key=URL]}]": "is remote",
		`transformers: ["` + transformer + `"]`:             "is remote",
		"helmCharts: [{name: c, repo: URL}]":                "helmCharts",
		"generators: [exec.yml]":                            "plugin",
		"patches: [path: missing.yaml]":                     "missing.yaml",
	} {
		enter(t, strings.ReplaceAll("-- kustomization.yaml --\nresources: [pod.yaml]\n"+lines+"\n-- t.yml --\n"+transformer+`
-- exec.yml --
{apiVersion: example.com/v1, kind: G, metadata: {name: g, annotations: {config.kubernetes.io/function: "exec: {path: ./absent}"}}}
-- pod.yaml --
`+fmt.Sprintf(pod, "web"), "URL", server.URL+"/org/repo"))
		in := read(t, source.Options{}, ".")
		if len(in.Errors) != 1 || !strings.Contains(in.Errors[0].Message, cause) {
			t.Errorf("%s gives %v", lines, in.Errors)
		}
	}
}

func TestChartsWithoutHelm(t *testing.T) {
	enter(t, "-- a/Chart.yaml --\nname: a\n-- a/templates/x.yaml --\n{{ . }}\n-- b/Chart.yaml --\nname: b\n-- pod.yaml --\n"+fmt.Sprintf(pod, "web"))
	t.Setenv("PATH", "")
	if in := read(t, source.Options{}, "."); len(in.Workloads) != 1 || len(in.Errors) != 1 || !strings.Contains(in.Errors[0].Hint, "install Helm") {
		t.Errorf("got %v, %v", names(in), in.Errors)
	}
}

func TestPipedHelmOutput(t *testing.T) {
	enter(t, `-- deploy/chart/Chart.yaml --
name: web
-- deploy/chart/templates/pod.yaml --
{{- if .Values.enabled }}
kind: Pod
spec:
  containers:
  - name: proxy
    livenessProbe:
      tcpSocket: {port: 1}
  {{- /* the app */}}
  - name: {{ .Chart.Name }}
    livenessProbe:
      {{- toYaml .Values.probe | nindent 6 }}
{{- end }}
`)
	const rendered = `---
# Source: %s/templates/pod.yaml
kind: Pod
spec:
  containers:
  - name: proxy
    livenessProbe:
      tcpSocket: {port: 1}
  - name: web
    livenessProbe:
      tcpSocket: {port: 2}
`
	in := source.Read(t.Context(), []string{"-"}, strings.NewReader(fmt.Sprintf(rendered+rendered, "web", "elsewhere")), source.Options{})
	for i, want := range []string{"deploy/chart/templates/pod.yaml:10:5", "elsewhere/templates/pod.yaml"} {
		if got := in.Workloads[i].Position(field(1, "livenessProbe tcpSocket")); got.String() != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestDockersFilesPointToInit(t *testing.T) {
	enter(t, "-- compose.yaml --\nservices:\n  web: {build: .}\n-- app/Dockerfile --\nFROM scratch\n-- pod.yaml --\n"+fmt.Sprintf(pod, "web"))
	for path, want := range map[string]string{
		"compose.yaml": "sonde init compose.yaml --service web", "app/Dockerfile": "sonde init --image", "app": "sonde init --image",
	} {
		if in := read(t, source.Options{}, path); len(in.Notes) != 1 || !strings.Contains(in.Notes[0], want) || len(in.Errors) > 0 {
			t.Errorf("%s gives %q, %v", path, in.Notes, in.Errors)
		}
	}
	if in := read(t, source.Options{}, "."); len(in.Notes)+len(in.Errors) > 0 {
		t.Errorf("beside a manifest: %q, %v", in.Notes, in.Errors)
	}
}
