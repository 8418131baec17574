package report

import (
	"cmp"
	_ "embed" // for the page
	"html/template"
	"io"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/text"
)

//go:embed page.html
var pageSource string

type page struct {
	Title, Tally, Version string
	// Worst is the outcome that decides the exit code.
	Worst     drill.Outcome
	Overview  overview
	Workloads []pageWorkload
}

type pageWorkload struct {
	// Title is empty if the page has only one workload.
	Title, File, Where, Caveat string
	Cards                      []card
	Fix                        *pageFix
}

type pageFix struct {
	Heading, Patch string
	Lines          []string
	Cards          []card
}

// A card is one result.
type card struct {
	Drill   drill.Name
	Outcome drill.Outcome
	Reason  drill.Reason
	// Container is empty if the pod has only one that is judged.
	Container, Message, Patch string
	Details                   []detail
	Anchor, Settings          string
	Output                    []string
	Pictures                  []*picture
}

// WriteHTML writes a page that needs no script and no other file.
func (s *Suite) WriteHTML(w io.Writer) error {
	layout, err := template.New("page").Parse(pageSource)
	if err != nil {
		return err
	}
	p := page{Title: text.Clean(s.title()), Version: s.Version, Tally: tally(s.Final()), Overview: s.overview()}
	p.Worst = cmp.Or(worst(s.Final()), &drill.Result{}).Outcome
	for i, r := range s.Reports {
		workload := pageWorkload{File: text.Clean(r.Spec.Workload.File), Where: r.Where, Caveat: r.caveat(), Cards: r.cards(i, r.Results)}
		if len(s.Reports) > 1 {
			workload.Title = text.Clean(r.Title())
		}
		if r.Fix != nil {
			workload.Fix = &pageFix{text.Clean(r.fixHeading()), cmp.Or(r.Fix.templateLines(), r.Fix.Patch.Text), r.fixLines(), r.cards(i, r.Fix.Proof)}
		}
		p.Workloads = append(p.Workloads, workload)
	}
	if slices.ContainsFunc(s.Reports, func(r *Report) bool { return r.Fix != nil && r.Fix.Refusal == nil }) {
		p.Tally += ", after the fix"
	}
	return layout.Execute(w, p)
}

func (r *Report) cards(workload int, results []*drill.Result) (cards []card) {
	several := slices.ContainsFunc(r.Results, func(o *drill.Result) bool { return o.Container != r.Results[0].Container })
	for _, result := range results {
		c := card{
			Drill: result.Drill, Outcome: result.Outcome, Reason: result.Reason, Message: text.Clean(result.Message),
			Details: details(result), Output: outputLines(result),
		}
		for _, timeline := range result.Timelines {
			if p := draw(timeline); p != nil {
				c.Pictures = append(c.Pictures, p)
			}
		}
		c.Anchor, c.Settings = anchor(workload, r, result), strings.Join(r.settings(result), "\n")
		if several {
			c.Container = text.Clean(result.Container)
		}
		if result.Suggestion != nil && r.Fix == nil {
			c.Patch = r.patch(result).Text
		}
		cards = append(cards, c)
	}
	return cards
}
