package check

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/probe"
)

// maxMessage limits a target's own text in the text output.
const maxMessage = 400

type report struct {
	target   target
	result   probe.Result
	hint     string
	attempts int
}

type jsonReport struct {
	Target    string        `json:"target"`
	Outcome   probe.Outcome `json:"outcome"`
	Message   string        `json:"message"`
	Hint      string        `json:"hint"`
	Seconds   float64       `json:"seconds"`
	Phases    jsonPhases    `json:"phases,omitzero"`
	Attempts  int           `json:"attempts"`
	Redirects []string      `json:"redirects,omitempty"`
}

type jsonPhases struct {
	Connect   float64 `json:"connect"`
	TLS       float64 `json:"tls"`
	FirstByte float64 `json:"firstByte"`
	Body      float64 `json:"body"`
}

// redacted hides secrets in all text that the target can choose, or that may repeat a header.
func (r report) redacted(redactor *redact.Redactor) report {
	r.target.name, r.result.Message, r.hint = redactor.String(r.target.name), redactor.String(r.result.Message), redactor.String(r.hint)
	for i, location := range r.result.Redirects {
		r.result.Redirects[i] = redactor.String(location)
	}
	return r
}

func (r report) write(w io.Writer, format cli.Format) error {
	if format == cli.Text {
		_, err := io.WriteString(w, r.text(output.Palette(w)))
		return err
	}
	p := r.result.Phases
	return output.NewJSONEncoder(w).Encode(jsonReport{
		Target: r.target.name, Outcome: r.result.Outcome, Message: r.result.Message, Hint: r.hint,
		Seconds:  r.result.Elapsed.Seconds(),
		Phases:   jsonPhases{p.Connect.Seconds(), p.TLS.Seconds(), p.FirstByte.Seconds(), p.Body.Seconds()},
		Attempts: r.attempts, Redirects: r.result.Redirects,
	})
}

func (r report) text(colour text.Palette) string {
	paint := colour.Bad
	switch r.result.Outcome {
	case probe.Success:
		paint = colour.Good
	case probe.Warning:
		paint = colour.Warn
	case probe.Failure, probe.Error:
	}
	var b strings.Builder
	fmt.Fprintf(&b, "%s  %s  %s\n", paint(fmt.Sprintf("%-7s", r.result.Outcome)), text.Clean(r.target.name), colour.Dim(r.timing()))
	detail := func(label, s string) {
		if s = strings.TrimSpace(text.Clean(s)); s != "" {
			fmt.Fprintf(&b, "         %s%s\n", label, s)
		}
	}
	for _, location := range r.result.Redirects {
		detail("redirect to ", text.Shorten(location, maxMessage))
	}
	if r.result.Outcome != probe.Success {
		detail("", text.Shorten(r.result.Message, maxMessage))
	}
	if _, isExec := r.target.prober.(*probe.Exec); isExec && r.result.Code != 0 {
		detail("exit code ", strconv.Itoa(r.result.Code))
	}
	detail(colour.Hint("hint: "), r.hint)
	return b.String()
}

func (r report) timing() string {
	var parts []string
	add := func(name string, d time.Duration) {
		if d > 0 {
			parts = append(parts, name+" "+text.Seconds(d))
		}
	}
	add("connect", r.result.Phases.Connect)
	add("TLS", r.result.Phases.TLS)
	add("first byte", r.result.Phases.FirstByte)
	add("body", r.result.Phases.Body)
	s := text.Seconds(r.result.Elapsed)
	if len(parts) > 1 {
		s += " (" + strings.Join(parts, ", ") + ")"
	}
	if r.attempts > 1 {
		s += fmt.Sprintf(", attempt %d", r.attempts)
	}
	return s
}
