package spawn

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"time"
)

// An Execer runs exec probes on this host. Windows has no shim, so only the
// command's own process is killed at a timeout.
type Execer struct{}

// Exec is a probe.ExecFunc.
func (*Execer) Exec(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = stdout, stderr, time.Second
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() (int, error) {
		var exit *exec.ExitError
		if err := cmd.Wait(); err != nil && !errors.As(err, &exit) && !errors.Is(err, exec.ErrWaitDelay) {
			return 0, err
		}
		return cmd.ProcessState.ExitCode(), nil
	}, nil
}

// Strays is always empty, since children are not traced.
func (*Execer) Strays() []string { return nil }
