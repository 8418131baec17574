package docker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/docker/agent"
)

// awaitOutput waits, as containerd does, until the children of a command that has
// ended have closed its output. It reports whether one still had it when ctx ended.
//
// The stream cannot tell: Docker closes it 2 s after the command, and the next
// write would kill the child. So the watcher takes over the reading.
func (e *execution) awaitOutput(ctx context.Context, copied <-chan struct{}) (held bool) {
	taken := map[string]*agent.Pipe{}
	defer func() {
		for _, pipe := range taken {
			pipe.Close()
		}
	}()
	for e.sandbox.alive.Err() == nil {
		// A child that is between two programs shows no mark, so look while the stream lasts.
		if copied != nil || len(taken) == 0 {
			e.takeOutput(taken)
		}
		if copied == nil {
			maps.DeleteFunc(taken, func(_ string, pipe *agent.Pipe) (ended bool) {
				if ended = pipe.Drain(); ended {
					pipe.Close()
				}
				return ended
			})
			if len(taken) == 0 {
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

// takeOutput opens the command's pipes that its children hold. They are those
// that a child writes to and none reads, other than the container's own log.
func (e *execution) takeOutput(taken map[string]*agent.Pipe) {
	w := e.watcher
	children, _ := e.children() // an error means that the container has ended
	foreign := map[string]bool{}
	written := make([]map[string]string, len(children))
	for i, p := range children {
		var read map[string]string
		read, written[i] = w.pipes(p.PID)
		for pipe := range read {
			foreign[pipe] = true
		}
	}
	if !slices.ContainsFunc(written, func(pipes map[string]string) bool { return len(pipes) > 0 }) {
		return
	}
	if all, _ := w.processes(nil); len(all) > 0 {
		foreign[w.pipeAt(descriptor(all[0].PID, 1))], foreign[w.pipeAt(descriptor(all[0].PID, 2))] = true, true
	}
	var holders []string
	for i, p := range children {
		maps.DeleteFunc(written[i], func(pipe, _ string) bool { return foreign[pipe] })
		for pipe, path := range written[i] {
			if taken[pipe] != nil {
				continue
			}
			if opened, err := w.OpenPipe(path); err == nil {
				taken[pipe] = opened
			}
		}
		if len(written[i]) > 0 {
			holders = append(holders, p.Name)
		}
	}
	if e.hook {
		e.hookHolders.Store(&holders)
	}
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
