package record

import (
	"slices"
	"time"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/probe"
)

// An Attempt is one run of a probe. The zero value is no attempt.
type Attempt struct {
	Probe   drill.ProbeID
	Began   time.Time
	Elapsed time.Duration
	Outcome probe.Outcome
	Fault   Fault `json:",omitzero"`
	// Code is the HTTP status, or a command's exit code.
	Code int `json:",omitzero"`
	// Message has the kubelet's words for an attempt that did not pass.
	Message string `json:",omitzero"`
}

// A Fault is a way in which an attempt got no answer.
type Fault string

// The faults.
const (
	Refused    Fault = "refused"
	TimedOut   Fault = "timed out"
	OutputHeld Fault = "output held" // the command has ended, and a child keeps its output open
)

// Passed reports whether the kubelet counts the attempt as a success.
func (a Attempt) Passed() bool { return a.Outcome.Passed() }

// NotPassed is the opposite of Passed.
func (a Attempt) NotPassed() bool { return !a.Passed() }

// Failed reports whether the attempt counts towards the failure threshold.
func (a Attempt) Failed() bool { return a.Outcome == probe.Failure }

// Errored reports whether the kubelet discards the attempt.
func (a Attempt) Errored() bool { return a.Outcome == probe.Error && !a.Began.IsZero() }

// TimedOut reports whether the attempt used up its timeout.
func (a Attempt) TimedOut() bool { return a.Fault == TimedOut || a.Fault == OutputHeld }

// End returns when the attempt ended.
func (a Attempt) End() time.Time { return a.Began.Add(a.Elapsed) }

// Attempts are in the order in which they ended.
type Attempts []Attempt

// Last returns the zero value if there is no attempt.
func (as Attempts) Last() Attempt {
	if len(as) == 0 {
		return Attempt{}
	}
	return as[len(as)-1]
}

// Where returns the attempts for which keep is true.
func (as Attempts) Where(keep func(Attempt) bool) (kept Attempts) {
	for _, a := range as {
		if keep(a) {
			kept = append(kept, a)
		}
	}
	return kept
}

// Any reports whether an attempt matches.
func (as Attempts) Any(matches func(Attempt) bool) bool { return slices.ContainsFunc(as, matches) }

// Of returns the attempts of one probe.
func (as Attempts) Of(id drill.ProbeID) Attempts {
	return as.Where(func(a Attempt) bool { return a.Probe == id })
}

// Since leaves out an attempt that began before t.
func (as Attempts) Since(t time.Time) Attempts {
	return as.Where(func(a Attempt) bool { return !a.Began.Before(t) })
}

// Streak returns the latest attempts that are all alike.
func (as Attempts) Streak(like func(Attempt) bool) Attempts {
	i := len(as)
	for i > 0 && like(as[i-1]) {
		i--
	}
	return as[i:]
}

// Slowest returns the time of the slowest attempt.
func (as Attempts) Slowest() (most time.Duration) {
	for _, a := range as {
		most = max(most, a.Elapsed)
	}
	return most
}

// Slow returns the attempts that took over half of the probe's timeout.
func (as Attempts) Slow(p *drill.Probe) Attempts {
	return as.Where(func(a Attempt) bool { return a.Elapsed > p.Check.Timeout/2 })
}
