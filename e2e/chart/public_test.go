//go:build e2e

package chart_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/manifest"
)

// TestPublicCharts gives the figures in docs/fix.md. It tries four fixes on a
// copy of each chart in the path list SONDE_CHARTS, and checks each edit with
// runs of helm of its own.
//
// The figures are for these charts, with their default values, under Helm 3.19:
//
//   - prometheus-community/helm-charts, cf408a2: alertmanager, alertmanager-snmp-notifier, jiralert,
//     kube-state-metrics, prom-label-proxy, prometheus-adapter, and the blackbox, cloudwatch, conntrack-stats
//     and consul exporters
//   - bitnami/charts, 5165628, with common copied into each charts/: apache, aspnet-core, cadvisor, cassandra,
//     cert-manager, clickhouse, clickhouse-operator, cloudnative-pg, consul, contour
//   - argoproj/argo-helm, af0a931: argo-events, argo-rollouts, argo-workflows, argocd-image-updater
//   - grafana/helm-charts, 7a0ab96: loki-distributed, snyk-exporter
//   - grafana-community/helm-charts, 3386a11: grafana, synthetic-monitoring-agent
//   - codecentric/helm-charts, 57c2f8e: keycloakx, mailhog
//   - kubernetes/ingress-nginx, dbb11b9: ingress-nginx
//   - stefanprodan/podinfo, eec06d1: podinfo
func TestPublicCharts(t *testing.T) {
	charts := filepath.SplitList(os.Getenv("SONDE_CHARTS"))
	if len(charts) == 0 {
		t.Skip("SONDE_CHARTS names no chart")
	}
	counts := map[string]int{}
	for _, original := range charts {
		t.Run(filepath.Base(original), func(t *testing.T) {
			dir := t.TempDir()
			if err := os.CopyFS(dir, os.DirFS(original)); err != nil {
				t.Fatal(err)
			}
			in := read(t, source.Options{}, dir)
			w, c := firstWithLiveness(in)
			if w == nil {
				t.Skip("no container has a liveness probe")
			}
			checker := &checker{t: t, dir: dir, values: content(t, filepath.Join(dir, "values.yaml")), workload: slices.Index(in.Workloads, w)}
			checker.before, checker.again = flatten(t, in.Renderings[0].Chart.Text), flatten(t, checker.render())
			for name, s := range standardFixes(w, c) {
				if err := errors.Join(os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(original))); err != nil {
					t.Fatal(err)
				}
				s.Container = c.Name
				written, err := fix.NewEditor(in).Write(t.Context(), newFix(in, w, s))
				outcome := checker.outcome(written, err)
				t.Logf("%s: %s (%v)", name, outcome, err)
				counts[name+": "+outcome]++
			}
		})
	}
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		t.Log(key, counts[key])
	}
}

func firstWithLiveness(in *source.Input) (*manifest.Workload, *corev1.Container) {
	for _, w := range in.Workloads {
		for i, c := range w.Pod.Spec.Containers {
			if c.LivenessProbe != nil {
				return w, &w.Pod.Spec.Containers[i]
			}
		}
	}
	return nil, nil
}

func standardFixes(w *manifest.Workload, c *corev1.Container) map[string]*fix.Suggestion {
	start, _ := fix.LongerStart(manifest.Checks(c, manifest.Target{}), time.Hour)
	return map[string]*fix.Suggestion{
		"start":   start,
		"timeout": {Changes: []fix.Change{{Probe: health.Liveness, Field: fix.Timeout, To: c.LivenessProbe.TimeoutSeconds + 2}}},
		"sleep":   {PreStopSleep: 5},
		"grace":   {PodGrace: int32(*w.Pod.Spec.TerminationGracePeriodSeconds) + 15},
	}
}

// A checker judges edits to one chart without the search's own comparisons.
type checker struct {
	t             *testing.T
	dir, values   string
	workload      int
	before, again map[string]string
}

func (c *checker) render() []byte { return []byte(run(c.t, "helm", "template", "--skip-tests", c.dir)) }

var fixedField = regexp.MustCompile(`/(startupProbe|livenessProbe|lifecycle|terminationGracePeriodSeconds)\b`)

// outcome fails the test if the edit is wrong.
func (c *checker) outcome(written fix.Written, refusal error) string {
	name := filepath.Join(c.dir, "values.yaml")
	edited := content(c.t, name)
	if refusal != nil {
		if edited != c.values {
			c.t.Error("a refused fix changed the values")
		}
		return "refused"
	}
	for line := range strings.Lines(c.values) {
		if _, comment, ok := strings.Cut(line, "# "); ok && !strings.Contains(edited, comment) {
			c.t.Errorf("the comment %q is lost", comment)
		}
	}
	rendered := c.render()
	w := manifest.Parse("rendered", rendered).Workloads[c.workload]
	if len(w.Problems) > 0 || !equality.Semantic.DeepEqual(w.Pod.Spec, written.Spec.Pod.Spec) {
		c.t.Errorf("the pod is not the fixed one: %v", w.Problems)
	}
	after := flatten(c.t, rendered)
	for _, key := range slices.Concat(slices.Collect(maps.Keys(after)), slices.Collect(maps.Keys(c.before))) {
		inFix := strings.HasPrefix(key, fmt.Sprint(w.Document, "/")) && fixedField.MatchString(key)
		if after[key] != c.before[key] && c.before[key] == c.again[key] && !inFix {
			c.t.Errorf("%s changed too", key)
		}
	}
	outcome := "exact"
	if written.Note != "" {
		outcome = "equivalent"
	}
	if !slices.Equal(written.Files, []string{name}) {
		outcome += ", with a template"
	}
	return outcome
}

// flatten returns each scalar of Helm's output by its path, which starts with the document's index.
func flatten(t *testing.T, rendered []byte) map[string]string {
	t.Helper()
	scalars := map[string]string{}
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, below := range value {
				walk(path+"/"+key, below)
			}
		case []any:
			for i, item := range value {
				walk(fmt.Sprint(path, "/", i), item)
			}
		case nil:
		default:
			scalars[path] = fmt.Sprintf("%#v", value)
		}
	}
	for i, text := range regexp.MustCompile(`(?m)^---\s*?\n`).Split(string(rendered), -1)[1:] {
		var document any
		if err := yaml.Unmarshal([]byte(text), &document); err != nil {
			t.Fatal(err)
		}
		walk(fmt.Sprint(i), document)
	}
	return scalars
}
