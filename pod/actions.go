package pod

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/manifest"
)

// actions are what one sync will do, decided from one snapshot of the pod, like
// computePodActions in the kubelet's pkg/kubelet/kuberuntime.
type actions struct {
	kills  []kill
	starts []start
	// over is true if the pod has ended: no app container will run again, or an init
	// container has failed for good.
	over       bool
	restartAll bool
}

type kill struct {
	*container
	instance *instance
	cause    health.Kind
	restart  bool
}

type start struct {
	*container
	// lastExit is what back-off counts from, or zero. After a probe's kill it is
	// the previous instance's exit, because doBackOff in pkg/kubelet/kuberuntime still
	// sees the killed instance as running.
	lastExit time.Time
}

func (r *Runner) decide() (a actions) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.containers, (*container).restartsAll) {
		return actions{restartAll: true}
	}
	alive := false
	for _, c := range r.containers {
		switch c.role {
		case plainInit:
			c.initialized = c.initialized || c.succeeded()
			if !c.initialized && !r.planContainer(c, &a) {
				a.over = true
			}
		case sidecar:
			c.initialized = c.initialized || c.verdicts.Started
			r.planContainer(c, &a)
		case regular:
			alive = r.planContainer(c, &a) || alive
			continue
		}
		if !c.initialized {
			return a
		}
	}
	a.over = !alive
	return a
}

// planContainer adds what the container needs, and reports whether it will keep running.
func (r *Runner) planContainer(c *container, a *actions) bool {
	policy := manifest.RestartPolicy(&r.Pod.Spec, c.spec)
	again := c.due
	switch {
	case c.current != nil && c.verdicts.Failed == 0:
		return true
	case c.current != nil:
		// After a probe's kill, computePodActions ignores the exit code and the restart rules.
		again = policy != corev1.RestartPolicyNever
		a.kills = append(a.kills, kill{c, c.current, c.verdicts.Failed, again})
	case !c.due:
		again = c.matchingRule() != nil || policy == corev1.RestartPolicyAlways ||
			(policy == corev1.RestartPolicyOnFailure && c.last.ExitCode != 0)
	}
	if again {
		s := start{container: c}
		if c.last != nil {
			s.lastExit = c.last.FinishedAt.Time
		}
		a.starts = append(a.starts, s)
	}
	return again
}

// matchingRule returns the first restart rule for the last exit code, or nil.
func (c *container) matchingRule() *corev1.ContainerRestartRule {
	for i, rule := range c.spec.RestartPolicyRules {
		codes := rule.ExitCodes
		if codes != nil && slices.Contains(codes.Values, c.last.ExitCode) == (codes.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn) {
			return &c.spec.RestartPolicyRules[i]
		}
	}
	return nil
}

func (c *container) restartsAll() bool {
	if c.due || c.current != nil {
		return false
	}
	rule := c.matchingRule()
	return rule != nil && rule.Action == corev1.ContainerRestartRuleActionRestartAllContainers
}
