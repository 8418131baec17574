// Package metrics keeps the kubelet's two probe metrics, and serves them in
// Prometheus's text format.
//
// The Prometheus client would add megabytes and milliseconds to every start of
// sondelet, which runs once per health check. A test reads this output with
// Prometheus's own parser.
package metrics

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/probe"
)

// buckets are Prometheus's defaults, in seconds.
var buckets = [...]float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10}

// Labels name one probe of one container.
type Labels struct {
	Kind                           health.Kind
	Container, Pod, Namespace, UID string
}

// probeCounts are the metrics of one probe.
type probeCounts struct {
	Labels
	failed, successful uint64
	seconds            float64
	buckets            [len(buckets)]uint64 // cumulative
}

// Probes is an http.Handler for the metrics. The zero value is ready to use.
type Probes struct {
	mu     sync.Mutex
	index  map[Labels]int
	counts []probeCounts
}

// Observe counts one run. As in the kubelet's pkg/kubelet/prober, an error is
// not counted, and only successful runs are timed.
func (p *Probes) Observe(labels Labels, outcome probe.Outcome, elapsed time.Duration) {
	if outcome == probe.Error {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	i, ok := p.index[labels]
	if !ok {
		if p.index == nil {
			p.index = map[Labels]int{}
		}
		i = len(p.counts)
		p.index[labels] = i
		p.counts = append(p.counts, probeCounts{Labels: labels})
	}
	s := &p.counts[i]
	if !outcome.Passed() {
		s.failed++
		return
	}
	s.successful++
	s.seconds += elapsed.Seconds()
	for b, bound := range buckets {
		if elapsed.Seconds() <= bound {
			s.buckets[b]++
		}
	}
}

func (p *Probes) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	p.mu.Lock()
	all := slices.Clone(p.counts)
	p.mu.Unlock()

	var out bytes.Buffer
	out.WriteString("# HELP prober_probe_duration_seconds Time that successful probes took.\n# TYPE prober_probe_duration_seconds histogram\n")
	for _, s := range all {
		s.writeHistogram(&out)
	}
	out.WriteString("# HELP prober_probe_total Probes run, by result.\n# TYPE prober_probe_total counter\n")
	for _, s := range all {
		s.writeCounter(&out, "failed", s.failed)
		s.writeCounter(&out, "successful", s.successful)
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	_, _ = w.Write(out.Bytes())
}

func (s *probeCounts) writeCounter(out *bytes.Buffer, result string, n uint64) {
	if n > 0 {
		fmt.Fprintf(out, "prober_probe_total{%s,pod_uid=%s,probe_type=%q,result=%q} %d\n", s.podLabels(), quote(s.UID), s.Kind.Title(), result, n)
	}
}

func (s *probeCounts) writeHistogram(out *bytes.Buffer) {
	if s.successful == 0 {
		return
	}
	const name = "prober_probe_duration_seconds"
	labels := s.podLabels() + ",probe_type=" + quote(s.Kind.Title())
	for b, bound := range buckets {
		fmt.Fprintf(out, "%s_bucket{%s,le=%q} %d\n", name, labels, strconv.FormatFloat(bound, 'g', -1, 64), s.buckets[b])
	}
	fmt.Fprintf(out, "%s_bucket{%s,le=\"+Inf\"} %d\n", name, labels, s.successful)
	fmt.Fprintf(out, "%s_sum{%s} %g\n%s_count{%s} %d\n", name, labels, s.seconds, name, labels, s.successful)
}

func (s *probeCounts) podLabels() string {
	return "container=" + quote(s.Container) + ",namespace=" + quote(s.Namespace) + ",pod=" + quote(s.Pod)
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func quote(value string) string {
	return `"` + escaper.Replace(strings.ToValidUTF8(value, "\ufffd")) + `"`
}
