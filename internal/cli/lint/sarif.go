package lint

import (
	"io"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/lint"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/subject"
	"github.com/sonde/sonde/manifest"
)

const home = "https://github.com/sonde/sonde"

// The part of SARIF 2.1.0 that lint writes.
type (
	sarifLog struct {
		Schema  string     `json:"$schema"`
		Version string     `json:"version"`
		Runs    []sarifRun `json:"runs"`
	}
	sarifRun struct {
		Tool struct {
			Driver sarifDriver `json:"driver"`
		} `json:"tool"`
		Invocations []sarifInvocation `json:"invocations"`
		ColumnKind  string            `json:"columnKind"`
		Results     []sarifResult     `json:"results"`
	}
	sarifDriver struct {
		Name           string      `json:"name"`
		Version        string      `json:"version"`
		InformationURI string      `json:"informationUri"`
		Rules          []sarifRule `json:"rules"`
	}
	sarifRule struct {
		ID                   string    `json:"id"`
		ShortDescription     sarifText `json:"shortDescription"`
		HelpURI              string    `json:"helpUri"`
		DefaultConfiguration struct {
			Level lint.Severity `json:"level"`
		} `json:"defaultConfiguration"`
	}
	sarifInvocation struct {
		Successful    bool          `json:"executionSuccessful"`
		Notifications []sarifReport `json:"toolExecutionNotifications,omitempty"`
	}
	sarifResult struct {
		RuleID    string `json:"ruleId"`
		RuleIndex int    `json:"ruleIndex"`
		sarifReport
	}
	sarifReport struct {
		Level     lint.Severity   `json:"level"`
		Message   sarifText       `json:"message"`
		Locations []sarifLocation `json:"locations"`
	}
	sarifText struct {
		Text string `json:"text"`
	}
	sarifLocation struct {
		Physical struct {
			Artifact struct {
				URI string `json:"uri"`
			} `json:"artifactLocation"`
			Region sarifRegion `json:"region,omitzero"`
		} `json:"physicalLocation"`
	}
	sarifRegion struct {
		StartLine   int `json:"startLine"`
		StartColumn int `json:"startColumn"`
	}
)

func writeSARIF(w io.Writer, report *lint.Report, judged bool) error {
	run := sarifRun{ColumnKind: "unicodeCodePoints", Results: make([]sarifResult, len(report.Findings))}
	run.Tool.Driver = sarifDriver{Name: "sonde", Version: cli.Version(), InformationURI: home}
	for _, rule := range lint.Rules {
		r := sarifRule{ID: rule.Name, ShortDescription: sarifText{rule.Summary}, HelpURI: home + "/blob/main/docs/lint.md#" + rule.Name}
		r.DefaultConfiguration.Level = rule.Severity
		run.Tool.Driver.Rules = append(run.Tool.Driver.Rules, r)
	}
	for i, f := range report.Findings {
		message := subject.Describe(f.Workload, f.Container) + ": " + f.Message
		run.Results[i] = sarifResult{f.Rule.Name, slices.Index(lint.Rules, f.Rule), newSARIFReport(f.Severity, f.Position, message, f.Hint)}
	}
	invocation := sarifInvocation{Successful: judged}
	for _, e := range report.Set.Errors {
		invocation.Notifications = append(invocation.Notifications, newSARIFReport(lint.Error, e.Position, e.Message, e.Hint))
	}
	run.Invocations = []sarifInvocation{invocation}
	return output.NewJSONEncoder(w).Encode(sarifLog{"https://json.schemastore.org/sarif-2.1.0.json", "2.1.0", []sarifRun{run}})
}

func newSARIFReport(level lint.Severity, at manifest.Position, message, hint string) sarifReport {
	var location sarifLocation
	location.Physical.Artifact.URI = fileURI(at.File)
	location.Physical.Region = sarifRegion{at.Line, at.Column}
	// A viewer would make a link of [text](target) in a manifest's own words.
	plain := strings.ReplaceAll(message+"\nhint: "+hint, "](", `\](`)
	return sarifReport{level, sarifText{plain}, []sarifLocation{location}}
}

func fileURI(file string) string {
	u := url.URL{Path: filepath.ToSlash(filepath.Clean(file))}
	if filepath.IsAbs(file) {
		u.Scheme, u.Path = "file", "/"+strings.TrimPrefix(u.Path, "/")
	}
	return u.String()
}
