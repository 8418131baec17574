//go:build unix

package drill

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/text"
)

// start times cold starts. It stops early at one that more starts cannot mend.
func (s *session) start(ctx context.Context, open verdicts) error {
	takes := map[string][]*actor{}
	for n, sound := 1, true; n <= s.Starts && sound; n++ {
		if err := s.raise(ctx, fmt.Sprintf("cold start %d of %d", n, s.Starts)); err != nil {
			return err
		}
		for _, a := range s.stage.cast(open) {
			takes[a.spec.Name] = append(takes[a.spec.Name], a)
			sound = s.cameUp(a, open[a.spec.Name]) && sound
		}
	}
	for name, r := range open {
		r.LowerBound = !s.stage.box.Traits().Image
		r.Measurements["starts"] = float64(len(takes[name]))
		s.drawStarts(r, takes[name])
		if r.Outcome == "" {
			s.judgeStarts(r, takes[name])
		}
		if s.Compiles {
			r.hint("your command compiles the app, and that counts as start time: compile with --build CMD, and give the binary after --")
		}
	}
	return nil
}

// cameUp reports whether every probe passed, and gives the verdict if not.
func (s *session) cameUp(a *actor, r *Result) bool {
	if a.boot.absent != "" {
		s.judgeAbsence(a, r)
		return false
	}
	var troubles []string
	toldOfClosed := false
	r.onlyLate = true
	for _, kind := range kindsOf(a.spec) {
		up, trouble := &a.boot.probes[kind], s.trouble(a, kind)
		if trouble == "" {
			continue
		}
		// A closed port is one fault, however many probes knock on it.
		closed := diagnose.Refused(up.seen.last().Err)
		if !closed || !toldOfClosed {
			toldOfClosed = toldOfClosed || closed
			troubles = append(troubles, trouble)
			r.hint(up.hint)
		}
		r.onlyLate = r.onlyLate && up.standing == late
		switch up.standing {
		case late:
			r.suggest(longerTimeout(kind, a.timeout(kind), up.slowest))
		case withheld:
			r.Computed = "containerd waits for that child, and the kubelet fails the attempt two minutes after its timeout"
		case broken:
			r.Computed = "the kubelet discards an error, so that probe neither passes nor fails"
		default:
			r.time("limit", a.boot.limit)
			if kind == killer(a.checks) {
				r.Computed = describeBudget(a)
			}
			r.Output = a.output.lines(s.hide)
		}
	}
	if len(troubles) == 0 {
		r.onlyLate = false
		return true
	}
	r.fail(text.List(troubles))
	if _, ranOut := r.Measurements["limitSeconds"]; ranOut {
		r.hint("if it only needs longer, raise --start-limit, so that a fix can be sized")
	}
	return false
}

func (s *session) judgeAbsence(a *actor, r *Result) {
	switch culprit := a.boot.culprit; {
	case culprit == nil:
		r.fail(a.boot.absent)
	case culprit != a && culprit.boot != nil:
		r.block(a.boot.absent) // the culprit has a verdict of its own
	default:
		r.fail(a.boot.absent)
		r.Output = culprit.output.lines(s.hide)
		r.hint(s.explainCrash(culprit))
		if culprit.stuck > 0 {
			r.hint(cmp.Or(s.explainHook(culprit), "if the hook only needs longer, raise --start-limit"))
		}
	}
}

// killer returns the probe that sets the start budget, or 0.
func killer(checks health.Checks) health.Kind {
	switch {
	case checks.Startup != nil:
		return health.Startup
	case checks.Liveness != nil:
		return health.Liveness
	}
	return 0
}

func describeBudget(a *actor) string {
	return fmt.Sprintf("a failing %s probe kills it %s after it starts", killer(a.checks), text.Span(*a.forecast().StartBudget))
}

// overran reports whether the probe that sets the budget was still failing at its end.
func (a *actor) overran(budget time.Duration) bool {
	up := &a.boot.probes[killer(a.checks)]
	// An app that passed the very first attempt gives the kubelet nothing to count.
	atOnce := up.seen[0].passed() && up.after < a.pause(killer(a.checks))
	return up.after > budget && !atOnce
}

// relapse returns the end of the last spell, after the start budget has been met,
// in which liveness can reach its threshold. It returns 0 if there is none.
func (a *actor) relapse() (until time.Duration) {
	if a.checks.Liveness == nil {
		return 0
	}
	f := a.forecast()
	seen := a.boot.probes[health.Liveness].seen
	for i, spell := range seen.spells() {
		if i == 0 && a.checks.Startup == nil && !seen[0].passed() {
			continue
		}
		from, to := max(spell.from.Sub(a.startedAt), f.FirstProbe[health.Liveness].Min), spell.to.Sub(a.startedAt)
		if to-from > f.KillAfter.Min {
			until = to
		}
	}
	return until
}

func (s *session) judgeStarts(r *Result, takes []*actor) {
	a := takes[0]
	var slowest [health.Readiness + 1]time.Duration
	var firsts []string
	for _, kind := range kindsOf(a.spec) {
		for _, take := range takes {
			slowest[kind] = max(slowest[kind], take.boot.probes[kind].after)
		}
		r.time(kind.String(), slowest[kind])
		firsts = append(firsts, fmt.Sprintf("%s after %s", kind, text.Seconds(slowest[kind])))
	}
	r.Measured = "first passes: " + strings.Join(firsts, ", ")
	if len(takes) > 1 {
		r.Measured += fmt.Sprintf(" (slowest of %d starts)", len(takes))
	}
	kind, budget := killer(a.checks), a.forecast().StartBudget
	if budget == nil {
		r.time("slowest", slowest[health.Readiness])
		r.pass("it starts, and has no probe that could kill it meanwhile")
		return
	}
	r.time("slowest", slowest[kind])
	r.time("budget", budget.Min)
	r.Computed = describeBudget(a)
	r.pass(fmt.Sprintf("it starts in %s, within its budget of %s", text.Seconds(slowest[kind]), text.Seconds(budget.Min)))
	if slices.ContainsFunc(takes, func(a *actor) bool { return a.overran(budget.Min) }) {
		r.fail(fmt.Sprintf("it needs %s to start, and its %s probe can kill it after %s", text.Seconds(slowest[kind]), kind, text.Seconds(budget.Min)))
		r.suggest(longerStart(a.checks, slowest[kind], startTarget(slowest[kind], r.LowerBound)))
	} else if budget.Min > 0 && slowest[kind] > budget.Min/4*3 {
		r.hint("that leaves little to spare on a busy node")
	}
	judgeRelapses(r, takes)
}

func judgeRelapses(r *Result, takes []*actor) {
	var until time.Duration
	for _, take := range takes {
		until = max(until, take.relapse())
	}
	if until == 0 {
		return
	}
	a := takes[0]
	r.time("slowest", until)
	message := fmt.Sprintf("its liveness probe passes at first, and then fails until %s, which is long enough to kill it", text.Seconds(until))
	if a.checks.Startup != nil {
		message = fmt.Sprintf("its startup probe passes too soon: liveness fails until %s, which is long enough to kill it", text.Seconds(until))
		r.hint("a startup probe shields the app best if it asks what the liveness probe asks")
	}
	if r.Outcome == Fail {
		message = r.Message + "; " + message
	}
	r.fail(message)
	r.Computed += fmt.Sprintf("; after that, %s of failing liveness can be enough", text.Seconds(a.forecast().KillAfter.Min))
	r.suggest(laterLiveness(a.checks.Liveness, until, startTarget(until, r.LowerBound)))
}

func (s *session) drawStarts(r *Result, takes []*actor) {
	for i, a := range takes {
		if !a.hasStarted() {
			continue
		}
		for _, kind := range kindsOf(a.spec) {
			label := fmt.Sprintf("%s, start %d", kind, i+1)
			r.Timeline.Lanes = append(r.Timeline.Lanes, s.lane(label, a.startedAt, a.boot.probes[kind].seen))
		}
		if a.boot.absent != "" {
			r.Timeline.Marks = append(r.Timeline.Marks, a.exitMark(a.startedAt)...)
		}
	}
	if budget := takes[0].forecast().StartBudget; budget != nil {
		r.Timeline.Marks = append(r.Timeline.Marks, Mark{budget.Min, "earliest kill", true}, Mark{budget.Max, "latest kill", true})
	}
}
