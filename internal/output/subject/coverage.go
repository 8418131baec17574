package subject

import (
	"fmt"

	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// DescribeCoverage returns "judged 3 of 4 deployable things".
func DescribeCoverage(c source.Coverage) string {
	return fmt.Sprintf("judged %d of %s", len(c.Judged), text.Count(c.Total(), "deployable thing"))
}

// DescribeEnvironments lists the first few environments.
func DescribeEnvironments(all []string) string {
	const shown = 3
	if len(all) > shown+1 {
		all = append(all[:shown:shown], fmt.Sprint(len(all)-shown, " more"))
	}
	return text.List(all)
}

// Coverage is the JSON form of a source.Coverage.
type Coverage struct {
	Judged   int        `json:"judged"`
	Total    int        `json:"total"`
	Unjudged []unjudged `json:"unjudged"`
}

type unjudged struct {
	fault
	Name       string `json:"name"`
	InBaseline bool   `json:"inBaseline"`
}

// NewCoverage gives each thing that was not judged its first error. accepted are those in the baseline.
func NewCoverage(c source.Coverage, accepted []source.Unjudged) Coverage {
	inBaseline := map[*manifest.Error]bool{}
	for _, u := range accepted {
		inBaseline[u.Errors[0]] = true
	}
	record := Coverage{len(c.Judged), c.Total(), make([]unjudged, len(c.Unjudged))}
	for i, u := range c.Unjudged {
		e := u.Errors[0]
		record.Unjudged[i] = unjudged{fault{Place(e.Position), e.Message, e.Hint}, u.Name, inBaseline[e]}
	}
	return record
}
