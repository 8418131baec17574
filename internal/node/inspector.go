package node

import (
	"context"
	"syscall"
	"time"

	"github.com/sonde/sonde/internal/node/proc"
)

// An Inspector is a Sandbox that can look at single processes of a container.
// PIDs are those that [Sandbox.Processes] returns.
type Inspector interface {
	// Servers returns the container's processes that hold a listening TCP socket.
	Servers(ctx context.Context, container string) ([]proc.Process, error)
	// Zombies returns the container's processes that have ended, and that their
	// parent has not reaped.
	Zombies(ctx context.Context, container string) ([]proc.Process, error)
	// SignalProcess sends a signal to one process of the container.
	SignalProcess(ctx context.Context, container string, pid int, signal syscall.Signal) error
}

// A HostInstance is a pod.Instance whose main process is no PID 1, so that a signal
// for which it has no handler kills it.
type HostInstance interface {
	// DiedOfSignal reports whether a signal killed the main process. Call it once
	// the instance has ended.
	DiedOfSignal() bool
}

// A Meter is a Sandbox that can tell the pod's use of the machine from that of other programs.
type Meter interface {
	Usage(context.Context) (Usage, error)
}

// Usage is the processor time of a pod's running containers, and the state of their machine.
type Usage struct {
	Pod     time.Duration
	Machine proc.Machine
}
