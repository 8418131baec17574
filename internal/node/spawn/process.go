//go:build unix

package spawn

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/probe"
)

// A Command is what to run. It gets no standard input.
type Command struct {
	Argv []string
	// Env is the whole environment, where the last of a name wins; nil means ours.
	Env []string
	Dir string
	// Stdout and Stderr may be the same writer, which keeps their order.
	Stdout, Stderr io.Writer
	// Linger lets what the command leaves behind live on, until Kill.
	Linger bool
	// Disown lets it live on for good, once the command has ended by itself. Its
	// output must go to files, since a pipe would break with us.
	Disown bool
}

// An Exit is how a command ended.
type Exit struct {
	// Code is 128 plus the signal if one killed it.
	Code int
	// Signaled is true if a signal killed it.
	Signaled bool
	// Strays names the processes that were still running then.
	Strays []string
}

// A Process is a running command and all that it starts.
type Process struct {
	pid    int
	shim   *exec.Cmd
	output *output

	mu     sync.Mutex // guards orders
	orders *os.File

	exit   Exit // set before exited closes
	exited chan struct{}
	gone   chan struct{}
}

// Start returns once the command runs. Its error matches exec.ErrNotFound or
// the errno, as one from os/exec does, and probe.ErrLocal if the command is not
// to blame.
func Start(c Command) (*Process, error) {
	if len(c.Argv) == 0 {
		return nil, errors.New("no command to run")
	}
	p := &Process{exited: make(chan struct{}), gone: make(chan struct{})}
	reports, err := p.startShim(c)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", probe.ErrLocal, err)
	}
	decoder := json.NewDecoder(reports)
	var reply started
	env := (&exec.Cmd{Env: c.Env}).Environ() // drops duplicates
	err = json.NewEncoder(p.orders).Encode(request{convert[[]byte](c.Argv), convert[[]byte](env), []byte(c.Dir), c.Linger, c.Disown})
	if err == nil {
		err = decoder.Decode(&reply)
	}
	p.pid = reply.PID
	go p.watch(decoder, reports)
	switch {
	case err != nil:
		err = fmt.Errorf("%w: the process that supervises %s failed: %w", probe.ErrLocal, c.Argv[0], err)
	case reply.Error != nil:
		err = reply.Error
	default:
		return p, nil
	}
	p.Kill()
	p.Wait()
	return nil, err
}

func (p *Process) startShim(c Command) (reports *os.File, err error) {
	path, err := self()
	if err != nil {
		return nil, err
	}
	if p.output, err = newOutput(c.Stdout, c.Stderr); err != nil {
		return nil, err
	}
	defer p.output.handOver()
	theirOrders, orders, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirOrders.Close()
	reports, theirReports, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, orders.Close())
	}
	defer theirReports.Close()
	p.orders = orders
	p.shim = &exec.Cmd{
		Path: path, Args: []string{shimName},
		// A shim needs one thread, and a race-detecting one must not linger at exit.
		Env:    []string{"GOMAXPROCS=1", "GORACE=atexit_sleep_ms=0"},
		Stdout: p.output.theirs[0], Stderr: p.output.theirs[1], ExtraFiles: []*os.File{theirOrders, theirReports},
		// Its own session keeps it from the terminal's signals and from a kill of our group.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := p.shim.Start(); err != nil {
		return nil, errors.Join(err, orders.Close(), reports.Close())
	}
	return reports, nil
}

func (p *Process) watch(decoder *json.Decoder, reports io.Closer) {
	var report exited
	if err := decoder.Decode(&report); err != nil {
		// Someone killed the shim. The group is what we can still reach.
		report.Code = 128 + int(syscall.SIGKILL)
		if p.pid > 1 {
			_ = syscall.Kill(-p.pid, syscall.SIGKILL)
		}
	}
	p.exit = Exit(report)
	close(p.exited)
	_ = p.shim.Wait() // the report has all that there is to know
	p.output.finish()
	_ = reports.Close()
	p.Kill()
	close(p.gone)
}

// Signal sends a signal, unless the command is gone.
func (p *Process) Signal(signal syscall.Signal, scope Scope) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = json.NewEncoder(p.orders).Encode(order{signal, scope})
}

// Kill ends the command and all that it started. It does not wait.
func (p *Process) Kill() { _ = p.orders.Close() }

// Exited blocks until the command's own process has ended.
func (p *Process) Exited() Exit {
	<-p.exited
	return p.exit
}

// OutputClosed is closed once no process has the output open any more, and all
// of it is written. Output that goes straight to a file does not count.
func (p *Process) OutputClosed() <-chan struct{} { return p.output.closed }

// Wait blocks until every process is reaped and all output is written.
func (p *Process) Wait() Exit {
	<-p.gone
	return p.exit
}

// Processes returns what is running, the command's own process first.
func (p *Process) Processes() ([]proc.Process, error) {
	select {
	case <-p.gone:
		return nil, nil
	default:
	}
	all, err := proc.All()
	below := proc.Descendants(all, p.shim.Process.Pid, p.pid)
	for i := range below {
		if below[i].PID == p.pid {
			below[0], below[i] = below[i], below[0]
		}
	}
	return below, err
}

// Shell returns the arguments that run one of the user's command lines.
func Shell(line string) []string { return []string{"/bin/sh", "-c", line} }
