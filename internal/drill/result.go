package drill

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/probe"
)

// An Outcome is the verdict of a drill.
type Outcome string

// The outcomes.
const (
	Pass     Outcome = "pass"     // it was tried in a way that could have failed
	Fail     Outcome = "fail"     // it was seen to fail, or the manifest proves that it will
	Unjudged Outcome = "unjudged" // it applies, and there is no evidence
	Skipped  Outcome = "skipped"  // it does not apply, or the user switched it off
)

// A Result is one drill's verdict on one container. Its texts can hold what the
// app chose to say.
type Result struct {
	Drill     Name
	Container string
	// Outcome is empty while the records that a verdict needs are not there.
	Outcome Outcome
	Reason  Reason
	Message string
	// Measured is what was seen, and Computed is what the kubelet would make of it.
	Measured, Computed string
	// Answers counts how the requests ended, if there was traffic.
	Answers traffic.Tally
	Hints   []string
	// Settings are the lines of sonde.yaml, below the workload's name, that would get a verdict.
	Settings []string
	// Output holds lines of the app or the command that went wrong.
	Output []string
	// Measurements has counts, and times under keys that end in "Seconds".
	Measurements map[string]float64
	// LowerBound is true if the times were taken without the container's limits.
	LowerBound bool
	// LivenessFailed is true if a liveness attempt failed in an outage, even if that had no effect.
	LivenessFailed bool
	Suggestion     *fix.Suggestion
	Timelines      []Timeline
	// Took is how long the drill ran, for all containers together.
	Took time.Duration
}

// NewResult returns a result that is open.
func NewResult(drill Name, c *Container) *Result {
	return &Result{Drill: drill, Container: c.Name, Measurements: map[string]float64{}}
}

// Open reports whether the result has no outcome yet.
func (r *Result) Open() bool { return r.Outcome == "" }

// Unsettled reports whether the drill is worth running again after a fix.
func (r *Result) Unsettled() bool {
	return r.Outcome == Fail || r.Outcome == Unjudged || r.Suggestion != nil
}

// Conclude sets the outcome, in place of any earlier one.
func (r *Result) Conclude(outcome Outcome, reason Reason, format string, args ...any) {
	r.Outcome, r.Reason, r.Message = outcome, reason, fmt.Sprintf(format, args...)
}

// Fail adds a failure. The reason stays that of the first.
func (r *Result) Fail(reason Reason, format string, args ...any) {
	if r.Outcome == Fail {
		r.Message += "; " + fmt.Sprintf(format, args...)
	} else {
		r.Conclude(Fail, reason, format, args...)
	}
}

// Measure adds to what was seen.
func (r *Result) Measure(format string, args ...any) {
	r.Measured = strings.TrimPrefix(r.Measured+"; "+fmt.Sprintf(format, args...), "; ")
}

// Hint adds the hints that are new and not empty.
func (r *Result) Hint(hints ...string) {
	for _, hint := range hints {
		if hint != "" && !slices.Contains(r.Hints, hint) {
			r.Hints = append(r.Hints, hint)
		}
	}
}

// Hintf adds one hint.
func (r *Result) Hintf(format string, args ...any) { r.Hint(fmt.Sprintf(format, args...)) }

// Time adds a measurement.
func (r *Result) Time(key string, d time.Duration) {
	r.Measurements[key+"Seconds"] = float64(d.Microseconds()) / 1e6
}

// Suggest adds to the result's suggestion.
func (r *Result) Suggest(s *fix.Suggestion) {
	if s.Container = r.Container; r.Suggestion == nil {
		r.Suggestion = s
	} else {
		r.Suggestion.Merge(s)
	}
}

// A Timeline is what one pod of a drill saw. Times count from its beginning.
type Timeline struct {
	// Title is empty if the result has only this timeline.
	Title string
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
