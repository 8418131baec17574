//go:build e2e

package chart_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sonde/sonde/internal/source"
)

const (
	timed = `    livenessProbe:
      tcpSocket: {port: 80}
      periodSeconds: {{ .Values.probe.periodSeconds }}
`
	timedValues = "probe:\n  periodSeconds: 1\n"
)

// periods lists each workload with its probe's period, and the place that set it.
func periods(in *source.Input) string {
	var all []string
	for _, w := range in.Workloads {
		all = append(all, fmt.Sprintf("%s/%s %d %s", w.Namespace, w.Name,
			w.Pod.Spec.Containers[0].LivenessProbe.PeriodSeconds,
			w.Position(container.Key("livenessProbe", "periodSeconds"))))
	}
	slices.Sort(all)
	return strings.Join(all, "\n")
}

const deployers = `
-- flux/base/kustomization.yaml --
resources: [release.yaml]
-- flux/base/release.yaml --
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: flux}
spec:
  chart: {spec: {chart: ./web, sourceRef: {kind: GitRepository, name: own}}}
  valuesFrom: [{kind: ConfigMap, name: values, optional: true}]
-- flux/from/kustomization.yaml --
namespace: from
resources: [../base]
generatorOptions: {disableNameSuffixHash: true}
configMapGenerator: [{name: values, files: [values.yaml]}]
-- flux/from/values.yaml --
probe: {periodSeconds: 2}
-- flux/none/kustomization.yaml --
namespace: none
resources: [../base]
-- flux/patch/kustomization.yaml --
namespace: patch
resources: [../base]
patches:
- target: {kind: HelmRelease}
  patch: |
    - op: add
      path: /spec/values
      value:
        probe:
          periodSeconds: 3
-- flux/post.yaml --
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: post}
spec:
  chart: {spec: {chart: ./web, sourceRef: {kind: GitRepository, name: own}}}
  postRenderers:
  - kustomize:
      patches:
      - target: {kind: Pod}
        patch: |
          - op: replace
            path: /spec/containers/0/livenessProbe/periodSeconds
            value: 4
-- argo.yaml --
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: argo}
spec:
  destination: {namespace: argo}
  sources:
  - {repoURL: own, ref: values}
  - path: web
    helm: {releaseName: file, valueFiles: [$values/argo-values.yaml]}
  - path: web
    helm:
      releaseName: text
      values: |
        probe:
          periodSeconds: 6
  - path: web
    helm:
      releaseName: parameter
      valuesObject: {probe: {periodSeconds: 1}}
      parameters: [{name: probe.periodSeconds, value: "7"}]
-- argo-values.yaml --
probe: {periodSeconds: 5}
-- apps/Chart.yaml --
{apiVersion: v2, name: apps, version: 1.0.0}
-- apps/values-prod.yaml --
apps:
- {name: one, values: {probe: {periodSeconds: 8}}}
- {name: two, values: {probe: {periodSeconds: 8}}}
-- apps/templates/apps.yaml --
{{- range .Values.apps }}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: {{ .name }}}
spec:
  source:
    path: web
    helm:
      values: | {{- toYaml .values | nindent 8 }}
{{- end }}
-- helmfile.yaml --
releases:
- {name: helmfile, namespace: h, chart: ./web, values: [{probe: {periodSeconds: 9}}]}
- {name: off, chart: ./web, installed: false}
`

func TestAChartIsJudgedAsItIsDeployed(t *testing.T) {
	eachHelm(t, func(t *testing.T) {
		enter(t, chart("web", timed, timedValues)+deployers)
		const want = `argo/file-web 5 argo-values.yaml:1:9
argo/parameter-web 7 argo.yaml:20:48
argo/text-web 6 argo.yaml:15:11
default/one-web 8 apps/values-prod.yaml:2:32
default/post-web 4 flux/post.yaml:13:13
default/two-web 8 apps/values-prod.yaml:3:32
from/flux-web 2 flux/from/values.yaml:1:9
h/helmfile-web 9 helmfile.yaml:2:66
none/flux-web 1 web/values.yaml:2:3
patch/flux-web 3 flux/patch/kustomization.yaml:10:11`
		if got := periods(read(t, source.Options{Variants: true}, ".")); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	})
}

func TestDependenciesAndRemoteCharts(t *testing.T) {
	eachHelm(t, func(t *testing.T) {
		var requests atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			http.FileServer(http.Dir("repository")).ServeHTTP(w, r)
		}))
		defer server.Close()
		for _, name := range []string{"HOME", "XDG_CACHE_HOME"} {
			t.Setenv(name, t.TempDir())
		}
		enter(t, chart("db", timed, timedValues)+chart("in/near", timed, timedValues)+strings.ReplaceAll(`
-- in/shop/Chart.yaml --
apiVersion: v2
name: shop
version: 1.0.0
dependencies:
- {name: near, version: 1.x, repository: file://../near}
- {name: db, alias: store, version: ^1.0, repository: SERVER, condition: store.enabled}
-- in/shop/values.yaml --
store: {enabled: false}
-- in/shop/ci/store-values.yaml --
store: {enabled: true, probe: {periodSeconds: 2}}
-- in/db.yaml --
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: remote}
spec: {source: {repoURL: SERVER, chart: db, targetRevision: 1.0.0}}
`, "SERVER", "'"+server.URL+"'"))
		run(t, "helm", "package", "db", "--destination", "repository")
		run(t, "helm", "repo", "index", "repository")

		const near = "default/release-name-near 1 in/near/values.yaml:2:3\n"
		in := source.Read(t.Context(), []string{"in"}, nil, source.Options{Variants: true})
		if got := periods(in) + "\n"; got != near+near ||
			len(in.Unjudged) != 2 || len(in.Judged) != 1 || requests.Load() > 0 {
			t.Errorf("without fetching, after %d requests: %v\n%s", requests.Load(), in.Errors, got)
		}
		got := periods(read(t, source.Options{Variants: true, Fetch: true}, "in"))
		want := near + near + "default/release-name-store 2 in/shop/ci/store-values.yaml:1:32\n" +
			"default/remote-db 1 in/db.yaml:3:12"
		if got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
		if entries, _ := os.ReadDir("in/shop"); len(entries) != 3 {
			t.Errorf("the chart's folder now has %v", entries)
		}
	})
}

func TestACycleOfDependenciesIsRefused(t *testing.T) {
	enter(t, `
-- a/Chart.yaml --
{name: a, dependencies: [{name: b, repository: file://../b}]}
-- b/Chart.yaml --
{name: b, dependencies: [{name: a, repository: file://../a}]}
`)
	in := source.Read(t.Context(), []string{"a"}, nil, source.Options{})
	if !strings.Contains(fmt.Sprint(in.Errors), "cycle") {
		t.Error(in.Errors)
	}
}
