// Package drill tests what probes are for: a cold start, load, a hang, the outage
// of a dependency, shutdown and a rollout.
//
// A verdict rests on a run of [pod.Runner], with the manifest's probes at their own
// periods and under traffic. Fast polling only measures how long a start takes, in
// starts of its own. Arithmetic only extends what was seen: to the worst phase of
// the kubelet's timers, and to the rest of a long threshold.
package drill

import (
	"fmt"
	"slices"
	"strings"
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
	Rollout  Name = "rollout"
)

// Names returns the drills in the order in which they are reported.
func Names() []Name { return []Name{Start, Latency, Hang, Outage, Shutdown, Rollout} }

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
	// LivenessFailed is true if a liveness attempt failed in an outage, even if that had no effect.
	LivenessFailed bool
	Suggestion     *fix.Suggestion
	Timeline       Timeline
	// Took is how long the drill ran, for all containers together.
	Took time.Duration
}

func newResult(drill Name, container string) *Result {
	return &Result{Drill: drill, Container: container, Measurements: map[string]float64{}}
}

// replaceWith leaves Drill and Container alone, by which other goroutines find r.
func (r *Result) replaceWith(other *Result) {
	r.Outcome, r.Blocked, r.Message, r.Measured, r.Computed = other.Outcome, other.Blocked, other.Message, other.Measured, other.Computed
	r.Hints, r.Output, r.Measurements, r.LowerBound = other.Hints, other.Output, other.Measurements, other.LowerBound
	r.LivenessFailed, r.Suggestion, r.Timeline = other.LivenessFailed, other.Suggestion, other.Timeline
}

// Unsettled reports whether the drill is worth running again after a fix.
func (r *Result) Unsettled() bool { return r.Outcome == Fail || r.Blocked || r.Suggestion != nil }

func (r *Result) pass(format string, args ...any)  { r.conclude(Pass, false, format, args) }
func (r *Result) fail(format string, args ...any)  { r.conclude(Fail, false, format, args) }
func (r *Result) skip(format string, args ...any)  { r.conclude(Skipped, false, format, args) }
func (r *Result) block(format string, args ...any) { r.conclude(Skipped, true, format, args) }

func (r *Result) conclude(outcome Outcome, blocked bool, format string, args []any) {
	r.Outcome, r.Blocked, r.Message = outcome, blocked, fmt.Sprintf(format, args...)
}

// addFailure fails the result, and keeps the message of an earlier failure.
func (r *Result) addFailure(format string, args ...any) {
	if r.Outcome == Fail {
		format, args = "%s; "+format, append([]any{r.Message}, args...)
	}
	r.fail(format, args...)
}

func (r *Result) addMeasured(format string, args ...any) {
	r.Measured = strings.TrimPrefix(r.Measured+"; "+fmt.Sprintf(format, args...), "; ")
}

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

// A Lane is a series of attempts by one probe, or of requests.
type Lane struct {
	Label string
	// Timeout is set where the time that each attempt took is the point.
	Timeout  time.Duration
	Attempts []Attempt
}

// An Attempt is one run of a probe, or one request.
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
