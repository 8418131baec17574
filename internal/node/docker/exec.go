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

	"github.com/sonde/sonde/internal/node/docker/agent"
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
	// markVariable is in a command's environment, and so in that of what it leaves
	// behind: nothing else tells that from a daemon that the app has just started.
	markVariable = "SONDE_EXEC"
)

// An execution is one command in an instance.
type execution struct {
	*instance
	watcher  *watcher
	execID   string
	attached client.HijackedResponse
	hook     bool
	// mark is the entry in its environment.
	mark string
	// pid is 0 if the command had ended when we looked.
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
	// The probe's clock starts when we return. It must not run for a command that
	// has ended, while the engine is slow to say how.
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

// begin returns once the command runs. It is not interrupted, since a command
// whose PID we lack cannot be killed.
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
	if !s.spec.Pod.Spec.HostPID { // or else the engine's PID is the one that the watcher sees
		e.pid = 0
		// Only what the engine starts has no parent in the namespace. An error means that the container has ended.
		newer, _ := e.watcher.processes(e.skip)
		if i := slices.IndexFunc(newer, func(p proc.Process) bool { return p.Parent == 0 }); i >= 0 {
			e.pid = newer[i].PID
		}
	}
	return output, nil
}

// awaitStart tells a command that runs from one that cannot. The engine reports
// the latter as output and an exit code, which would make an error a failure.
func (e *execution) awaitStart(ctx context.Context) (io.Reader, error) {
	spoke := make(chan struct{})
	go func() {
		defer close(spoke)
		_, _ = e.attached.Reader.Peek(1) // the next read meets the error again
	}()
	output := &gatedReader{spoke, e.attached.Reader}
	for hasSpoken := false; ; {
		state, err := e.sandbox.engine.ExecInspect(ctx, e.execID, client.ExecInspectOptions{})
		switch {
		case err != nil:
			return nil, e.sandbox.failure(err, "exec in the container")
		case state.PID != 0:
			e.pid = state.PID
			return output, nil
		case hasSpoken && !state.Running:
			var message bytes.Buffer
			copyOutput(&message, &message, io.LimitReader(output, 4096))
			return nil, fmt.Errorf("failed to exec in container: %s", strings.TrimSpace(message.String()))
		}
		time.Sleep(inspectInterval)
		select {
		case <-spoke:
			hasSpoken = true
		default:
		}
	}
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
		// Its time is up, but its verdict is there to be had.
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
