//go:build unix

package test

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/sonde/sonde/internal/app"
	"github.com/sonde/sonde/internal/backend/local"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/runner"
	"github.com/sonde/sonde/internal/drill/scenario"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/output/report"
	"github.com/sonde/sonde/internal/podspec"
)

// mostRounds bounds --fix. One fix can let a drill run that then asks for another.
const mostRounds = 3

// A workload is the test of one workload.
type workload struct {
	suite  *suite
	group  *group
	app    *app.App
	spec   *podspec.Spec
	faults []drill.Fault

	report *report.Report
	fix    *fix.Fix
	// fixed is the pod with the fix.
	fixed *podspec.Spec
	// opened is true once the pod had a place to run. Until then there is nothing to report.
	opened atomic.Bool
}

func (w *workload) test(ctx context.Context) error {
	s := w.suite
	results, err := w.drill(ctx, w.spec, w.group.Drills)
	if err != nil && !w.opened.Load() {
		return err
	}
	w.report = &report.Report{Spec: w.spec, Where: w.group.plan.Where(), Results: results}
	s.reports.Reports = append(s.reports.Reports, w.report)
	changed := s.flags.fixing && err == nil && ctx.Err() == nil && w.apply(ctx, results)
	terminal := s.terminal()
	if len(s.reports.Reports) > 1 {
		terminal.Gap()
	}
	terminal.Results(w.report)
	switch {
	case changed:
		err = w.prove(ctx)
		terminal.Fix(w.report)
	case !s.flags.fixing:
		terminal.Offer(w.report)
	case slices.ContainsFunc(results, isFailure) && ctx.Err() == nil && err == nil:
		s.streams.Note("--fix changed nothing: Sonde has no setting to suggest for what failed")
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

// apply writes the results' suggestions, and reports whether there was any.
func (w *workload) apply(ctx context.Context, results []*drill.Result) bool {
	suggesting := slices.DeleteFunc(slices.Clone(results), func(r *drill.Result) bool { return r.Suggestion == nil })
	if len(suggesting) == 0 {
		return false
	}
	if w.fix == nil {
		w.fix, w.report.Fix = fix.New(w.spec), &report.Fix{}
	}
	for _, r := range suggesting {
		w.fix.Add(r.Suggestion)
	}
	made := w.report.Fix
	written, err := w.suite.editor.Write(ctx, w.fix)
	made.Made, made.Patch = append(made.Made, suggesting...), w.fix.Patch()
	made.Files, made.Note, made.Refusal, w.fixed = written.Files, written.Note, err, written.Spec
	return true
}

// prove runs the drills again that the fix may have changed.
func (w *workload) prove(ctx context.Context) error {
	made, results := w.report.Fix, w.report.Results
	for round := 1; ; round++ {
		var err error
		results, err = w.drill(ctx, w.fixed, w.affected(results))
		made.Proof = report.Overlay(made.Proof, results)
		if err != nil || ctx.Err() != nil || round == mostRounds || !w.apply(ctx, results) {
			return err
		}
	}
}

// affected returns the drills whose verdict the suggestions in the results can change.
func (w *workload) affected(results []*drill.Result) []drill.Name {
	var names []drill.Name
	timeouts := false
	for _, r := range results {
		if s := r.Suggestion; s != nil {
			timeouts = timeouts || slices.ContainsFunc(s.Changes, func(c fix.Change) bool { return c.Field == fix.Timeout })
			if s.NewReadiness != nil {
				names = append(names, drill.Start, drill.Latency)
			}
			if s.AddsSleep() || s.PodGrace > 0 {
				names = append(names, drill.Shutdown)
			}
		}
	}
	for _, r := range results {
		// Only a longer timeout can mend an outage, and that drill is the longest.
		if r.Unsettled() && (r.Drill != drill.Outage || r.Outcome == drill.Unjudged || timeouts) {
			names = append(names, r.Drill)
		}
	}
	return slices.DeleteFunc(names, func(name drill.Name) bool { return !w.group.Selects(name) })
}
