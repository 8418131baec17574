//go:build unix

package spawn

import (
	"context"
	"io"
	"sync"
	"syscall"
)

// An Execer runs exec probes on this host.
type Execer struct {
	// Env and Dir are as in Command.
	Env []string
	Dir string

	mu     sync.Mutex
	strays []string
}

// Exec is a probe.ExecFunc. Whatever the command leaves running is killed.
func (e *Execer) Exec(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
	p, err := Start(Command{Argv: argv, Env: e.Env, Dir: e.Dir, Stdout: stdout, Stderr: stderr})
	if err != nil {
		return nil, err
	}
	// containerd kills only the command's own process at a timeout. Doing that
	// first shows which children it would have left behind.
	unwatch := context.AfterFunc(ctx, func() { p.Signal(syscall.SIGKILL, Main) })
	return func() (int, error) {
		defer unwatch()
		exit := p.Wait()
		e.mu.Lock()
		defer e.mu.Unlock()
		e.strays = exit.Strays
		return exit.Code, nil
	}, nil
}

// Strays names the processes that the latest command left running.
func (e *Execer) Strays() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.strays
}
