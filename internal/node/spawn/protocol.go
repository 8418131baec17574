//go:build unix

package spawn

import (
	"os/exec"
	"syscall"
)

// shimName is the argv[0] that makes this program a shim.
const shimName = "sonde-shim"

// The shim reads one request and then orders from orderFD, as JSON, and writes
// a started and an exited to reportFD.
const (
	orderFD  = 3
	reportFD = 4
)

// Text goes as bytes, since JSON strings cannot hold all that an argument can.
type request struct {
	Argv, Env [][]byte
	Dir       []byte
	Linger    bool
	Disown    bool
}

// Scope says which processes a signal goes to.
type Scope uint8

const (
	// Main is the command's own process.
	Main Scope = iota
	// Group is its process group. From then on, the command has ended only when
	// the whole group has.
	Group
	// Tree is everything that it has started.
	Tree
)

type order struct {
	Signal syscall.Signal
	Scope  Scope
}

type started struct {
	PID   int
	Error *startError
}

type exited struct {
	Code     int
	Signaled bool
	Strays   []string
}

// A startError keeps its cause on the way from the shim, for errors.Is.
type startError struct {
	Message  string
	Errno    syscall.Errno
	NotFound bool
}

func (e *startError) Error() string { return e.Message }

func (e *startError) Unwrap() error {
	if e.NotFound {
		return exec.ErrNotFound
	}
	return e.Errno
}

func convert[To, From string | []byte](from []From) []To {
	to := make([]To, len(from))
	for i, item := range from {
		to[i] = To(item)
	}
	return to
}
