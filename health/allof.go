package health

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sonde/sonde/probe"
)

// A Member is one named part of an [AllOf].
type Member struct {
	Name   string
	Prober probe.Prober
	// Timeout limits the member's attempt; 0 means 1 s.
	Timeout time.Duration
}

// AllOf is a readiness check that passes only if every member does. It is a
// [probe.Prober] and an [http.Handler]. Each call makes one attempt at every
// member, all at once; nothing is cached or retried.
type AllOf []Member

// Probe returns the result of the first member that does not pass, with its
// name before the message, or else a success.
func (a AllOf) Probe(ctx context.Context, timeout time.Duration) probe.Result {
	began := time.Now()
	result := probe.Result{Outcome: probe.Success}
	for i, r := range a.probeEach(ctx, timeout) {
		if !r.Outcome.Passed() {
			result, result.Message = r, a[i].Name+": "+r.Message
			break
		}
	}
	result.Elapsed = time.Since(began)
	return result
}

// ServeHTTP answers 200, or 503 with the name of the first member that does not
// pass. With ?verbose it lists every member, as the API server's /readyz does.
// It never repeats what a member said, which the caller may have no right to read.
func (a AllOf) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	status, verdict := http.StatusOK, "ok"
	var body strings.Builder
	for i, result := range a.probeEach(r.Context(), 0) {
		line := fmt.Sprintf("[+]%s ok\n", a[i].Name)
		if !result.Outcome.Passed() {
			line = fmt.Sprintf("[-]%s failed\n", a[i].Name)
			if status == http.StatusOK {
				status, verdict = http.StatusServiceUnavailable, a[i].Name+" failed"
			}
		}
		if r.URL.Query().Has("verbose") {
			body.WriteString(line)
		}
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body.String()+verdict+"\n")
}

func (a AllOf) probeEach(ctx context.Context, limit time.Duration) []probe.Result {
	results := make([]probe.Result, len(a))
	var wg sync.WaitGroup
	for i, member := range a {
		timeout := cmp.Or(member.Timeout, time.Second)
		if limit > 0 {
			timeout = min(timeout, limit)
		}
		wg.Go(func() { results[i] = member.Prober.Probe(ctx, timeout) })
	}
	wg.Wait()
	return results
}
