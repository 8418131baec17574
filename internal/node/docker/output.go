package docker

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sonde/sonde/internal/node/agent"
)

// confirmations is how many more scans of the processes must find no reader of a
// pipe before Sonde reads it. One scan can miss a reader that is just being forked.
const confirmations = 2

// awaitOutput waits, as containerd does, until the children of a command that has
// ended have closed its output. It reports whether one still had it when ctx ended.
//
// The engine's stream does not show that. Docker closes it 2 s after the command,
// and the child's next write would get SIGPIPE. So the watcher opens the pipes too.
func (e *execution) awaitOutput(ctx context.Context, copied <-chan struct{}) (held bool) {
	taken := takenPipes{}
	defer taken.drop(func(string, *agent.Pipe) bool { return true })
	// rounds counts from the end of the stream.
	for rounds := 0; e.sandbox.alive.Err() == nil; {
		if rounds <= confirmations {
			output, foreign := e.outputPipes()
			taken.drop(func(name string, _ *agent.Pipe) bool { return foreign[name] })
			if rounds == 0 {
				taken.add(e.watcher, output)
			}
		} else {
			taken.drop(func(_ string, pipe *agent.Pipe) bool { return pipe.Drain() })
		}
		if copied == nil {
			if rounds++; len(taken) == 0 {
				break
			}
		}
		select {
		case <-copied:
			copied = nil
		case <-ctx.Done():
			return len(taken) > 0
		case <-time.After(watchInterval):
		}
	}
	if e.hook {
		e.hookHolders.Store(nil)
	}
	return false
}

// takenPipes are the pipes that the watcher has open, by name.
type takenPipes map[string]*agent.Pipe

func (t takenPipes) add(w *watcher, ends map[string]pipeEnd) {
	for name, end := range ends {
		if t[name] != nil {
			continue
		}
		if pipe, err := w.OpenPipe(end.pid, end.fd); err == nil { // an error means that it was closed meanwhile
			t[name] = pipe
		}
	}
}

func (t takenPipes) drop(done func(string, *agent.Pipe) bool) {
	for name, pipe := range t {
		if done(name, pipe) {
			pipe.Close()
			delete(t, name)
		}
	}
}

// A pipeEnd is a descriptor at which a process has a pipe open.
type pipeEnd struct{ pid, fd int }

// outputPipes returns, by name, the pipes that the command's children write to.
// The foreign ones are left out, since they are not the command's output: those
// that a child reads, and the container's own log.
func (e *execution) outputPipes() (output map[string]pipeEnd, foreign map[string]bool) {
	w := e.watcher
	_, children, _ := e.processes() // an error means that the container has ended
	output, foreign = map[string]pipeEnd{}, map[string]bool{}
	written := make([]map[string]pipeEnd, len(children))
	for i, p := range children {
		written[i] = map[string]pipeEnd{}
		open, _ := w.Descriptors(p.PID) // it has none once it has ended
		for _, d := range open {
			if d.WriteOnly {
				written[i][d.Name] = pipeEnd{p.PID, d.FD}
			} else {
				foreign[d.Name] = true
			}
		}
	}
	if !slices.ContainsFunc(written, func(pipes map[string]pipeEnd) bool { return len(pipes) > 0 }) {
		return output, foreign
	}
	if all, _ := w.processes(nil); len(all) > 0 {
		open, _ := w.Descriptors(all[0].PID)
		for _, d := range open {
			if d.FD == 1 || d.FD == 2 {
				foreign[d.Name] = true
			}
		}
	}
	var holders []string
	for i, p := range children {
		maps.DeleteFunc(written[i], func(pipe string, _ pipeEnd) bool { return foreign[pipe] })
		if maps.Copy(output, written[i]); len(written[i]) > 0 {
			holders = append(holders, p.Name)
		}
	}
	if e.hook {
		e.hookHolders.Store(&holders)
	}
	return output, foreign
}
