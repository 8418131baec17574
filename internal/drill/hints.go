//go:build unix

package drill

import (
	"context"

	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/pod"
)

// diagnoseAttempt says why an attempt went as it did. It may send the app a few
// requests, so a drill calls it only where those cannot change a verdict.
func (c *containerRun) diagnoseAttempt(ctx context.Context, a attempt) diagnose.Finding {
	if a.Kind == 0 || ctx.Err() != nil {
		return diagnose.Finding{}
	}
	return c.run.diagnoser.Attempt(ctx, c.spec.Name, &a.Attempt)
}

// endHint returns a hint about a container that crashed, or "".
func (r *podRun) endHint(end *containerEnd) string {
	switch {
	case !r.Diagnose || end.Reason != pod.Exited:
		return ""
	case end.Exit.Code == 0:
		return "a container ends with its main process, so a server must stay in the foreground"
	}
	return r.diagnoser.Exit(end.Container).Hint
}
