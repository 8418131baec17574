package report

import (
	_ "embed" // for the page
	"html/template"
	"io"
	"slices"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/text"
)

//go:embed page.html
var pageSource string

type page struct {
	Title, File, Where, Tally, Caveat, Version string
	Failed                                     bool
	Cards                                      []card
	Fix                                        *pageFix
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
	// Container is empty if the pod has only one that is judged.
	Container, Message, Patch string
	Details                   []detail
	Output                    []string
	Picture                   *picture
}

// WriteHTML writes a page that needs no script and no other file.
func (r *Report) WriteHTML(w io.Writer) error {
	layout, err := template.New("page").Parse(pageSource)
	if err != nil {
		return err
	}
	p := page{
		Title: text.Clean(r.Title()), File: text.Clean(r.Spec.Workload.File), Where: r.Where, Caveat: r.caveat(), Version: r.Version,
		Tally: tally(r.Final()), Failed: count(r.Final(), drill.Fail) > 0, Cards: r.cards(r.Results),
	}
	if r.Fix != nil {
		p.Fix = &pageFix{text.Clean(r.fixHeading()), r.Fix.Patch.Text, r.fixLines(), r.cards(r.Fix.Proof)}
		if r.Fix.Refusal == nil {
			p.Tally += ", after the fix"
		}
	}
	return layout.Execute(w, p)
}

func (r *Report) cards(results []*drill.Result) (cards []card) {
	several := slices.ContainsFunc(r.Results, func(o *drill.Result) bool { return o.Container != r.Results[0].Container })
	for _, result := range results {
		c := card{
			Drill: result.Drill, Outcome: result.Outcome, Message: text.Clean(result.Message),
			Details: details(result), Output: outputLines(result), Picture: draw(result.Timeline),
		}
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
