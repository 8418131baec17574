//go:build unix

package scenario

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
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/node/spawn"
	"github.com/sonde/sonde/internal/podspec/shell"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/internal/wait"
)

// commandLimit bounds the commands that begin and end an outage.
const commandLimit = time.Minute

// environment tells the user's commands where the pod is.
func (t *trial) environment() []string {
	ip := t.target.Target().IP
	env := append(os.Environ(), "SONDE_POD_IP="+ip)
	if port := traffic.MainPort(&t.subject.Spec.Pod.Spec); port != 0 {
		env = append(env, "SONDE_POD_PORT="+strconv.Itoa(port), "SONDE_POD_ADDR="+net.JoinHostPort(ip, strconv.Itoa(port)))
	}
	return env
}

// shell runs a command until it and all that it started have ended, or ctx has.
// The end of ctx is no error.
func (t *trial) shell(ctx context.Context, flag string, c spawn.Command) *record.CommandFailure {
	c.Env = append(t.environment(), c.Env...)
	p, err := spawn.Start(c)
	if err != nil {
		return &record.CommandFailure{Flag: flag, What: "could not be run: " + err.Error(), CannotRun: true}
	}
	defer context.AfterFunc(ctx, p.Kill)()
	if code := p.Wait().Code; code != 0 && ctx.Err() == nil {
		return &record.CommandFailure{
			Flag: flag, What: fmt.Sprintf("exited with code %d", code), At: time.Now(),
			CannotRun: shell.CannotRun(code),
		}
	}
	return nil
}

// startLoad runs --load, again and again, until it fails, stop is called, or --load-for has passed.
// When stop returns, nothing of the load is left.
func (t *trial) startLoad(ctx context.Context) (stop func()) {
	options := t.subject.Options
	if options.Load == "" {
		return func() {}
	}
	url, closePort, err := t.target.Clients().ServeLoad()
	if t.err = cmp.Or(t.err, err); err != nil {
		return func() {}
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(options.LoadFor, forever))
	var running sync.WaitGroup
	running.Go(func() {
		for again := true; again; again = t.loadFailure == nil && wait.For(ctx, recheck) {
			var output redact.Output
			command := spawn.Command{Argv: spawn.Shell(options.Load), Stdout: &output, Stderr: &output, Linger: true}
			if command.Env = []string{"SONDE_URL=" + url}; url == "" {
				command.Env = nil
			}
			if t.loadFailure = t.shell(ctx, "--load", command); t.loadFailure != nil {
				t.loadFailure.Output = output.LastLines(record.ShownLines, t.recorder.redactor)
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
		closePort()
	}
}

// switchOutage runs a command that begins or ends an outage. A daemon that it starts
// lives on, and writes to a file that has no name, so that nothing breaks with us.
func (t *trial) switchOutage(outer context.Context, flag, line string) *record.CommandFailure {
	c := spawn.Command{Argv: spawn.Shell(line), Disown: true}
	log, err := os.CreateTemp("", "sonde-outage-")
	if err == nil { // without one, the command still has to run
		defer log.Close()
		_ = os.Remove(log.Name())
		c.Stdout, c.Stderr = log, log
	}
	ctx, cancel := context.WithTimeout(outer, commandLimit)
	defer cancel()
	failure := t.shell(ctx, flag, c)
	if ctx.Err() != nil && outer.Err() == nil {
		what := "was still running after " + text.Seconds(commandLimit) + "; put a server in the background with &"
		failure = &record.CommandFailure{Flag: flag, What: what}
	}
	if failure != nil && err == nil {
		var output redact.Output
		size, _ := log.Seek(0, io.SeekEnd)
		_, _ = io.Copy(&output, io.NewSectionReader(log, 0, size)) // the failure stands without its output
		failure.Output = output.LastLines(record.ShownLines, t.recorder.redactor)
	}
	return failure
}
