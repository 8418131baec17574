//go:build unix

package drill

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// Options say which drills run, and for how long.
type Options struct {
	Drills []Name
	// Starts is the number of cold starts.
	Starts int
	// Load, OutageBegin and OutageEnd are the user's shell commands, or empty.
	Load, OutageBegin, OutageEnd string
	// StartLimit bounds each start; 0 works it out from the start budget.
	StartLimit time.Duration
	// LoadFor and HangFor bound the load and the freeze. OutageFor is the length
	// of the outage, and RecoverLimit how soon after it readiness must be back.
	LoadFor, HangFor, OutageFor, RecoverLimit, ShutdownLimit time.Duration
	// Compiles is true if the app's command builds it first, as go run does.
	Compiles bool

	// Open returns a new sandbox. Each cold start has its own, with empty volumes.
	Open func(context.Context) (node.Sandbox, error)
	// Diagnose allows a few extra requests, to say why a probe does not pass.
	Diagnose bool
	// Progress, if set, is told what is going on, from any goroutine.
	Progress func(Progress)
}

// Progress is a step of a drill, or news of the current step.
type Progress struct {
	Drill Name
	// Step is empty if it has not changed.
	Step, News string
}

// Subjects returns the containers that drills judge: those with probes, or if
// there are none, the regular ones.
func Subjects(spec *corev1.PodSpec) (subjects []*corev1.Container, probed bool) {
	all := podspec.Containers(spec)
	subjects = slices.DeleteFunc(slices.Clone(all), func(c *corev1.Container) bool { return len(kindsOf(c)) == 0 })
	if len(subjects) == 0 {
		return all[len(spec.InitContainers):], false
	}
	return subjects, true
}

func kindsOf(c *corev1.Container) (kinds []health.Kind) {
	for _, kind := range health.Kinds() {
		if manifest.ProbeOf(c, kind) != nil {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

// A session is one run of the drills.
type session struct {
	Options
	spec     *podspec.Spec
	subjects []*corev1.Container
	hide     func(string) string

	current Name
	stage   *stage // the pod that runs now, or nil
	results []*Result
	// bystanders holds the first instance to fall of each container that has no probes.
	bystanders []*bystander
	errs       []error // what went wrong in cleaning up
}

// Run runs the drills, and returns one result for each drill and subject. If ctx
// ends, or there is an error, those that were not judged are blocked. By the time
// it returns, the app is thawed and stopped, and an outage is over.
func Run(ctx context.Context, spec *podspec.Spec, options Options) (results []*Result, err error) {
	s := &session{Options: options, spec: spec, hide: hider(spec)}
	s.subjects, _ = Subjects(&spec.Pod.Spec)
	defer func() {
		s.strike()
		err = errors.Join(append(s.errs, err)...)
	}()
	for _, name := range Names() {
		if slices.Contains(s.Drills, name) {
			err = s.run(ctx, name, err)
		}
	}
	s.reconcile()
	for _, r := range s.results {
		if r.Suggestion != nil {
			r.Suggestion.Container = r.Container
		}
	}
	return s.results, err
}

// A verdicts holds one drill's results for the containers to which it applies.
type verdicts map[string]*Result

// run runs one drill, unless an earlier one ended in an error.
func (s *session) run(ctx context.Context, name Name, err error) error {
	s.current = name
	open := verdicts{}
	for _, c := range s.subjects {
		r := &Result{Drill: name, Container: c.Name, Measurements: map[string]float64{}}
		s.results = append(s.results, r)
		if s.applies(r, c) {
			open[c.Name] = r
		}
	}
	began := time.Now()
	if len(open) > 0 && err == nil && ctx.Err() == nil {
		err = map[Name]func(context.Context, verdicts) error{
			Start: s.start, Latency: s.latency, Hang: s.hang, Outage: s.outage, Shutdown: s.shutdown,
		}[name](ctx, open)
		if s.stage != nil {
			err = errors.Join(err, s.stage.lost())
			s.judgeBystanders(open)
		}
	}
	for _, r := range open {
		// What was cut short may have been judged on half of the evidence.
		if ctx.Err() != nil || err != nil {
			*r = Result{Drill: name, Container: r.Container, Measurements: map[string]float64{}}
			r.block("an error stopped the drills")
		}
		if ctx.Err() != nil {
			r.block("interrupted")
		}
		r.Took = time.Since(began)
	}
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

// applies skips a drill that has nothing to judge in this container.
func (s *session) applies(r *Result, c *corev1.Container) bool {
	switch {
	case r.Drill == Shutdown:
	case len(kindsOf(c)) == 0:
		r.skip("it has no probe")
	case r.Drill == Hang && c.LivenessProbe == nil:
		r.skip("it has no liveness probe, so nothing would restart it if it hung")
	case r.Drill == Outage && s.OutageBegin == "":
		r.skip("it needs --outage-begin and --outage-end, to take a dependency away and bring it back")
	case r.Drill == Outage && c.LivenessProbe == nil && c.ReadinessProbe == nil:
		r.skip("it has no liveness or readiness probe")
	}
	return r.Outcome != Skipped
}

// reconcile settles what takes more than one drill to know.
func (s *session) reconcile() {
	for _, c := range s.subjects {
		start, latency := s.result(Start, c.Name), s.result(Latency, c.Name)
		if start != nil && start.onlyLate && latency != nil && latency.Outcome == Fail && latency.Suggestion != nil {
			// One fault fails one drill.
			start.block("it cannot be timed while a probe outlasts its timeout: see latency")
			start.Suggestion, start.Hints, start.Output = nil, nil, nil
		}
		hang, shutdown := s.result(Hang, c.Name), s.result(Shutdown, c.Name)
		if hang == nil || hang.Outcome != Pass || c.LivenessProbe.TerminationGracePeriodSeconds != nil {
			continue
		}
		if shutdown == nil {
			hang.Suggestion = ownGrace(manifest.Plan(&s.spec.Pod.Spec, c), 0)
		} else if shutdown.Outcome == Pass {
			hang.Suggestion = ownGrace(manifest.Plan(&s.spec.Pod.Spec, c), time.Duration(shutdown.Measurements["exitSeconds"]*float64(time.Second)))
		}
	}
}

func (s *session) result(name Name, container string) *Result {
	for _, r := range s.results {
		if r.Drill == name && r.Container == container {
			return r
		}
	}
	return nil
}

func (s *session) step(step string) { s.tell(Progress{Step: step}) }

func (s *session) tell(p Progress) {
	if s.Progress != nil {
		p.Drill = s.current
		s.Progress(p)
	}
}

// each calls f for every actor at once, and waits.
func each(actors []*actor, f func(*actor)) {
	var wg sync.WaitGroup
	for _, a := range actors {
		wg.Go(func() { f(a) })
	}
	wg.Wait()
}

// sleep reports whether it slept the whole time.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err() == nil
}
