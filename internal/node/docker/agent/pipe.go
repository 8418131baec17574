package agent

import (
	"errors"
	"syscall"
)

// A Pipe is the reading end of another process's pipe.
type Pipe struct {
	agent *Agent
	fd    int64
}

// OpenPipe opens a pipe by its link under /proc. While it is open, its writers get no SIGPIPE.
func (a *Agent) OpenPipe(path string) (*Pipe, error) {
	fd, err := a.open(path, oNonblock)
	if err != nil {
		return nil, err
	}
	return &Pipe{a, fd}, nil
}

// Drain discards up to a pipe's capacity, and reports whether its last writer is gone.
func (p *Pipe) Drain() (ended bool) {
	const capacity = 64 << 10
	for total := int64(0); total < capacity; {
		n, _, err := p.agent.do(readRequest(sysRead, p.fd, bufferSize))
		if total += n; n == 0 {
			return !errors.Is(err, syscall.EAGAIN)
		}
	}
	return false
}

// Close closes it.
func (p *Pipe) Close() { p.agent.closeFD(p.fd) }
