package docker

import (
	"cmp"
	"errors"
	"slices"

	"github.com/sonde/sonde/internal/node/agent"
	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/probe"
)

// processes returns those of the command's processes that are alive: the command
// itself, and its children. A child is below the command, is in its session, or
// has its mark.
func (e *execution) processes() (command, children []proc.Process, err error) {
	newer, err := e.watcher.list(wire.Filter{Skip: e.skip, Variable: e.mark})
	var below []proc.Process
	if e.pid != 0 {
		below = proc.Descendants(withoutDetails(newer), e.pid, 0)
	}
	for _, p := range newer {
		if p.PID == e.pid {
			command = append(command, p.Process)
		} else if p.HasVariable || (e.pid != 0 && p.Session == e.pid) || slices.Contains(below, p.Process) {
			children = append(children, p.Process)
		}
	}
	return command, children, err
}

// kill kills a probe's children, and the command too if includeCommand is set. It
// leaves a hook's children, which belong to the container.
func (e *execution) kill(includeCommand bool) error {
	for {
		command, children, err := e.processes()
		if !includeCommand {
			command = nil
		}
		if e.hook {
			children = nil
		}
		victims := slices.Concat(command, children)
		if err = cmp.Or(err, e.watcher.signal(victims, agent.SIGKILL)); errors.Is(err, probe.ErrLocal) {
			return nil // the watcher has ended with the container, and so has everything else
		} else if err != nil || len(victims) == 0 {
			return err
		}
		for _, p := range victims {
			e.skip = append(e.skip, p.PID)
		}
		e.killed = append(e.killed, proc.Names(children)...)
	}
}
