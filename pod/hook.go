package pod

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// runHook runs a hook as the kubelet's pkg/kubelet/lifecycle does: with no
// timeout of its own, and no $(VAR) expansion.
func (r *Runner) runHook(ctx context.Context, c *container, inst *instance, hook *corev1.LifecycleHandler) error {
	switch {
	case hook.Exec != nil:
		result := (&probe.Exec{Command: hook.Exec.Command, Start: inst.ExecHook}).Probe(ctx, 0)
		if result.Outcome == probe.Failure {
			return fmt.Errorf("command '%s' exited with %d: %s", strings.Join(hook.Exec.Command, " "), result.Code, result.Message)
		}
		return result.Err
	case hook.HTTPGet != nil:
		return r.httpHook(ctx, c, hook.HTTPGet.DeepCopy())
	case hook.Sleep != nil:
		select {
		case <-time.After(time.Duration(hook.Sleep.Seconds) * time.Second):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return errors.New("the API server accepts a tcpSocket hook, but the kubelet cannot run one")
}

// httpHook passes on any status, and ignores protocol. If an HTTPS request is
// answered in clear text, it is sent again that way, less its Authorization.
func (r *Runner) httpHook(ctx context.Context, c *container, get *corev1.HTTPGetAction) error {
	named := func(name string) func(corev1.HTTPHeader) bool {
		return func(h corev1.HTTPHeader) bool { return strings.EqualFold(h.Name, name) }
	}
	get.Protocol = nil
	if !slices.ContainsFunc(get.HTTPHeaders, named("User-Agent")) {
		get.HTTPHeaders = append(get.HTTPHeaders, corev1.HTTPHeader{Name: "User-Agent", Value: "kube-lifecycle/" + probe.KubernetesVersion})
	}
	send := func() probe.Result {
		return manifest.Prober(c.spec, corev1.ProbeHandler{HTTPGet: get}, r.target(c)).Probe(ctx, 0)
	}
	result := send()
	if errors.Is(result.Err, http.ErrSchemeMismatch) {
		get.Scheme, get.HTTPHeaders = corev1.URISchemeHTTP, slices.DeleteFunc(get.HTTPHeaders, named("Authorization"))
		result = send()
	}
	if result.Code != 0 {
		return nil
	}
	return result.Err
}
