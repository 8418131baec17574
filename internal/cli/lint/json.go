package lint

import (
	"io"

	"github.com/sonde/sonde/internal/lint"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/subject"
)

type jsonFinding struct {
	subject.Subject
	Rule     string        `json:"rule"`
	Severity lint.Severity `json:"severity"`
	Message  string        `json:"message"`
	Hint     string        `json:"hint"`
}

func writeJSON(w io.Writer, report *lint.Report) error {
	findings := make([]jsonFinding, len(report.Findings))
	for i, f := range report.Findings {
		findings[i] = jsonFinding{subject.NewSubject(f.Position, f.Workload, f.Container), f.Rule.Name, f.Severity, f.Message, f.Hint}
	}
	return output.NewJSONEncoder(w).Encode(struct {
		Containers int `json:"containers"`
		Probes     int `json:"probes"`
		subject.Leftovers
		Findings []jsonFinding `json:"findings"`
	}{report.Containers, report.Probes, subject.NewLeftovers(report.Set.Skipped, report.Set.Errors), findings})
}
