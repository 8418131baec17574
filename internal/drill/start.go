//go:build unix

package drill

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// judgeTimedStarts gives the verdict if the timed starts are enough for one, and
// else leaves the result open for the watch.
func (s *session) judgeTimedStarts(r *Result) {
	c, last := s.container(r.Container), s.starts[len(s.starts)-1]
	r.LowerBound = !s.target.Traits().Image
	r.Measurements["starts"] = float64(len(s.starts))
	s.drawStarts(r, c)
	switch {
	case last.trouble != "":
		s.judgeTrouble(r, last)
	case last.completed && !last.allPassed():
		r.pass("container %q completed its work in %s, before its probes passed", c.Name, text.Seconds(last.took))
	case !s.judgeProbes(r, c, last):
		s.judgeBudget(r, c)
		s.judgeProgressDeadline(r, c)
	}
	if r.Outcome == Fail && last.afterKill && !last.allPassed() {
		r.Message = "after a SIGKILL, " + r.Message
		r.hint(s.killCaveat())
	}
	if s.Compiles {
		r.hint("your command compiles the app, and that counts as start time: compile with --build CMD, and give the binary after --")
	}
}

func (s *session) killCaveat() string {
	const why = "a failed liveness probe, the memory limit or a node's crash can end the app with SIGKILL, and the restart finds what it left"
	if s.target.Traits().Image {
		return why + " in its volumes"
	}
	return why + "; on this host all its files stay, and in a container only those in volumes"
}

func (s *session) judgeTrouble(r *Result, t *timedStart) {
	if t.culprit != r.Container && s.result(Start, t.culprit) != nil {
		r.block("the pod did not start, because of container %q", t.culprit)
		return
	}
	r.fail("%s", t.trouble)
	r.hint(t.hint)
	r.Output = s.lastLines(&t.run.containerRun(t.culprit).output)
	s.offerSkip(r, t.culprit)
}

func (s *session) offerSkip(r *Result, culprit string) {
	if culprit != r.Container && !s.isPlainInit(s.container(culprit)) {
		r.hint(fmt.Sprintf("a pod is Ready only if all its containers are; if container %q cannot run here, leave it out with --skip %[1]s", culprit))
	}
}

// judgeProbes gives the verdict, and reports true, if a probe never passed.
func (s *session) judgeProbes(r *Result, c *corev1.Container, t *timedStart) (judged bool) {
	if t.containers[c.Name].startedAt.IsZero() {
		r.block("container %q never started, because the startup probe of a sidecar does not pass", c.Name)
		return true
	}
	var troubles []string
	toldOfClosedPort := false
	for _, kind := range kindsOf(c) {
		p := t.probe(c, kind)
		trouble := s.trouble(c.Name, kind, p)
		// A closed port is one fault, however many probes meet it.
		if closed := p.attempts.last().refused(); trouble == "" || (closed && toldOfClosedPort) {
			continue
		} else if closed {
			toldOfClosedPort = true
		}
		troubles = append(troubles, trouble)
		r.hint(p.cause.Hint)
		s.explainState(r, c, kind, t)
	}
	if len(troubles) > 0 {
		r.fail("%s", strings.Join(troubles, "; "))
	}
	return len(troubles) > 0
}

func (s *session) explainState(r *Result, c *corev1.Container, kind health.Kind, t *timedStart) {
	switch p := t.probe(c, kind); p.state {
	case tooSlow:
		r.suggest(fix.LongerTimeout(kind, s.check(c, kind).Timeout, p.takes))
	case outputHeld:
		r.Computed = "containerd waits for that child, and the kubelet fails the attempt two minutes after its timeout"
	case erroring:
		r.Computed = "the kubelet discards an error, so that probe neither passes nor fails"
	default:
		r.time("limit", s.startLimit(c))
		if kind == budgetKind(c) {
			r.Computed = s.describeBudget(c)
		}
		r.Output = s.lastLines(&t.run.containerRun(c.Name).output)
		if p.cause.Class == diagnose.Unknown {
			r.hint("if the app only needs longer, raise --start-limit, so that a fix can be sized")
		}
	}
}

// budgetKind returns the probe that can kill a container while it starts, or 0.
func budgetKind(c *corev1.Container) health.Kind {
	switch {
	case c.StartupProbe != nil:
		return health.Startup
	case c.LivenessProbe != nil:
		return health.Liveness
	}
	return 0
}

func (s *session) describeBudget(c *corev1.Container) string {
	return fmt.Sprintf("a failing %s probe kills the container %s after it starts", budgetKind(c), text.Span(*s.plan(c).Forecast().StartBudget))
}

// judgeBudget holds the slowest start against the least start budget.
func (s *session) judgeBudget(r *Result, c *corev1.Container) {
	if !podspec.HasProbes(c) {
		return
	}
	var firsts []string
	for _, kind := range kindsOf(c) {
		r.time(kind.String(), s.slowestStart(c, kind))
		firsts = append(firsts, fmt.Sprintf("%s after %s", kind, text.Seconds(s.slowestStart(c, kind))))
	}
	r.Measured = "first passes: " + strings.Join(firsts, ", ")
	if last := s.starts[len(s.starts)-1]; last.afterKill {
		r.Measured += fmt.Sprintf(" (slowest of %d starts, one of them after SIGKILL)", len(s.starts))
	} else if len(s.starts) > 1 {
		r.Measured += fmt.Sprintf(" (slowest of %d starts)", len(s.starts))
	}
	kind, forecast := budgetKind(c), s.plan(c).Forecast()
	if kind == 0 {
		r.time("slowest", s.slowestStart(c, health.Readiness))
		return
	}
	slowest, budget := s.slowestStart(c, kind), forecast.StartBudget.Min
	r.time("slowest", slowest)
	r.time("budget", budget)
	r.Computed = s.describeBudget(c)
	// An app that passed the very first attempt gave the kubelet no failure to count.
	overran := slices.DeleteFunc(slices.Clone(s.starts), func(t *timedStart) bool {
		p := t.probe(c, kind)
		return p.after <= budget || (len(p.attempts) == 1 && p.after < p.attempts[0].Elapsed+time.Second/4)
	})
	switch {
	case len(overran) > 0:
		when := ""
		if overran[0].afterKill {
			when = " after a SIGKILL"
			r.hint(s.killCaveat())
		}
		r.fail("container %q needs %s to start%s, and its %s probe can kill it after %s", c.Name, text.Seconds(slowest), when, kind, text.Seconds(budget))
		r.suggestLongerStart(s.plan(c).Checks, slowest)
	case budget > 0 && slowest > budget/4*3:
		r.hint("that start leaves little of the budget to spare on a busy node")
	}
	s.judgeEarlyStartup(r, c)
}

// judgeEarlyStartup finds a startup probe that passes long before liveness does.
func (s *session) judgeEarlyStartup(r *Result, c *corev1.Container) {
	if c.StartupProbe == nil || c.LivenessProbe == nil {
		return
	}
	forecast := s.plan(c).Forecast()
	if !slices.ContainsFunc(s.starts, func(t *timedStart) bool {
		liveness := t.probe(c, health.Liveness)
		firstAttempt := max(t.probe(c, health.Startup).after, forecast.FirstProbe[health.Liveness].Min)
		return len(liveness.attempts) > 1 && liveness.after-firstAttempt > forecast.KillAfter.Min
	}) {
		return
	}
	until := s.slowestStart(c, health.Liveness)
	r.time("slowest", until)
	r.addFailure("the startup probe of container %q passes too soon: liveness fails until %s, which is long enough to kill the container", c.Name, text.Seconds(until))
	r.Computed += fmt.Sprintf("; after that, %s of failing liveness can be enough", text.Seconds(forecast.KillAfter.Min))
	r.hint("a startup probe protects the app best if it asks what the liveness probe asks")
	r.suggestLaterLiveness(s.check(c, health.Liveness), until)
}

func (s *session) judgeProgressDeadline(r *Result, c *corev1.Container) {
	var ready time.Duration // the earliest, from the pod's start
	for _, t := range s.starts {
		if t.afterKill {
			continue
		}
		var age time.Duration
		for _, kind := range kindsOf(c) {
			if check := s.check(c, kind); kind != health.Liveness {
				age = max(age, max(t.probe(c, kind).after, check.InitialDelay)+time.Duration(check.SuccessThreshold-1)*check.Period)
			}
		}
		ready = max(ready, t.containers[c.Name].startedAt.Sub(t.run.began)+age)
	}
	if deadline := s.progressDeadline(); deadline > 0 && ready > deadline {
		r.addFailure("container %q cannot be ready until %s after the pod starts, past the progressDeadlineSeconds of %d", c.Name, text.Seconds(ready), fix.WholeSeconds(deadline))
		r.hint(fmt.Sprintf("the rollout is then reported as failed, and tools that wait for it stop or roll back; raise progressDeadlineSeconds to at least %d, which leaves time to pull the image", fix.WholeSeconds(2*ready+time.Minute)))
	}
}

// warnOfCopiedHandler says so if a new startup probe would need a dependency.
func (s *session) warnOfCopiedHandler(r *Result) {
	if r.Suggestion == nil || !r.Suggestion.NewStartup {
		return
	}
	outage := s.result(Outage, r.Container)
	switch {
	case slices.Contains(s.findings.livenessNeedsDependency, r.Container):
		r.Suggestion.Summary += "; this copies a handler that needs a dependency (see the outage drill), so change both probes when you change liveness"
	case len(s.target.Dependencies()) > 0 && (outage == nil || outage.Outcome == Skipped):
		r.Suggestion.Summary += "; if that handler needs a dependency, so does the new probe, and the outage drill would show that"
	}
}
