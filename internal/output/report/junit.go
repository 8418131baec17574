package report

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/text"
)

// These types keep to junit-10.xsd, which the xUnit plugin of Jenkins enforces.
type junitCounts struct {
	Name     string `xml:"name,attr"`
	Tests    int    `xml:"tests,attr"`
	Failures int    `xml:"failures,attr"`
	Errors   int    `xml:"errors,attr"`
}

type junitSuites struct {
	XMLName xml.Name `xml:"testsuites"`
	junitCounts
	Suites []junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	junitCounts
	Skipped int         `xml:"skipped,attr"`
	Cases   []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name      drill.Name    `xml:"name,attr"`
	Classname string        `xml:"classname,attr"`
	Time      string        `xml:"time,attr"`
	Failure   *junitMessage `xml:"failure"`
	Error     *junitMessage `xml:"error"`
	Skipped   *junitMessage `xml:"skipped"`
	Out       string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	// The schema has no type for skipped.
	Type    drill.Reason `xml:"type,attr,omitempty"`
	Message string       `xml:"message,attr"`
	Text    string       `xml:",chardata"`
}

func countsOf(name string, results []*drill.Result) junitCounts {
	return junitCounts{text.Clean(name), len(results), count(results, drill.Fail), count(results, drill.Unjudged)}
}

// WriteJUnit writes a test suite for each workload, with a test case for each drill
// and container. A drill that could not be judged is an error.
func (s *Suite) WriteJUnit(w io.Writer) error {
	doc := junitSuites{junitCounts: countsOf(s.title(), s.Final())}
	for _, r := range s.Reports {
		suite := junitSuite{junitCounts: countsOf(r.Title(), r.Final())}
		suite.Skipped = count(r.Final(), drill.Skipped)
		for _, result := range r.Final() {
			suite.Cases = append(suite.Cases, r.junitCase(result))
		}
		doc.Suites = append(doc.Suites, suite)
	}
	data, err := xml.MarshalIndent(doc, "", "  ")
	if err == nil {
		// The comment lets a later run replace the file.
		_, err = fmt.Fprintf(w, "%s<!-- Written by sonde test. -->\n%s\n", xml.Header, data)
	}
	return err
}

func (r *Report) junitCase(result *drill.Result) junitCase {
	w := r.Spec.Workload
	c := junitCase{
		Name: result.Drill, Classname: text.Clean(w.Namespace + "." + w.Name + "." + result.Container),
		Time: fmt.Sprintf("%.3f", result.Took.Seconds()),
	}
	lines := []string{text.Clean(result.Message)}
	for _, d := range details(result) {
		lines = append(lines, d.Label+": "+d.Text)
	}
	lines = append(lines, r.settings(result)...)
	for _, line := range outputLines(result) {
		lines = append(lines, "| "+line)
	}
	message := &junitMessage{result.Reason, lines[0], strings.Join(lines, "\n")}
	switch result.Outcome {
	case drill.Unjudged:
		c.Error = message
	case drill.Fail:
		c.Failure = message
	case drill.Skipped:
		c.Skipped, message.Type = message, ""
	default:
		c.Out = message.Text
	}
	return c
}
