// Package why writes the report of sonde why.
package why

import (
	"bufio"
	"fmt"
	"io"
	"strings"

	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/why"
)

const (
	indent = len("  evidence  ")
	// maxNamed is how many pods or workloads a line names.
	maxNamed = 3
)

type terminal struct {
	*bufio.Writer
	paint text.Palette
	// width is where paragraphs are wrapped, or 0.
	width int
}

// WriteText writes the report for people.
func WriteText(w io.Writer, r *why.Report) error {
	t := terminal{Writer: bufio.NewWriter(w), paint: output.Palette(w)}
	const narrowest = 30
	if room := output.Columns(w) - indent; room >= narrowest {
		t.width = room
	}
	for _, f := range r.Findings {
		t.finding(f)
	}
	t.summary(r)
	return t.Flush()
}

func (t terminal) finding(f *why.Finding) {
	title := name(f.Workload)
	if f.Container != "" {
		title += fmt.Sprintf(", container %q", f.Container)
	}
	fmt.Fprintf(t, "%s: %s\n", t.paint.Bold(text.Clean(title)), t.paint.Bad(string(f.Cause)))
	t.paragraphs("what", t.paint.Dim, f.Message)
	if len(f.Pods) > 0 {
		t.paragraphs("pods", t.paint.Dim, fmt.Sprintf("%s (%s)", shortList(f.Pods), text.Count(f.Restarts, "restart")))
	}
	t.paragraphs("evidence", t.paint.Dim, f.Evidence...)
	t.lines("log", t.paint.Dim, "| ", f.Log)
	t.paragraphs("caveat", t.paint.Warn, f.Caveats...)
	t.paragraphs("hint", t.paint.Hint, f.Hint)
	if s := f.Suggestion; s != nil {
		t.paragraphs("fix", t.paint.Hint, s.Summary, s.Evidence)
		// Commands are not wrapped, so that they can be copied.
		if s.Command != "" {
			t.lines("patch", t.paint.Hint, "", []string{s.Command})
		} else if s.Patch.Text != "" {
			t.lines("patch", t.paint.Hint, "", strings.Split(strings.TrimSpace(s.Patch.Text), "\n"))
		}
	}
	t.lines("test", t.paint.Hint, "", []string{f.Test})
	fmt.Fprintln(t)
}

func (t terminal) paragraphs(label string, paint func(string) string, paragraphs ...string) {
	var lines []string
	for _, paragraph := range paragraphs {
		lines = append(lines, text.Wrap(text.Clean(paragraph), t.width)...)
	}
	t.lines(label, paint, "", lines)
}

func (t terminal) lines(label string, paint func(string) string, prefix string, lines []string) {
	for _, line := range lines {
		fmt.Fprintf(t, "%s%s\n", paint(fmt.Sprintf("  %-*s%s", indent-2, label, prefix)), text.Clean(line))
		label = ""
	}
}

func (t terminal) summary(r *why.Report) {
	pods := text.Count(r.Pods, "pod")
	switch {
	case len(r.Findings) > 0:
		fmt.Fprintf(t, "%s in %s.\n", text.Count(len(r.Findings), "finding"), pods)
	case r.Incomplete:
		fmt.Fprintf(t, "No finding in %s. But without events, a probe whose command cannot run does not show.\n", pods)
	default:
		fmt.Fprintln(t, t.paint.Good("No finding in "+pods+"."))
	}
	if len(r.Starting) > 0 {
		var names []string
		for _, ref := range r.Starting {
			names = append(names, name(ref))
		}
		fmt.Fprintf(t, "Still starting, and too young to judge: pods of %s.\n", text.Clean(shortList(names)))
	}
	if r.OldFailures > 0 {
		fmt.Fprintf(t, "Left out: %s that restarted or failed in the past. Raise --since to look further back.\n", text.Count(r.OldFailures, "pod"))
	}
}

func name(ref kube.Ref) string { return fmt.Sprintf("%s %s/%s", ref.Kind, ref.Namespace, ref.Name) }

func shortList(names []string) string {
	if more := len(names) - maxNamed; more > 0 {
		names = append(names[:maxNamed:maxNamed], fmt.Sprint(more, " more"))
	}
	return text.List(names)
}
