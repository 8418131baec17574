//go:build unix

package test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/runner"
	"github.com/sonde/sonde/internal/output/report"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/text"
)

// ready reports whether nothing is known to keep the workload from running.
func (w *workload) ready() bool { return w.group.plan.Obstacles(w.spec) == nil }

// unjudged returns a report in which each drill is unjudged for that reason.
func (w *workload) unjudged(reason drill.Reason, message string) *report.Report {
	r := &report.Report{Spec: w.spec, Where: w.suite.where(w.group)}
	container := &drill.Container{}
	if containers := w.spec.Pod.Spec.Containers; len(containers) > 0 {
		container.Name = containers[0].Name
	}
	for _, name := range runner.Names() {
		if w.group.Selects(name) {
			result := drill.NewResult(name, container)
			result.Conclude(drill.Unjudged, reason, "%s", message)
			r.Results = append(r.Results, result)
		}
	}
	return r
}

// cannotRun returns the report of a workload that has obstacles. Its first result lists them all.
func (w *workload) cannotRun() *report.Report {
	r, hide := w.unjudged(drill.CannotRun, "the pod cannot run here"), w.suite.streams.Redactor.String
	first, obstacles := r.Results[0], w.group.plan.Obstacles(w.spec)
	if len(obstacles) == 1 {
		first.Message += ": " + hide(obstacles[0].Error())
		first.Hint(hide(text.HintOf(obstacles[0])))
	} else {
		first.Message += fmt.Sprintf(", for %d reasons", len(obstacles))
		for _, err := range obstacles {
			first.Hint(hide(strings.TrimSuffix(err.Error()+"; "+text.HintOf(err), "; ")))
		}
	}
	first.Settings = w.group.plan.Settings(w.spec)
	return r
}

// notTested returns the report of a workload that the run did not get to.
func (w *workload) notTested(ctx context.Context) *report.Report {
	if ctx.Err() != nil {
		return w.unjudged(drill.Interrupted, "interrupted")
	}
	return w.unjudged(drill.Error, "an error kept the pod from starting")
}

// refuse ends a run in which no workload can run. other is a further error, or nil.
func (s *suite) refuse(all []*workload, other error) error {
	var errs []error
	var plans []*plan.Plan
	for _, w := range all {
		errs, w.report = append(errs, w.group.plan.Obstacles(w.spec)...), w.cannotRun()
		if !slices.Contains(plans, w.group.plan.Plan) {
			plans = append(plans, w.group.plan.Plan)
		}
	}
	s.reports.Reports = reportsOf(all)
	s.streams.PrintError(errors.Join(distinct(append(errs, other, s.publish()))...))
	if lines, cleared := plan.WorkloadsSection(plans...); cleared {
		s.streams.Note("these lines of sonde.yaml give the pods what they lack; sonde init writes that file for a chart")
		for _, line := range lines {
			fmt.Fprintln(s.streams.Err, "  "+text.Clean(line))
		}
	}
	return cli.ErrReported
}
