//go:build unix

package host

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/node/spawn"
	"github.com/sonde/sonde/pod"
)

var errNotRunning = errors.New("container is not running")

// An instance is a main process, and the probes and hooks that run beside it.
type instance struct {
	main       *spawn.Process
	execer     *spawn.Execer
	stopSignal syscall.Signal
	stopScope  spawn.Scope

	// alive ends with the main process, and takes the probes with it.
	alive  context.Context
	end    context.CancelFunc
	probes sync.WaitGroup

	holders atomic.Pointer[[]string] // of the latest hook's output

	mu    sync.Mutex // guards hooks, and orders the start of a command against the end
	hooks []*spawn.Process
}

func newInstance(main *spawn.Process, command spawn.Command) *instance {
	inst := &instance{main: main, execer: &spawn.Execer{Env: command.Env, Dir: command.Dir}}
	inst.alive, inst.end = context.WithCancel(context.Background())
	return inst
}

func (i *instance) Exec(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
	i.mu.Lock()
	if i.alive.Err() != nil {
		i.mu.Unlock()
		return nil, errNotRunning
	}
	i.probes.Add(1)
	i.mu.Unlock()

	ctx, cancel := context.WithCancel(ctx)
	unwatch := context.AfterFunc(i.alive, cancel)
	done := func() {
		unwatch()
		cancel()
		i.probes.Done()
	}
	wait, err := i.execer.Exec(ctx, argv, stdout, stderr)
	if err != nil {
		done()
		return nil, err
	}
	return func() (int, error) {
		defer done()
		return wait()
	}, nil
}

func (i *instance) ExecHook(ctx context.Context, argv []string, stdout, _ io.Writer) (func() (int, error), error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.alive.Err() != nil {
		return nil, errNotRunning
	}
	output := &detachable{w: stdout}
	hook, err := spawn.Start(spawn.Command{Argv: argv, Env: i.execer.Env, Dir: i.execer.Dir, Stdout: output, Stderr: output, Linger: true})
	if err != nil {
		return nil, err
	}
	i.hooks = append(i.hooks, hook)
	i.holders.Store(nil)
	unwatch := context.AfterFunc(ctx, func() { hook.Signal(syscall.SIGKILL, spawn.Main) })
	return func() (int, error) {
		defer unwatch()
		defer output.detach()
		exit := hook.Exited()
		// containerd waits for the output, so a child that keeps it holds up the hook.
		i.holders.Store(&exit.Strays)
		select {
		case <-hook.OutputClosed():
			i.holders.Store(nil)
		case <-ctx.Done():
		}
		return exit.Code, nil
	}, nil
}

// A detachable lets a hook's children write on after its caller has stopped reading.
type detachable struct {
	mu sync.Mutex
	w  io.Writer
}

func (d *detachable) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.w.Write(p)
}

func (d *detachable) detach() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.w = io.Discard
}

func (i *instance) Stop() { i.main.Signal(i.stopSignal, i.stopScope) }

// DiedOfSignal implements node.HostInstance.
func (i *instance) DiedOfSignal() bool { return i.main.Exited().Signaled }

// StopSignal implements node.Signaller.
func (i *instance) StopSignal() syscall.Signal { return i.stopSignal }

func (i *instance) Kill() { i.main.Kill() }

func (i *instance) Wait() (pod.Exit, error) {
	i.main.Exited()
	i.mu.Lock()
	i.end()
	i.mu.Unlock()
	for _, p := range i.trees() {
		p.Kill()
		p.Wait()
	}
	i.probes.Wait()
	return pod.Exit{Code: i.main.Wait().Code}, nil
}

// trees returns the main process, and the hooks, whose children are the container's too.
func (i *instance) trees() []*spawn.Process {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Concat([]*spawn.Process{i.main}, i.hooks)
}

func (i *instance) processes() (all []proc.Process, err error) {
	for _, p := range i.trees() {
		some, err := p.Processes()
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	return all, nil
}
