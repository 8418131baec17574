//go:build unix

package drill

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/secrets"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
)

// A session is one run of the drills on one workload.
type session struct {
	Options
	spec     *podspec.Spec
	target   Target
	traffic  traffic.Plan
	redactor *redact.Redactor
	pauses   *pauseWatch

	// starts holds the timed starts. Every drill builds on the first.
	starts []*timedStart
	// starting has room for the pods that may start at the same time.
	starting chan struct{}
	// podSlots has room for the pods that may run at the same time.
	podSlots chan struct{}

	// results holds all results, and applying those of each drill that are not
	// skipped from the beginning. Each drill writes only its own.
	results  []*Result
	applying map[Name][]*Result

	mu   sync.Mutex // guards the rest
	took map[Name]time.Duration
	// spare is a pod that an earlier drill left in good order, or nil. It is kept
	// only where drills run one after another, to save a start.
	spare *podRun
	// alone holds the work that must wait until no other pod runs.
	alone []func(context.Context) error
	// cleanupErrs is what went wrong in cleaning up.
	cleanupErrs []error
	findings    findings
}

// findings are what one drill has learnt, and another's verdict needs.
type findings struct {
	// livenessNeedsDependency holds the containers whose liveness probe asks a dependency.
	livenessNeedsDependency []string
	// failsUndisturbed is true if the pod restarted or turned unready with no fault.
	failsUndisturbed bool
	// answering holds the ports on which the app answers without a 5xx while its dependencies are up.
	answering map[int]bool
	// exitAfter is how long each container took to shut down.
	exitAfter map[string]time.Duration
}

// Run runs the drills, and returns their results by drill and container. If ctx
// ends, or there is an error, those that were not judged are blocked. By the time
// Run returns, the app is thawed and stopped, and an outage is over.
func Run(ctx context.Context, spec *podspec.Spec, target Target, options Options) ([]*Result, error) {
	s := &session{
		Options: options.withDefaults(), spec: spec, target: target, redactor: secrets.Redactor(spec),
		applying: map[Name][]*Result{}, took: map[Name]time.Duration{},
		traffic: traffic.NewPlan(spec, options.Traffic), findings: findings{answering: map[int]bool{}, exitAfter: map[string]time.Duration{}},
	}
	if !target.Traits().OwnAddress || spec.Pod.Spec.HostNetwork {
		s.Jobs = 1
	}
	s.podSlots, s.starting = make(chan struct{}, s.Jobs), make(chan struct{}, max(runtime.NumCPU()/2, 1))
	s.pauses = watchPauses()
	defer s.pauses.stop()
	s.planResults()

	err := s.runDrills(ctx)
	s.dropSpare()
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = nil
	}
	s.finish(ctx)
	return s.results, errors.Join(append(s.cleanupErrs, err)...)
}

func (s *session) runDrills(ctx context.Context) error {
	if len(s.applying) == 0 {
		return nil
	}
	if err := s.timed(Start, s.timeStarts)(ctx); err != nil {
		return err
	}
	// In this order, each drill can take over the pod of the one before it.
	err := s.together(ctx,
		s.timed(Start, s.watch), s.timed(Hang, s.hang), s.timed(Outage, s.outage),
		s.timed(Shutdown, s.shutdown), s.timed(Rollout, s.rollout))
	for i := 0; err == nil && i < len(s.alone); i++ {
		err = s.alone[i](ctx)
	}
	return err
}

// together runs the work side by side, or in order if only one pod may run. The
// first error ends all of it.
func (s *session) together(ctx context.Context, work ...func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	run := func(f func(context.Context) error) {
		if ctx.Err() == nil {
			if err := f(ctx); err != nil {
				cancel(err)
			}
		}
	}
	var wg sync.WaitGroup
	for _, f := range work {
		if s.Jobs == 1 {
			run(f)
		} else {
			wg.Go(func() { run(f) })
		}
	}
	wg.Wait()
	if err := context.Cause(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return ctx.Err()
}

// later queues work for the time when no other pod runs.
func (s *session) later(drill Name, work func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.alone = append(s.alone, s.timed(drill, work))
}

// timed adds the time that the work takes to the drill's results.
func (s *session) timed(drill Name, work func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		began := time.Now()
		err := work(ctx)
		s.tell(Progress{Drill: drill, Done: true})
		s.mu.Lock()
		defer s.mu.Unlock()
		s.took[drill] += time.Since(began)
		return err
	}
}

func (s *session) tell(p Progress) {
	if s.Progress != nil {
		p.Step, p.News, p.Cause = s.redactor.String(p.Step), s.redactor.String(p.News), s.redactor.String(p.Cause)
		s.Progress(p)
	}
}

// open reports whether the result is yet to be judged.
func (r *Result) open() bool { return r.Outcome == "" }

// result returns nil if the drill does not apply to the container.
func (s *session) result(drill Name, container string) *Result {
	for _, r := range s.applying[drill] {
		if r.Container == container {
			return r
		}
	}
	return nil
}

func (s *session) runs(drill Name) bool { return len(s.applying[drill]) > 0 }

// judge runs take, which returns new results, as often as it takes to trust them.
// doubtful says which results may be due to a shortened initial delay.
func (s *session) judge(ctx context.Context, drill Name, doubtful func(*Result) bool, take func(context.Context, delays) ([]*Result, error)) ([]*Result, error) {
	anyDoubtful := func(results []*Result) bool { return slices.ContainsFunc(results, doubtful) }
	return confirm(ctx, s, drill, anyDoubtful, func(ctx context.Context, d delays) ([]*Result, error) {
		began := time.Now()
		results, err := take(ctx, d)
		s.excuseDependencyTrouble(results, began)
		return results, err
	})
}

// confirm runs take with shortened initial delays, and again with the full ones if the
// shortening may have caused its result.
func confirm[T any](ctx context.Context, s *session, drill Name, doubtful func(T) bool, take func(context.Context, delays) (T, error)) (T, error) {
	with := func(d delays) (T, error) {
		return measure(ctx, s, drill, func(ctx context.Context) (T, error) { return take(ctx, d) })
	}
	result, err := with(shortDelays)
	if err == nil && s.shortensDelays() && doubtful(result) {
		s.dropSpare()
		s.tell(Progress{Drill: drill, Step: "confirming with the full initial delays"})
		return with(fullDelays)
	}
	return result, err
}

// accept makes the results those of the session.
func (s *session) accept(results []*Result) {
	for _, r := range results {
		s.result(r.Drill, r.Container).replaceWith(r)
	}
}

func isBlocked(r *Result) bool { return r.Blocked }

func isFailedOrBlocked(r *Result) bool { return r.Outcome == Fail || r.Blocked }

// finish settles what takes more than one drill to know, and blocks what was cut short.
func (s *session) finish(ctx context.Context) {
	for _, r := range s.results {
		switch {
		case r.open() && ctx.Err() != nil:
			r.block("interrupted")
		case r.open():
			r.block("an error stopped the drills")
		case r.Drill == Start:
			s.excuseMissingDependency(r)
			s.excuseMissingAPIServer(r)
			s.warnOfCopiedHandler(r)
		case r.Drill == Latency:
			s.excuseMissingDependency(r)
		case r.Drill == Hang:
			s.suggestProbeGrace(r)
		case r.Drill == Outage && r.Outcome == Fail && s.findings.failsUndisturbed:
			r.block("the pod also fails without an outage: see the start drill")
			r.Hints, r.Output, r.Computed = nil, nil, ""
		}
		if slices.Contains(s.applying[r.Drill], r) {
			r.Took = s.took[r.Drill]
		}
		if r.Suggestion != nil {
			r.Suggestion.Container = r.Container
		}
		r.Message = s.redactor.String(r.Message)
		for i, hint := range r.Hints {
			r.Hints[i] = s.redactor.String(hint)
		}
	}
}

func (s *session) container(name string) *corev1.Container {
	return podspec.Container(&s.spec.Pod.Spec, name)
}

func (s *session) isInit(c *corev1.Container) bool {
	return slices.ContainsFunc(s.spec.Pod.Spec.InitContainers, func(init corev1.Container) bool { return init.Name == c.Name })
}

// isPlainInit reports whether the container must finish before the next one starts.
func (s *session) isPlainInit(c *corev1.Container) bool { return s.isInit(c) && !manifest.IsSidecar(c) }

// longRunning returns the sidecars and the regular containers.
func (s *session) longRunning() []*corev1.Container {
	return slices.DeleteFunc(podspec.Containers(&s.spec.Pod.Spec), s.isPlainInit)
}

// lastLines returns the part of an output that a result shows.
func (s *session) lastLines(output *redact.Output) []string {
	const shown = 10
	return output.LastLines(shown, s.redactor)
}
