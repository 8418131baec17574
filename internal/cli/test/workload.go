//go:build unix

package test

import (
	"context"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/app"
	"github.com/sonde/sonde/internal/backend/local"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/runner"
	"github.com/sonde/sonde/internal/drill/scenario"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/output/report"
	"github.com/sonde/sonde/internal/podspec"
)

// A workload is the test of one workload.
type workload struct {
	suite  *suite
	group  *group
	app    *app.App
	spec   *podspec.Spec
	faults []drill.Fault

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

func (w *workload) test(ctx context.Context) error {
	s := w.suite
	if _, err := w.catchUp(ctx); err != nil {
		return err
	}
	results, err := w.drill(ctx, w.spec, w.group.Drills)
	if err != nil && !w.opened.Load() {
		return err
	}
	if len(w.group.plan.Specs) == 1 { // otherwise that is known only after the last workload
		unjudgeSkippedByName(results, w.group.Drills)
	}
	w.report = &report.Report{Spec: w.spec, Where: w.group.plan.Where(), Results: results}
	s.reports.Reports = append(s.reports.Reports, w.report)
	s.tested, w.group.reports.Reports = append(s.tested, w), append(w.group.reports.Reports, w.report)
	var changed bool
	if s.flags.fixing && err == nil && ctx.Err() == nil {
		changed, err = w.apply(ctx, results)
	}
	terminal := s.terminal()
	if len(s.reports.Reports) > 1 {
		terminal.Gap()
	}
	terminal.Results(w.report)
	switch {
	case changed:
		if err == nil {
			err = w.prove(ctx)
		}
		terminal.Fix(w.report)
	case !s.flags.fixing:
		terminal.Offer(w.report)
	case slices.ContainsFunc(results, isFailure) && ctx.Err() == nil && err == nil:
		s.streams.Note("--fix changed nothing: Sonde has no setting to write for what failed")
	}
	return err
}

// unjudgeSkippedByName marks a drill as not judged if the user named it, and it was
// skipped for every container of every workload.
func unjudgeSkippedByName(results []*drill.Result, named []drill.Name) {
	for _, name := range named {
		of := slices.DeleteFunc(slices.Clone(results), func(r *drill.Result) bool { return r.Drill != name })
		if !slices.ContainsFunc(of, func(r *drill.Result) bool { return r.Outcome != drill.Skipped }) {
			for _, r := range of {
				r.Outcome = drill.Unjudged
			}
		}
	}
}

func (w *workload) drill(ctx context.Context, spec *podspec.Spec, names []drill.Name) ([]*drill.Result, error) {
	progress := w.suite.progress
	label := ""
	if len(w.suite.groups) > 1 || len(w.group.plan.Specs) > 1 {
		label = spec.Workload.Name
	}
	defer progress.start(ctx, label)()
	options := w.group.Options
	options.Drills, options.Faults, options.Progress = names, w.faults, progress.tell
	return runner.Run(ctx, spec, watchedBackend{local.New(spec, local.InApp(w.app, spec), options.Diagnose), w}, options)
}

type watchedBackend struct {
	scenario.Backend
	workload *workload
}

func (t watchedBackend) Deploy(ctx context.Context, d scenario.Deployment) (scenario.Pod, error) {
	if !t.workload.opened.Load() {
		t.workload.suite.progress.clear() // the first pod may print notes, and pull images
	}
	p, err := t.Backend.Deploy(ctx, d)
	if err == nil {
		t.workload.opened.Store(true)
	}
	return p, err
}
