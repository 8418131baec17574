//go:build unix

package spawn

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/sonde/sonde/internal/node/proc"
)

// sweepLimit is how long the shim tries to kill what is left. Only a process
// that belongs to another user, or is stuck in the kernel, takes that long.
const sweepLimit = 5 * time.Second

const pollPause = 20 * time.Millisecond

// The shim takes over in init, so that every program that can spawn can also be
// a shim, tests included, and so that it skips the start-up of later packages.
func init() {
	if len(os.Args) == 1 && os.Args[0] == shimName {
		runShim(json.NewDecoder(inherited(orderFD)), json.NewEncoder(inherited(reportFD)))
		os.Exit(0)
	}
}

func inherited(fd int) *os.File {
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "pipe")
}

type shim struct {
	pid   int // of the command, and of its group
	ended bool
	code  int
	// draining is true once the group was told to stop. The command then lasts as
	// long as its group: a wrapper such as go run dies at once, and leaves its child
	// to shut down.
	draining bool
	// signaled is true if a signal killed the command, whose code then says nothing.
	signaled bool
	// childEnded is told of SIGCHLD, which can merge, so reap drains.
	childEnded chan os.Signal
}

// runShim ignores errors from reports: they mean that Sonde is gone, and the
// orders then end too.
func runShim(orders *json.Decoder, reports *json.Encoder) {
	s := &shim{childEnded: make(chan os.Signal, 1)}
	signal.Notify(s.childEnded, syscall.SIGCHLD)
	quit := make(chan os.Signal, 1)
	signal.Notify(quit, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)

	var req request
	err := orders.Decode(&req)
	if err == nil {
		s.pid, err = launch(req)
	}
	if err != nil {
		failure := &startError{Message: err.Error(), NotFound: errors.Is(err, exec.ErrNotFound)}
		errors.As(err, &failure.Errno)
		_ = reports.Encode(started{Error: failure})
		return
	}
	_ = reports.Encode(started{PID: s.pid})
	// The output must end with the last of the command's own processes.
	_, _ = os.Stdout.Close(), os.Stderr.Close()

	next := make(chan order)
	go func() {
		for o := (order{}); orders.Decode(&o) == nil; {
			next <- o
		}
		quit <- syscall.SIGHUP
	}()
	reported := s.supervise(req.Linger, next, quit, reports)
	if !req.Disown || !s.ended {
		s.sweep()
	}
	if !reported {
		_ = reports.Encode(exited{Code: s.code})
	}
}

// supervise returns when it is time to kill what is left.
func (s *shim) supervise(linger bool, orders <-chan order, quit <-chan os.Signal, reports *json.Encoder) (reported bool) {
	var again <-chan time.Time // the end of a grandchild sends us no signal
	for {
		select {
		case o := <-orders:
			s.draining = s.draining || o.Scope == Group
			s.signal(o)
			continue
		case <-quit:
			return reported
		case <-s.childEnded:
		case <-again:
		}
		empty := s.reap()
		if s.ended && s.draining && !empty && syscall.Kill(-s.pid, 0) == nil {
			again = time.After(pollPause)
			continue
		}
		if s.ended && !reported {
			_ = reports.Encode(exited{Code: s.code, Signaled: s.signaled, Strays: s.strays(empty)})
			reported = true
		}
		if s.ended && (empty || !linger) {
			return reported
		}
	}
}

func launch(req request) (int, error) {
	argv, env := convert[string](req.Argv), convert[string](req.Env)
	if err := adoptOrphans(); err != nil {
		return 0, err
	}
	if len(req.Dir) > 0 {
		if err := os.Chdir(string(req.Dir)); err != nil {
			return 0, err
		}
	}
	// The program is looked up on the command's PATH, and not on ours.
	for _, variable := range env {
		if path, ok := strings.CutPrefix(variable, "PATH="); ok {
			if err := os.Setenv("PATH", path); err != nil {
				return 0, err
			}
		}
	}
	path, err := exec.LookPath(argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return 0, err
	}
	pid, err := syscall.ForkExec(path, argv, &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}, Sys: commandAttributes()})
	if err != nil {
		return 0, fmt.Errorf("exec %s: %w", path, err)
	}
	return pid, nil
}

// reap collects the children that have ended, and reports whether nothing is left.
func (s *shim) reap() (empty bool) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return subreaper || len(s.below()) == 0
		case pid == 0:
			return false
		case pid == s.pid && !s.ended:
			s.ended, s.signaled, s.code = true, status.Signaled(), exitCode(status)
		case s.draining && s.signaled:
			s.code = exitCode(status)
		}
	}
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func (s *shim) below() []proc.Process {
	all, _ := proc.All() // without a process table, the group is all that we can reach
	return proc.Descendants(all, os.Getpid(), s.pid)
}

func (s *shim) strays(empty bool) []string {
	if empty {
		return nil
	}
	return proc.Names(s.below())
}

// signal ignores errors, which mean that the process has just ended.
func (s *shim) signal(o order) {
	if o.Scope == Main {
		if !s.ended {
			_ = syscall.Kill(s.pid, o.Signal)
		}
		return
	}
	// The group goes first: that is atomic, so no fork slips past it.
	_ = syscall.Kill(-s.pid, o.Signal)
	if o.Scope == Tree {
		for _, p := range s.below() {
			_ = syscall.Kill(p.PID, o.Signal)
		}
	}
}

// sweep kills until nothing is left, since a process can fork between two rounds.
func (s *shim) sweep() {
	for giveUp := time.Now().Add(sweepLimit); !s.reap() && time.Now().Before(giveUp); {
		s.signal(order{syscall.SIGKILL, Tree})
		select {
		case <-s.childEnded:
		case <-time.After(pollPause):
		}
	}
	if !s.ended {
		s.code = 128 + int(syscall.SIGKILL)
	}
}
