//go:build unix

package drill

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/node/spawn"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/internal/wait"
)

// commandLimit bounds the commands that begin and end an outage.
const commandLimit = time.Minute

// Shell returns the arguments that run one of the user's command lines.
func Shell(line string) []string { return []string{"/bin/sh", "-c", line} }

// environment tells the user's commands where the pod is.
func (r *podRun) environment() []string {
	ip := r.sandbox.IP()
	env := append(os.Environ(), "SONDE_POD_IP="+ip)
	if port := traffic.MainPort(&r.spec.Pod.Spec); port != 0 {
		env = append(env, "SONDE_POD_PORT="+strconv.Itoa(port), "SONDE_POD_ADDR="+net.JoinHostPort(ip, strconv.Itoa(port)))
	}
	return env
}

// A commandError is a command of the user's that did not succeed.
type commandError struct {
	flag, what string
	output     []string
}

func (e *commandError) Error() string { return e.flag + " " + e.what }

// shell runs a command until it and all that it started have ended, or ctx has.
// The end of ctx is no error.
func (r *podRun) shell(ctx context.Context, flag string, c spawn.Command) *commandError {
	c.Env = r.environment()
	p, err := spawn.Start(c)
	if err != nil {
		return &commandError{flag: flag, what: "could not be run: " + err.Error()}
	}
	defer context.AfterFunc(ctx, p.Kill)()
	if code := p.Wait().Code; code != 0 && ctx.Err() == nil {
		return &commandError{flag: flag, what: fmt.Sprintf("exited with code %d", code)}
	}
	return nil
}

// A load is --load, running against one pod.
type load struct {
	cancel  context.CancelFunc
	running sync.WaitGroup
	// failure is set after stop if the command failed. That counts only in the
	// watch: in the other drills, the app is made to fail it.
	failure *commandError
}

// startLoad runs --load, again and again, until it fails, it is stopped, or
// --load-for has passed.
func (r *podRun) startLoad(ctx context.Context) *load {
	l := &load{}
	ctx, l.cancel = context.WithTimeout(ctx, cmp.Or(r.LoadFor, forever))
	l.running.Go(func() {
		for again := r.Load != ""; again; again = l.failure == nil && wait.For(ctx, recheck) {
			var output redact.Output
			l.failure = r.shell(ctx, "--load", spawn.Command{Argv: Shell(r.Load), Stdout: &output, Stderr: &output, Linger: true})
			if l.failure != nil {
				l.failure.output = r.lastLines(&output)
			}
		}
	})
	return l
}

// stop returns when nothing of the load is left.
func (l *load) stop() {
	l.cancel()
	l.running.Wait()
}

// switchOutage runs a command that begins or ends an outage. A daemon that it starts
// lives on, and writes to a file that has no name, so that nothing breaks with us.
func (r *podRun) switchOutage(outer context.Context, flag, line string) *commandError {
	c := spawn.Command{Argv: Shell(line), Disown: true}
	log, err := os.CreateTemp("", "sonde-outage-")
	if err == nil { // without one, the command still has to run
		defer log.Close()
		_ = os.Remove(log.Name())
		c.Stdout, c.Stderr = log, log
	}
	ctx, cancel := context.WithTimeout(outer, commandLimit)
	defer cancel()
	failure := r.shell(ctx, flag, c)
	if ctx.Err() != nil && outer.Err() == nil {
		failure = &commandError{flag: flag, what: "was still running after " + text.Seconds(commandLimit) + "; put a server in the background with &"}
	}
	if failure != nil && err == nil {
		var output redact.Output
		size, _ := log.Seek(0, io.SeekEnd)
		_, _ = io.Copy(&output, io.NewSectionReader(log, 0, size)) // the failure stands without its output
		failure.output = r.lastLines(&output)
	}
	return failure
}
