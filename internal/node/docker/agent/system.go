package agent

import (
	"bytes"
	"io/fs"
	"strconv"
)

// PID returns the agent's process ID, in its own namespace.
func (a *Agent) PID() (int, error) {
	pid, _, err := a.do(request{name: sysGetpid})
	return int(pid), err
}

// Kill sends a signal to one process.
func (a *Agent) Kill(pid int, signal Signal) error {
	if pid <= 0 {
		return fs.ErrInvalid // it would mean a group, or every process
	}
	_, _, err := a.do(request{name: sysKill, args: [6]int64{int64(pid), int64(signal)}})
	return err
}

// ReapOrphans makes the agent a fit PID 1: the children of a process that
// ignores SIGCHLD leave no zombies.
func (a *Agent) ReapOrphans() error {
	_, _, err := a.do(request{name: sysSigaction, args: [6]int64{int64(sigchld), bufferAddress, 0, sigsetSize}, in: words(sigIgn, 0, 0, 0)})
	return err
}

// ReadFile returns the content of a file.
func (a *Agent) ReadFile(path string) ([]byte, error) { return a.readAll(path, sysRead) }

// ReadLink returns the target of a symbolic link.
func (a *Agent) ReadLink(path string) (string, error) {
	_, target, err := a.do(request{
		name: sysReadlinkat, args: [6]int64{atFdcwd, bufferAddress, bufferAddress, bufferSize},
		in: append([]byte(path), 0), outSize: sizedByResult,
	})
	return string(target), err
}

// PIDs returns the processes that the agent can see.
func (a *Agent) PIDs() ([]int, error) { return a.numbersIn("/proc") }

// Descriptors returns those that a process has open.
func (a *Agent) Descriptors(pid int) ([]int, error) {
	return a.numbersIn("/proc/" + strconv.Itoa(pid) + "/fd")
}

func (a *Agent) numbersIn(folder string) (numbers []int, err error) {
	entries, err := a.readAll(folder, sysGetdents)
	const sizeOffset, nameOffset = 16, 19 // in struct linux_dirent64
	for len(entries) > nameOffset {
		name, _, _ := bytes.Cut(entries[nameOffset:], []byte{0})
		if n, err := strconv.Atoi(string(name)); err == nil {
			numbers = append(numbers, n)
		}
		entries = entries[le.Uint16(entries[sizeOffset:]):]
	}
	return numbers, err
}

// open opens a file for reading.
func (a *Agent) open(path string, flags int64) (fd int64, err error) {
	fd, _, err = a.do(request{name: sysOpenat, args: [6]int64{atFdcwd, bufferAddress, flags}, in: append([]byte(path), 0)})
	if err != nil {
		return 0, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return fd, nil
}

func (a *Agent) readAll(path string, read syscallName) ([]byte, error) {
	fd, err := a.open(path, 0)
	if err != nil {
		return nil, err
	}
	defer a.closeFD(fd)
	var all []byte
	for {
		n, part, err := a.do(readRequest(read, fd, bufferSize))
		if err != nil {
			return nil, &fs.PathError{Op: "read", Path: path, Err: err}
		}
		if n == 0 {
			return all, nil
		}
		all = append(all, part...)
	}
}

func readRequest(name syscallName, fd int64, size int) request {
	return request{name: name, args: [6]int64{fd, bufferAddress, int64(min(size, bufferSize))}, outSize: sizedByResult}
}

func (a *Agent) closeFD(fd int64) { a.send(request{name: sysClose, args: [6]int64{fd}}) }
