package timeline

import (
	"bufio"
	"encoding/json"
	"io"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// nanoseconds is RFC 3339 at a fixed width, so that times sort as text.
const nanoseconds = "2006-01-02T15:04:05.000000000Z07:00"

// JSONLines is a Sink that writes each event as one line of JSON, and the app's
// output to another writer. It merges and drops nothing.
type JSONLines struct {
	events, output *bufio.Writer
	encoder        *json.Encoder
}

// NewJSONLines returns a sink for those two writers.
func NewJSONLines(events, logs io.Writer) *JSONLines {
	j := &JSONLines{events: bufio.NewWriter(events), output: bufio.NewWriter(logs)}
	j.encoder = output.NewJSONEncoder(j.events)
	return j
}

type jsonEvent struct {
	Time      string     `json:"time"`
	Pod       string     `json:"pod"`
	Container string     `json:"container"`
	Type      pod.Type   `json:"type"`
	Reason    pod.Reason `json:"reason"`
	Message   string     `json:"message"`
	Hint      string     `json:"hint"`
	*jsonAttempt
	ExitCode  *int   `json:"exitCode,omitempty"`
	File      string `json:"file"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
}

type jsonAttempt struct {
	Probe     health.Kind   `json:"probe"`
	Outcome   probe.Outcome `json:"outcome"`
	Seconds   float64       `json:"seconds"`
	Streak    int           `json:"streak"`
	Threshold int           `json:"threshold"`
	Late      float64       `json:"late"`
}

// Event implements Sink.
func (j *JSONLines) Event(e Entry) {
	w := e.Pod.Spec.Workload
	line := jsonEvent{
		Time: e.Time.UTC().Format(nanoseconds), Pod: e.Pod.Spec.Pod.Name, Container: e.Container,
		Type: e.severity(), Reason: e.Reason, Message: e.Message, Hint: e.Hint,
		File: w.File, Kind: w.Kind, Namespace: e.Pod.Spec.Pod.Namespace, Workload: w.Name,
	}
	if a := e.Attempt; a != nil {
		line.jsonAttempt = &jsonAttempt{a.Kind, a.Result.Outcome, a.Elapsed.Seconds(), a.Streak, a.Threshold, a.Late.Seconds()}
	}
	if e.Reason == pod.Probed {
		// A passing body is left out: it may be large, and may be private.
		line.Message = e.Attempt.Kind.Title() + " probe: " + e.Attempt.Result.Outcome.String()
	}
	if e.Exit != nil {
		line.ExitCode = &e.Exit.Code
	}
	_ = j.encoder.Encode(line) // Flush reports a write error
}

// Output implements Sink.
func (j *JSONLines) Output(_ *Pod, _ string, _ time.Time, line string) {
	_, _ = j.output.WriteString(cleanOutput(line, "\t") + "\n")
}

// Flush implements Sink.
func (j *JSONLines) Flush(bool) error {
	_ = j.output.Flush() // the events can still be written
	return j.events.Flush()
}
