//go:build unix

package drill

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/probe"
)

// Knative's queue-proxy does not run here, and it can keep a pod unready that the kubelet's
// rules find Ready. These are its constants, from pkg/queue/readiness in knative/serving.
const (
	queueProxyTimeout = 100 * time.Millisecond
	queueProxyRetry   = 50 * time.Millisecond
	queueProxyLimit   = 10 * time.Second
)

// queueProxyRefusal tries a Ready container as queue-proxy would, where that is
// stricter. It returns the last attempt if none passes, and otherwise nil.
func (w *watch) queueProxyRefusal(ctx context.Context, c *containerRun) *attempt {
	readiness := c.spec.ReadinessProbe
	if !w.run.spec.Workload.Knative() || readiness == nil || w.failed() || !c.isRunning() {
		return nil
	}
	prober := c.checks.Readiness.Prober
	quick := func(a attempt) bool { return a.passed() && a.Elapsed < queueProxyTimeout }
	switch port := knativeServingPort(&w.run.spec.Pod.Spec, c.spec); {
	case readiness.Exec != nil && port != 0: // applyReadinessProbeDefaults adds this check
		prober = &probe.TCP{Host: "127.0.0.1", Port: port, Dial: w.run.sandbox.Dial}
	case readiness.TimeoutSeconds != 0 || slices.ContainsFunc(w.seen.attempts(c.spec.Name, health.Readiness), quick):
		return nil
	}
	for began := time.Now(); ; {
		a, _ := c.try(ctx, health.Readiness, prober, queueProxyTimeout)
		if a.passed() || !wait.For(ctx, queueProxyRetry) {
			return nil
		}
		if time.Since(began) >= queueProxyLimit {
			return &a
		}
	}
}

// knativeServingPort returns 0 for a sidecar, and on Cloud Run, which has no queue-proxy.
func knativeServingPort(pod *corev1.PodSpec, c *corev1.Container) int {
	const defaultPort = 8080
	switch {
	case !slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == "K_REVISION" }):
	case len(c.Ports) > 0:
		return int(c.Ports[0].ContainerPort)
	case len(pod.Containers) == 1:
		return defaultPort
	}
	return 0
}

func (s *session) judgeQueueProxyRefusal(r *Result, c *corev1.Container, w *watch) {
	last := w.refusals[c.Name]
	if last == nil {
		return
	}
	if c.ReadinessProbe.Exec != nil {
		r.addFailure("on Knative the pod is never Ready, because the serving port of container %q does not open: %s", c.Name, s.quote(*last))
		r.hint("beside an exec probe, Knative's proxy connects to the port in PORT; make the app listen on it")
		return
	}
	slowest := w.seen.attempts(c.Name, health.Readiness).slowest()
	r.addFailure("on Knative the pod is never Ready: the readiness probe of container %q takes up to %s, and without periodSeconds Knative allows it %s",
		c.Name, text.Seconds(slowest), text.Seconds(queueProxyTimeout))
	suggestion := fix.LongerTimeout(health.Readiness, queueProxyTimeout, slowest)
	suggestion.Summary = fmt.Sprintf("set readinessProbe.timeoutSeconds to %d, and periodSeconds to 1", suggestion.Changes[0].To)
	suggestion.Changes = append(suggestion.Changes, fix.Change{Probe: health.Readiness, Field: fix.Period, To: 1})
	r.suggest(suggestion)
}
