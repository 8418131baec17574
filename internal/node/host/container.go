//go:build unix

package host

import (
	"context"
	"io"
	"net/netip"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
)

// A container is an instance that knows its sandbox. It replaces Service names in
// the commands of probes and hooks, and reports a port that was taken from the pod.
type container struct {
	*instance
	sandbox *Sandbox
	spec    *corev1.Container
}

func (c container) Exec(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
	_, argv = c.sandbox.rewriter().rewrite(nil, argv)
	wait, err := c.instance.Exec(ctx, argv, stdout, stderr)
	if err != nil {
		return nil, err
	}
	return func() (int, error) {
		code, err := wait()
		// A command such as curl may have got its answer from another process.
		for _, port := range podspec.DeclaredPorts(c.spec) {
			if code == 0 && err == nil {
				err = c.sandbox.checkOwner(netip.AddrPortFrom(localhost, uint16(port)))
			}
		}
		return code, err
	}, nil
}

func (c container) ExecHook(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
	_, argv = c.sandbox.rewriter().rewrite(nil, argv)
	return c.instance.ExecHook(ctx, argv, stdout, stderr)
}

func (c container) Wait() (pod.Exit, error) {
	exit, err := c.instance.Wait()
	if err != nil {
		return exit, err
	}
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	clear(c.sandbox.ownPorts) // the container's ports are free again
	return exit, c.sandbox.portTaken
}
