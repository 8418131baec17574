package findings

import (
	"io"

	"github.com/sonde/sonde/internal/lint"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/subject"
)

type jsonFinding struct {
	subject.Subject
	Rule         string          `json:"rule"`
	Severity     lint.Severity   `json:"severity"`
	Message      string          `json:"message"`
	Hint         string          `json:"hint"`
	Environments []string        `json:"environments,omitempty"`
	SuppressedBy lint.Suppressor `json:"suppressedBy,omitempty"`
	Reason       string          `json:"reason,omitempty"`
}

func jsonFindings(findings []lint.Finding) []jsonFinding {
	records := make([]jsonFinding, len(findings))
	for i, f := range findings {
		records[i] = jsonFinding{
			Subject: subject.NewSubject(f.Position, f.Workload, f.Container),
			Rule:    f.Rule.Name, Severity: f.Severity, Message: f.Message, Hint: f.Hint, Environments: f.Environments,
		}
		if f.Suppression != nil {
			records[i].SuppressedBy, records[i].Reason = f.Suppression.By, f.Suppression.Reason
		}
	}
	return records
}

// WriteJSON writes the report as one JSON object.
func WriteJSON(w io.Writer, report *lint.Report) error {
	return output.NewJSONEncoder(w).Encode(struct {
		Containers int `json:"containers"`
		Probes     int `json:"probes"`
		subject.NotJudged
		Findings   []jsonFinding    `json:"findings"`
		Suppressed []jsonFinding    `json:"suppressed"`
		Coverage   subject.Coverage `json:"coverage"`
	}{
		report.Containers, report.Probes, subject.NewNotJudged(report.Set.Skipped, report.Errors),
		jsonFindings(report.Findings), jsonFindings(report.Suppressed),
		subject.NewCoverage(report.Coverage, report.Accepted),
	})
}
