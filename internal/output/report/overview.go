package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/output/subject"
	"github.com/sonde/sonde/internal/text"
)

// An overview is the table of workloads by drills, with the failures first.
type overview struct {
	Drills []drill.Name
	Rows   []overviewRow
}

type overviewRow struct {
	Title string
	// Cells has the result that matters most among the containers of each drill, or nil.
	Cells []*overviewCell
	worst drill.Outcome
}

type overviewCell struct {
	Outcome drill.Outcome
	Reason  drill.Reason
	// Anchor is the ID of the result's card.
	Anchor string
}

// byWeight orders outcomes from the one that matters most.
func byWeight(a, b drill.Outcome) int {
	order := []drill.Outcome{drill.Fail, drill.Unjudged, drill.Pass, drill.Skipped}
	return cmp.Compare(slices.Index(order, a), slices.Index(order, b))
}

// worst returns the result that matters most, or nil if there is none.
func worst(results []*drill.Result) *drill.Result {
	if len(results) == 0 {
		return nil
	}
	return slices.MinFunc(results, func(a, b *drill.Result) int { return byWeight(a.Outcome, b.Outcome) })
}

func (s *Suite) overview() (o overview) {
	for _, result := range s.Final() {
		if !slices.Contains(o.Drills, result.Drill) {
			o.Drills = append(o.Drills, result.Drill)
		}
	}
	for i, r := range s.Reports {
		row := overviewRow{Title: text.Clean(r.Title()), worst: cmp.Or(worst(r.Final()), &drill.Result{}).Outcome}
		for _, name := range o.Drills {
			var cell *overviewCell
			if result := worst(slices.DeleteFunc(slices.Clone(r.Final()),
				func(r *drill.Result) bool { return r.Drill != name })); result != nil {
				cell = &overviewCell{result.Outcome, result.Reason, anchor(i, r, result)}
			}
			row.Cells = append(row.Cells, cell)
		}
		o.Rows = append(o.Rows, row)
	}
	slices.SortStableFunc(o.Rows, func(a, b overviewRow) int { return byWeight(a.worst, b.worst) })
	return o
}

// anchor returns "" for a result that a fix has replaced.
func anchor(workload int, r *Report, result *drill.Result) string {
	if i := slices.Index(r.Final(), result); i >= 0 {
		return fmt.Sprintf("w%d-r%d", workload, i)
	}
	return ""
}

// WriteMarkdown writes the table of workloads by drills, and the results that are not a pass.
func (s *Suite) WriteMarkdown(w io.Writer) error {
	var b strings.Builder
	o := s.overview()
	b.WriteString("| Workload |")
	for _, name := range o.Drills {
		fmt.Fprintf(&b, " %s |", name)
	}
	b.WriteString("\n|---|" + strings.Repeat("---|", len(o.Drills)))
	for _, row := range o.Rows {
		// As code, a name cannot become a link or an image.
		fmt.Fprintf(&b, "\n| `%s` |", strings.NewReplacer("`", "'", "|", "/").Replace(row.Title))
		for _, cell := range row.Cells {
			switch {
			case cell == nil:
				b.WriteString(" |")
			case cell.Outcome == drill.Fail, cell.Outcome == drill.Unjudged:
				fmt.Fprintf(&b, " **%s** %s |", cell.Outcome, cell.Reason)
			default:
				fmt.Fprintf(&b, " %s |", cell.Outcome)
			}
		}
	}
	b.WriteString("\n\n")
	s.eachProblem(func(r *Report, result *drill.Result) {
		// Indented lines are code too.
		fmt.Fprintf(&b, "    %s, %s: %s\n", text.Clean(r.Title()), result.Drill, text.Clean(result.Message))
		for _, line := range r.advice(result) {
			fmt.Fprintf(&b, "      %s\n", line)
		}
	})
	_, err := io.WriteString(w, b.String()+"\n")
	return err
}

// WriteAnnotations writes workflow commands, which GitHub Actions shows beside each container's line.
func (s *Suite) WriteAnnotations(w io.Writer) {
	s.eachProblem(func(r *Report, result *drill.Result) {
		at := r.Spec.Workload.Position(r.Spec.Path(result.Container))
		title := fmt.Sprintf("%s %s", result.Drill, result.Reason)
		subject.Annotate(w, "error", at, title, append([]string{r.Title() + ": " + result.Message}, r.advice(result)...)...)
	})
}

func (s *Suite) eachProblem(visit func(*Report, *drill.Result)) {
	for _, outcome := range []drill.Outcome{drill.Fail, drill.Unjudged} {
		for _, r := range s.Reports {
			for _, result := range r.Final() {
				// A drill that an earlier failure kept from its verdict has nothing of its own to say.
				if result.Outcome == outcome && (result.Reason != drill.NotStarted || count(r.Final(), drill.Fail) == 0) {
					visit(r, result)
				}
			}
		}
	}
}

// advice returns the lines that say what to do.
func (r *Report) advice(result *drill.Result) (lines []string) {
	for _, d := range details(result) {
		if d.Label == "fix" || d.Label == "hint" {
			lines = append(lines, d.Label+": "+d.Text)
		}
	}
	return append(lines, r.settings(result)...)
}
