// Package drill rehearses what probes are for: a cold start, load, a hang, the
// outage of a dependency, and shutdown.
//
// A drill measures the real app, polling faster than the manifest's periods, and
// then applies the kubelet's arithmetic at its worst phase.
package drill

import (
	"slices"
	"time"

	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/probe"
)

// A Name is a drill.
type Name string

// The drills.
const (
	Start    Name = "start"
	Latency  Name = "latency"
	Hang     Name = "hang"
	Outage   Name = "outage"
	Shutdown Name = "shutdown"
)

// Names returns the drills in the order in which they run.
func Names() []Name { return []Name{Start, Latency, Hang, Outage, Shutdown} }

// An Outcome is the verdict of a drill.
type Outcome string

// The outcomes.
const (
	Pass    Outcome = "pass"
	Fail    Outcome = "fail"
	Skipped Outcome = "skipped"
)

// A Result is one drill's verdict on one container. Its texts can hold what the
// app chose to say.
type Result struct {
	Drill     Name
	Container string
	Outcome   Outcome
	// Blocked is true for a skipped drill that applies, and could not be judged.
	Blocked bool
	Message string
	// Measured is what was seen, and Computed is what the kubelet would make of it.
	Measured, Computed string
	Hints              []string
	// Output holds the last lines of the app or the command that went wrong.
	Output []string
	// Measurements has counts, and times under keys that end in "Seconds".
	Measurements map[string]float64
	// LowerBound is true if the times were taken without the container's limits.
	LowerBound bool
	Suggestion *fix.Suggestion
	Timeline   Timeline
	// Took is how long the drill ran, for all containers together.
	Took time.Duration

	onlyLate bool // the start failed for nothing but a probe that outlasts its timeout
}

// Unsettled reports whether the drill is worth running again after a fix.
func (r *Result) Unsettled() bool { return r.Outcome == Fail || r.Blocked || r.Suggestion != nil }

func (r *Result) pass(message string) { r.Outcome, r.Blocked, r.Message = Pass, false, message }
func (r *Result) fail(message string) { r.Outcome, r.Blocked, r.Message = Fail, false, message }
func (r *Result) skip(reason string)  { r.Outcome, r.Blocked, r.Message = Skipped, false, reason }
func (r *Result) block(reason string) { r.Outcome, r.Blocked, r.Message = Skipped, true, reason }

func (r *Result) hint(hint string) {
	if hint != "" && !slices.Contains(r.Hints, hint) {
		r.Hints = append(r.Hints, hint)
	}
}

func (r *Result) time(key string, d time.Duration) {
	r.Measurements[key+"Seconds"] = float64(d.Microseconds()) / 1e6
}

// A Timeline is what a drill saw. Times count from its beginning.
type Timeline struct {
	Lanes []Lane
	Marks []Mark
	Bands []Band
}

// A Lane is a series of attempts by one probe.
type Lane struct {
	Label string
	// Timeout is set where the time that each attempt took is the point.
	Timeout  time.Duration
	Attempts []Attempt
}

// An Attempt is one run of a probe.
type Attempt struct {
	At, Elapsed time.Duration
	Outcome     probe.Outcome
	// Message is empty for one that passed.
	Message string
}

// A Mark is a moment, such as a signal.
type Mark struct {
	At    time.Duration
	Label string
	// Computed is true for what the kubelet would do, and false for what happened.
	Computed bool
}

// A Band is a stretch of time, such as an outage.
type Band struct {
	From, To time.Duration
	Label    string
}
