package docker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/node/docker/agent"
)

// confirmations is how many more looks a pipe must survive before it is read. A
// look is not atomic, and can miss a reader that is just being forked.
const confirmations = 2

// awaitOutput waits, as containerd does, until the children of a command that has
// ended have closed its output. It reports whether one still had it when ctx ended.
//
// The stream cannot tell: Docker closes it 2 s after the command, and the next
// write would kill the child. So the watcher takes over the reading.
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

// takenPipes are those that the watcher has open, by name.
type takenPipes map[string]*agent.Pipe

func (t takenPipes) add(w *watcher, paths map[string]string) {
	for name, path := range paths {
		if t[name] != nil {
			continue
		}
		if pipe, err := w.OpenPipe(path); err == nil { // or else it was closed meanwhile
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

// outputPipes returns a path to each of the command's pipes that its children hold.
// They are those that a child writes to, but for the foreign ones: those that a
// child reads, and the container's own log.
func (e *execution) outputPipes() (output map[string]string, foreign map[string]bool) {
	w := e.watcher
	children, _ := e.children() // an error means that the container has ended
	output, foreign = map[string]string{}, map[string]bool{}
	written := make([]map[string]string, len(children))
	for i, p := range children {
		var read map[string]string
		read, written[i] = w.pipes(p.PID)
		for pipe := range read {
			foreign[pipe] = true
		}
	}
	if !slices.ContainsFunc(written, func(pipes map[string]string) bool { return len(pipes) > 0 }) {
		return output, foreign
	}
	if all, _ := w.processes(nil); len(all) > 0 {
		foreign[w.pipeAt(descriptor(all[0].PID, 1))], foreign[w.pipeAt(descriptor(all[0].PID, 2))] = true, true
	}
	var holders []string
	for i, p := range children {
		maps.DeleteFunc(written[i], func(pipe, _ string) bool { return foreign[pipe] })
		if maps.Copy(output, written[i]); len(written[i]) > 0 {
			holders = append(holders, p.Name)
		}
	}
	if e.hook {
		e.hookHolders.Store(&holders)
	}
	return output, foreign
}

func descriptor(pid, fd int) string { return fmt.Sprintf("/proc/%d/fd/%d", pid, fd) }

// pipes returns the path of each pipe that a process has open, by the pipe's name.
func (w *watcher) pipes(pid int) (read, written map[string]string) {
	read, written = map[string]string{}, map[string]string{}
	fds, _ := w.Descriptors(pid) // it has none once it has ended
	for _, fd := range fds {
		path := descriptor(pid, fd)
		pipe := w.pipeAt(path)
		if pipe == "" {
			continue
		}
		var position, flags int
		info, _ := w.read(pid, fmt.Sprint("fdinfo/", fd))
		if _, err := fmt.Sscanf(string(info), "pos: %d\nflags: %o", &position, &flags); err != nil {
			continue // it was closed meanwhile
		}
		if writeOnly := flags&1 != 0; writeOnly {
			written[pipe] = path
		} else {
			read[pipe] = path
		}
	}
	return read, written
}

// pipeAt returns the name of the pipe behind a descriptor, or "".
func (w *watcher) pipeAt(path string) string {
	if link, _ := w.ReadLink(path); strings.HasPrefix(link, "pipe:") {
		return link
	}
	return ""
}
