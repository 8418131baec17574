package docker

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/moby/moby/client"

	"github.com/sonde/sonde/internal/node/agent"
	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/probe"
)

const (
	// The engine has no request that waits for an exec to start or to end.
	inspectInterval = 5 * time.Millisecond
	// watchInterval is how often a command whose output stays open is looked for.
	watchInterval = 50 * time.Millisecond
	// reportLimit is how long the engine may take to report on a command that has ended.
	reportLimit = time.Second
	// messageLimit is the most that is read of the engine's reason why a command could not start.
	messageLimit = 4096
	// markVariable is in a command's environment, and so in that of the processes that
	// it leaves behind. Nothing else tells those from a daemon that the app has just started.
	markVariable = "SONDE_EXEC"
)

// An execution is one command in an instance.
type execution struct {
	*instance
	watcher  *watcher
	execID   string
	attached client.HijackedResponse
	hook     bool
	// mark is the markVariable in its environment, as NAME=VALUE.
	mark string
	// pid is 0 if the command had ended before it could be found.
	pid int
	// skip has the processes that ran before it, and those that were killed for it.
	skip   []int
	killed []string
}

func (i *instance) Exec(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
	return (&execution{instance: i}).run(ctx, argv, stdout, stderr)
}

func (i *instance) ExecHook(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
	i.hookHolders.Store(nil)
	return (&execution{instance: i, hook: true}).run(ctx, argv, stdout, stderr)
}

func (e *execution) run(ctx context.Context, argv []string, stdout, stderr io.Writer) (wait func() (int, error), err error) {
	if e.watcher, err = e.watch(); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	e.mark = fmt.Sprintf("%s=%d", markVariable, e.sandbox.node.serial())
	output, err := e.begin(argv)
	if err != nil {
		return nil, err
	}
	var code int
	var waitErr error
	copied, over := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(copied)
		copyOutput(stdout, stderr, output)
	}()
	go func() {
		defer close(over)
		code, waitErr = e.wait(ctx, copied)
		e.attached.Close()
		<-copied
		if !e.hook {
			e.strays.Store(&e.killed)
		}
	}()
	// The probe's timeout starts when this returns. If the command has already ended,
	// wait for its exit code first, so that a slow engine does not cause a timeout.
	if e.pid == 0 {
		select {
		case <-over:
		case <-time.After(reportLimit):
		}
	}
	return func() (int, error) {
		<-over
		return code, waitErr
	}, nil
}

// begin returns once the command runs. It cannot be cancelled, because a command
// cannot be killed before its PID is known.
func (e *execution) begin(argv []string) (output io.Reader, err error) {
	s := e.sandbox
	ctx, cancel := context.WithTimeout(s.alive, requestLimit)
	defer cancel()
	e.execMu.Lock()
	defer e.execMu.Unlock()
	if e.skip, err = e.watcher.PIDs(); err != nil {
		return nil, errNotRunning
	}
	made, err := s.engine.ExecCreate(ctx, e.id, client.ExecCreateOptions{Cmd: argv, Env: []string{e.mark}, AttachStdout: true, AttachStderr: true})
	if err != nil {
		return nil, s.failure(err, "exec in the container")
	}
	attached, err := s.engine.ExecAttach(ctx, made.ID, client.ExecAttachOptions{})
	if err != nil {
		return nil, s.failure(err, "exec in the container")
	}
	e.execID, e.attached = made.ID, attached.HijackedResponse
	if output, err = e.awaitStart(ctx); err != nil {
		e.attached.Close()
		return nil, err
	}
	if !s.spec.Pod.Spec.HostPID { // with hostPID, the watcher sees the PID that the engine gave
		e.pid = 0
		// Only a process that the engine starts has no parent in the namespace.
		// An error means that the container has ended.
		newer, _ := e.watcher.processes(e.skip)
		if i := slices.IndexFunc(newer, func(p proc.Process) bool { return p.Parent == 0 }); i >= 0 {
			e.pid = newer[i].PID
		}
	}
	return output, nil
}

// awaitStart returns the command's output, or an error if the command cannot start.
// The engine reports that case as output and an exit code, which a probe would count
// as a failure. To the kubelet it is an error.
func (e *execution) awaitStart(ctx context.Context) (io.Reader, error) {
	hasOutput := make(chan struct{})
	go func() {
		defer close(hasOutput)
		_, _ = e.attached.Reader.Peek(1) // the next read returns the same error
	}()
	output := &gatedReader{hasOutput, e.attached.Reader}
	for sawOutput := false; ; {
		state, err := e.sandbox.engine.ExecInspect(ctx, e.execID, client.ExecInspectOptions{})
		switch {
		case err != nil:
			return nil, e.sandbox.failure(err, "exec in the container")
		case state.PID != 0:
			e.pid = state.PID
			return output, nil
		case sawOutput && !state.Running:
			return e.endedAtOnce(state.ExitCode, output)
		}
		time.Sleep(inspectInterval)
		select {
		case <-hasOutput:
			sawOutput = true
		default:
		}
	}
}

// endedAtOnce returns the output of an exec that has ended without ever showing a
// PID, or the engine's reason why it could not start.
func (e *execution) endedAtOnce(code int, output io.Reader) (io.Reader, error) {
	var framed, message bytes.Buffer
	podman := e.sandbox.engine.podman
	if podman && code == 0 {
		return output, nil
	}
	copyOutput(&message, &message, io.TeeReader(io.LimitReader(output, messageLimit), &framed))
	if podman && !isPodmanStartError(code, message.String()) {
		return io.MultiReader(&framed, output), nil
	}
	first, _, _ := strings.Cut(strings.TrimSpace(message.String()), "\n")
	return nil, fmt.Errorf("failed to exec in container: %s", strings.TrimPrefix(first, "Error: "))
}

// A gatedReader reads once another goroutine has finished with the reader.
type gatedReader struct {
	open   <-chan struct{}
	reader io.Reader
}

func (g *gatedReader) Read(p []byte) (int, error) {
	<-g.open
	return g.reader.Read(p)
}

func (e *execution) wait(ctx context.Context, copied <-chan struct{}) (int, error) {
	s := e.sandbox
	e.awaitExit(ctx, copied)
	held := ctx.Err() == nil && e.awaitOutput(ctx, copied)
	var outcome error
	if held {
		// The timeout has passed, but the command has exited: fetch its exit code with a new context.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(s.alive, connectLimit)
		defer cancel()
		outcome = probe.ErrOutputHeld
	}
	if ctx.Err() == nil {
		if err := e.kill(false); err != nil {
			return 0, err
		}
	}
	for ctx.Err() == nil {
		state, err := s.engine.ExecInspect(ctx, e.execID, client.ExecInspectOptions{})
		if ctx.Err() == nil && (err != nil || !state.Running) {
			return state.ExitCode, cmp.Or(s.failure(err, "get the command's exit code"), outcome)
		}
		time.Sleep(inspectInterval)
	}
	return 128 + int(agent.SIGKILL), e.kill(true)
}

// awaitExit does not rely on the end of the output, which a child can keep open.
func (e *execution) awaitExit(ctx context.Context, copied <-chan struct{}) {
	for e.pid != 0 {
		select {
		case <-copied:
			return
		case <-ctx.Done():
			return
		case <-time.After(watchInterval):
		}
		if e.watcher.Kill(e.pid, 0) != nil {
			return
		}
	}
}
