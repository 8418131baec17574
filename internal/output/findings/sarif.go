package findings

import (
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/lint"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/subject"
	"github.com/sonde/sonde/manifest"
)

const home = "https://github.com/sonde/sonde"

// These types are the part of SARIF 2.1.0 that lint writes.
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
		FullDescription      sarifText `json:"fullDescription"`
		Help                 sarifText `json:"help"`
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
		Fingerprints struct {
			// GitHub's upload adds primaryLocationLineHash, and warns if a tool has set it.
			Finding string `json:"finding/v1"`
		} `json:"partialFingerprints"`
	}
	sarifReport struct {
		Level     lint.Severity   `json:"level"`
		Message   sarifText       `json:"message"`
		Locations []sarifLocation `json:"locations,omitempty"`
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
		StartColumn int `json:"startColumn,omitempty"`
	}
)

// WriteSARIF writes the report for code scanning. version is Sonde's, and judged
// is false if some of the input could not be read.
//
// Suppressed findings are left out: GitHub ignores a result's suppressions, and opens an alert.
func WriteSARIF(w io.Writer, report *lint.Report, version string, judged bool) error {
	run := sarifRun{ColumnKind: "unicodeCodePoints", Results: []sarifResult{}}
	run.Tool.Driver = sarifDriver{Name: "sonde", Version: version, InformationURI: home}
	for _, rule := range lint.Rules {
		run.Tool.Driver.Rules = append(run.Tool.Driver.Rules, newSARIFRule(rule))
	}
	occurrences := map[string]int{}
	for _, f := range report.Findings {
		result, fingerprint := newSARIFResult(f), f.Fingerprint()
		occurrences[fingerprint]++
		result.Fingerprints.Finding = fmt.Sprintf("%s:%d", fingerprint, occurrences[fingerprint])
		run.Results = append(run.Results, result)
	}
	invocation := sarifInvocation{Successful: judged}
	for _, e := range report.Errors {
		invocation.Notifications = append(invocation.Notifications, newSARIFReport(lint.Error, e.Position, e.Message, e.Hint))
	}
	for _, u := range report.Accepted {
		e := u.Errors[0]
		invocation.Notifications = append(invocation.Notifications,
			newSARIFReport(lint.Note, e.Position, e.Message, e.Hint))
	}
	invocation.Notifications = append(invocation.Notifications,
		sarifReport{Level: lint.Note, Message: sarifText{subject.DescribeCoverage(report.Coverage)}})
	run.Invocations = []sarifInvocation{invocation}
	return output.NewJSONEncoder(w).Encode(sarifLog{"https://json.schemastore.org/sarif-2.1.0.json", "2.1.0", []sarifRun{run}})
}

func newSARIFRule(rule *lint.Rule) sarifRule {
	r := sarifRule{ID: rule.Name, HelpURI: home + "/blob/main/docs/lint.md#" + rule.Name}
	r.ShortDescription.Text = sarifEscaper.Replace(rule.Summary)
	r.FullDescription.Text = sarifEscaper.Replace(rule.Summary + " " + rule.Help)
	r.Help.Text = r.FullDescription.Text + " See " + r.HelpURI
	r.DefaultConfiguration.Level = rule.Severity
	return r
}

func newSARIFResult(f lint.Finding) sarifResult {
	return sarifResult{
		RuleID: f.Rule.Name, RuleIndex: slices.Index(lint.Rules, f.Rule),
		sarifReport: newSARIFReport(f.Severity, f.Position, describe(f), f.Hint),
	}
}

// sarifEscaper keeps a message plain text. In SARIF, [text](target) is a link and
// {0} is a placeholder (section 3.11).
var sarifEscaper = strings.NewReplacer("](", `\](`, "{", "{{", "}", "}}")

func newSARIFReport(level lint.Severity, at manifest.Position, message, hint string) sarifReport {
	if at.File == "-" || at.File == "" { // as a URI, "-" would name a file in the repository
		if at.Line > 0 {
			message = fmt.Sprintf("standard input, line %d: %s", at.Line, message)
		}
		return sarifReport{level, sarifText{sarifEscaper.Replace(message + "\nhint: " + hint)}, nil}
	}
	var location sarifLocation
	location.Physical.Artifact.URI = fileURI(at.File)
	location.Physical.Region = sarifRegion{at.Line, at.Column}
	return sarifReport{level, sarifText{sarifEscaper.Replace(message + "\nhint: " + hint)}, []sarifLocation{location}}
}

func fileURI(file string) string {
	u := url.URL{Path: filepath.ToSlash(filepath.Clean(file))}
	if filepath.IsAbs(file) {
		u.Scheme, u.Path = "file", "/"+strings.TrimPrefix(u.Path, "/")
	}
	return u.String()
}
