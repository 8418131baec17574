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
	"github.com/sonde/sonde/internal/podspec/shell"
	"github.com/sonde/sonde/internal/wait"
)

const (
	// longestHold is how long servers are held to see whether PID 1 waits for them.
	longestHold = 5 * time.Second
	// holdAfterSignal lets a PID 1 that has passed the signal on show that it waits.
	holdAfterSignal = 200 * time.Millisecond
)

// A delivery is the stop signal on its way to a container's processes.
type delivery struct {
	signal syscall.Signal // 0 if it is not known
	// processes are those at that moment, the main one first; nil if they cannot be seen.
	processes []proc.Process
	// held is how long the servers below PID 1 were held.
	held time.Duration
	// abandoned are the servers that still ran when PID 1 exited, and signalled is
	// true if PID 1 had passed the signal on to them.
	abandoned []proc.Process
	signalled bool
}

func (d delivery) name() string {
	if name := unix.SignalName(d.signal); name != "" {
		return name
	}
	return "the stop signal"
}

// unhandled reports whether the main process neither catches nor blocks the signal.
// That explains a failure, and is no proof of one: it may be in sigwait.
func (d delivery) unhandled() bool {
	return d.signal != 0 && len(d.processes) > 0 && !d.processes[0].Handles(d.signal)
}

// swallowed reports whether the main process is a shell that keeps the signal from
// its children. A script's process has the script's name.
func (d delivery) swallowed() bool {
	if !d.unhandled() || len(d.processes) < 2 {
		return false
	}
	name := d.processes[0].Name
	return shell.Is(name) || name == "busybox" || strings.HasSuffix(name, ".sh") || strings.Contains(name, "entrypo")
}

// isPID1 reports whether a cluster would run each container's main process as PID 1.
func (r *podRun) isPID1() bool {
	spec := &r.spec.Pod.Spec
	return r.sandbox.Traits().OwnCommand && !spec.HostPID && (spec.ShareProcessNamespace == nil || !*spec.ShareProcessNamespace)
}

// stopAsInCluster sends the stop signal. On the host, it has the effect that it
// would have on PID 1.
func (i *instance) stopAsInCluster() {
	if imitator, ok := i.Instance.(node.InitImitator); ok && i.container.run.isPID1() {
		imitator.StopAsInit()
	} else {
		i.Instance.Stop()
	}
}

// deliver sends the stop signal, and tells what came of it. With hold, it also
// finds out whether PID 1 leaves its servers behind.
func (i *instance) deliver(hold bool) (d delivery) {
	r, name := i.container.run, i.container.spec.Name
	ctx, cancel := context.WithTimeout(i.alive, longestHold)
	defer cancel()
	if signaller, ok := i.Instance.(node.Signaller); ok {
		d.signal = signaller.StopSignal()
	}
	d.processes, _ = r.sandbox.Processes(ctx, name) // without them, the verdict only lacks its cause
	inspector, ok := r.sandbox.Sandbox.(node.Inspector)
	var servers []proc.Process
	if hold && ok && r.isPID1() && len(d.processes) > 1 && d.signal != 0 && !d.swallowed() {
		servers, _ = inspector.Servers(ctx, name)
	}
	if len(servers) == 0 || slices.ContainsFunc(servers, func(p proc.Process) bool { return p.PID == d.processes[0].PID }) {
		i.stopAsInCluster()
		return d
	}
	i.stopWithServersHeld(inspector, servers, &d)
	return d
}

// stopWithServersHeld stops the servers with SIGSTOP before the stop signal. When
// PID 1 exits, the kernel kills the rest at once, so from outside nothing shows
// whether a server had exited first. A held server cannot have.
func (i *instance) stopWithServersHeld(inspector node.Inspector, servers []proc.Process, d *delivery) {
	r, name := i.container.run, i.container.spec.Name
	signalAll := func(signal syscall.Signal) {
		for _, p := range servers {
			_ = inspector.SignalProcess(i.alive, name, p.PID, signal) // an error means that it has ended
		}
	}
	isServer := func(p proc.Process) bool {
		return slices.ContainsFunc(servers, func(server proc.Process) bool { return server.PID == p.PID })
	}
	signalAll(syscall.SIGSTOP)
	wait.For(i.alive, takeEffect)
	began := time.Now()
	i.stopAsInCluster()
	gone := false
	for !d.signalled && !gone && time.Since(began) < longestHold && wait.For(i.alive, 20*time.Millisecond) {
		now, err := r.sandbox.Processes(i.alive, name)
		now = slices.DeleteFunc(now, func(p proc.Process) bool { return !isServer(p) })
		d.signalled = slices.ContainsFunc(now, func(p proc.Process) bool { return p.Pending&^(1<<(syscall.SIGCHLD-1)) != 0 })
		gone = err == nil && len(now) == 0
	}
	if !wait.For(i.alive, holdAfterSignal) {
		d.abandoned = servers
	}
	signalAll(syscall.SIGCONT)
	d.held = time.Since(began)
}
