//go:build unix

package test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/app"
	"github.com/sonde/sonde/internal/backend/local"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/runner"
	"github.com/sonde/sonde/internal/drill/scenario"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/output/report"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// A workload is the test of one workload.
type workload struct {
	suite  *suite
	group  *group
	app    *app.App
	spec   *podspec.Spec
	faults []drill.Fault
	// label names it in the progress, and is "" if only one workload is tested.
	label string
	// ahead gets the outcome of the first drills, if they run beside those of other workloads.
	ahead chan outcome

	report *report.Report
	fix    *fix.Fix
	// fixed is the pod with the whole fix, written or not.
	fixed *podspec.Spec
	// onDisk is the pod that the files gave after the suite's first so many edits, and
	// written is that pod before the flags changed it.
	onDisk  *podspec.Spec
	written *corev1.Pod
	edits   int
	// opened is true once the pod had a place to run. Until then there is nothing to report.
	opened atomic.Bool
}

type outcome struct {
	results []*drill.Result
	err     error
}

// firstResults returns those for the files as they stand now.
func (w *workload) firstResults(ctx context.Context) ([]*drill.Result, error) {
	var early outcome
	if w.ahead != nil {
		if early = <-w.ahead; ctx.Err() != nil {
			return early.results, early.err
		}
	}
	if g := w.group; w.suite.edits > 0 && len(reportsOf(g.ready())) == 0 {
		if err := g.openEditor(); err != nil { // what earlier groups wrote is no change by the user
			return nil, err
		}
	}
	changed, err := w.catchUp(ctx)
	switch {
	case err != nil:
		return nil, err
	case w.ahead == nil:
	case !changed:
		return early.results, early.err
	default:
		w.suite.streams.Note("an earlier fix changed %s, so it is tested again", w.label)
	}
	return w.drill(ctx, w.spec, w.group.Drills)
}

func (w *workload) test(ctx context.Context) error {
	s := w.suite
	results, err := w.firstResults(ctx)
	if results == nil || err != nil && !w.opened.Load() {
		if _, inInput := errors.AsType[*manifest.Error](err); inInput { // such as a program that this host lacks
			w.group.plan.Block(w.spec, err)
			w.report = w.cannotRun()
		}
		return err
	}
	if len(w.group.workloads) == 1 { // otherwise that is known only after the last workload
		unjudgeSkippedByName(results, w.group.Drills)
	}
	w.report = &report.Report{Spec: w.spec, Where: s.where(w.group), Results: results}
	s.reports.Reports, s.tested = append(s.reports.Reports, w.report), append(s.tested, w)
	var changed bool
	if s.flags.fixing && err == nil && ctx.Err() == nil {
		changed, err = w.apply(ctx, results)
	}
	s.show(w.report)
	switch {
	case changed:
		if err == nil {
			err = w.prove(ctx)
		}
		s.write(func(terminal report.Terminal) { terminal.Fix(w.report) })
	case !s.flags.fixing:
		s.write(func(terminal report.Terminal) { terminal.Offer(w.report) })
	case slices.ContainsFunc(results, isFailure) && ctx.Err() == nil && err == nil:
		s.streams.Note("--fix changed nothing: Sonde has no setting to write for what failed")
	}
	return err
}

// unjudgeSkippedByName marks a drill as not judged if the user named it, and it was
// skipped for every container of every workload. In a cluster, latency never passes, and has still looked.
func unjudgeSkippedByName(results []*drill.Result, named []drill.Name) {
	for _, name := range named {
		of := slices.DeleteFunc(slices.Clone(results), func(r *drill.Result) bool { return r.Drill != name })
		if !slices.ContainsFunc(of, func(r *drill.Result) bool { return r.Outcome != drill.Skipped || r.Reason == drill.NoTimeouts }) {
			for _, r := range of {
				r.Outcome = drill.Unjudged
			}
		}
	}
}

func (w *workload) drill(ctx context.Context, spec *podspec.Spec, names []drill.Name) ([]*drill.Result, error) {
	progress := w.suite.progress
	defer progress.start(ctx, w)()
	options := w.group.Options
	options.Drills, options.Faults = names, w.faults
	options.Progress = func(news drill.Progress) { progress.tell(w, news) }
	if w.suite.cluster == nil {
		return runner.Run(ctx, spec, watchedBackend{local.New(spec, local.InApp(w.app, spec), options.Diagnose), w}, options)
	}
	backend, err := w.clusterBackend(ctx, spec, options)
	if err != nil {
		return nil, err
	}
	return runner.Run(ctx, spec, backend, options)
}

// engineTurns bounds the pods that are created at a time. That work is the engine's,
// and would otherwise take the processors from the pods that are being timed.
var engineTurns = semaphore.NewWeighted(int64(runtime.NumCPU()))

type watchedBackend struct {
	scenario.Backend
	workload *workload
}

func (t watchedBackend) Deploy(ctx context.Context, d scenario.Deployment) (scenario.Pod, error) {
	if err := engineTurns.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer engineTurns.Release(1)
	p, err := t.Backend.Deploy(ctx, d)
	if err == nil {
		t.workload.opened.Store(true)
	}
	return p, err
}
