package lint

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"charm.land/lipgloss/v2"

	"github.com/sonde/sonde/internal/lint"
	"github.com/sonde/sonde/internal/output/subject"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
)

// excerptWidth keeps a file that is all one line readable.
const excerptWidth = 120

type textView struct {
	out     io.Writer
	paint   text.Palette
	verbose bool
}

func (v textView) write(report *lint.Report) {
	for _, f := range report.Findings {
		v.finding(report.Set, f)
	}
	subject.WriteSkipped(v.out, v.paint, report.Set, v.verbose)
	if len(report.Set.Workloads) > 0 {
		fmt.Fprintln(v.out, summary(report))
	}
}

func (v textView) finding(set *manifest.Set, f lint.Finding) {
	colour := map[lint.Severity]func(string) string{lint.Error: v.paint.Bad, lint.Warning: v.paint.Warn, lint.Note: v.paint.Dim}[f.Severity]
	fmt.Fprintf(v.out, "%s %s %s %s\n", v.paint.Bold(text.Clean(f.String())+":"), colour(f.Severity.String()+":"),
		text.Clean(f.Message), v.paint.Dim("["+f.Rule.Name+"]"))
	if before, after := excerpt(set, f); after != "" {
		number := strconv.Itoa(f.Line)
		fmt.Fprintf(v.out, "  %s %s%s\n", v.paint.Dim(number+" |"), before, after)
		fmt.Fprintf(v.out, "  %s %s%s\n", v.paint.Dim(strings.Repeat(" ", len(number))+" |"), strings.Repeat(" ", lipgloss.Width(before)), colour("^"))
	}
	fmt.Fprintf(v.out, "  %s %s\n", v.paint.Dim("in:"), text.Clean(subject.Describe(f.Workload, f.Container)))
	fmt.Fprintf(v.out, "  %s %s\n\n", v.paint.Hint("hint:"), text.Clean(f.Hint))
}

// excerpt returns the finding's line, cut at its column, and short of any secret.
func excerpt(set *manifest.Set, f lint.Finding) (before, after string) {
	holdsValues := func(s manifest.Step) bool { return s.Key == "httpHeaders" || s.Key == "env" }
	if i := slices.IndexFunc(f.Field, holdsValues); i >= 0 && (i < len(f.Field)-1 || f.Rule.Name != "unknown-field") {
		return "", ""
	}
	before, after = set.Excerpt(f.Position, excerptWidth)
	if strings.HasPrefix(before, "…") || redact.Tail(before+" ") != before+" " {
		if before = "…"; slices.Contains(f.Field, manifest.Step{Key: "command"}) && f.Field[len(f.Field)-1].InList {
			return "", "" // this argument may be the value of the flag before it
		}
	}
	return text.Clean(before), text.Clean(redact.Tail(after))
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
	return s
}
