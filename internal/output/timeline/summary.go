package timeline

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// maxTold is how many troubled pods the summary tells of one by one.
const maxTold = 20

// IsReady reports whether the pod's Ready condition is true.
func IsReady(status corev1.PodStatus) bool {
	return slices.ContainsFunc(status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func statuses(status corev1.PodStatus) []corev1.ContainerStatus {
	return slices.Concat(status.InitContainerStatuses, status.ContainerStatuses)
}

// Blemished reports whether a container was restarted or killed by a probe, or a
// probe errored, or passed in a way that a cluster may not.
func (s *Story) Blemished() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.blemishedLocked()
}

func (s *Story) blemishedLocked() bool {
	return slices.ContainsFunc(s.chapters, func(c *chapter) bool {
		return c.starts > 1 ||
			slices.ContainsFunc(c.endings, func(e *ending) bool { return e.reason != pod.Exited }) ||
			slices.ContainsFunc(c.probes[:], func(t probeTale) bool { return t.errors > 0 || t.held })
	})
}

// Passed reports whether the pod was ready, or had succeeded, at Finish, with no blemish.
func (s *Story) Passed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return (IsReady(*s.final) || s.final.Phase == corev1.PodSucceeded) && !s.blemishedLocked()
}

// WriteSummary says what happened to the finished stories, and why.
func WriteSummary(w io.Writer, colour text.Palette, stories []*Story) {
	var b strings.Builder
	told, passed := 0, 0
	for _, s := range stories {
		ok := s.Passed()
		if ok {
			passed++
		}
		if len(stories) == 1 || (!ok && told < maxTold) {
			told++
			s.summarize(&b, colour, ok)
		}
	}
	if len(stories) > 1 {
		fmt.Fprintf(&b, "%d of %d pods are ready, with no restart and no probe error.\n", passed, len(stories))
	}
	fmt.Fprint(w, "\n", b.String())
}

func (s *Story) summarize(b *strings.Builder, colour text.Palette, passed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	paint := colour.Bad
	if passed {
		paint = colour.Good
	}
	fmt.Fprintf(b, "%s\n", paint(text.Clean(fmt.Sprintf("Pod %s %s.", s.Spec.Pod.Name, s.fate()))))
	for _, status := range statuses(*s.final) {
		c := s.chapter(status.Name)
		hinted := map[string]bool{"": true}
		s.tell(c, status, func(line string, about *trouble) {
			fmt.Fprintf(b, "  %s: %s\n", text.Clean(c.name), text.Clean(line))
			if about != nil && !hinted[about.advice.Hint] {
				hinted[about.advice.Hint] = true
				fmt.Fprintf(b, "    %s %s\n", colour.Hint("hint:"), text.Clean(about.advice.Hint))
			}
		})
	}
}

func (s *Story) fate() string {
	var fate string
	switch ready := IsReady(*s.final); {
	case s.final.Phase == corev1.PodSucceeded:
		fate = "succeeded"
	case s.final.Phase == corev1.PodFailed:
		fate = "failed"
	case s.firstReady == 0:
		fate = "was never ready"
	case ready:
		fate = "was ready at the end, first after " + text.Seconds(s.firstReady)
	default:
		fate = "was not ready at the end"
	}
	restarts := 0
	for _, status := range statuses(*s.final) {
		restarts += int(status.RestartCount)
	}
	switch {
	case restarts == 0:
		return fate
	case s.Attached:
		return fate + ", and would have had " + text.Count(restarts, "restart")
	}
	return fate + ", with " + text.Count(restarts, "restart")
}

// tell says each thing about the container that is worth a line.
func (s *Story) tell(c *chapter, status corev1.ContainerStatus, say func(string, *trouble)) {
	for _, e := range c.endings {
		if e.reason != pod.Exited || e.exit.Code != 0 || status.State.Terminated == nil || e.count > 1 {
			say(s.describe(c, e), e.trouble)
		}
	}
	for _, kind := range health.Kinds() {
		tale := &c.probes[kind]
		switch {
		case tale.errors > 0:
			say(fmt.Sprintf("its %s probe errored %s, which the kubelet counts as neither pass nor failure: %s",
				kind, times(tale.errors), brief(tale.broken.message)), tale.broken)
		case tale.held:
			say(fmt.Sprintf("its %s probe left a child holding its output past the timeout, so a cluster may never get its pass", kind), c.doubt[kind])
		case tale.outcome == probe.Warning:
			say(fmt.Sprintf("its %s probe passes only because a redirect is not followed", kind), tale.trouble)
		case tale.outcome == probe.Failure && status.State.Running != nil && !c.condemned:
			say(fmt.Sprintf("its %s probe had failed %s in a row; %s", kind, times(tale.streak), s.why(c, kind, tale.trouble, !tale.opened)), tale.trouble)
		case c.doubt[kind] != nil:
			say(fmt.Sprintf("its %s probe passed, but %s", kind, c.doubt[kind].advice.Cause), c.doubt[kind])
		}
	}
	if status.State.Running != nil && !status.Ready && len(c.endings) == 0 {
		s.tellUntried(c, status, say)
	}
	switch waiting := status.State.Waiting; {
	case waiting == nil:
	case waiting.Reason == "CrashLoopBackOff":
		say("was in CrashLoopBackOff", nil)
	case waiting.Reason == "ContainerCreating" && c.starts > 0:
		say("was still in its postStart hook, for which the kubelet waits without limit", c.hook)
	}
	if c.forced {
		say("was still running at the end of its shutdown, and needed SIGKILL", nil)
	}
}

// tellUntried explains a container that is unready although nothing has failed.
func (s *Story) tellUntried(c *chapter, status corev1.ContainerStatus, say func(string, *trouble)) {
	kind := health.Startup
	if *status.Started {
		kind = health.Readiness
	}
	tale, spec := &c.probes[kind], manifest.ProbeOf(s.container(c.name), kind)
	switch {
	case spec == nil:
		say("was still starting", nil)
	case !tale.current:
		say(fmt.Sprintf("its %s probe had not run yet, with initialDelaySeconds %d and periodSeconds %d", kind, spec.InitialDelaySeconds, spec.PeriodSeconds), nil)
	case tale.outcome.Passed():
		say(fmt.Sprintf("its %s probe had passed %d of the %d times in a row that it needs", kind, tale.streak, tale.threshold), nil)
	}
}

func (s *Story) describe(c *chapter, e *ending) string {
	var what, why string
	after := " after " + text.Seconds(e.after)
	switch {
	case e.cause != 0:
		what, why = fmt.Sprintf("killed by its %s probe", e.cause), "; "+s.why(c, e.cause, e.trouble, e.neverOpened)
		if s.Attached {
			what = "would be " + what
		}
	case e.reason == pod.Failed:
		what, after, why = "could not be started", "", ": "+brief(e.detail)
	case e.reason == pod.FailedPostStartHook:
		what, after, why = "killed because its postStart hook failed", "", ": "+brief(e.detail)
	case e.exit.OOMKilled:
		what = "killed for going past its memory limit (OOMKilled)"
	default:
		what = fmt.Sprintf("exited by itself with code %d", e.exit.Code)
	}
	if e.count > 1 {
		after += fmt.Sprintf(" (%s)", times(e.count))
	}
	return what + after + why
}

func (s *Story) why(c *chapter, kind health.Kind, t *trouble, neverOpened bool) string {
	switch {
	case t.advice.Cause != "":
		return t.advice.Cause
	case !t.refused:
		return cmp.Or(brief(t.message), "the command failed, and printed nothing")
	}
	spec := s.container(c.name)
	handler := podspec.Handler{ProbeHandler: manifest.ProbeOf(spec, kind).ProbeHandler}
	switch {
	case handler.Host() != "":
		return brief(t.message)
	case neverOpened && !s.Attached:
		return fmt.Sprintf("port %d had not opened yet", handler.Port(spec))
	}
	return fmt.Sprintf("port %d was closed", handler.Port(spec))
}

func (s *Story) container(name string) *corev1.Container {
	all := podspec.Containers(&s.Spec.Pod.Spec)
	return all[slices.IndexFunc(all, func(c *corev1.Container) bool { return c.Name == name })]
}

func times(n int) string {
	if n == 1 {
		return "once"
	}
	return text.Count(n, "time")
}

// brief makes a target's own text fit a line.
func brief(message string) string {
	const limit = 300
	return text.Shorten(strings.TrimSpace(text.Clean(message)), limit)
}
