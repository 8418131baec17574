package node

import (
	"context"
	"syscall"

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

// An InitImitator is a pod.Instance on the host that can take its stop signal as
// the PID 1 of a container would.
type InitImitator interface {
	// StopAsInit is Stop, except that the main process survives a signal for which
	// it has no handler. That needs Linux, and the right to trace a child.
	StopAsInit()
	// DiedOfSignal reports whether a signal killed the main process. Call it once
	// the instance has ended.
	DiedOfSignal() bool
}
