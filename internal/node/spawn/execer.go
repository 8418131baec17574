//go:build unix

package spawn

import (
	"context"
	"io"
	"sync"
	"syscall"

	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/probe"
)

// An Execer runs exec probes on this host.
type Execer struct {
	// Env and Dir are as in Command.
	Env []string
	Dir string

	mu     sync.Mutex
	strays []string
}

// Exec is a probe.ExecFunc. Whatever the command leaves running is killed, once it
// has let go of the output or ctx has ended.
func (e *Execer) Exec(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
	p, err := Start(Command{Argv: argv, Env: e.Env, Dir: e.Dir, Stdout: stdout, Stderr: stderr, Linger: true})
	if err != nil {
		return nil, err
	}
	// containerd kills only the command's own process at a timeout. Doing that
	// first shows which children it would have left behind.
	unwatch := context.AfterFunc(ctx, func() { p.Signal(syscall.SIGKILL, Main) })
	return func() (code int, err error) {
		exit := p.Exited()
		if inTime := unwatch(); inTime && len(exit.Strays) > 0 {
			exit.Strays, err = awaitOutput(ctx, p)
		}
		p.Kill()
		p.Wait()
		e.mu.Lock()
		defer e.mu.Unlock()
		e.strays = exit.Strays
		return exit.Code, err
	}, nil
}

// awaitOutput waits for the children of a command that has ended to close its
// output, and names those that are left.
func awaitOutput(ctx context.Context, p *Process) (strays []string, err error) {
	select {
	case <-p.OutputClosed():
	case <-ctx.Done():
		err = probe.ErrOutputHeld
	}
	left, _ := p.Processes() // they are killed, named or not
	return proc.Names(left), err
}

// Strays names the processes that the latest command left running.
func (e *Execer) Strays() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.strays
}
