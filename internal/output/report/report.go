// Package report shows the results of drills: on a terminal, and as JSON, JUnit and HTML.
package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// A Suite is one run of sonde test.
type Suite struct {
	// Version is the release of Sonde.
	Version string
	Reports []*Report
}

// Final returns the final results of all workloads.
func (s *Suite) Final() (all []*drill.Result) {
	for _, r := range s.Reports {
		all = append(all, r.Final()...)
	}
	return all
}

// Patches returns the fixes that could not be written, as YAML documents.
func (s *Suite) Patches() string {
	var patches []string
	for _, r := range s.Reports {
		if r.Fix.NeedsPatch() {
			patches = append(patches, r.Fix.Patch.Text)
		}
	}
	return strings.Join(patches, "---\n")
}

func (s *Suite) title() string {
	if len(s.Reports) == 1 {
		return s.Reports[0].Title()
	}
	return text.Count(len(s.Reports), "workload")
}

// A Report is the test of one workload.
type Report struct {
	Spec *podspec.Spec
	// Where says where the app ran.
	Where string
	// Results are those of the manifest as it was given.
	Results []*drill.Result
	// Fix is nil unless --fix had something to do.
	Fix *Fix
}

// A Fix is what came of --fix.
type Fix struct {
	// Files were changed. Note says if they got an equivalent fix.
	Files []string
	Note  string
	// Refusal says why the fix, or a part of it, was not written, or is nil.
	Refusal error
	Patch   fix.Patch
	// Changes has a line for each part of the fix.
	Changes []string
	// Lacking names the overlays and values files of other environments that do not have the fix.
	Lacking []string
	// Proof holds the latest result of each drill that was run again.
	Proof []*drill.Result
}

// templateLines returns the lines that a chart's template needs, if no value reaches the field.
func (f *Fix) templateLines() string {
	if refusal, ok := errors.AsType[*fix.Refusal](f.Refusal); ok && refusal.Template != "" {
		return refusal.Lines
	}
	return ""
}

// NeedsPatch reports whether the user must apply the fix as a patch. It is false for nil.
func (f *Fix) NeedsPatch() bool { return f != nil && f.Refusal != nil && f.templateLines() == "" }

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

// DrillsWith names the drills that have a result with that outcome.
func DrillsWith(results []*drill.Result, outcome drill.Outcome) (names []string) {
	for _, r := range results {
		if r.Outcome == outcome && !slices.Contains(names, string(r.Drill)) {
			names = append(names, string(r.Drill))
		}
	}
	return names
}

// tally writes "1 failed, 3 passed, 1 skipped".
func tally(results []*drill.Result) string {
	var parts []string
	for i, outcome := range []drill.Outcome{drill.Fail, drill.Unjudged, drill.Pass, drill.Skipped} {
		if n := count(results, outcome); n > 0 {
			parts = append(parts, fmt.Sprint(n, " ", [...]string{"failed", "unjudged", "passed", "skipped"}[i]))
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
		add("measured", r.Measured+"; times are lower bounds")
	} else {
		add("measured", r.Measured)
	}
	add("answers", r.Answers.String())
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

// caveat explains "lower bounds", if any result is one.
func (r *Report) caveat() string {
	if !slices.ContainsFunc(r.Results, func(r *drill.Result) bool { return r.LowerBound && r.Measured != "" }) {
		return ""
	}
	for _, c := range podspec.Containers(&r.Spec.Pod.Spec) {
		if limit := c.Resources.Limits.Cpu(); !limit.IsZero() {
			return fmt.Sprintf("Times are lower bounds: the CPU limit of %s was not in force. "+
				"It needs the image, on an engine that can limit CPU.", limit)
		}
	}
	return "Times are lower bounds: the app ran with no CPU limit, and not on a node."
}

// settings returns the lines of sonde.yaml that would get the result a verdict, or nil.
func (r *Report) settings(result *drill.Result) (lines []string) {
	if result.Outcome != drill.Unjudged || result.Settings == nil {
		return nil
	}
	lines = []string{"workloads:", "  " + text.Clean(r.Spec.Workload.Name) + ":"}
	for _, line := range result.Settings {
		lines = append(lines, "    "+text.Clean(line))
	}
	return lines
}
