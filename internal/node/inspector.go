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
