package report

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/text"
)

// A Terminal writes a report for people, a part at a time.
type Terminal struct {
	Out    io.Writer
	Colour text.Palette
	// Width is where lines are wrapped; 0 means nowhere.
	Width int
}

// Results writes the table of the first run.
func (t Terminal) Results(r *Report) {
	fmt.Fprintf(t.Out, "%s\n", t.Colour.Bold(text.Clean(r.Title()+", "+r.Where)))
	t.table(r.Results)
	fmt.Fprintf(t.Out, "\n%s.\n", tally(r.Results))
	if caveat := r.caveat(); caveat != "" {
		fmt.Fprintln(t.Out, t.Colour.Dim(caveat))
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
	fmt.Fprintf(t.Out, "\n%s\n", t.Colour.Bold(text.Clean(r.fixHeading()+":")))
	for _, line := range r.fixLines() {
		t.wrap("  ", 2, line)
	}
	if len(r.Fix.Proof) > 0 {
		fmt.Fprintf(t.Out, "\n%s\n", t.Colour.Bold("With the fix:"))
		t.table(r.Fix.Proof)
		fmt.Fprintf(t.Out, "\n%s.\n", tally(Overlay(r.Results, r.Fix.Proof)))
	}
	if r.Fix.Refusal != nil {
		fmt.Fprintf(t.Out, "Apply the patch on standard output with kubectl patch --type %s --patch-file FILE, or list it under patches in a kustomization.\n", r.Fix.Patch.Type)
	}
}

func (r *Report) fixHeading() string {
	if r.Fix.Refusal != nil {
		return fmt.Sprintf("Made a patch, since %v", r.Fix.Refusal)
	}
	return "Changed " + r.Spec.Workload.File
}

func (r *Report) fixLines() (lines []string) {
	for _, made := range r.Fix.Made {
		lines = append(lines, text.Clean(fmt.Sprintf("container %q: %s", made.Container, made.Suggestion.Summary)))
	}
	return lines
}

// table has a block for each container, with a heading if there are several.
func (t Terminal) table(results []*drill.Result) {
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
		for _, r := range results {
			if r.Container == name {
				t.row(r)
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
	case drill.Skipped:
		paint = t.Colour.Warn
	case drill.Pass:
	}
	const indent = nameWidth + outcomeWidth
	t.wrap(t.Colour.Bold(pad(string(r.Drill), nameWidth))+paint(pad(word, outcomeWidth)), indent, text.Clean(r.Message))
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

func pad(s string, width int) string { return fmt.Sprintf("%-*s", width, s) }

// wrap writes a paragraph after a prefix that takes up indent columns.
func (t Terminal) wrap(prefix string, indent int, paragraph string) {
	const narrowest = 30
	room := t.Width - indent
	line := ""
	for word := range strings.FieldsSeq(paragraph) {
		if line != "" && room >= narrowest && utf8.RuneCountInString(line+" "+word) > room {
			fmt.Fprintln(t.Out, prefix+line)
			prefix, line = pad("", indent), ""
		}
		line = strings.TrimPrefix(line+" "+word, " ")
	}
	fmt.Fprintln(t.Out, prefix+line)
}
