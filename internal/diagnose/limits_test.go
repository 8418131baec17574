package diagnose_test

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"

	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/puppet"
	"github.com/sonde/sonde/probe"
)

// plainProbeOfTLSServer returns a failed attempt at a server in memory, which each
// connection takes the delay to reach. Call it in a synctest bubble.
func plainProbeOfTLSServer(t *testing.T, delay time.Duration, dials *atomic.Int32) diagnose.Case {
	l := bufconn.Listen(64 << 10)
	t.Cleanup(func() {
		_ = l.Close()
		time.Sleep(time.Minute) // the server closes its connections after a pause
	})
	go func() { _ = puppet.ServeHTTPS(l) }()
	p := aim("http", 8443, func(ctx context.Context, _, _ string) (net.Conn, error) {
		dials.Add(1)
		select {
		case <-time.After(delay):
			return l.DialContext(ctx)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	})
	return diagnose.Case{Prober: p, Result: p.Probe(t.Context(), generous), Timeout: generous}
}

func TestAnExtraRequestGetsHalfASecondPlusTheLatency(t *testing.T) {
	for _, tc := range []struct {
		delay, latency time.Duration
		found          bool
	}{
		{499 * time.Millisecond, 0, true},
		{501 * time.Millisecond, 0, false},
		{2400 * time.Millisecond, 2 * time.Second, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := plainProbeOfTLSServer(t, tc.delay, new(atomic.Int32))
			c.Latency = tc.latency
			began := time.Now()
			f := c.Explain(t.Context())
			if f.Mismatch != tc.found || (f.Class == diagnose.Permanent) != tc.found {
				t.Errorf("%+v: %+v", tc, f)
			}
			if took := time.Since(began); tc.latency == 0 && took > diagnose.Limit {
				t.Errorf("%+v took %v", tc, took)
			}
		})
	}
}

func TestExplainPassivelySendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials atomic.Int32
		c := plainProbeOfTLSServer(t, time.Millisecond, &dials)
		began := time.Now()
		if f := c.ExplainPassively(); !strings.Contains(f.Hint, "400") {
			t.Errorf("%+v", f)
		}
		c.Prober, c.Result = aim("grpc", 8443, c.Prober.(*probe.HTTP).Dial), probe.Result{Outcome: probe.Failure, Err: context.DeadlineExceeded}
		c.ExplainPassively()
		if dials.Load() != 1 || time.Since(began) != 0 {
			t.Errorf("%d connections in %v, want only the probe's own", dials.Load(), time.Since(began))
		}
	})
}
