package explanation

import (
	"io"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/explain"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/subject"
)

type jsonRange struct {
	Min float64 `json:"min"`
	Max float64 `json:"max"`
}

func seconds(r *health.Range) *jsonRange {
	if r == nil {
		return nil
	}
	return &jsonRange{r.Min.Seconds(), r.Max.Seconds()}
}

type jsonContainer struct {
	subject.Subject
	StartBudget     *jsonRange                 `json:"startBudget"`
	ReadyAfter      *jsonRange                 `json:"readyAfter"`
	UnreadyAfter    *jsonRange                 `json:"unreadyAfter"`
	KillAfter       *jsonRange                 `json:"killAfter"`
	RestartAfter    *jsonRange                 `json:"restartAfter"`
	FirstProbe      map[health.Kind]*jsonRange `json:"firstProbe"`
	AttemptsPerHour map[health.Kind]float64    `json:"attemptsPerHour"`
	BlindTo         []string                   `json:"blindTo"`
	Caveats         []string                   `json:"caveats,omitempty"`
	Environments    []string                   `json:"environments,omitempty"`
}

// WriteJSON writes the containers as one JSON object.
func WriteJSON(w io.Writer, containers []*explain.Container, notJudged subject.NotJudged, coverage subject.Coverage) error {
	records := make([]jsonContainer, len(containers))
	for i, c := range containers {
		first := map[health.Kind]*jsonRange{}
		for kind, r := range c.FirstProbe {
			first[kind] = seconds(&r)
		}
		records[i] = jsonContainer{
			Subject:     subject.NewSubject(c.Workload.Position(c.Path), c.Workload, c.Spec.Name),
			StartBudget: seconds(c.StartBudget), ReadyAfter: seconds(c.ReadyAfter), UnreadyAfter: seconds(c.UnreadyAfter),
			KillAfter: seconds(c.KillAfter), RestartAfter: seconds(c.RestartAfter),
			FirstProbe: first, AttemptsPerHour: c.AttemptsPerHour, BlindTo: c.BlindTo, Caveats: c.Caveats,
			Environments: c.Environments,
		}
	}
	return output.NewJSONEncoder(w).Encode(struct {
		Containers []jsonContainer `json:"containers"`
		subject.NotJudged
		Coverage subject.Coverage `json:"coverage"`
	}{records, notJudged, coverage})
}
