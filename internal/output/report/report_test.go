package report_test

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"math"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/output/outfile"
	"github.com/sonde/sonde/internal/output/report"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

const hostile = "<script>]]>&\x1b[2J\x00\xff"

func sample() *report.Report {
	set := manifest.Parse("pod.yaml", []byte("{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: app, resources: {limits: {cpu: 200m}}}]}}"))
	w := set.Workloads[0]
	timeline := drill.Timeline{
		Lanes: []drill.Lane{{Label: "liveness", Timeout: time.Second, Attempts: []drill.Attempt{{Elapsed: time.Second, Outcome: probe.Failure, Message: hostile}}}},
		Marks: []drill.Mark{{At: math.MaxInt64, Label: "latest kill", Computed: true}},
	}
	return &report.Report{Spec: &podspec.Spec{Pod: w.Pod, Workload: w, Set: set}, Where: "here", Results: []*drill.Result{
		{Drill: drill.Start, Container: "app", Outcome: drill.Fail, Message: hostile, Measured: "5 s", LowerBound: true, Hints: []string{hostile}, Output: []string{hostile}, Timelines: []drill.Timeline{timeline}},
		{Drill: drill.Hang, Container: "app", Outcome: drill.Skipped, Message: "no liveness probe"},
	}}
}

func written(t *testing.T, write func(io.Writer) error) string {
	t.Helper()
	var b bytes.Buffer
	if err := write(&b); err != nil {
		t.Fatal(err)
	}
	return b.String()
}

func TestTheAppsTextStaysText(t *testing.T) {
	r := sample()
	var terminal strings.Builder
	report.Terminal{Out: &terminal}.Results(r)
	page, junit := written(t, suiteOf(r).WriteHTML), written(t, suiteOf(r).WriteJUnit)
	for _, out := range []string{terminal.String(), page, junit} {
		if strings.ContainsAny(out, "\x1b\x00") {
			t.Errorf("a control character in %q", out)
		}
	}
	if strings.Contains(page, "<script") || !strings.Contains(page, "&lt;script&gt;") || !strings.Contains(page, "<svg") {
		t.Error(page)
	}
	var suites struct {
		Failures int `xml:"failures,attr"`
		Cases    []struct {
			Failure string `xml:"failure"`
		} `xml:"testsuite>testcase"`
	}
	if err := xml.Unmarshal([]byte(junit), &suites); err != nil || suites.Failures != 1 || !strings.HasPrefix(suites.Cases[0].Failure, "<script>]]>&") {
		t.Errorf("%v in %s", err, junit)
	}
}

func TestTerminalWrapsAndNamesTheCPULimit(t *testing.T) {
	r := sample()
	r.Results = r.Results[:1]
	r.Results[0].Message, r.Results[0].Hints, r.Results[0].Output = "it needs 5 s to start, and its probe can kill it after 2 s", nil, nil
	var got strings.Builder
	report.Terminal{Out: &got, Width: 60}.Results(r)
	const want = `Pod web, here

start     FAIL      it needs 5 s to start, and its probe can
                    kill it after 2 s
          measured  5 s; times are lower bounds

1 failed.
Times are lower bounds: the CPU limit of 200m was not in
force. It needs the image, on an engine that can limit CPU.
`
	if got.String() != want {
		t.Errorf("got\n%s", &got)
	}
}

func TestJSONIsOfTheFileAsItStands(t *testing.T) {
	for refusal, want := range map[error]string{nil: "pass", errors.New("read-only"): "fail"} {
		r := sample()
		r.Fix = &report.Fix{Refusal: refusal, Proof: []*drill.Result{{Drill: drill.Start, Container: "app", Outcome: drill.Pass}}}
		var doc struct{ Drills []struct{ Outcome string } }
		if err := json.Unmarshal([]byte(written(t, suiteOf(r).WriteJSON)), &doc); err != nil || len(doc.Drills) != 2 || doc.Drills[0].Outcome != want {
			t.Errorf("with refusal %v: %v, %v", refusal, doc, err)
		}
	}
}

func suiteOf(reports ...*report.Report) *report.Suite { return &report.Suite{Reports: reports} }

func TestJUnitHasASuiteForEachWorkloadAndAnErrorForWhatWasNotJudged(t *testing.T) {
	second := sample()
	second.Results[1].Outcome = drill.Unjudged
	var doc struct {
		Tests  int `xml:"tests,attr"`
		Errors int `xml:"errors,attr"`
		Suites []struct {
			Skipped int      `xml:"skipped,attr"`
			Errors  []string `xml:"testcase>error"`
		} `xml:"testsuite"`
	}
	junit := written(t, suiteOf(sample(), second).WriteJUnit)
	err := xml.Unmarshal([]byte(junit), &doc)
	if err != nil || doc.Tests != 4 || doc.Errors != 1 || len(doc.Suites) != 2 || doc.Suites[0].Skipped != 1 ||
		len(doc.Suites[0].Errors) != 0 || len(doc.Suites[1].Errors) != 1 {
		t.Errorf("%v in %s", err, junit)
	}
}

func TestLinesForATemplateAreShownAndAreNoPatch(t *testing.T) {
	r := sample()
	r.Fix = &report.Fix{Refusal: templateRefusal{&fix.Refusal{Template: "templates/web.yaml", Lines: "lifecycle:\n  preStop: {}\n"}}, Patch: fix.Patch{Text: "kind: Pod\n"}}
	var got strings.Builder
	report.Terminal{Out: &got}.Fix(r)
	if !strings.Contains(got.String(), "    lifecycle:\n      preStop: {}\n") || suiteOf(r).Patches() != "" {
		t.Errorf("patches %q, and:\n%s", suiteOf(r).Patches(), &got)
	}
}

type templateRefusal struct{ refusal *fix.Refusal }

func (templateRefusal) Error() string   { return "no value reaches the field" }
func (templateRefusal) Advice() string  { return "add these lines" }
func (r templateRefusal) Unwrap() error { return r.refusal }

func TestALaterRunMayReplaceAReport(t *testing.T) {
	suite := suiteOf(sample())
	for format, content := range map[outfile.Format]string{
		outfile.JUnit: written(t, suite.WriteJUnit), outfile.HTML: written(t, suite.WriteHTML),
	} {
		path := filepath.Join(t.TempDir(), "report")
		if err := errors.Join(format.Write(path, []byte(content)), format.Check(path)); err != nil {
			t.Error(err)
		}
	}
}
