//go:build unix

package drill

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
)

const (
	// takeEffect is how long a signal is given to reach every process.
	takeEffect = 100 * time.Millisecond
	// frozenInARow is how many like outcomes in a row show how a frozen app answers.
	frozenInARow = 2
	// thawLimit is how long a thaw may take.
	thawLimit = 10 * time.Second
)

// hang freezes each container in a pod of its own, and follows its liveness probe.
func (s *session) hang(ctx context.Context) error {
	var work []func(context.Context) error
	for _, r := range s.applying[Hang] {
		c := s.container(r.Container)
		if p := s.starts[0].probe(c, health.Liveness); p.state == erroring && s.starts[0].trouble == "" {
			s.neverFires(r, p.attempts.last())
			r.hint(p.cause.Hint)
		} else if !s.blockUnlessStarts(r, health.Liveness) {
			work = append(work, func(ctx context.Context) error {
				results, err := s.judge(ctx, Hang, isBlocked, func(ctx context.Context, d delays) ([]*Result, error) { return s.freeze(ctx, c, d) })
				if err == nil {
					s.accept(results)
				}
				return err
			})
		}
	}
	return s.together(ctx, work...)
}

func (s *session) neverFires(r *Result, last attempt) {
	r.fail("the liveness probe of container %q only errors, so a frozen app is never restarted: %s", r.Container, s.quote(last))
	r.Computed = "the kubelet discards an error, and counts only failures"
}

// A freeze is what the liveness probe saw of a frozen container.
type freeze struct {
	from, to time.Time
	attempts attempts
	// unanswered is true if an attempt was still waiting when the time was up.
	unanswered bool
	// byHand is true if Sonde made the attempts, because the period is too long.
	byHand bool
}

func (s *session) freeze(ctx context.Context, spec *corev1.Container, d delays) ([]*Result, error) {
	r, err := s.steadyRun(ctx, Hang, d)
	if err != nil {
		return nil, err
	}
	result := newResult(Hang, spec.Name)
	results, reusable := []*Result{result}, false
	defer func() { r.release(reusable) }()
	// A probe that fails anyway would seem to notice the freeze.
	if !r.awaitSteady(ctx, results, health.Liveness) {
		return results, r.err(ctx)
	}
	defer r.startLoad(ctx).stop()
	s.tell(Progress{Drill: Hang, Step: fmt.Sprintf("container %q is frozen", spec.Name)})
	c := r.containerRun(spec.Name)
	f, err := c.whileFrozen(ctx)
	end := r.endSince(r.began)
	switch {
	case r.completed():
		result.skip("the pod completed its work before it could be frozen")
	case err != nil:
		result.block("container %q could not be frozen and thawed: %v", spec.Name, err)
	case end != nil && (end.Container != spec.Name || end.Cause != health.Liveness) && !f.attempts.last().failed():
		result.block("%s, before the liveness probe of container %q had noticed the freeze", end, spec.Name)
	default:
		s.judgeFreeze(result, spec, f)
		origin := f.from.Add(-min(f.from.Sub(r.began), 2*s.check(spec, health.Liveness).Period))
		s.draw(&result.Timeline, spec, origin, r.events(), r.clients.Records())
		result.Timeline.Bands = []Band{{f.from.Sub(origin), f.to.Sub(origin), "frozen"}}
		reusable = ctx.Err() == nil && s.Jobs == 1 && c.passesAfterThaw(ctx)
	}
	return results, r.err(ctx)
}

// passesAfterThaw reports whether the next drill can use the pod. The runner must
// see a pass, or else the failures in the freeze would count in that drill too.
func (c *containerRun) passesAfterThaw(ctx context.Context) bool {
	r, thawed := c.run, time.Now()
	return r.await(ctx, min(r.starts[0].took+time.Second, thawLimit)+time.Second, func() bool {
		return !slices.ContainsFunc(r.periodicProbes(), func(id probeID) bool {
			return r.runnerProbes(id.container.Name, id.kind) && !r.events().attempts(id.container.Name, id.kind).begunSince(thawed).last().passed()
		})
	})
}

func (c *containerRun) whileFrozen(ctx context.Context) (f freeze, err error) {
	r, name := c.run, c.spec.Name
	defer func() {
		// Even a freeze that failed may have stopped some of the processes.
		thawing, cancel := context.WithTimeout(context.WithoutCancel(ctx), thawLimit)
		defer cancel()
		if thawErr := r.sandbox.Thaw(thawing, name); err == nil && r.endSince(f.from) == nil {
			err = thawErr
		}
	}()
	if err := r.sandbox.Freeze(ctx, name); err != nil {
		return f, err
	}
	f.from = time.Now()
	check := r.check(c.spec, health.Liveness)
	limit := cmp.Or(r.HangFor, max(DefaultHangFor, heartbeatAge(c.spec)+check.Period))
	made := func() attempts { return r.events().attempts(name, health.Liveness).begunSince(f.from.Add(takeEffect)) }
	if f.byHand = !r.runnerProbes(name, health.Liveness) || check.Period > limit; f.byHand {
		c.tryWhileFrozen(ctx, limit)
	} else {
		certain := func() bool { return r.endSince(f.from) != nil || freezeIsCertain(c.spec, made()) }
		r.await(ctx, limit, certain)
		if r.HangFor == 0 {
			// The verdict must rest on an attempt that began after the whole time.
			late := time.Now()
			r.await(ctx, frozenInARow*(check.Period+check.Timeout), func() bool { return certain() || made().begunSince(late).last().passed() })
		}
	}
	f.to, f.attempts = time.Now(), made()
	lastBegan := r.events().attempts(name, health.Liveness).last().Began
	f.unanswered = len(f.attempts) == 0 && f.to.Sub(lastBegan) > check.Period+time.Second/2
	return f, nil
}

func freezeIsCertain(c *corev1.Container, made attempts) bool {
	// The kernel accepts connections for a frozen process, however long it waits.
	blind := c.LivenessProbe.TCPSocket != nil && len(made.streak(attempt.passed)) >= frozenInARow
	return blind || len(made.streak(attempt.failed)) >= frozenInARow || len(made.streak(attempt.errored)) >= frozenInARow
}

// tryWhileFrozen makes one attempt at once, and if that passes, one at the end.
func (c *containerRun) tryWhileFrozen(ctx context.Context, limit time.Duration) {
	timeout, end := min(c.run.check(c.spec, health.Liveness).Timeout, max(limit, time.Second)), time.Now().Add(limit)
	if wait.For(ctx, 2*takeEffect) && c.tryOnce(ctx, health.Liveness, timeout).passed() && c.spec.LivenessProbe.TCPSocket == nil && wait.For(ctx, time.Until(end)) {
		c.tryOnce(ctx, health.Liveness, timeout)
	}
}

var (
	checksAge = regexp.MustCompile(`(?i)\b(date|stat|find|fresh|age)\b|mtime|heartbeat`)
	number    = regexp.MustCompile(`(-mmin\s+[-+]?)?\b(\d+)(s|m)?\b`)
)

// heartbeatAge guesses the age at which a liveness command finds a heartbeat stale:
// the largest number in it that could be one. A wrong guess only costs time.
func heartbeatAge(c *corev1.Container) (age time.Duration) {
	const longest = 5 * time.Minute
	if c.LivenessProbe == nil || c.LivenessProbe.Exec == nil {
		return 0
	}
	command := strings.Join(c.LivenessProbe.Exec.Command, " ")
	if !checksAge.MatchString(command) {
		return 0
	}
	for _, m := range number.FindAllStringSubmatch(command, -1) {
		n, _ := strconv.ParseInt(m[2], 10, 16) // too large a number gives the largest, which is left out
		d := time.Duration(n) * time.Second
		if m[1] != "" || m[3] == "m" {
			d *= 60
		}
		if d <= longest {
			age = max(age, d)
		}
	}
	return age
}

func (s *session) judgeFreeze(r *Result, c *corev1.Container, f freeze) {
	last, check := f.attempts.last(), s.check(c, health.Liveness)
	r.Measurements["attempts"] = float64(len(f.attempts))
	r.time("frozen", f.to.Sub(f.from))
	switch {
	case f.unanswered:
		r.Measured = fmt.Sprintf("an attempt still had no answer when the freeze ended after %s, and would fail at its timeout of %s", text.Seconds(f.to.Sub(f.from)), text.Seconds(check.Timeout))
		s.noticed(r, c, "after it hangs")
	case len(f.attempts) == 0:
		r.block("no liveness attempt ended in the %s for which container %q was frozen", text.Seconds(f.to.Sub(f.from)), c.Name)
		r.hint("raise --hang-for past the probe's period and timeout")
	case last.errored():
		s.neverFires(r, last)
	case last.failed():
		failures, since := f.attempts.streak(attempt.failed), "after it hangs"
		r.Measured = fmt.Sprintf("%s failed after SIGSTOP", text.Count(len(failures), "attempt"))
		if len(failures) < len(f.attempts) {
			r.time("blind", failures[0].Began.Sub(f.from))
			r.Measured += ", from " + text.Seconds(failures[0].Began.Sub(f.from)) + " on"
			since = "after the probe begins to fail"
		}
		s.noticed(r, c, since)
	default:
		r.fail("the liveness probe of container %q passes while the container is frozen, so a hung app is not restarted", c.Name)
		r.Measured = fmt.Sprintf("liveness still passed %s after SIGSTOP", text.Seconds(last.Began.Sub(f.from)))
		r.hint(blindProbeHint(c.LivenessProbe))
	}
	if r.Measured != "" {
		r.Measured += ", " + s.underWhat()
	}
	if f.byHand {
		r.addMeasured("Sonde made these attempts itself, since the probe's period is %s", text.Seconds(check.Period))
	}
}

func blindProbeHint(p *corev1.Probe) string {
	switch {
	case p.TCPSocket != nil:
		return "the kernel accepts connections for a frozen process; use httpGet or grpc, which the app itself must answer"
	case p.Exec != nil:
		return "make the command ask the app for an answer; if it checks the age of a heartbeat, raise --hang-for past that age"
	}
	return "something other than this container answers the probe; aim it at the container's own port"
}

func (s *session) noticed(r *Result, c *corev1.Container, since string) {
	f := s.plan(c).Forecast()
	r.pass("the liveness probe of container %q notices when the container is frozen", c.Name)
	r.time("killAfter", f.KillAfter.Max)
	r.Computed = fmt.Sprintf("the kubelet decides to kill the container %s %s", text.Span(*f.KillAfter), since)
	if f.RestartAfter != nil {
		r.time("restartAfter", f.RestartAfter.Max)
		r.Computed += ", and restarts it within " + text.Duration(f.RestartAfter.Max)
	}
}

// suggestProbeGrace keeps a long grace period from delaying the restart of a hung app.
func (s *session) suggestProbeGrace(r *Result) {
	c := s.container(r.Container)
	if r.Outcome != Pass || c.LivenessProbe.TerminationGracePeriodSeconds != nil {
		return
	}
	if shutdown := s.result(Shutdown, c.Name); shutdown == nil || shutdown.Outcome == Pass {
		r.Suggestion = ownGrace(s.plan(c), s.findings.exitAfter[c.Name])
	}
}
