//go:build unix

package drill

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
)

// A vigil follows every probe of some containers through an outage.
type vigil struct {
	mu   sync.Mutex
	seen map[*actor]*sample
	// origin is when the command to begin was run, down when it returned, lifted
	// when the command to end was run, and up when that returned.
	origin, down, lifted, up time.Time
}

// holds reports whether test is true of each container.
func (v *vigil) holds(test func(*actor, *sample) bool) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	for a, seen := range v.seen {
		if a.running() && !test(a, seen) {
			return false
		}
	}
	return true
}

// await returns when test holds, or after limit.
func (v *vigil) await(ctx context.Context, limit time.Duration, test func(*actor, *sample) bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for !v.holds(test) && sleep(ctx, 50*time.Millisecond) { //nolint:revive // the condition does the work
	}
}

// keep polls until the function that it returns is called.
func (v *vigil) keep(ctx context.Context, cast []*actor) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	for _, a := range cast {
		seen := &sample{}
		v.seen[a] = seen
		for _, kind := range servingKinds(a) {
			wg.Go(func() {
				ctx, cancel := a.during(ctx)
				defer cancel()
				a.poll(ctx, kind, func(so series) bool {
					v.mu.Lock()
					defer v.mu.Unlock()
					seen[kind] = so
					return false
				})
			})
		}
	}
	return func() {
		cancel()
		wg.Wait()
	}
}

// outage takes a dependency away, and brings it back.
func (s *session) outage(ctx context.Context, open verdicts) error {
	cast, err := s.perform(ctx, open)
	if err != nil {
		return err
	}
	cast = slices.DeleteFunc(cast, func(a *actor) bool { return !s.fitForOutage(ctx, a, open[a.spec.Name]) })
	if len(cast) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	v := &vigil{seen: map[*actor]*sample{}, origin: time.Now()}
	stop := v.keep(ctx, cast)
	beginFailure, endFailure := s.holdOutage(ctx, v)
	if beginFailure == nil && endFailure == nil {
		s.step("waiting for it to recover, for up to " + text.Seconds(s.RecoverLimit))
		v.await(ctx, s.RecoverLimit, v.recovered)
	}
	stop()
	if endFailure != nil {
		s.errs = append(s.errs, text.Hint(endFailure, "the dependency may still be down"))
	}
	for a, seen := range v.seen {
		r := open[a.spec.Name]
		s.drawOutage(a, r, v, seen)
		if beginFailure == nil {
			s.judgeOutage(a, r, v, seen, endFailure == nil)
		}
		for _, failure := range []*commandError{endFailure, beginFailure} {
			if failure != nil && r.Outcome != Fail {
				r.block(failure.Error())
				r.Output = failure.output
			}
		}
	}
	return nil
}

// fitForOutage asks once more, so that the outage is not blamed for what came before it.
func (s *session) fitForOutage(ctx context.Context, a *actor, r *Result) bool {
	if !s.fit(a, r, passing, health.Liveness, health.Readiness) {
		return false
	}
	for _, kind := range servingKinds(a) {
		seen := a.poll(ctx, kind, func(seen series) bool { return seen.last().passed() || len(seen) == errorsInARow })
		if !seen.last().passed() {
			r.block(fmt.Sprintf("its %s probe had stopped passing before the outage: %s", kind, s.quote(seen.last())))
			return false
		}
	}
	return true
}

// holdOutage always ends an outage that it has tried to begin.
func (s *session) holdOutage(ctx context.Context, v *vigil) (beginFailure, endFailure *commandError) {
	defer func() {
		s.step("running --outage-end")
		v.lifted = time.Now()
		endFailure = s.toggle(context.WithoutCancel(ctx), "--outage-end", s.OutageEnd)
		v.up = time.Now()
	}()
	s.step("running --outage-begin")
	if beginFailure = s.toggle(ctx, "--outage-begin", s.OutageBegin); beginFailure != nil {
		return beginFailure, nil
	}
	v.down = time.Now()
	s.step("watching the outage for " + text.Seconds(s.OutageFor))
	v.await(ctx, s.OutageFor, condemned)
	s.prolong(ctx, v)
	return nil, nil
}

// prolong holds the outage until liveness has shown what it will do. A dependency
// that hangs shows only when an attempt times out, and a probe that has just begun
// to fail may yet recover.
func (s *session) prolong(ctx context.Context, v *vigil) {
	var longest time.Duration
	for a := range v.seen {
		if a.checks.Liveness != nil {
			longest = max(longest, a.timeout(health.Liveness))
		}
	}
	closing := time.Now()
	v.await(ctx, s.OutageFor+2*longest, func(a *actor, seen *sample) bool {
		spells, last := seen[health.Liveness].spells(), seen[health.Liveness].last()
		switch {
		case a.checks.Liveness == nil, condemned(a, seen):
			return true
		case last.passed():
			return last.began.After(closing)
		}
		return len(spells) > 0 && last.end().Sub(spells[len(spells)-1].from) >= s.OutageFor/2
	})
}

// fatalSpell returns a spell in which liveness can reach its threshold, or nil.
func fatalSpell(a *actor, seen *sample) *spell {
	for _, spell := range seen[health.Liveness].spells() {
		if failed(spell.last) && spell.to.Sub(spell.from) >= a.forecast().KillAfter.Min {
			return &spell
		}
	}
	return nil
}

func condemned(a *actor, seen *sample) bool { return fatalSpell(a, seen) != nil }

// recovered is true once every probe has passed since the dependency came back.
func (v *vigil) recovered(a *actor, seen *sample) bool {
	return !slices.ContainsFunc(servingKinds(a), func(kind health.Kind) bool { return !v.back(seen[kind]) })
}

func (v *vigil) back(seen series) bool { return seen.last().passed() && seen.last().began.After(v.up) }

// lastingSpell returns a spell that a longer outage would make fatal, or nil: one
// that had gone on for a while when the outage was lifted, or one that kept coming back.
func (v *vigil) lastingSpell(seen series, while time.Duration) *spell {
	const recurring = 3
	for i, spell := range seen.spells() {
		lasted := spell.outlasted(v.lifted) && v.lifted.Sub(spell.from) >= while
		recurred := i+1 >= recurring && spell.outlasted(v.lifted.Add(-while))
		if spell.from.Before(v.lifted) && (lasted || recurred) {
			return &spell
		}
	}
	return nil
}

func (s *session) judgeOutage(a *actor, r *Result, v *vigil, seen *sample, ended bool) {
	r.time("outage", v.lifted.Sub(v.down))
	r.Measured = fmt.Sprintf("in an outage of %s, %s", text.Seconds(v.lifted.Sub(v.down)), v.describe(a, r, seen))
	if s.died(a, r, "in the outage") {
		return
	}
	spell := cmp.Or(fatalSpell(a, seen), v.lastingSpell(seen[health.Liveness], s.OutageFor/2))
	unwell := slices.DeleteFunc(servingKinds(a), func(kind health.Kind) bool { return v.back(seen[kind]) })
	a.stage.spoilt = a.stage.spoilt || len(unwell) > 0
	switch {
	case spell != nil && errored(spell.last):
		r.fail("its liveness probe errors while the dependency is down: " + s.quote(spell.last))
		r.Computed = "the kubelet discards an error, so the probe is blind for as long"
	case spell != nil:
		kill := *a.forecast().KillAfter
		r.time("killAfter", kill.Min)
		r.fail("its liveness probe fails while the dependency is down: " + s.quote(spell.last))
		r.Computed = fmt.Sprintf("the kubelet kills it %s after that begins, and every replica with it", text.Span(kill))
		r.hint("a restart does not bring a dependency back: let liveness check the app alone, and leave dependencies to readiness")
		r.Timeline.Marks = append(r.Timeline.Marks, Mark{spell.from.Sub(v.origin) + min(kill.Min, century), "earliest kill", true})
	case !ended:
	case len(unwell) > 0:
		kind := unwell[len(unwell)-1]
		r.fail(fmt.Sprintf("its %s probe had not come back %s after the outage: %s", kind, text.Seconds(s.RecoverLimit), s.quote(seen[kind].last())))
		r.hint("the app must reconnect by itself, since readiness never restarts it; if it or the dependency only needs longer, raise --recover-limit")
		r.Output = a.output.lines(s.hide)
	case len(seen[health.Readiness].spells()) > 0:
		r.pass("it is not restarted, and is ready again afterwards")
	default:
		r.pass("it is not restarted, and stays ready")
		if len(seen[health.Liveness].spells()) == 0 {
			r.hint("no probe noticed the outage; if one should have, check --outage-begin, or raise --outage-for")
		}
	}
}

func (v *vigil) describe(a *actor, r *Result, seen *sample) string {
	var parts []string
	for _, kind := range servingKinds(a) {
		spells := seen[kind].spells()
		if len(spells) == 0 {
			parts = append(parts, kind.String()+" kept passing")
			continue
		}
		first, last := spells[0], spells[len(spells)-1]
		r.time(kind.String()+"Failed", first.from.Sub(v.origin))
		part := fmt.Sprintf("%s failed after %s", kind, text.Seconds(first.from.Sub(v.origin)))
		switch {
		case last.over.IsZero():
		case !last.outlasted(v.lifted):
			part += " (back before its end)"
		default:
			r.time(kind.String()+"Recovery", last.over.Sub(v.lifted))
			part += fmt.Sprintf(" (back %s after its end)", text.Seconds(last.over.Sub(v.lifted)))
		}
		parts = append(parts, part)
	}
	return text.List(parts)
}

func (s *session) drawOutage(a *actor, r *Result, v *vigil, seen *sample) {
	r.Timeline = Timeline{Bands: []Band{{0, v.lifted.Sub(v.origin), "outage"}}, Marks: a.exitMark(v.origin)}
	for _, kind := range servingKinds(a) {
		r.Timeline.Lanes = append(r.Timeline.Lanes, s.lane(kind.String(), v.origin, seen[kind]))
	}
}
