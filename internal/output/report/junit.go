package report

import (
	"encoding/xml"
	"fmt"
	"io"
	"strings"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/text"
)

type junitCounts struct {
	Name     string `xml:"name,attr"`
	Tests    int    `xml:"tests,attr"`
	Failures int    `xml:"failures,attr"`
	Errors   int    `xml:"errors,attr"`
	Skipped  int    `xml:"skipped,attr"`
}

type junitSuites struct {
	XMLName xml.Name `xml:"testsuites"`
	junitCounts
	Suite junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	junitCounts
	Cases []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name      drill.Name    `xml:"name,attr"`
	Classname string        `xml:"classname,attr"`
	File      string        `xml:"file,attr"`
	Time      string        `xml:"time,attr"`
	Failure   *junitMessage `xml:"failure"`
	Skipped   *junitMessage `xml:"skipped"`
	Out       string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// WriteJUnit writes a test case for each drill and container.
func (r *Report) WriteJUnit(w io.Writer) error {
	results := r.Final()
	counts := junitCounts{Name: text.Clean(r.Title()), Tests: len(results), Failures: count(results, drill.Fail), Skipped: count(results, drill.Skipped)}
	doc := junitSuites{junitCounts: counts, Suite: junitSuite{junitCounts: counts}}
	for _, result := range results {
		doc.Suite.Cases = append(doc.Suite.Cases, r.junitCase(result))
	}
	data, err := xml.MarshalIndent(doc, "", "  ")
	if err == nil {
		_, err = fmt.Fprintf(w, "%s%s\n", xml.Header, data)
	}
	return err
}

func (r *Report) junitCase(result *drill.Result) junitCase {
	w := r.Spec.Workload
	c := junitCase{
		Name: result.Drill, Classname: text.Clean(w.Namespace + "." + w.Name + "." + result.Container),
		File: w.File, Time: fmt.Sprintf("%.3f", result.Took.Seconds()),
	}
	lines := []string{text.Clean(result.Message)}
	for _, d := range details(result) {
		lines = append(lines, d.Label+": "+d.Text)
	}
	for _, line := range outputLines(result) {
		lines = append(lines, "| "+line)
	}
	message := &junitMessage{lines[0], strings.Join(lines, "\n")}
	switch result.Outcome {
	case drill.Fail:
		c.Failure = message
	case drill.Skipped:
		c.Skipped = message
	case drill.Pass:
		c.Out = message.Text
	}
	return c
}
