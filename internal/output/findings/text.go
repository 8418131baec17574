// Package findings writes the report of sonde lint as text, JSON, SARIF or
// GitHub's workflow commands.
package findings

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/sonde/sonde/internal/lint"
	"github.com/sonde/sonde/internal/output/subject"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
)

const (
	// excerptWidth keeps a file that is all one line readable.
	excerptWidth = 120
	// manyFindings is the number from which the findings no longer fit on a screen,
	// and are also counted by rule.
	manyFindings = 6
)

// Text is the view for people.
type Text struct {
	Out   io.Writer
	Paint text.Palette
	// Excerpt returns the line at a position, as manifest.Set.Excerpt does.
	Excerpt func(at manifest.Position, width int) (before, after string)
	// Verbose lists every skipped object, and what the baseline allows not to be judged.
	Verbose bool
}

// Write writes the findings and a summary.
func (v Text) Write(report *lint.Report) {
	for _, f := range report.Findings {
		v.finding(f)
	}
	subject.WriteSkipped(v.Out, v.Paint, report.Set, v.Verbose)
	if len(report.Findings) >= manyFindings {
		v.countsByRule(report.Findings)
	}
	for _, u := range report.Accepted {
		if v.Verbose {
			fmt.Fprintln(v.Out, v.Paint.Dim("not judged"), text.Clean(u.Errors[0].Error()))
			fmt.Fprintf(v.Out, "  %s %s\n", v.Paint.Hint("hint:"), text.Clean(u.Errors[0].Hint))
		}
	}
	if report.Coverage.Total() > 0 {
		fmt.Fprintln(v.Out, coverage(report))
	}
	if len(report.Set.Workloads) > 0 {
		fmt.Fprintln(v.Out, summary(report))
	}
}

// WriteEdits writes what lint --fix changed.
func (v Text) WriteEdits(edits []lint.Edit) {
	for _, e := range edits {
		label, what := v.Paint.Good("fixed:"), e.Change
		if e.Err != nil {
			label, what = v.Paint.Warn("not fixed:"), e.Err.Error()
		}
		fmt.Fprintln(v.Out, v.Paint.Bold(text.Clean(e.String())+":"), label, text.Clean(what), v.Paint.Dim("["+e.Rule.Name+"]"))
	}
}

func (v Text) colour(severity lint.Severity, s string) string {
	switch severity {
	case lint.Error:
		return v.Paint.Bad(s)
	case lint.Warning:
		return v.Paint.Warn(s)
	default:
		return v.Paint.Dim(s)
	}
}

func (v Text) finding(f lint.Finding) {
	fmt.Fprintf(v.Out, "%s %s %s %s\n", v.Paint.Bold(text.Clean(f.String())+":"), v.colour(f.Severity, f.Severity.String()+":"),
		text.Clean(f.Message), v.Paint.Dim("["+f.Rule.Name+"]"))
	if before, after := v.excerpt(f); after != "" {
		number := strconv.Itoa(f.Line)
		fmt.Fprintf(v.Out, "  %s %s%s\n", v.Paint.Dim(number+" |"), before, after)
		fmt.Fprintf(v.Out, "  %s %s%s\n", v.Paint.Dim(strings.Repeat(" ", len(number))+" |"), strings.Repeat(" ", text.Width(before)), v.colour(f.Severity, "^"))
	}
	fmt.Fprintf(v.Out, "  %s %s\n", v.Paint.Dim("in:"), text.Clean(subject.Describe(f.Workload, f.Container)))
	if len(f.Environments) > 0 {
		fmt.Fprintf(v.Out, "  %s %s\n", v.Paint.Dim("for:"), text.Clean(subject.DescribeEnvironments(f.Environments)))
	}
	fmt.Fprintf(v.Out, "  %s %s\n\n", v.Paint.Hint("hint:"), text.Clean(f.Hint))
}

// excerpt returns the finding's line in two parts, split at its column. It stops
// before anything that may be a secret.
func (v Text) excerpt(f lint.Finding) (before, after string) {
	holdsValues := func(s manifest.Step) bool { return s.Key == "httpHeaders" || s.Key == "env" }
	if i := slices.IndexFunc(f.Field, holdsValues); i >= 0 && (i < len(f.Field)-1 || f.Rule.Name != "unknown-field") {
		return "", ""
	}
	before, after = v.Excerpt(f.Position, excerptWidth)
	shared := !startsWithProbe(before+after, f.Field)
	if shared {
		after = firstEntry(after)
	}
	if strings.HasPrefix(before, "…") || redact.Tail(before+" ") != before+" " ||
		(shared && strings.Contains(before, ",")) {
		if before = "…"; slices.Contains(f.Field, manifest.Step{Key: "command"}) && f.Field[len(f.Field)-1].InList {
			return "", "" // this argument may be the value of the flag before it
		}
	}
	return text.Clean(before), text.Clean(redact.Tail(after))
}

// startsWithProbe reports whether the line's first key is the finding's probe or hook, or a field
// of it. Any other line may hold unrelated values too, as a file of JSON on one line does.
func startsWithProbe(line string, field manifest.Path) bool {
	key, _, _ := strings.Cut(strings.TrimLeft(line, " \t-"), ":")
	i := slices.IndexFunc(field, func(s manifest.Step) bool {
		return strings.HasSuffix(s.Key, "Probe") || s.Key == "lifecycle"
	})
	return i >= 0 && slices.Contains(field[i:], manifest.Step{Key: strings.Trim(key, `"`)})
}

// firstEntry cuts text in flow style before the entry that follows its first.
func firstEntry(s string) string {
	depth := 0
	for i, r := range s {
		switch {
		case r == '{' || r == '[':
			depth++
		case r == '}' || r == ']':
			depth--
		case r == ',' && depth <= 0:
			return s[:i+1] + "…"
		}
	}
	return s
}

func (v Text) countsByRule(findings []lint.Finding) {
	type row struct {
		severity lint.Severity
		rule     string
	}
	counts := map[row]int{}
	for _, f := range findings {
		counts[row{f.Severity, f.Rule.Name}]++
	}
	for _, r := range slices.SortedFunc(maps.Keys(counts), func(a, b row) int {
		return cmp.Or(cmp.Compare(b.severity, a.severity), cmp.Compare(counts[b], counts[a]), cmp.Compare(a.rule, b.rule))
	}) {
		fmt.Fprintf(v.Out, "%6d  %s  %s\n", counts[r], v.colour(r.severity, fmt.Sprintf("%-7s", r.severity)), r.rule)
	}
}

// describe says a finding in one sentence, for the formats that have only a message.
func describe(f lint.Finding) string {
	s := subject.Describe(f.Workload, f.Container) + ": " + f.Message
	if len(f.Environments) > 0 {
		s += " (for " + subject.DescribeEnvironments(f.Environments) + ")"
	}
	return s
}

func coverage(report *lint.Report) string {
	s := subject.DescribeCoverage(report.Coverage)
	if len(report.Accepted) > 0 {
		s += fmt.Sprintf("; the baseline has %d of the rest (shown with --notes)", len(report.Accepted))
	}
	return s
}

func summary(report *lint.Report) string {
	found := "no container has a probe"
	if report.Probes > 0 {
		found = text.Count(report.Probes, "probe") + " in " + text.Count(report.Containers, "container")
	}
	s := fmt.Sprintf("%s: %s, %s, %s", found, text.Count(report.Count(lint.Error), "error"),
		text.Count(report.Count(lint.Warning), "warning"), text.Count(report.Count(lint.Note), "note"))
	if report.HiddenNotes > 0 {
		s += " (shown with --notes)"
	}
	if len(report.Suppressed) > 0 {
		s += "\n" + suppressedSummary(report.Suppressed)
	}
	return s
}

func suppressedSummary(suppressed []lint.Finding) string {
	bySeverity, bySuppressor := map[lint.Severity]int{}, map[lint.Suppressor]int{}
	for _, f := range suppressed {
		bySeverity[f.Severity]++
		bySuppressor[f.Suppression.By]++
	}
	var severities, suppressors []string
	for _, severity := range slices.Backward(slices.Sorted(maps.Keys(bySeverity))) {
		severities = append(severities, text.Count(bySeverity[severity], severity.String()))
	}
	for _, by := range slices.Sorted(maps.Keys(bySuppressor)) {
		suppressors = append(suppressors, fmt.Sprintf("%d by %s", bySuppressor[by], by))
	}
	return fmt.Sprintf("%d suppressed: %s (%s); -o json lists them", len(suppressed), strings.Join(severities, ", "), strings.Join(suppressors, ", "))
}

// WriteRules lists the rules.
func WriteRules(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, rule := range lint.Rules {
		fmt.Fprintf(table, "%s\t%s\t%s\n", rule.Name, rule.Severity, rule.Summary)
	}
	return table.Flush()
}
