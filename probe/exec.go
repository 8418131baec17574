package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
)

// startLimit is the kubelet's timeout for a request to its container runtime.
const startLimit = 2 * time.Minute

// ErrOutputHeld means that a command ended in time, but one of its children still had
// its output open at the timeout. containerd would keep waiting for that child, and
// the kubelet would fail the probe after another two minutes. [Exec] judges by the
// exit code, and sets [Result.Err] to this error.
var ErrOutputHeld = errors.New("a child of the command holds its output open")

// ExecFunc starts a command with no shell and no standard input, and returns
// once it runs. An error means that it could not be started.
//
// wait blocks until the command has ended and its output is closed, and gives
// its exit code: 128 plus the signal if one killed it. When ctx ends, the
// command is killed, and wait returns soon after. If by then it was waiting only
// for the output, it may return the code with [ErrOutputHeld].
type ExecFunc func(ctx context.Context, argv []string, stdout, stderr io.Writer) (wait func() (code int, err error), err error)

// Exec passes if a command exits with 0. A command that cannot be started is
// an [Error] and not a [Failure], so such a liveness probe never fires.
type Exec struct {
	Command []string
	Start   ExecFunc
}

// Probe implements [Prober].
func (p *Exec) Probe(ctx context.Context, timeout time.Duration) Result {
	began := time.Now()
	result := p.attempt(ctx, timeout)
	if ctx.Err() != nil {
		result = errored(ctx.Err())
	}
	result.Elapsed = time.Since(began)
	return result
}

func (p *Exec) attempt(ctx context.Context, timeout time.Duration) Result {
	if len(p.Command) == 0 || p.Start == nil {
		return errored(errors.New("no command to run"))
	}
	ctx, kill := context.WithCancel(ctx)
	defer kill()

	var stdout, stderr cappedBuffer
	startTimer := time.AfterFunc(startLimit, kill)
	wait, err := p.Start(ctx, p.Command, &stdout, &stderr)
	startTimer.Stop()
	if err != nil {
		if outOfResources(err) {
			err = fmt.Errorf("%w: %w", ErrLocal, err)
		}
		return errored(err)
	}
	// containerd starts the clock only once the process runs.
	if timeout > 0 {
		defer time.AfterFunc(timeout, kill).Stop()
	}
	code, err := wait()
	switch {
	case errors.Is(err, ErrOutputHeld):
	case ctx.Err() != nil:
		return Result{
			Outcome: Failure,
			Message: fmt.Sprintf("command timed out: %q timed out after %v", strings.Join(p.Command, " "), timeout),
			Err:     context.DeadlineExceeded,
		}
	case err != nil:
		return errored(err)
	}

	// RunInContainer in pkg/kubelet/kuberuntime puts all of stdout before stderr.
	_, _ = stdout.Write(stderr.kept)
	result := Result{Outcome: Failure, Message: string(stdout.kept), Err: err, Code: code, Truncated: len(stdout.kept) == maxOutput}
	if code == 0 {
		result.Outcome = Success
	}
	return result
}

// A cappedBuffer discards what is past the cap. Refusing it would block the command.
type cappedBuffer struct{ kept []byte }

func (b *cappedBuffer) Write(p []byte) (int, error) {
	b.kept = append(b.kept, p[:min(len(p), maxOutput-len(b.kept))]...)
	return len(p), nil
}
