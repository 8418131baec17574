package pods

import (
	"context"
	"io"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
)

// A Doctor adapts a [Diagnoser] for package drill.
type Doctor struct {
	diagnoser *Diagnoser
	attempt   *health.Attempt
}

// New returns a Doctor.
func New(bool) *Doctor { return &Doctor{} }

// Close does nothing.
func (*Doctor) Close() {}

// Output is [Diagnoser.Output]. Call it first.
func (d *Doctor) Output(spec *podspec.Spec, sandbox node.Sandbox, container string, w io.Writer) io.Writer {
	d.diagnoser = NewDiagnoser(spec, sandbox)
	return d.diagnoser.Output(container, w)
}

// Observe is [Diagnoser.Record].
func (d *Doctor) Observe(_ *podspec.Spec, _ node.Sandbox, e pod.Event) {
	if e.Attempt != nil {
		d.attempt, e.Reason = e.Attempt, pod.Probed
	}
	d.diagnoser.Record(e)
}

// Latest explains the latest attempt, or for kind 0 the latest exit.
func (d *Doctor) Latest(_ *podspec.Spec, container string, kind health.Kind) diagnose.Finding {
	if kind == 0 {
		return d.diagnoser.Exit(container)
	}
	return d.diagnoser.Attempt(context.Background(), container, d.attempt)
}
