//go:build linux

package server

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/sonde/sonde/internal/node/agent/wire"
)

// numbersIn returns the names in a folder that are numbers, lowest first.
func numbersIn(folder string) (numbers []int, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// procFile returns one of a process's files. It is empty if the process has ended.
func procFile(pid int, name string) string {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(content)
}

func processes(filter wire.Filter) (found []wire.Process, err error) {
	pids, err := numbersIn("/proc")
	own := procFile(os.Getpid(), "cgroup")
	for _, pid := range pids {
		if pid == os.Getpid() || slices.Contains(filter.Skip, pid) ||
			(filter.OwnCgroup && procFile(pid, "cgroup") != own) ||
			(filter.Cgroup != "" && !strings.Contains(procFile(pid, "cgroup"), filter.Cgroup)) {
			continue
		}
		p := wire.Process{Status: procFile(pid, "status")}
		if p.Status == "" {
			continue
		}
		// After the name, which may hold anything, come the state, parent, group and session.
		stat := procFile(pid, "stat")
		if fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(fields) > 3 {
			p.Session, _ = strconv.Atoi(fields[3])
		}
		p.HasVariable = filter.Variable != "" && slices.Contains(strings.Split(procFile(pid, "environ"), "\x00"), filter.Variable)
		found = append(found, p)
	}
	return found, err
}

func descriptorPath(pid, fd int) string { return fmt.Sprintf("/proc/%d/fd/%d", pid, fd) }

func descriptors(pid int) (found []wire.Descriptor, err error) {
	fds, err := numbersIn(fmt.Sprintf("/proc/%d/fd", pid))
	for _, fd := range fds {
		name, _ := os.Readlink(descriptorPath(pid, fd)) // empty if it was closed meanwhile
		if strings.HasPrefix(name, "socket:") {
			found = append(found, wire.Descriptor{FD: fd, Name: name})
		} else if strings.HasPrefix(name, "pipe:") {
			var position, flags int
			if _, err := fmt.Sscanf(procFile(pid, fmt.Sprint("fdinfo/", fd)), "pos: %d\nflags: %o", &position, &flags); err == nil {
				found = append(found, wire.Descriptor{FD: fd, Name: name, WriteOnly: flags&syscall.O_WRONLY != 0})
			}
		}
	}
	return found, err
}

func signal(pid, number int) error {
	if pid <= 0 { // which would mean a group, or every process
		return fmt.Errorf("%d is not the ID of one process", pid)
	}
	return syscall.Kill(pid, syscall.Signal(number))
}

func (s *server) openPipe(pid, fd int) (int, error) {
	if name, _ := os.Readlink(descriptorPath(pid, fd)); !strings.HasPrefix(name, "pipe:") {
		return 0, fmt.Errorf("process %d has no pipe at descriptor %d", pid, fd)
	}
	pipe, err := syscall.Open(descriptorPath(pid, fd), syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pipes[pipe] = true
	return pipe, nil
}

func (s *server) drainPipe(pipe int) (ended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.pipes[pipe] {
		return true
	}
	// One read empties a pipe of the default size, and the next can find its end.
	const capacity = 64 << 10
	buffer := make([]byte, capacity)
	for range 2 {
		if n, err := syscall.Read(pipe, buffer); n <= 0 {
			return err == nil
		}
	}
	return false
}

func (s *server) closePipe(pipe int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pipes[pipe] {
		delete(s.pipes, pipe)
		_ = syscall.Close(pipe)
	}
}
