// Package probe makes one attempt at a Kubernetes probe, and judges it as the
// kubelet does: HTTP, HTTPS, h2c, TCP, gRPC and exec.
//
// Verdicts and messages are the kubelet's, quirks included. Schedules and
// thresholds are in package health. This package imports nothing from k8s.io.
package probe

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// KubernetesVersion is the release whose kubelet this package follows.
const KubernetesVersion = "1.37"

// UserAgent is what HTTP and gRPC probes call themselves by default.
const UserAgent = "kube-probe/" + KubernetesVersion

// maxOutput is how much of a response body or of a command's output is kept.
const maxOutput = 10 << 10

// ErrLocal marks trouble on the prober's side, such as running out of file
// descriptors. Such an attempt says nothing about the target, so it is an
// [Error] and never a [Failure]. A [DialFunc] may wrap it to the same effect.
var ErrLocal = errors.New("sonde's own error, not the target's")

// A Prober makes attempts against one target. The probers of this package are
// safe for concurrent use, and must not be changed after their first attempt.
type Prober interface {
	// Probe makes one attempt, which may take up to timeout; 0 means no limit.
	// If ctx ends first, the outcome is Error.
	Probe(ctx context.Context, timeout time.Duration) Result
}

// Func turns a function into a [Prober].
type Func func(ctx context.Context, timeout time.Duration) Result

// Probe calls f.
func (f Func) Probe(ctx context.Context, timeout time.Duration) Result { return f(ctx, timeout) }

// Outcome is the verdict on one attempt.
type Outcome uint8

const (
	// Error means that there is no verdict: the kubelet retries, and then discards
	// the result. It is the zero value, so that an empty Result never passes.
	Error Outcome = iota
	// Failure counts towards the failure threshold.
	Failure
	// Warning passes, and the kubelet reports it: a redirect was not followed.
	Warning
	// Success passes.
	Success
)

var outcomeNames = [...]string{Error: "error", Failure: "failure", Warning: "warning", Success: "success"}

// Passed reports whether the kubelet counts o as a success.
func (o Outcome) Passed() bool { return o == Success || o == Warning }

// String returns "success", "warning", "failure" or "error".
func (o Outcome) String() string {
	if int(o) >= len(outcomeNames) {
		return fmt.Sprintf("outcome %d", uint8(o))
	}
	return outcomeNames[o]
}

// MarshalText writes o as String does.
func (o Outcome) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (o *Outcome) UnmarshalText(text []byte) error {
	for i, name := range outcomeNames {
		if name == string(text) {
			*o = Outcome(i)
			return nil
		}
	}
	return fmt.Errorf("unknown probe outcome %q", text)
}

// Result is what one attempt found.
type Result struct {
	Outcome Outcome
	// Message is the kubelet's output for the attempt, or its error. It can
	// hold up to 10 KiB of text that the target chose.
	Message string
	// Err is the cause behind Message, where there is one to inspect. A timeout
	// matches context.DeadlineExceeded.
	Err error
	// Code is the final HTTP status, or a command's exit code; else 0.
	Code int
	// Redirects lists each Location that the target sent, followed or not.
	Redirects []string
	// Truncated reports that the output reached the kubelet's cap of 10 KiB.
	Truncated bool
	// Elapsed is how long the attempt took.
	Elapsed time.Duration
	// Phases splits Elapsed, for network probes.
	Phases Phases
}

// Phases is the time spent in each step of an attempt, summed over redirects.
type Phases struct {
	Connect, TLS, FirstByte, Body time.Duration
}

func failed(err error) Result  { return Result{Outcome: Failure, Message: err.Error(), Err: err} }
func errored(err error) Result { return Result{Outcome: Error, Message: err.Error(), Err: err} }

// unreached is the result of a network attempt that got no answer.
func unreached(ctx context.Context, err error) Result {
	switch {
	case ctx.Err() != nil:
		return errored(ctx.Err())
	case errors.Is(err, ErrLocal):
		return errored(err)
	}
	return failed(err)
}

// withTimeout is context.WithTimeout, where 0 means no limit.
func withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	if timeout <= 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, timeout)
}
