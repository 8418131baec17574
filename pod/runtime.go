package pod

import (
	"context"
	"errors"
	"io"
	"net"

	corev1 "k8s.io/api/core/v1"
)

// ErrRuntimeLost marks an error after which a Runtime can do nothing more, such
// as the death of its container engine. It ends [Runner.Run].
var ErrRuntimeLost = errors.New("the container runtime is gone")

// A Runtime runs the containers of one pod, in one network.
type Runtime interface {
	// IP returns the pod's address, which is the same for every instance.
	IP() string
	// Dial opens a connection for a probe or a hook, from outside the containers.
	Dial(ctx context.Context, network, address string) (net.Conn, error)
	// Start runs a new instance of the container, whose standard output and
	// standard error go to output. ctx bounds only the start. An error counts as
	// a crash, unless it wraps ErrRuntimeLost or [probe.ErrLocal].
	Start(ctx context.Context, container *corev1.Container, output io.Writer) (Instance, error)
}

// An Instance is one run of a container. Its methods are safe for concurrent
// use, and harmless once it has ended.
type Instance interface {
	// Exec starts a probe's command, as a [probe.ExecFunc]. Whatever the command
	// leaves running ends with the attempt.
	Exec(ctx context.Context, argv []string, stdout, stderr io.Writer) (wait func() (int, error), err error)
	// ExecHook is Exec for a lifecycle hook. Whatever the command leaves running
	// lives as long as the instance, and the hook lasts until that closes its output.
	ExecHook(ctx context.Context, argv []string, stdout, stderr io.Writer) (wait func() (int, error), err error)
	// Stop sends the stop signal, and does not wait.
	Stop()
	// Kill sends SIGKILL, and does not wait.
	Kill()
	// Wait blocks until the instance and all its processes have ended, and its
	// output is written. It is called once. An error ends [Runner.Run].
	Wait() (Exit, error)
}

// Exit is how an instance ended.
type Exit struct {
	// Code is the exit code: 128 plus the signal if one killed it.
	Code int
	// OOMKilled is true if it went past its memory limit.
	OOMKilled bool
}
