package agent

import (
	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/node/proc"
)

// A Signal is Linux's number for a signal. macOS numbers some differently.
type Signal int

// The signals that Sonde sends on its own.
const (
	SIGKILL Signal = 9
	SIGCONT Signal = 18
	SIGSTOP Signal = 19
)

// A Process is one process that the agent sees.
type Process struct {
	proc.Process
	Session int
	// HasVariable is true if the filter's Variable is in its environment.
	HasVariable bool
}

// PIDs returns the IDs of all processes that the agent sees.
func (a *Agent) PIDs() ([]int, error) {
	reply, err := a.call(wire.Request{Op: wire.PIDs})
	return reply.PIDs, err
}

// Processes returns those that the filter selects, zombies too, lowest PID first.
func (a *Agent) Processes(filter wire.Filter) (found []Process, err error) {
	reply, err := a.call(wire.Request{Op: wire.Processes, Filter: filter})
	for _, p := range reply.Processes {
		found = append(found, Process{proc.ParseStatus(p.Status), p.Session, p.HasVariable})
	}
	return found, err
}

// Descriptors returns the pipes and sockets that a process has open.
func (a *Agent) Descriptors(pid int) ([]wire.Descriptor, error) {
	reply, err := a.call(wire.Request{Op: wire.Descriptors, PID: pid})
	return reply.Descriptors, err
}

// Kill sends a signal to one process.
func (a *Agent) Kill(pid int, signal Signal) error {
	return a.do(wire.Request{Op: wire.Signal, PID: pid, Signal: int(signal)})
}

// A Pipe is the reading end of another process's pipe.
type Pipe struct {
	agent *Agent
	id    int
}

// OpenPipe opens the pipe that a process has at fd. While it is open, its writers get no SIGPIPE.
func (a *Agent) OpenPipe(pid, fd int) (*Pipe, error) {
	reply, err := a.call(wire.Request{Op: wire.OpenPipe, PID: pid, FD: fd})
	if err != nil {
		return nil, err
	}
	return &Pipe{a, reply.Pipe}, nil
}

// Drain discards what is in the pipe, and reports whether its last writer is gone.
func (p *Pipe) Drain() (ended bool) {
	reply, err := p.agent.call(wire.Request{Op: wire.DrainPipe, Pipe: p.id})
	return reply.Ended || err != nil
}

// Close closes the pipe.
func (p *Pipe) Close() {
	_ = p.agent.do(wire.Request{Op: wire.ClosePipe, Pipe: p.id}) // an agent that has ended has closed it
}
