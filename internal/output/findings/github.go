package findings

import (
	"fmt"
	"io"
	"strings"

	"github.com/sonde/sonde/internal/lint"
	"github.com/sonde/sonde/internal/output/subject"
	"github.com/sonde/sonde/internal/text"
)

// WriteGitHub writes workflow commands, which GitHub Actions shows beside the lines.
func WriteGitHub(w io.Writer, report *lint.Report) {
	for _, f := range report.Findings {
		level := f.Severity.String()
		if f.Severity == lint.Note {
			level = "notice"
		}
		subject.Annotate(w, level, f.Position, f.Rule.Name, describe(f), "hint: "+f.Hint)
	}
	for _, e := range report.Errors {
		subject.Annotate(w, "error", e.Position, "unreadable", e.Message, "hint: "+e.Hint)
	}
	// GitHub shows only ten annotations of a level, so these stay in the log.
	for _, u := range report.Accepted {
		line := text.Clean(u.Errors[0].Error() + "; " + u.Errors[0].Hint)
		// "##[" starts a command in the old form, anywhere in a line.
		fmt.Fprintln(w, "not judged, in the baseline:", strings.ReplaceAll(line, "##[", "## ["))
	}
	fmt.Fprintln(w, subject.DescribeCoverage(report.Coverage))
	fmt.Fprintln(w, summary(report))
}
