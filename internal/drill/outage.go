//go:build unix

package drill

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// A scenario is one way of losing dependencies.
type scenario struct {
	// dependencies is empty for an outage that the user's commands make.
	dependencies []string
	fault        node.Fault
	// cold is true if the pod starts during the outage.
	cold bool
}

// String ends a sentence: "while db is down".
func (sc scenario) String() string {
	if len(sc.dependencies) == 0 {
		return "while the dependency is down"
	}
	is, hangs := "is", "hangs"
	if len(sc.dependencies) > 1 {
		is, hangs = "are", "hang"
	}
	state := is + " down"
	switch sc.fault.Kind {
	case node.FaultHang:
		state = hangs
	case node.FaultSlow:
		state = is + " slower by " + text.Seconds(sc.fault.Delay)
	default:
	}
	if sc.cold {
		return "in a start while " + text.QuotedList(sc.dependencies) + " " + state
	}
	return "while " + text.QuotedList(sc.dependencies) + " " + state
}

func (s *session) scenarios() (all []scenario) {
	for _, f := range s.Faults {
		all = append(all, scenario{dependencies: []string{f.Dependency}, fault: f.Fault})
	}
	if dependencies := s.target.Dependencies(); len(all) == 0 && s.OutageBegin == "" {
		down, hang := node.Fault{Kind: node.FaultDown}, node.Fault{Kind: node.FaultHang}
		all = []scenario{{dependencies, down, false}, {dependencies, hang, false}, {dependencies, down, true}}
	}
	return all
}

// An outageTrial is a scenario and its results, one for each container.
type outageTrial struct {
	scenario
	results []*Result
	// livenessFailure is the container whose liveness probe failed, or "", and
	// timeouts is true if all those failures were timeouts.
	livenessFailure string
	timeouts        bool
	// noticed is true if a probe or a request failed, and turnedUnready if the pod did.
	noticed, turnedUnready bool
	// lasted is how long the outage took.
	lasted time.Duration
}

func (t *outageTrial) failed() bool {
	return slices.ContainsFunc(t.results, func(r *Result) bool { return r.Outcome == Fail })
}

// outage tries each scenario on a pod of its own.
func (s *session) outage(ctx context.Context) error {
	var containers []string
	for _, r := range s.applying[Outage] {
		if !s.blockUnlessStarts(r, health.Liveness, health.Readiness) {
			containers = append(containers, r.Container)
		}
	}
	if len(containers) == 0 {
		return nil
	}
	trials, err := s.tryScenarios(ctx, containers, s.scenarios(), true)
	if err != nil {
		return err
	}
	if s.OutageBegin == "" {
		return s.concludeOutage(ctx, containers, trials)
	}
	// The user's commands take the dependency away from every pod.
	withCommands := func(ctx context.Context) error {
		more, err := s.tryScenarios(ctx, containers, []scenario{{}}, true)
		if err != nil {
			return err
		}
		return s.concludeOutage(ctx, containers, append(trials, more...))
	}
	if s.Jobs == 1 {
		return withCommands(ctx)
	}
	s.later(Outage, withCommands)
	return nil
}

// tryScenarios returns the trials that were made, in order. Where pods run one
// after another, the first failure may be enough.
func (s *session) tryScenarios(ctx context.Context, containers []string, scenarios []scenario, stopAtFailure bool) ([]*outageTrial, error) {
	trials := make([]*outageTrial, len(scenarios))
	var work []func(context.Context) error
	for i, sc := range scenarios {
		work = append(work, func(ctx context.Context) (err error) {
			if stopAtFailure && s.Jobs == 1 && slices.ContainsFunc(trials[:i], func(t *outageTrial) bool { return t != nil && t.failed() }) {
				return nil
			}
			var last *outageTrial
			_, err = s.judge(ctx, Outage, isFailedOrBlocked, func(ctx context.Context, d delays) (_ []*Result, err error) {
				last, err = s.tryScenario(ctx, containers, sc, d)
				return last.results, err
			})
			trials[i] = last
			return err
		})
	}
	err := s.together(ctx, work...)
	return slices.DeleteFunc(trials, func(t *outageTrial) bool { return t == nil }), err
}

// concludeOutage looks into the first failure, and merges the trials' results.
func (s *session) concludeOutage(ctx context.Context, containers []string, trials []*outageTrial) error {
	var hints []string
	if i := slices.IndexFunc(trials, (*outageTrial).failed); i >= 0 {
		which, err := s.whichDependency(ctx, containers, trials[i])
		if err != nil {
			return err
		}
		cause, err := s.livenessCause(ctx, trials)
		if err != nil {
			return err
		}
		hints = []string{cause, which}
	}
	for i, container := range containers {
		var results []*Result
		for _, t := range trials {
			results = append(results, t.results[i])
		}
		merged := mergeOutages(results)
		switch merged.Outcome {
		case Pass:
			s.describeSurvival(merged, trials)
		case Skipped:
		case Fail:
			merged.Hints = slices.DeleteFunc(append(slices.Clone(hints), merged.Hints...), func(hint string) bool { return hint == "" })
		}
		s.result(Outage, container).replaceWith(merged)
	}
	return nil
}

// mergeOutages takes the verdict of the worst result, and the evidence of all.
func mergeOutages(results []*Result) *Result {
	worst := results[0]
	for _, matches := range []func(*Result) bool{isBlocked, func(r *Result) bool { return r.Outcome == Fail }} {
		if i := slices.IndexFunc(results, matches); i >= 0 {
			worst = results[i]
		}
	}
	merged := *worst
	merged.Measured, merged.Hints = "", slices.Clone(worst.Hints)
	for _, r := range results {
		if r.Measured != "" {
			merged.addMeasured("%s", r.Measured)
		}
		merged.LivenessFailed = merged.LivenessFailed || r.LivenessFailed
		if r != worst && r.Outcome == Fail {
			merged.Measured += " (also a failure)"
		}
		for _, hint := range r.Hints {
			merged.hint(hint)
		}
	}
	return &merged
}

func (s *session) describeSurvival(merged *Result, trials []*outageTrial) {
	merged.addMeasured("all %s", s.underWhat())
	noticed := slices.ContainsFunc(trials, func(t *outageTrial) bool { return t.noticed })
	switch turnedUnready := slices.ContainsFunc(trials, func(t *outageTrial) bool { return t.turnedUnready && !t.cold }); {
	case turnedUnready:
		merged.pass("container %q is not restarted in an outage, and the pod is Ready again afterwards", merged.Container)
	case noticed:
		merged.pass("container %q is not restarted in an outage, and the pod stays Ready", merged.Container)
	default:
		merged.pass("nothing noticed the outage: no probe and no request failed, so this shows little about container %q", merged.Container)
		merged.hint("give --request with a path that uses the dependency, or raise --outage-for; with your own commands, check --outage-begin")
	}
}

// whichDependency repeats a failed scenario with each dependency alone.
func (s *session) whichDependency(ctx context.Context, containers []string, failed *outageTrial) (hint string, err error) {
	if len(failed.dependencies) < 2 {
		return "", nil
	}
	var singles []scenario
	for _, name := range failed.dependencies {
		singles = append(singles, scenario{[]string{name}, failed.fault, failed.cold})
	}
	trials, err := s.tryScenarios(ctx, containers, singles, false)
	var guilty, harmless []string
	for _, t := range trials {
		if t.failed() {
			guilty = append(guilty, t.dependencies[0])
		} else if !slices.ContainsFunc(t.results, isBlocked) {
			harmless = append(harmless, t.dependencies[0])
		}
	}
	switch {
	case len(guilty) == 0 && len(harmless) == len(singles):
		return "no single dependency does this: it takes the loss of several", err
	case len(guilty) == 0:
		return "", err
	case len(harmless) == 0:
		return "tried one at a time, the loss of each of " + text.QuotedList(guilty) + " is enough", err
	}
	return "tried one at a time, it is the loss of " + text.QuotedList(guilty) + " that does this, and not of " + text.QuotedList(harmless), err
}

const (
	asksDependency = "the liveness probe needs the dependency, and a restart does not bring that back: " +
		"let liveness check the app alone, and leave dependencies to readiness"
	blocksWorkers = "the liveness probe does not ask the dependency, but requests and readiness attempts wait for it in every worker, so liveness gets no answer: " +
		"give calls to the dependency a short timeout, or answer probes on a thread of their own"
)

// livenessCause says why liveness failed in the trials, if it did.
func (s *session) livenessCause(ctx context.Context, trials []*outageTrial) (hint string, err error) {
	failed := slices.DeleteFunc(slices.Clone(trials), func(t *outageTrial) bool { return t.livenessFailure == "" || !t.failed() })
	if len(failed) == 0 {
		return "", nil
	}
	t, asks := failed[0], slices.ContainsFunc(failed, func(t *outageTrial) bool { return !t.timeouts })
	switch {
	case asks:
	case len(t.dependencies) == 0: // the user's commands are run only once
		return "either " + asksDependency + "; or " + blocksWorkers, nil
	default:
		asks, err = measure(ctx, s, Outage, func(ctx context.Context) (bool, error) { return s.livenessFailsAlone(ctx, t) })
	}
	if !asks {
		return blocksWorkers, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.findings.livenessNeedsDependency = append(s.findings.livenessNeedsDependency, t.livenessFailure)
	return asksDependency, err
}

// livenessFailsAlone repeats the trial with no traffic and no readiness probe.
func (s *session) livenessFailsAlone(ctx context.Context, t *outageTrial) (bool, error) {
	p := s.podWithSafeStart(shortDelays)
	for _, c := range podspec.Containers(&p.Spec) {
		c.ReadinessProbe = nil
	}
	r, err := s.newRun(ctx, runOptions{drill: Outage, pod: p})
	if err != nil {
		return false, err
	}
	defer r.close()
	s.tell(Progress{Drill: Outage, Step: "trying again with no traffic, to find the cause"})
	if !r.awaitSteady(ctx, []*Result{newResult(Outage, t.livenessFailure)}, health.Liveness) {
		return true, r.err(ctx)
	}
	if err := setFault(ctx, r.sandbox, t.dependencies, t.fault); err != nil {
		return false, err
	}
	began := time.Now()
	fails := func() bool {
		return slices.ContainsFunc(r.events().attempts(t.livenessFailure, health.Liveness).begunSince(began), attempt.failed)
	}
	if c := s.container(t.livenessFailure); !r.await(ctx, t.lasted, fails) && s.tooRare(c, health.Liveness) {
		r.containerRun(c.Name).tryOnce(ctx, health.Liveness, s.check(c, health.Liveness).Timeout)
	}
	return fails(), r.err(ctx)
}

func setFault(ctx context.Context, p Pod, dependencies []string, fault node.Fault) error {
	for _, name := range dependencies {
		if err := p.SetFault(ctx, name, fault); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
	return nil
}
