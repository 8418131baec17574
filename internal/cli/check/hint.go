package check

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/diagnose"
)

// A doctor explains the final attempt at each target. A nil doctor says nothing.
type doctor struct{ machine diagnose.Machine }

func newDoctor(cmd *cobra.Command) (*doctor, error) {
	if on, err := cli.DiagnoseEnabled(cmd); !on {
		return nil, err
	}
	return &doctor{}, nil
}

func (d *doctor) hint(ctx context.Context, r report, timeout time.Duration) string {
	if d == nil {
		return ""
	}
	c := diagnose.Case{Prober: r.target.prober, Result: r.result, Timeout: timeout, Listeners: d.machine.Listeners}
	if r.target.strays != nil {
		c.Strays = r.target.strays()
	}
	return c.Explain(ctx).Hint
}
