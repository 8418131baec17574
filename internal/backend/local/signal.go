//go:build unix

package local

import (
	"context"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/drill/scenario"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/pod"
)

const (
	// longestHold is how long servers are held to see whether PID 1 waits for them.
	longestHold = 5 * time.Second
	// holdAfterSignal lets a PID 1 that has passed the signal on show that it waits.
	holdAfterSignal = 200 * time.Millisecond
	// stopTakes is how long SIGSTOP is given to reach every thread.
	stopTakes = 100 * time.Millisecond
)

// stopSignal returns 0 if it is not known.
func (i *instance) stopSignal() syscall.Signal {
	if signaller, ok := i.Instance.(node.Signaller); ok {
		return signaller.StopSignal()
	}
	return 0
}

// processes returns nil if they cannot be seen. A verdict then only lacks its cause.
func (i *instance) processes() []proc.Process {
	ctx, cancel := context.WithTimeout(i.alive, longestHold)
	defer cancel()
	all, _ := i.container.pod.sandbox.Node.Processes(ctx, i.container.spec.Name)
	return all
}

func (i *instance) looks() bool {
	look := i.container.look.Load()
	return look != nil && *look != scenario.NoLook && !i.container.retired.Load()
}

func (i *instance) Stop() {
	i.container.note(func(c *record.Container) { c.Stop = record.Stop{Signal: unix.SignalName(i.stopSignal())} })
	if i.container.pod.clients.Burst(); !i.looks() {
		i.Instance.Stop()
		return
	}
	// The runner counts the grace period from the return of this method.
	i.container.pod.work.Go(i.deliver)
}

func (i *instance) Kill() {
	if i.looks() {
		all := i.processes()
		handled := len(all) > 0 && i.stopSignal() != 0 && all[0].Handles(i.stopSignal())
		i.container.note(func(c *record.Container) { c.Stop.HandledLater = handled })
	}
	if i.container.look.Load() != nil && !i.container.retired.Load() {
		listeners := i.container.pod.Listeners(i.alive)
		i.container.note(func(c *record.Container) { c.Stop.Listeners = listeners })
	}
	i.Instance.Kill()
}

func (i *instance) noteDeath(exit pod.Exit) {
	if onHost, ok := i.Instance.(node.HostInstance); ok && !i.container.retired.Load() &&
		exit.Code == 128+int(i.stopSignal()) {
		i.container.note(func(c *record.Container) { c.Stop.Died = onHost.DiedOfSignal() })
	}
}

// deliver sends the stop signal, and records what it met.
func (i *instance) deliver() {
	c, signal, all := i.container, i.stopSignal(), i.processes()
	var stop record.Stop
	c.note(func(c *record.Container) {
		c.Stop.Processes, c.Stop.Unhandled = proc.Names(all), signal != 0 && len(all) > 0 && !all[0].Handles(signal)
		stop = c.Stop
	})
	inspector, ok := c.pod.sandbox.Node.(node.Inspector)
	isPID1 := c.pod.sandbox.Node.Traits().OwnCommand && podspec.IsPID1(&c.pod.backend.spec.Pod.Spec)
	var servers []proc.Process
	if *c.look.Load() == scenario.HoldServers && ok && isPID1 && len(all) > 1 && signal != 0 && !stop.Swallowed() {
		servers, _ = inspector.Servers(i.alive, c.spec.Name)
	}
	if len(servers) == 0 || slices.ContainsFunc(servers, func(p proc.Process) bool { return p.PID == all[0].PID }) {
		i.Instance.Stop()
	} else {
		i.stopWithServersHeld(inspector, servers)
	}
}

// stopWithServersHeld stops the servers with SIGSTOP before the stop signal. When
// PID 1 exits, the kernel kills the rest at once, so from outside nothing shows
// whether a server had exited first. A held server cannot have.
func (i *instance) stopWithServersHeld(inspector node.Inspector, servers []proc.Process) {
	signalAll := func(signal syscall.Signal) {
		for _, p := range servers {
			_ = inspector.SignalProcess(i.alive, i.container.spec.Name, p.PID, signal) // an error means that it has ended
		}
	}
	signalAll(syscall.SIGSTOP)
	wait.For(i.alive, stopTakes)
	i.Instance.Stop()
	forwarded, gone := false, false
	for began := time.Now(); !forwarded && !gone && time.Since(began) < longestHold &&
		wait.For(i.alive, 20*time.Millisecond); {
		all := i.processes()
		gone = all != nil
		for _, p := range all {
			if slices.ContainsFunc(servers, func(server proc.Process) bool { return server.PID == p.PID }) {
				gone, forwarded = false, forwarded || p.Pending&^(1<<(syscall.SIGCHLD-1)) != 0
			}
		}
	}
	abandoned := !wait.For(i.alive, holdAfterSignal)
	i.container.note(func(c *record.Container) {
		if c.Stop.Held, c.Stop.Forwarded = true, forwarded; abandoned {
			c.Stop.Abandoned = servers[0].Name
		}
	})
	signalAll(syscall.SIGCONT)
}
