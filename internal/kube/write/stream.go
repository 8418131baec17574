package write

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	protocol "k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/sonde/sonde/internal/wait"
)

// Watch passes each object of that kind and namespace to changed, and then each change, until
// ctx ends. It returns an error as soon as it cannot follow: a change that is seen late has the wrong time.
func (c *Client) Watch(ctx context.Context, kind *Object, changed func(o *Object, gone bool)) error {
	known := map[types.UID]*Object{}
	see := func(o *Object, gone bool) {
		if known[o.GetUID()] = o; gone {
			delete(known, o.GetUID())
		}
		changed(o, gone)
	}
	for again := true; again; again = wait.For(ctx, time.Second/10) { // the server ends each watch after a while
		list, err := c.resource(kind).List(ctx, metav1.ListOptions{})
		var stream watch.Interface
		if err == nil {
			stream, err = c.resource(kind).Watch(ctx, metav1.ListOptions{ResourceVersion: list.GetResourceVersion()})
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // that is the planned end
		} else if err != nil {
			return c.explain("watch", kind, err)
		}
		listed := map[types.UID]bool{}
		for i := range list.Items {
			listed[list.Items[i].GetUID()] = true
			see(&list.Items[i], false)
		}
		for uid, o := range known {
			if !listed[uid] {
				see(o, true)
			}
		}
		for event := range stream.ResultChan() {
			if o, ok := event.Object.(*Object); ok && event.Type != watch.Error {
				see(o, event.Type == watch.Deleted)
			}
		}
	}
	return nil
}

// A Command runs in a container. A nil stream is not connected.
type Command struct {
	Container      string
	Argv           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Exec runs the command to its end, and returns its exit code. Before Kubernetes 1.30, the
// command does not learn that its standard input has ended.
func (c *Client) Exec(ctx context.Context, pod *Object, command Command) (code int, err error) {
	request := c.rest.Get().AbsPath(podPath(pod, "exec")).Param("container", command.Container)
	for _, word := range command.Argv {
		request.Param("command", word)
	}
	for name, connected := range map[string]bool{
		"stdin": command.Stdin != nil, "stdout": command.Stdout != nil, "stderr": command.Stderr != nil,
	} {
		if connected {
			request.Param(name, "true")
		}
	}
	executor, err := remotecommand.NewWebSocketExecutorForProtocols(c.config, http.MethodGet, request.URL().String(),
		protocol.StreamProtocolV5Name, protocol.StreamProtocolV4Name)
	if err != nil {
		return 0, err
	}
	err = executor.StreamWithContext(ctx,
		remotecommand.StreamOptions{Stdin: command.Stdin, Stdout: command.Stdout, Stderr: command.Stderr})
	if exit, ok := errors.AsType[exec.CodeExitError](err); ok {
		return exit.Code, nil
	}
	if upgrade, ok := errors.AsType[*httpstream.UpgradeFailureError](err); ok {
		if refusal, ok := errors.AsType[*apierrors.StatusError](upgrade.Cause); ok {
			err = refusal
		}
	}
	if err != nil && ctx.Err() == nil {
		return 0, c.explain("run a command in", pod, err)
	}
	return 0, err
}
