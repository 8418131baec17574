package metrics

import (
	"maps"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/probe"
)

func TestPrometheusReadsTheKubeletsMetrics(t *testing.T) {
	var probes Probes
	labels := Labels{Kind: health.Liveness, Container: "a\"b\\c\nd", Pod: "web", Namespace: "shop", UID: "42"}
	probes.Observe(labels, probe.Success, 20*time.Millisecond)
	probes.Observe(labels, probe.Warning, 2*time.Second)
	probes.Observe(labels, probe.Failure, time.Second)
	probes.Observe(labels, probe.Error, time.Second)
	probes.Observe(Labels{Kind: health.Startup}, probe.Error, time.Second)

	reply := httptest.NewRecorder()
	probes.ServeHTTP(reply, nil)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(reply.Body)
	if err != nil {
		t.Fatal(err)
	}

	counts := map[string]float64{}
	for _, m := range families["prober_probe_total"].GetMetric() {
		got := map[string]string{}
		for _, pair := range m.GetLabel() {
			got[pair.GetName()] = pair.GetValue()
		}
		counts[got["result"]] = m.GetCounter().GetValue()
		delete(got, "result")
		want := map[string]string{"container": labels.Container, "pod": "web", "namespace": "shop", "pod_uid": "42", "probe_type": "Liveness"}
		if !maps.Equal(got, want) {
			t.Errorf("labels %v, want %v", got, want)
		}
	}
	if want := map[string]float64{"successful": 2, "failed": 1}; !maps.Equal(counts, want) {
		t.Errorf("counts %v, want %v", counts, want)
	}

	histograms := families["prober_probe_duration_seconds"].GetMetric()
	if len(histograms) != 1 {
		t.Fatalf("%d histograms, want 1", len(histograms))
	}
	h := histograms[0].GetHistogram()
	if h.GetSampleCount() != 2 || h.GetSampleSum() != 2.02 {
		t.Errorf("count %d and sum %v, want only the 2 passes, in 2.02 s", h.GetSampleCount(), h.GetSampleSum())
	}
	for _, b := range h.GetBucket() {
		if want, ok := map[float64]uint64{.01: 0, .025: 1, 1: 1, 2.5: 2}[b.GetUpperBound()]; ok && b.GetCumulativeCount() != want {
			t.Errorf("bucket %v holds %d, want %d", b.GetUpperBound(), b.GetCumulativeCount(), want)
		}
	}
}
