package timeline

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/history"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// maxSummarized is how many failed pods the summary describes one by one.
const maxSummarized = 20

// maxNamed is the most pods for which the summary also describes those that passed.
const maxNamed = 10

// WriteSummary says what happened to the finished pods, and why.
func WriteSummary(w io.Writer, colour text.Palette, pods []*Pod) {
	var b strings.Builder
	described, passed := 0, 0
	for _, p := range pods {
		s := summary{pod: p, state: p.Snapshot(), colour: colour, out: &b}
		ok := s.state.Passed()
		if ok {
			passed++
		}
		if len(pods) <= maxNamed || (!ok && described < maxSummarized) {
			described++
			s.write(ok)
		}
	}
	if len(pods) > 1 {
		fmt.Fprintf(&b, "%d of %d pods are ready, with no restart and no probe error.\n", passed, len(pods))
	}
	fmt.Fprint(w, "\n", b.String())
}

// A summary describes one pod.
type summary struct {
	pod    *Pod
	state  history.Pod
	colour text.Palette
	out    io.Writer
}

func (s *summary) statuses() []corev1.ContainerStatus {
	return slices.Concat(s.state.Final.InitContainerStatuses, s.state.Final.ContainerStatuses)
}

func (s *summary) write(passed bool) {
	paint := s.colour.Bad
	if passed {
		paint = s.colour.Good
	}
	fmt.Fprintln(s.out, paint(text.Clean(fmt.Sprintf("Pod %s %s.", s.pod.Name, s.outcome()))))
	clean := func(line string) string { return text.Clean(s.pod.redactor.String(line)) }
	for _, status := range s.statuses() {
		hinted := map[string]bool{"": true}
		for _, line := range s.containerLines(s.state.Container(status.Name), status) {
			fmt.Fprintf(s.out, "  %s: %s\n", text.Clean(status.Name), clean(line.text))
			if !hinted[line.hint] {
				hinted[line.hint] = true
				fmt.Fprintf(s.out, "    %s %s\n", s.colour.Hint("hint:"), clean(line.hint))
			}
		}
	}
}

func (s *summary) outcome() string {
	var outcome string
	switch final := s.state.Final; {
	case final.Reason == string(pod.DeadlineExceeded):
		outcome = fmt.Sprintf("failed: it ran past its activeDeadlineSeconds of %d", *s.pod.Spec.Pod.Spec.ActiveDeadlineSeconds)
	case final.Phase == corev1.PodSucceeded:
		outcome = "succeeded"
	case final.Phase == corev1.PodFailed:
		outcome = "failed"
	case s.state.FirstReady == 0:
		outcome = "was never ready"
	case history.IsReady(final):
		outcome = "was ready at the end, first after " + text.Seconds(s.state.FirstReady)
	default:
		outcome = "was not ready at the end"
	}
	restarts := 0
	for _, status := range s.statuses() {
		restarts += int(status.RestartCount)
	}
	switch {
	case restarts == 0:
		return outcome
	case s.pod.Attached:
		return outcome + ", and would have had " + text.Count(restarts, "restart")
	}
	return outcome + ", with " + text.Count(restarts, "restart")
}

// A summaryLine follows the container's name. Its hint may be empty.
type summaryLine struct{ text, hint string }

func (s *summary) containerLines(c *history.Container, status corev1.ContainerStatus) (lines []summaryLine) {
	add := func(hint, format string, args ...any) {
		lines = append(lines, summaryLine{fmt.Sprintf(format, args...), hint})
	}
	for _, t := range c.Terminations {
		completed := t.Reason == pod.Exited && t.Exit.Code == 0 && status.State.Terminated != nil && t.Count == 1
		if !completed {
			add(t.Failure.Finding.Hint, "%s", s.describeTermination(c, t))
		}
	}
	for _, kind := range health.Kinds() {
		switch p := &c.Probes[kind]; {
		case p.Errors > 0:
			add(p.LastError.Finding.Hint, "its %s probe errored %s, which the kubelet counts as neither pass nor failure: %s", kind, times(p.Errors), s.pod.brief(p.LastError.Message))
		case p.OutputHeld:
			add(p.PassFinding.Hint, "its %s probe left a child holding its output past the timeout, so a cluster may never get its pass", kind)
		case p.Outcome == probe.Warning:
			add(p.LastFailure.Finding.Hint, "its %s probe passes only because a redirect is not followed", kind)
		case p.Outcome == probe.Failure && status.State.Running != nil && !c.KilledByProbe:
			add(p.LastFailure.Finding.Hint, "its %s probe had failed %s in a row; %s", kind, times(p.Streak), s.cause(c, kind, p.LastFailure, p.Connected))
		case p.PassFinding.Hint != "":
			add(p.PassFinding.Hint, "its %s probe passed, but %s", kind, p.PassFinding.Cause)
		}
	}
	if status.State.Running != nil && !status.Ready && len(c.Terminations) == 0 {
		if why := s.whyUnready(c, status); why != "" {
			add("", "%s", why)
		}
	}
	switch waiting := status.State.Waiting; {
	case waiting == nil:
	case waiting.Reason == "CrashLoopBackOff":
		add("", "was in CrashLoopBackOff")
	case waiting.Reason == "ContainerCreating" && c.Starts > 0:
		add(c.HookFinding.Hint, "was still in its postStart hook, for which the kubelet waits without limit")
	}
	if c.NeededSIGKILL {
		add("", "was still running at the end of its shutdown, and needed SIGKILL")
	}
	return lines
}

// whyUnready explains a container that is unready although nothing has failed, or returns "".
func (s *summary) whyUnready(c *history.Container, status corev1.ContainerStatus) string {
	kind := health.Startup
	if *status.Started {
		kind = health.Readiness
	}
	switch p, spec := &c.Probes[kind], manifest.ProbeOf(s.spec(c), kind); {
	case spec == nil:
		return "was still starting"
	case !p.Ran:
		return fmt.Sprintf("its %s probe had not run yet, with initialDelaySeconds %d and periodSeconds %d", kind, spec.InitialDelaySeconds, spec.PeriodSeconds)
	case p.Outcome.Passed():
		return fmt.Sprintf("its %s probe had passed %d of the %d times in a row that it needs", kind, p.Streak, p.Threshold)
	}
	return ""
}

func (s *summary) describeTermination(c *history.Container, t history.Termination) string {
	var what, why string
	after := " after " + text.Seconds(t.After)
	switch {
	case t.Probe != 0:
		what, why = fmt.Sprintf("killed by its %s probe", t.Probe), "; "+s.cause(c, t.Probe, t.Failure, t.Connected)
		if s.pod.Attached {
			what = "would be " + what
		}
	case t.Reason == pod.Failed:
		what, after, why = "could not be started", "", ": "+s.pod.brief(t.Failure.Message)
	case t.Reason == pod.FailedPostStartHook:
		what, after, why = "killed because its postStart hook failed", "", ": "+s.pod.brief(t.Failure.Message)
	case t.Exit.OOMKilled:
		what = "killed for going past its memory limit (OOMKilled)"
	default:
		what = fmt.Sprintf("exited by itself with code %d", t.Exit.Code)
	}
	if t.Count > 1 {
		after += fmt.Sprintf(" (%s)", times(t.Count))
	}
	return what + after + why
}

// cause says in a few words why a probe failed. It also works with diagnosis off.
func (s *summary) cause(c *history.Container, kind health.Kind, f history.Failure, connected bool) string {
	handler := podspec.Handler{ProbeHandler: manifest.ProbeOf(s.spec(c), kind).ProbeHandler}
	switch {
	case f.Finding.Cause != "":
		return f.Finding.Cause
	case !f.Refused || handler.Host() != "":
		return cmp.Or(s.pod.brief(f.Message), "the command failed, and printed nothing")
	}
	return diagnose.ClosedPort(handler.Port(s.spec(c)), connected || s.pod.Attached)
}

func (s *summary) spec(c *history.Container) *corev1.Container {
	return podspec.Container(&s.pod.Spec.Pod.Spec, c.Name)
}

func times(n int) string {
	if n == 1 {
		return "once"
	}
	return text.Count(n, "time")
}
