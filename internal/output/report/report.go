// Package report shows the results of drills: on a terminal, and as JSON, JUnit and HTML.
package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// A Report is one run of sonde test.
type Report struct {
	// Version is the release of Sonde.
	Version string
	Spec    *podspec.Spec
	// Where says where the app ran.
	Where string
	// Results are those of the manifest as it was given.
	Results []*drill.Result
	// Fix is nil unless --fix had something to do.
	Fix *Fix
}

// A Fix is what came of --fix.
type Fix struct {
	// Refusal says why the file was not changed, or is nil.
	Refusal error
	Patch   fix.Patch
	// Made holds the results whose suggestions were taken.
	Made []*drill.Result
	// Proof holds the latest result of each drill that was run again.
	Proof []*drill.Result
}

// Final returns the results for the manifest as it now stands in its file.
func (r *Report) Final() []*drill.Result {
	if r.Fix == nil || r.Fix.Refusal != nil {
		return r.Results
	}
	return Overlay(r.Results, r.Fix.Proof)
}

// Overlay returns older, with newer results in the place of those of the same
// drill and container, or else at the end.
func Overlay(older, newer []*drill.Result) []*drill.Result {
	all := slices.Clone(older)
	for _, n := range newer {
		if i := slices.IndexFunc(all, func(o *drill.Result) bool { return o.Drill == n.Drill && o.Container == n.Container }); i >= 0 {
			all[i] = n
		} else {
			all = append(all, n)
		}
	}
	return all
}

// Title names the workload.
func (r *Report) Title() string {
	return strings.TrimSpace(r.Spec.Workload.Kind + " " + r.Spec.Workload.Name)
}

func count(results []*drill.Result, outcome drill.Outcome) (n int) {
	for _, r := range results {
		if r.Outcome == outcome {
			n++
		}
	}
	return n
}

// tally writes "1 failed, 3 passed, 1 skipped".
func tally(results []*drill.Result) string {
	var parts []string
	for i, outcome := range []drill.Outcome{drill.Fail, drill.Pass, drill.Skipped} {
		if n := count(results, outcome); n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", [...]string{"failed", "passed", "skipped"}[i]))
		}
	}
	return strings.Join(parts, ", ")
}

// A detail is a labelled line below a verdict.
type detail struct{ Label, Text string }

func details(r *drill.Result) (all []detail) {
	add := func(label, line string) {
		if line != "" {
			all = append(all, detail{label, text.Clean(line)})
		}
	}
	if r.LowerBound && r.Measured != "" {
		add("measured", r.Measured+"; a lower bound")
	} else {
		add("measured", r.Measured)
	}
	add("computed", r.Computed)
	if s := r.Suggestion; s != nil {
		add("fix", s.Summary)
		add("evidence", s.Evidence)
	}
	for _, hint := range r.Hints {
		add("hint", hint)
	}
	return all
}

func outputLines(r *drill.Result) (lines []string) {
	for _, line := range r.Output {
		lines = append(lines, text.Shorten(text.Clean(line), 300))
	}
	return lines
}

// caveat explains "a lower bound", if any result is one.
func (r *Report) caveat() string {
	if !slices.ContainsFunc(r.Results, func(r *drill.Result) bool { return r.LowerBound && r.Measured != "" }) {
		return ""
	}
	for _, c := range podspec.Containers(&r.Spec.Pod.Spec) {
		if limit := c.Resources.Limits.Cpu(); !limit.IsZero() {
			return fmt.Sprintf("Times are lower bounds: the CPU limit of %s was not in force. Run the image to apply it.", limit)
		}
	}
	return "Times are lower bounds: the app ran with no CPU limit, and not on a node."
}
