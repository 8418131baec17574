package findings

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/sonde/sonde/internal/lint"
	"github.com/sonde/sonde/internal/output/subject"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// WriteGitHub writes workflow commands, which GitHub Actions shows beside the lines.
func WriteGitHub(w io.Writer, report *lint.Report) {
	for _, f := range report.Findings {
		level := f.Severity.String()
		if f.Severity == lint.Note {
			level = "notice"
		}
		annotate(w, level, f.Position, f.Rule.Name, describe(f), f.Hint)
	}
	for _, e := range report.Errors {
		annotate(w, "error", e.Position, "unreadable", e.Message, e.Hint)
	}
	// GitHub shows only ten annotations of a level, so these stay in the log.
	for _, u := range report.Accepted {
		line := text.Clean(u.Errors[0].Error() + "; " + u.Errors[0].Hint)
		fmt.Fprintln(w, "not judged, in the baseline:", strings.ReplaceAll(line, "##[", "## [")) // the old form of a command
	}
	fmt.Fprintln(w, subject.DescribeCoverage(report.Coverage))
	fmt.Fprintln(w, summary(report))
}

func annotate(w io.Writer, level string, at manifest.Position, title, message, hint string) {
	// Clean leaves no line break, so no text can start a command of its own.
	escape := func(s string) string { return strings.ReplaceAll(text.Clean(s), "%", "%25") }
	place := ""
	if at.File != "-" && at.File != "" {
		place = "file=" + strings.NewReplacer(":", "%3A", ",", "%2C").Replace(escape(filepath.ToSlash(filepath.Clean(at.File)))) + ","
		if at.Line > 0 {
			place += fmt.Sprintf("line=%d,col=%d,", at.Line, at.Column)
		}
	}
	fmt.Fprintf(w, "::%s %stitle=%s::%s%%0Ahint: %s\n", level, place, title, escape(message), escape(hint))
}
