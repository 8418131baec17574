package pod

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/manifest"
)

// actions are what one sync will do, decided from one look at the pod, like
// computePodActions in the kubelet's pkg/kubelet/kuberuntime.
type actions struct {
	kills  []kill
	starts []start
	// over is true if no container that counts would be left running or starting.
	over       bool
	restartAll bool
}

type kill struct {
	*container
	victim  *instance
	cause   health.Kind
	restart bool
}

type start struct {
	*container
	// lastExit is what back-off counts from, or zero. After a probe's kill it is
	// the exit before the victim's, because the kubelet still sees the victim run.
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
			c.cleared = c.cleared || c.succeeded()
			if !c.cleared && !r.tend(c, &a) {
				a.over = true
			}
		case sidecar:
			c.cleared = c.cleared || c.verdicts.Started
			r.tend(c, &a)
		case regular:
			alive = r.tend(c, &a) || alive
			continue
		}
		if !c.cleared {
			return a
		}
	}
	a.over = !alive
	return a
}

// tend adds what the container needs, and reports whether it will go on running.
func (r *Runner) tend(c *container, a *actions) bool {
	policy := manifest.RestartPolicy(&r.Pod.Spec, c.spec)
	again := c.due
	switch {
	case c.current != nil && c.verdicts.Failed == 0:
		return true
	case c.current != nil:
		// Neither the exit code nor the restart rules have a say after a probe's kill.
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
