// Package why writes the report of sonde why.
package why

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"slices"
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
	// maxListed is the same for the workloads behind one cause. It keeps them on one screen.
	maxListed = 60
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
	t.summary(r)
	for _, f := range r.Findings {
		if f.Incident == nil || f.Incident.Findings[0] == f {
			t.finding(f)
		}
	}
	t.remarks(r)
	return t.Flush()
}

// firstIs introduces the first finding in the summary.
var firstIs = map[why.State]string{
	why.Failing:   "Worst",
	why.Latent:    "Nothing fails now. At risk",
	why.Recovered: "All have recovered. Widest",
}

func (t terminal) summary(r *why.Report) {
	pods := text.Count(r.Pods, "pod")
	switch {
	case len(r.Findings) > 0:
		f := r.Findings[0]
		worst := fmt.Sprintf("%s at %s", f.Cause, name(f.Workload))
		if f.Incident != nil {
			worst = fmt.Sprintf("%d that %s", f.Width(), f.Incident.Shared)
		} else if f.Width() > 1 {
			worst += fmt.Sprintf(", which affects %d workloads", f.Width())
		}
		line := fmt.Sprintf("%s in %s. %s: %s.", text.Count(len(r.Findings), "finding"), pods, firstIs[f.State], worst)
		fmt.Fprintln(t, t.paint.Bold(text.Clean(line)))
	case r.Incomplete:
		fmt.Fprintf(t,
			"No finding in %s. But some troubles do not show without events, Services, budgets and workloads.\n", pods)
	default:
		fmt.Fprintln(t, t.paint.Good("No finding in "+pods+"."))
	}
}

func (t terminal) heading(workload kube.Ref, container, verdict string) {
	title := name(workload)
	if container != "" {
		title += fmt.Sprintf(", container %q", container)
	}
	fmt.Fprintf(t, "\n%s: %s\n", t.paint.Bold(text.Clean(title)), verdict)
}

func (t terminal) finding(f *why.Finding) {
	verdict := t.paint.Bad(string(f.Cause))
	if f.State == why.Recovered {
		verdict = t.paint.Warn(string(f.Cause) + " (recovered)")
	}
	t.heading(f.Workload, f.Container, verdict)
	t.paragraphs("what", t.paint.Dim, f.Message)
	t.paragraphs("affects", t.paint.Dim, affected(f)...)
	t.paragraphs("likewise", t.paint.Dim, incident(f)...)
	if len(f.Pods) > 0 {
		t.paragraphs("pods", t.paint.Dim,
			fmt.Sprintf("%s (%s)", text.ShortList(f.Pods, maxNamed), text.Count(f.Restarts, "restart")))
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
	if f.Test != "" {
		t.lines("test", t.paint.Hint, "", []string{f.Test})
	}
}

var effects = []struct {
	effect why.Effect
	words  string
}{
	{why.KilledByLiveness, "killed by their own liveness probes"},
	{why.KilledByStartup, "killed by their own startup probes"},
	{why.MayBeKilled, "restart, perhaps killed by their own probes"},
	{why.Exits, "exit"},
	{why.Unready, "not ready"},
}

// affected returns a line for each effect that a missing dependency has.
func affected(f *why.Finding) (lines []string) {
	for _, recovered := range []bool{false, true} {
		for _, e := range effects {
			var names []string
			for _, a := range f.Affected {
				if a.Effect == e.effect && a.Recovered == recovered {
					names = append(names, shortName(a.Workload, f.Workload))
				}
			}
			if names != nil && recovered {
				lines = append(lines, fmt.Sprintf("%s, but ready again: %s", e.words, longList(names)))
			} else if names != nil {
				lines = append(lines, fmt.Sprintf("%s: %s", e.words, longList(names)))
			}
		}
	}
	return lines
}

// incident names the other findings of the incident, with a line for each cause.
func incident(f *why.Finding) (lines []string) {
	if f.Incident == nil {
		return nil
	}
	byCause := map[why.Cause][]string{}
	for _, other := range f.Incident.Findings[1:] {
		byCause[other.Cause] = append(byCause[other.Cause], shortName(other.Workload, f.Workload))
	}
	lines = append(lines,
		fmt.Sprintf("%d findings %s; to see another, name its workload", f.Width(), f.Incident.Shared))
	for _, cause := range slices.Sorted(maps.Keys(byCause)) {
		lines = append(lines, fmt.Sprintf("%s: %s", cause, longList(byCause[cause])))
	}
	return lines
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

// remarks writes what is no finding.
func (t terminal) remarks(r *why.Report) {
	for _, c := range r.Caveats {
		t.heading(c.Workload, c.Container, "no finding")
		t.paragraphs("caveat", t.paint.Warn, c.Message)
	}
	var lines, starting []string
	for _, ref := range r.Starting {
		starting = append(starting, name(ref))
	}
	if starting != nil {
		lines = append(lines,
			fmt.Sprintf("Still starting, and too young to judge: pods of %s.", text.ShortList(starting, maxNamed)))
	}
	if r.OldFailures > 0 {
		lines = append(lines, fmt.Sprintf("Left out: %s that restarted or failed in the past. "+
			"Raise --since to look further back.", text.Count(r.OldFailures, "pod")))
	}
	if r.Muted > 0 {
		lines = append(lines, fmt.Sprintf("Muted by sonde/ignore: %s.", text.Count(r.Muted, "trouble")))
	}
	if r.NoServices {
		lines = append(lines, "The list holds no Service. To follow dependencies, save svc, pdb and cm too.")
	}
	if lines != nil && len(r.Findings)+len(r.Caveats) > 0 {
		fmt.Fprintln(t)
	}
	for _, line := range lines {
		fmt.Fprintln(t, text.Clean(line))
	}
}

func name(ref kube.Ref) string { return fmt.Sprintf("%s %s/%s", ref.Kind, ref.Namespace, ref.Name) }

// shortName leaves out the namespace if it is that of the finding.
func shortName(ref, finding kube.Ref) string {
	return strings.TrimPrefix(ref.Namespace+"/"+ref.Name, finding.Namespace+"/")
}

func longList(names []string) string {
	slices.Sort(names)
	return text.ShortList(slices.Compact(names), maxListed)
}
