package pod

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// runHook runs a hook as handlerRunner.Run in pkg/kubelet/lifecycle does: with no
// timeout of its own, and no $(VAR) expansion.
func (r *Runner) runHook(ctx context.Context, c *container, inst *instance, handler *corev1.LifecycleHandler) error {
	switch {
	case handler.Exec != nil:
		result := (&probe.Exec{Command: handler.Exec.Command, Start: inst.ExecHook}).Probe(ctx, 0)
		if result.Outcome == probe.Failure {
			return fmt.Errorf("command '%s' exited with %d: %s", strings.Join(handler.Exec.Command, " "), result.Code, result.Message)
		}
		return result.Err
	case handler.HTTPGet != nil:
		return r.httpHook(ctx, c, handler.HTTPGet.DeepCopy())
	case handler.Sleep != nil && handler.Sleep.Seconds == 0:
		return nil
	case handler.Sleep != nil:
		select {
		case <-time.After(time.Duration(handler.Sleep.Seconds) * time.Second):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errors.New("the API server accepts a tcpSocket hook, but the kubelet cannot run one")
}

// httpHook ignores protocol, which the kubelet reads only in a probe.
func (r *Runner) httpHook(ctx context.Context, c *container, get *corev1.HTTPGetAction) error {
	get.Protocol = nil
	if !slices.ContainsFunc(get.HTTPHeaders, func(h corev1.HTTPHeader) bool { return strings.EqualFold(h.Name, "User-Agent") }) {
		get.HTTPHeaders = append(get.HTTPHeaders, corev1.HTTPHeader{Name: "User-Agent", Value: "kube-lifecycle/" + probe.KubernetesVersion})
	}
	request := manifest.Prober(c.spec, corev1.ProbeHandler{HTTPGet: get}, r.target(c))
	return quirk.SendHook(request, func(p probe.Prober) probe.Result { return p.Probe(ctx, 0) }).Err
}
