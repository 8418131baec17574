package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/text"
)

// A Terminal writes a report for people, a part at a time.
type Terminal struct {
	Out    io.Writer
	Colour text.Palette
	// Width is where lines are wrapped. 0 is for a log: details are wrapped at
	// logWidth, and each verdict stays on one line, for grep.
	Width int
}

const logWidth = 120

// Gap separates two workloads.
func (t Terminal) Gap() { fmt.Fprintln(t.Out) }

// Total sums up several workloads.
func (t Terminal) Total(s *Suite) {
	fmt.Fprintf(t.Out, "\n%s\n", t.Colour.Bold(fmt.Sprintf("%s: %s.", s.title(), tally(s.Final()))))
	for _, r := range s.Reports {
		if failed := DrillsWith(r.Final(), drill.Fail); failed != nil {
			t.wrap("  ", 2, text.Clean(r.Title()+" fails "+text.List(failed)))
		}
		if unjudged := DrillsWith(r.Final(), drill.Unjudged); unjudged != nil {
			t.wrap("  ", 2, text.Clean(r.Title()+" has no verdict on "+text.List(unjudged)))
		}
	}
}

// Results writes the table of the first run.
func (t Terminal) Results(r *Report) {
	fmt.Fprintf(t.Out, "%s\n", t.Colour.Bold(text.Clean(r.Title()+", "+r.Where)))
	t.table(r, r.Results)
	fmt.Fprintf(t.Out, "\n%s.\n", tally(r.Results))
	if caveat := r.caveat(); caveat != "" {
		for _, line := range text.Wrap(caveat, t.Width) {
			fmt.Fprintln(t.Out, t.Colour.Dim(line))
		}
	}
}

// Offer says that --fix has something to do, if it has.
func (t Terminal) Offer(r *Report) {
	if slices.ContainsFunc(r.Results, func(r *drill.Result) bool { return r.Suggestion != nil }) {
		fmt.Fprintln(t.Out, "Add --fix to make that change, and to prove it.")
	}
}

// Fix writes what --fix did, and how the drills went after it.
func (t Terminal) Fix(r *Report) {
	t.Gap()
	for _, line := range text.Wrap(text.Clean(r.fixHeading()+":"), t.Width) {
		fmt.Fprintln(t.Out, t.Colour.Bold(line))
	}
	for _, line := range r.fixLines() {
		t.wrap("  ", 2, line)
	}
	for line := range strings.Lines(r.Fix.templateLines()) {
		fmt.Fprintln(t.Out, "    "+text.Clean(strings.TrimSuffix(line, "\n")))
	}
	if len(r.Fix.Proof) > 0 {
		fmt.Fprintf(t.Out, "\n%s\n", t.Colour.Bold("With the fix:"))
		t.table(r, r.Fix.Proof)
		fmt.Fprintf(t.Out, "\n%s.\n", tally(Overlay(r.Results, r.Fix.Proof)))
	}
	if r.Fix.NeedsPatch() {
		t.wrap("", 0, fmt.Sprintf("Apply the patch on standard output with kubectl patch --type %s --patch-file FILE, or list it under patches in a kustomization.", r.Fix.Patch.Type))
	}
}

func (r *Report) fixHeading() string {
	switch f := r.Fix; {
	case f.Refusal == nil:
		return "Changed " + text.List(f.Files)
	case len(f.Files) > 0:
		return fmt.Sprintf("Changed %s, but not all of the fix is there, since %v", text.List(f.Files), f.Refusal)
	case f.NeedsPatch():
		return fmt.Sprintf("Made a patch, since %v", f.Refusal)
	}
	return fmt.Sprintf("Changed nothing, since %v", r.Fix.Refusal)
}

func (r *Report) fixLines() (lines []string) {
	for _, line := range append(slices.Clone(r.Fix.Changes), r.Fix.Note, text.HintOf(r.Fix.Refusal)) {
		if line != "" {
			lines = append(lines, text.Clean(line))
		}
	}
	return lines
}

// table has a block for each container, with a heading if there are several.
func (t Terminal) table(report *Report, results []*drill.Result) {
	var containers []string
	for _, r := range results {
		if !slices.Contains(containers, r.Container) {
			containers = append(containers, r.Container)
		}
	}
	for _, name := range containers {
		fmt.Fprintln(t.Out)
		if len(containers) > 1 {
			fmt.Fprintln(t.Out, t.Colour.Bold(fmt.Sprintf("container %q", name)))
		}
		var shown []*drill.Result
		for _, r := range results {
			same := slices.IndexFunc(shown, func(s *drill.Result) bool {
				return r.Outcome == drill.Unjudged && r.Measured == "" && s.Reason == r.Reason && strings.HasPrefix(s.Message, r.Message)
			})
			switch {
			case r.Container != name:
			case same >= 0 && len(r.Hints) > 0:
				t.row(&drill.Result{Drill: r.Drill, Outcome: r.Outcome, Message: "as for " + string(shown[same].Drill)})
			default:
				t.row(r)
				t.settings(report.settings(r))
				shown = append(shown, r)
			}
		}
	}
}

const (
	nameWidth    = len("shutdown  ")
	outcomeWidth = len("measured  ")
)

func (t Terminal) row(r *drill.Result) {
	word, paint := string(r.Outcome), t.Colour.Good
	switch r.Outcome {
	case drill.Fail:
		word, paint = "FAIL", t.Colour.Bad
	case drill.Unjudged:
		paint = t.Colour.Warn
	case drill.Skipped:
		paint = t.Colour.Dim
	case drill.Pass:
	}
	const indent = nameWidth + outcomeWidth
	t.write(t.Colour.Bold(pad(string(r.Drill), nameWidth))+paint(pad(word, outcomeWidth)), indent, t.Width, text.Clean(r.Message))
	for _, d := range details(r) {
		paint := t.Colour.Dim
		if d.Label == "fix" || d.Label == "hint" {
			paint = t.Colour.Hint
		}
		t.wrap(pad("", nameWidth)+paint(pad(d.Label, outcomeWidth)), indent, d.Text)
	}
	label := "output"
	for _, line := range outputLines(r) {
		fmt.Fprintf(t.Out, "%s%s%s\n", pad("", nameWidth), t.Colour.Dim(pad(label, outcomeWidth)+"| "), line)
		label = ""
	}
}

// settings writes lines that can be copied as they are.
func (t Terminal) settings(lines []string) {
	if lines != nil {
		fmt.Fprintln(t.Out, pad("", nameWidth)+t.Colour.Hint(pad("add", outcomeWidth))+"# to sonde.yaml")
	}
	for _, line := range lines {
		fmt.Fprintln(t.Out, pad("", nameWidth+outcomeWidth)+line)
	}
}

func pad(s string, width int) string { return fmt.Sprintf("%-*s", width, s) }

func (t Terminal) wrap(prefix string, indent int, paragraph string) {
	t.write(prefix, indent, cmp.Or(t.Width, logWidth), paragraph)
}

// write writes a paragraph after a prefix that takes up indent columns.
func (t Terminal) write(prefix string, indent, width int, paragraph string) {
	const narrowest = 30
	room := width - indent
	if room < narrowest {
		room = 0
	}
	for _, line := range text.Wrap(paragraph, room) {
		fmt.Fprintln(t.Out, prefix+line)
		prefix = pad("", indent)
	}
}
