package report

import (
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/subject"
)

type jsonReport struct {
	Drills []jsonDrill `json:"drills"`
	Fix    *jsonFix    `json:"fix,omitempty"`
}

type jsonDrill struct {
	Name    drill.Name    `json:"name"`
	Outcome drill.Outcome `json:"outcome"`
	Reason  drill.Reason  `json:"reason"`
	subject.Subject
	Message      string             `json:"message"`
	Hint         string             `json:"hint"`
	Measured     string             `json:"measured"`
	Computed     string             `json:"computed"`
	Measurements map[string]float64 `json:"measurements"`
	Answers      traffic.Tally      `json:"answers,omitempty"`
	Settings     string             `json:"settings,omitempty"`
	LowerBound   bool               `json:"lowerBound"`
	Output       []string           `json:"output,omitempty"`
	Suggestion   *jsonSuggestion    `json:"suggestion"`
	Seconds      float64            `json:"seconds"`
}

type jsonSuggestion struct {
	Summary      string       `json:"summary"`
	Evidence     string       `json:"evidence"`
	Changes      []jsonChange `json:"changes"`
	PreStopSleep int32        `json:"preStopSleepSeconds,omitempty"`
	PodGrace     int32        `json:"terminationGracePeriodSeconds,omitempty"`
	jsonPatch
}

type jsonChange struct {
	Probe health.Kind `json:"probe"`
	Field fix.Field   `json:"field"`
	From  int32       `json:"from,omitempty"`
	To    int32       `json:"to"`
}

type jsonPatch struct {
	Type fix.PatchType `json:"patchType"`
	Text string        `json:"patch"`
}

type jsonFix struct {
	Applied bool     `json:"applied"`
	Reason  string   `json:"reason,omitempty"`
	Files   []string `json:"files"`
	Changes []string `json:"changes"`
	Lacking []string `json:"lacking,omitempty"`
	jsonPatch
	Before []jsonDrill `json:"before"`
	After  []jsonDrill `json:"after"`
}

// WriteJSON writes all results as one object.
func (s *Suite) WriteJSON(w io.Writer) error {
	var doc jsonReport
	for _, r := range s.Reports {
		doc.Drills = append(doc.Drills, r.jsonDrills(r.Final())...)
		if r.Fix != nil {
			doc.Fix = cmp.Or(doc.Fix, &jsonFix{Applied: true, Files: []string{}, After: []jsonDrill{}})
			doc.Fix.add(r)
		}
	}
	encoder := output.NewJSONEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(doc)
}

func (j *jsonFix) add(r *Report) {
	f := r.Fix
	if f.Refusal != nil && j.Applied {
		j.Applied, j.Reason = false, f.Refusal.Error()
	}
	if j.Text != "" {
		j.Text += "---\n"
	}
	j.Type, j.Text = cmp.Or(j.Type, f.Patch.Type), j.Text+f.Patch.Text
	for _, file := range f.Files {
		if !slices.Contains(j.Files, file) {
			j.Files = append(j.Files, file)
		}
	}
	j.Changes, j.Lacking = append(j.Changes, f.Changes...), append(j.Lacking, f.Lacking...)
	j.Before, j.After = append(j.Before, r.jsonDrills(r.Results)...), append(j.After, r.jsonDrills(f.Proof)...)
}

func (r *Report) jsonDrills(results []*drill.Result) []jsonDrill {
	all := make([]jsonDrill, len(results))
	w := r.Spec.Workload
	for i, result := range results {
		all[i] = jsonDrill{
			Name: result.Drill, Outcome: result.Outcome, Reason: result.Reason,
			Subject: subject.NewSubject(w.Position(r.Spec.Path(result.Container)), w, result.Container),
			Message: result.Message, Hint: strings.Join(result.Hints, "; "), Measured: result.Measured, Computed: result.Computed,
			Measurements: result.Measurements, LowerBound: result.LowerBound, Output: result.Output,
			Answers: result.Answers, Settings: strings.Join(r.settings(result), "\n"),
			Suggestion: r.jsonSuggestion(result), Seconds: float64(result.Took.Milliseconds()) / 1000,
		}
	}
	return all
}

func (r *Report) jsonSuggestion(result *drill.Result) *jsonSuggestion {
	if result.Suggestion == nil {
		return nil
	}
	s := &jsonSuggestion{Summary: result.Suggestion.Summary, Evidence: result.Suggestion.Evidence, jsonPatch: jsonPatch(r.patch(result))}
	s.Changes, s.PreStopSleep, s.PodGrace = []jsonChange{}, result.Suggestion.PreStopSleep, result.Suggestion.PodGrace
	for _, change := range result.Suggestion.Changes {
		s.Changes = append(s.Changes, jsonChange(change))
	}
	return s
}

// patch returns one result's suggestion alone.
func (r *Report) patch(result *drill.Result) fix.Patch {
	f := fix.New(r.Spec)
	f.Add(result.Suggestion)
	return f.Patch()
}
