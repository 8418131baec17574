package docker

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde/sonde/internal/node/docker/agent"
	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/probe"
)

// children returns the living processes that came from the command.
func (e *execution) children() ([]proc.Process, error) {
	newer, err := e.watcher.processes(e.skip)
	return slices.DeleteFunc(slices.Clone(newer), func(p proc.Process) bool { return p.PID == e.pid || !e.owns(p, newer) }), err
}

// owns reports whether p came from the command: it is below it, in its session, or has its mark.
func (e *execution) owns(p proc.Process, among []proc.Process) bool {
	if e.pid != 0 {
		stat, _ := e.watcher.read(p.PID, "stat") // the next listing meets the error again
		const sessionField = 3                   // counted from the end of the name
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if (len(fields) > sessionField && fields[sessionField] == strconv.Itoa(e.pid)) || slices.Contains(proc.Descendants(among, e.pid, 0), p) {
			return true
		}
	}
	environment, _ := e.watcher.read(p.PID, "environ")
	return slices.Contains(strings.Split(string(environment), "\x00"), e.mark)
}

// kill ends a probe's children, and with itself the command too. A hook's
// children belong to the container.
func (e *execution) kill(itself bool) error {
	for {
		newer, err := e.watcher.processes(e.skip)
		victims := slices.DeleteFunc(slices.Clone(newer), func(p proc.Process) bool {
			if p.PID == e.pid {
				return !itself
			}
			return e.hook || !e.owns(p, newer)
		})
		if err = cmp.Or(err, e.watcher.signal(victims, agent.SIGKILL)); errors.Is(err, probe.ErrLocal) {
			return nil // the watcher has ended with the container, and so has all else
		} else if err != nil || len(victims) == 0 {
			return err
		}
		for _, p := range victims {
			if e.skip = append(e.skip, p.PID); p.PID != e.pid {
				e.killed = append(e.killed, p.Name)
			}
		}
	}
}
