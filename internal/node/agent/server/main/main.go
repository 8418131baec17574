//go:build linux

// The agent is Sonde's helper inside a container engine or a cluster. Package agent describes it.
package main

import (
	"cmp"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/sonde/sonde/internal/node/agent/server"
	"github.com/sonde/sonde/internal/node/agent/wire"
)

func main() {
	// The app can see this process, and its signals must not end it. Ignoring
	// SIGCHLD also reaps the orphans that it inherits as a pod's PID 1.
	signal.Ignore(syscall.SIGCHLD, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGABRT)
	// Non-blocking files use Go's poller, which wakes faster than a thread in read(2).
	_, _ = syscall.SetNonblock(0, true), syscall.SetNonblock(1, true)
	// A cluster cannot set a variable for a command that it starts in a container.
	<-server.Serve(cmp.Or(wire.Role(os.Getenv(wire.RoleVariable)), wire.Guest), struct {
		io.Reader
		io.WriteCloser
	}{os.NewFile(0, "stdin"), os.NewFile(1, "stdout")}).Done()
}
