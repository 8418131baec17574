//go:build unix

package drill

import (
	"context"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/proc"
)

var (
	shells = []string{"sh", "bash", "ash", "dash", "ksh", "zsh", "busybox"}
	// launchers exit on the signal without waiting for the app.
	launchers = []string{"go", "npm", "make"}
	// inits wait for signals with sigwait, which the process table does not show.
	inits = []string{"tini", "tini-static", "dumb-init", "catatonit", "docker-init"}
)

// A delivery is the stop signal on its way to a container's processes.
type delivery struct {
	signal syscall.Signal // 0 if it is not known
	// processes are those at that moment, the main one first; nil if they cannot be seen.
	processes []proc.Process
}

func (a *actor) look(ctx context.Context) (d delivery) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if signaller, ok := a.instance.(node.Signaller); ok {
		d.signal = signaller.StopSignal()
	}
	d.processes, _ = a.stage.box.Processes(ctx, a.spec.Name) // without them, the drill waits and sees
	return d
}

func (d delivery) name() string {
	if name := unix.SignalName(d.signal); name != "" {
		return name
	}
	return "the stop signal"
}

func (d delivery) known() bool { return d.signal != 0 && len(d.processes) > 0 }

// unhandled reports whether the main process has no use for the signal.
func (d delivery) unhandled() bool {
	return d.known() && !d.processes[0].Handles(d.signal) && !slices.Contains(inits, d.processes[0].Name)
}

// reraised reports whether the main process is Node.js, whose own handler sends
// the signal again to die of it. The kernel drops that one too.
func (d delivery) reraised() bool {
	return d.known() && (strings.HasPrefix(d.processes[0].Name, "node") || d.processes[0].Name == "MainThread")
}

// swallowed reports whether the main process is a shell that keeps the signal
// from its children. A script's process has the script's name.
func (d delivery) swallowed() bool {
	if !d.unhandled() || len(d.processes) < 2 {
		return false
	}
	name := d.processes[0].Name
	return slices.Contains(shells, name) || strings.HasSuffix(name, ".sh") || strings.Contains(name, "entrypo")
}

// unheard reports whether no process will act on the signal, having survived it.
func (d delivery) unheard() bool {
	handles := func(p proc.Process) bool { return p.Handles(d.signal) }
	return d.swallowed() || (d.known() && !slices.ContainsFunc(d.processes, handles))
}

// unwrapped leaves out the processes that only wait for the app, as go run and
// sh -c do.
func (d delivery) unwrapped() delivery {
	if d.known() {
		all := d.processes
		d.processes = slices.DeleteFunc(slices.Clone(all), func(p proc.Process) bool {
			hasChild := slices.ContainsFunc(all, func(child proc.Process) bool { return child.Parent == p.PID })
			program, _, _ := strings.Cut(p.Name, " ") // npm puts its arguments in its name
			return hasChild && (slices.Contains(launchers, program) || (!p.Handles(d.signal) && slices.Contains(shells, p.Name)))
		})
	}
	return d
}
