// Package health runs probes on the kubelet's schedule.
//
// A [Monitor] holds one container's startup, liveness and readiness workers.
// [Plan.Forecast] says what their settings mean in seconds. [AllOf] puts several
// probers behind one readiness endpoint. This package imports nothing from k8s.io.
package health

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sonde/sonde/probe"
)

// Kind says what a probe decides. The zero value is no probe.
type Kind uint8

const (
	// Startup holds the other two off until it passes, and kills if it fails.
	Startup Kind = iota + 1
	// Liveness kills the container if it fails.
	Liveness
	// Readiness decides whether the container gets traffic, and never kills.
	Readiness
)

// Kinds returns the three kinds, in the order in which they come into play.
func Kinds() [3]Kind { return [3]Kind{Startup, Liveness, Readiness} }

// String returns "startup", "liveness" or "readiness".
func (k Kind) String() string {
	if k > Readiness {
		return fmt.Sprintf("kind %d", uint8(k))
	}
	return [...]string{"", "startup", "liveness", "readiness"}[k]
}

// Title returns the name as the kubelet's events and metrics spell it.
func (k Kind) Title() string {
	if k > Readiness {
		return fmt.Sprintf("Kind %d", uint8(k))
	}
	return [...]string{"", "Startup", "Liveness", "Readiness"}[k]
}

// MarshalText writes k as String does.
func (k Kind) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (k *Kind) UnmarshalText(text []byte) error {
	for _, kind := range Kinds() {
		if kind.String() == string(text) {
			*k = kind
			return nil
		}
	}
	return fmt.Errorf("unknown kind of probe %q", text)
}

// A Check is a prober and its schedule. Zero values mean the API server's defaults.
type Check struct {
	Prober probe.Prober
	// InitialDelay counts from each start of the container, for every kind.
	InitialDelay time.Duration
	// Period is the time between attempts; 0 means 10 s.
	Period time.Duration
	// Timeout limits each attempt; 0 means 1 s.
	Timeout time.Duration
	// SuccessThreshold is the passes in a row that flip the verdict; 0 means 1.
	SuccessThreshold int
	// FailureThreshold is the failures in a row that flip the verdict; 0 means 3.
	FailureThreshold int
}

// WithDefaults returns c with the defaults in place of values below 1.
func (c Check) WithDefaults() Check {
	c.InitialDelay = max(c.InitialDelay, 0)
	c.Period = cmp.Or(max(c.Period, 0), 10*time.Second)
	c.Timeout = cmp.Or(max(c.Timeout, 0), time.Second)
	c.SuccessThreshold = cmp.Or(max(c.SuccessThreshold, 0), 1)
	c.FailureThreshold = cmp.Or(max(c.FailureThreshold, 0), 3)
	return c
}

// Checks are one container's probes. Each may be nil.
type Checks struct {
	Startup, Liveness, Readiness *Check
}

// Get returns the check of that kind, or nil.
func (c Checks) Get(kind Kind) *Check {
	if kind > Readiness {
		return nil
	}
	return [...]*Check{nil, c.Startup, c.Liveness, c.Readiness}[kind]
}

// maxTries bounds the attempts of one run.
const maxTries = 3

// run retries an error at once, and never a failure, as runProbeWithRetries in
// pkg/kubelet/prober does.
func run(ctx context.Context, c Check) Attempt {
	began := time.Now()
	result := c.Prober.Probe(ctx, c.Timeout)
	for try := 1; try < maxTries && result.Outcome == probe.Error && ctx.Err() == nil; try++ {
		result = c.Prober.Probe(ctx, c.Timeout)
	}
	return Attempt{Result: result, Began: began, Elapsed: time.Since(began)}
}
