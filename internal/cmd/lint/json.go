package lint

import (
	"io"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cmd/input"
	"github.com/sonde/sonde/internal/lint"
)

type jsonFinding struct {
	input.Subject
	Rule     string        `json:"rule"`
	Severity lint.Severity `json:"severity"`
	Message  string        `json:"message"`
	Hint     string        `json:"hint"`
}

func writeJSON(w io.Writer, report *lint.Report) error {
	findings := make([]jsonFinding, len(report.Findings))
	for i, f := range report.Findings {
		findings[i] = jsonFinding{input.NewSubject(f.Position, f.Workload, f.Container), f.Rule.Name, f.Severity, f.Message, f.Hint}
	}
	return cli.NewJSONEncoder(w).Encode(struct {
		Containers int `json:"containers"`
		Probes     int `json:"probes"`
		input.Leftovers
		Findings []jsonFinding `json:"findings"`
	}{report.Containers, report.Probes, input.NewLeftovers(report.Set.Skipped, report.Set.Errors), findings})
}
