//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// A child is a process that is being measured.
type child struct {
	cmd    *exec.Cmd
	output tail
}

func (l *lab) start(env []string, argv ...string) (*child, error) {
	c := &child{cmd: exec.Command(argv[0], argv[1:]...)}
	c.cmd.Env = append(os.Environ(), env...)
	c.cmd.Stdout, c.cmd.Stderr = &c.output, &c.output
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	return c, c.cmd.Start()
}

// stop ends the child, and returns the end of its output.
func (c *child) stop() string {
	_ = c.cmd.Process.Signal(syscall.SIGTERM) // it may have ended already
	_ = c.cmd.Wait()                          // its output tells how
	return string(c.output)
}

// cpu returns the time that the child's threads have run, to the nanosecond.
func (c *child) cpu() (total time.Duration) {
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", c.cmd.Process.Pid))
	for _, file := range files {
		total += time.Duration(numberAfter(file, ""))
	}
	return total
}

// peak returns the most memory that the child has had resident, in MiB.
func (c *child) peak() float64 {
	return float64(numberAfter(fmt.Sprintf("/proc/%d/status", c.cmd.Process.Pid), "VmHWM:")) / 1024
}

// numberAfter panics if the number is not there: a 0 would meet every target.
func numberAfter(file, label string) int {
	data, err := os.ReadFile(file)
	_, rest, found := strings.Cut(string(data), label)
	if err != nil || !found {
		panic(fmt.Sprintf("%s has no %q: the process has ended", file, label))
	}
	n, err := strconv.Atoi(strings.Fields(rest)[0])
	if err != nil {
		panic(err)
	}
	return n
}

// A tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	const keep = 16 << 10
	*t = append(*t, p...)
	if len(*t) > 2*keep {
		*t = append((*t)[:0], (*t)[len(*t)-keep:]...)
	}
	return len(p), nil
}
