package check

import (
	"context"
	"errors"
	"io/fs"
	"syscall"

	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/probe"
)

// hint explains the last attempt at a target. result is the kubelet's, before any expectation.
func (o *options) hint(ctx context.Context, t *target, result probe.Result) string {
	if o.unixSocket != "" && t.dials() && result.Code == 0 {
		// The diagnosis of a connection is about TCP ports.
		return socketHint(result.Err)
	}
	c := diagnose.Case{Prober: t.prober, Result: result, Timeout: o.timeout, Listeners: o.machine.Listeners}
	if t.strays != nil {
		c.Strays = t.strays()
	}
	return c.Explain(ctx).Hint
}

func socketHint(err error) string {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "the socket does not exist; check its path, or give the app time to create it with --wait 30s"
	case errors.Is(err, fs.ErrPermission):
		return "this user may not connect to the socket; it needs write permission on the file"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "no process listens on the socket; the file may be left from an app that has exited, or may not be a socket"
	}
	return ""
}
