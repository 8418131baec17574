//go:build e2e

package chart_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/manifest"
)

var container = manifest.Path{}.Key("containers").Index(0)

func TestPositions(t *testing.T) {
	eachHelm(t, func(t *testing.T) {
		enter(t, chart("web", blocks+`    readinessProbe:
      httpGet:
        path: /readyz
        port: {{ .Values.service.port }}
      periodSeconds: {{ .Values.checkEvery }}
`, "service: {port: 8080}\ncheckEvery: 3\nlivenessProbe:\n  httpGet: {path: /livez, port: 80}\n  periodSeconds: 3\n  timeoutSeconds: 3\n")+`
-- web/values.schema.json --
{"properties": {"checkEvery": {"maximum": 60}}}
-- prod.yaml --
livenessProbe:
  timeoutSeconds: 2
`)
		in := read(t, source.Options{Values: []string{"prod.yaml"}, Release: "shop"}, "web")
		w := in.Workloads[0]
		if w.Name != "shop-web" || w.File != "web/templates/pod.yaml" {
			t.Errorf("the workload is %s in %s", w.Name, w.File)
		}
		for field, want := range map[string]string{
			"":                             "web/templates/pod.yaml:6:5",
			"livenessProbe.periodSeconds":  "web/values.yaml:5:3",
			"livenessProbe.httpGet.path":   "web/values.yaml:4:13",
			"livenessProbe.timeoutSeconds": "prod.yaml:2:3",
			"livenessProbe":                "prod.yaml:1:1",
			"readinessProbe":               "web/templates/pod.yaml:13:5",
			"readinessProbe.httpGet":       "web/templates/pod.yaml:14:7",
			"readinessProbe.httpGet.path":  "web/templates/pod.yaml:15:9",
			"readinessProbe.httpGet.port":  "web/values.yaml:1:11",
			"readinessProbe.periodSeconds": "web/values.yaml:2:1",
		} {
			if got := w.Position(container.Key(strings.FieldsFunc(field, func(r rune) bool { return r == '.' })...)); got.String() != want {
				t.Errorf("%q is at %s, want %s", field, got, want)
			}
		}
		if _, line := in.Excerpt(manifest.Position{File: "prod.yaml", Line: 2, Column: 3}, 80); line != "timeoutSeconds: 2" {
			t.Errorf("the excerpt is %q", line)
		}
	})
}

func TestARepository(t *testing.T) {
	schemas := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a schema was fetched") }))
	defer schemas.Close()
	eachHelm(t, func(t *testing.T) {
		enter(t, chart("a", fixedLiveness, "")+chart("b", fixedLiveness, "")+chart("needy", `    args: [{{ required "set token" .Values.token }}]`+"\n", "")+`
-- a/templates/service.yaml --
{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {selector: {app: web}}}
-- a/templates/tests/test.yaml --
{apiVersion: v1, kind: Pod, metadata: {name: t, annotations: {helm.sh/hook: test}}, spec: {containers: [{name: t, image: t}]}}
-- b/values.schema.json --
{"$ref": "`+schemas.URL+`/schema.json"}
-- library/Chart.yaml --
{apiVersion: v2, name: library, version: 1.0.0, type: library}
-- parent/Chart.yaml --
{apiVersion: v2, name: parent, version: 1.0.0, dependencies: [{name: db, version: 1.0.0, repository: "file://../db"}]}
`)
		in := source.Read(t.Context(), []string{"."}, nil, source.Options{})
		if len(in.Workloads) != 2 || len(in.Scope(in.Workloads[0]).Services) != 1 || len(in.Scope(in.Workloads[1]).Services) != 0 {
			t.Fatalf("want the pods of a and b, and a Service for a alone; got %v, %v", in.Workloads, in.Errors)
		}
		if len(in.Errors) != 2 || !strings.Contains(in.Errors[0].Error(), "set token") ||
			in.Errors[1].Error() != "parent: the chart's dependencies are missing: db" || !strings.Contains(in.Errors[1].Hint, "helm dependency update parent") {
			t.Errorf("the errors are %v", in.Errors)
		}
	})
}

func TestABrokenValuesFileIsReportedOnceByLine(t *testing.T) {
	eachHelm(t, func(t *testing.T) {
		enter(t, chart("a", blocks, "")+chart("b", blocks, "")+"-- prod.yaml --\nlivenessProbe:\n\ttimeoutSeconds: 2\n")
		in := source.Read(t.Context(), []string{"a", "b"}, nil, source.Options{Values: []string{"prod.yaml"}})
		if len(in.Errors) != 1 || in.Errors[0].Error() != "prod.yaml:2:1: not valid YAML: a tab in the indentation" {
			t.Errorf("the errors are %v", in.Errors)
		}
	})
}

func TestPackagedCharts(t *testing.T) {
	eachHelm(t, func(t *testing.T) {
		enter(t, chart("db", blocks, liveness)+`
-- shop/Chart.yaml --
apiVersion: v2
name: shop
version: 1.0.0
dependencies:
- {name: db, version: 1.0.0, alias: orders}
`)
		run(t, "helm", "package", "db", "--destination", "shop/charts")
		probe := container.Key("livenessProbe")
		if got := read(t, source.Options{}, "shop/charts/db-1.0.0.tgz").Workloads[0].Position(probe); got.String() != "shop/charts/db-1.0.0.tgz/values.yaml:1:1" {
			t.Errorf("in the package, the probe is at %s", got)
		}
		in := read(t, source.Options{}, "shop")
		if got := in.Workloads[0].Position(probe); got.String() != "shop/Chart.yaml:5:3" {
			t.Errorf("as a dependency, the probe is at %s", got)
		}
		if _, err := write(t, in, timeout); err != nil || content(t, "shop/values.yaml") != "orders:\n  livenessProbe:\n    timeoutSeconds: 4\n" {
			t.Errorf("%v\n%s", err, content(t, "shop/values.yaml"))
		}
	})
}
