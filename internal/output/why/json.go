package why

import (
	"io"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/why"
)

type jsonReport struct {
	Findings []jsonFinding  `json:"findings"`
	Starting []jsonWorkload `json:"starting"`
	Caveats  []jsonCaveat   `json:"caveats"`
	Muted    int            `json:"muted"`
}

type jsonCaveat struct {
	jsonWorkload
	Container string `json:"container"`
	Message   string `json:"message"`
}

type jsonAffected struct {
	jsonWorkload
	Container string     `json:"container"`
	Pods      []string   `json:"pods"`
	Restarts  int        `json:"restarts"`
	Effect    why.Effect `json:"effect"`
	Recovered bool       `json:"recovered"`
}

type jsonWorkload struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Workload  string `json:"workload"`
}

type jsonFinding struct {
	jsonWorkload
	Container  string          `json:"container"`
	Pods       []string        `json:"pods"`
	Restarts   int             `json:"restarts"`
	Cause      why.Cause       `json:"cause"`
	State      why.State       `json:"state"`
	Underlying why.Cause       `json:"underlying,omitempty"`
	Affected   []jsonAffected  `json:"affected,omitempty"`
	Incident   int             `json:"incident,omitempty"`
	Message    string          `json:"message"`
	Hint       string          `json:"hint"`
	Evidence   []string        `json:"evidence"`
	Caveats    []string        `json:"caveats"`
	Log        []string        `json:"log"`
	Suggestion *jsonSuggestion `json:"suggestion"`
	Test       string          `json:"test"`
}

// A jsonSuggestion has the keys of one in the report of sonde test, and a command.
type jsonSuggestion struct {
	Summary   string        `json:"summary"`
	Evidence  string        `json:"evidence"`
	Changes   []jsonChange  `json:"changes"`
	PatchType fix.PatchType `json:"patchType"`
	Patch     string        `json:"patch"`
	Command   string        `json:"command"`
}

type jsonChange struct {
	Probe health.Kind `json:"probe"`
	Field fix.Field   `json:"field"`
	From  int32       `json:"from,omitempty"`
	To    int32       `json:"to"`
}

// WriteJSON writes the report as one object.
func WriteJSON(w io.Writer, r *why.Report) error {
	doc := jsonReport{Findings: []jsonFinding{}, Starting: []jsonWorkload{}, Caveats: []jsonCaveat{}, Muted: r.Muted}
	incidents := map[*why.Incident]int{nil: 0}
	for _, f := range r.Findings {
		if _, numbered := incidents[f.Incident]; !numbered {
			incidents[f.Incident] = len(incidents)
		}
		out := jsonFinding{
			jsonWorkload: newWorkload(f.Workload), Container: f.Container,
			Pods: neverNull(f.Pods), Restarts: f.Restarts,
			Cause: f.Cause, State: f.State, Underlying: f.Underlying, Incident: incidents[f.Incident],
			Message: f.Message, Hint: f.Hint, Evidence: neverNull(f.Evidence), Caveats: neverNull(f.Caveats),
			Log: neverNull(f.Log), Suggestion: newSuggestion(f.Suggestion), Test: f.Test,
		}
		for _, a := range f.Affected {
			out.Affected = append(out.Affected,
				jsonAffected{newWorkload(a.Workload), a.Container, a.Pods, a.Restarts, a.Effect, a.Recovered})
		}
		doc.Findings = append(doc.Findings, out)
	}
	for _, ref := range r.Starting {
		doc.Starting = append(doc.Starting, newWorkload(ref))
	}
	for _, c := range r.Caveats {
		doc.Caveats = append(doc.Caveats, jsonCaveat{newWorkload(c.Workload), c.Container, c.Message})
	}
	encoder := output.NewJSONEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(doc)
}

func newWorkload(ref kube.Ref) jsonWorkload { return jsonWorkload{ref.Namespace, ref.Kind, ref.Name} }

func neverNull(list []string) []string { return append([]string{}, list...) }

func newSuggestion(s *why.Suggestion) *jsonSuggestion {
	if s == nil {
		return nil
	}
	out := &jsonSuggestion{Summary: s.Summary, Evidence: s.Evidence, PatchType: s.Patch.Type, Patch: s.Patch.Text, Command: s.Command}
	for _, c := range s.Changes {
		out.Changes = append(out.Changes, jsonChange{c.Probe, c.Field, c.From, c.To})
	}
	return out
}
