//go:build unix

package test

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/output/report"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// mostRounds bounds --fix. One fix can let a drill run that then asks for another.
const mostRounds = 3

// reread returns the pod that the files give now.
func (w *workload) reread(ctx context.Context) (*podspec.Spec, error) {
	now, err := w.group.editor.Reread(ctx, w.spec.Workload)
	if err != nil {
		return nil, err
	}
	w.written, w.edits = now.Pod, w.suite.edits
	return w.group.plan.Refresh(w.spec, now)
}

// catchUp takes in the fixes for other workloads, which can reach this one through a
// shared base or shared values. It reports whether they changed the pod.
func (w *workload) catchUp(ctx context.Context) (changed bool, err error) {
	if w.edits == w.suite.edits {
		return false, nil
	}
	now, err := w.reread(ctx)
	if err != nil {
		return false, err
	}
	changed = !equality.Semantic.DeepEqual(now.Pod.Spec, w.onDisk.Pod.Spec) ||
		!equality.Semantic.DeepEqual(now.Controller(), w.onDisk.Controller())
	w.spec, w.onDisk, w.spec.Workload.Pod = now, now, w.written
	return changed, nil
}

// apply writes the results' suggestions, and reports whether there was any.
func (w *workload) apply(ctx context.Context, results []*drill.Result) (bool, error) {
	suggesting := slices.DeleteFunc(slices.Clone(results), func(r *drill.Result) bool {
		return r.Suggestion == nil || !w.suitsCluster(ctx, r.Suggestion)
	})
	if len(suggesting) == 0 {
		return false, nil
	}
	if w.fix == nil {
		w.fix, w.report.Fix = fix.New(w.spec), &report.Fix{}
	}
	for _, r := range suggesting {
		w.fix.Add(r.Suggestion)
	}
	made := w.report.Fix
	written, err := w.group.editor.Write(ctx, w.fix)
	made.Changes, made.Patch = written.Changes, w.fix.Patch()
	made.Files, made.Note, made.Refusal, w.fixed = written.Files, written.Note, err, written.Spec
	if len(written.Files) == 0 {
		return true, nil
	}
	w.suite.edits++
	now, err := w.reread(ctx)
	if err != nil {
		return true, err
	}
	if w.onDisk = now; made.Refusal == nil {
		w.fixed = now
	}
	return true, nil
}

// suitsCluster reports whether the target version accepts the suggestion, and warns if not.
func (w *workload) suitsCluster(ctx context.Context, s *fix.Suggestion) bool {
	err := s.CheckVersion(w.spec, func(container string) (bool, error) { return w.hasSleep(ctx, container) })
	if err != nil {
		w.suite.streams.Warn(fmt.Sprintf("--fix cannot %s: %v", s.Summary, err), text.HintOf(err))
	}
	return err == nil
}

func (w *workload) hasSleep(ctx context.Context, container string) (found bool, err error) {
	if w.suite.cluster != nil {
		return true, nil // the proof runs the hook
	} else if !w.app.Traits().Image {
		w.suite.streams.Note("the new preStop hook runs sleep: check that the image of container %q has it; "+
			"on this host the hook needs --local", container)
		return true, nil
	}
	pod, err := w.app.NewPod(ctx, w.spec)
	if err != nil {
		return false, err
	}
	defer func() { err = errors.Join(err, pod.Close()) }()
	return pod.Sandbox.(node.ImageReader).HasProgram(ctx, container, "sleep")
}

// prove runs the drills again that the fix may have changed.
func (w *workload) prove(ctx context.Context) error {
	made, results := w.report.Fix, w.report.Results
	for round := 1; ; round++ {
		var err error
		results, err = w.drill(ctx, w.fixed, w.affected(results))
		made.Proof = report.Overlay(made.Proof, results)
		if err != nil || ctx.Err() != nil || round == mostRounds {
			return err
		}
		if more, err := w.apply(ctx, results); !more || err != nil {
			return err
		}
	}
}

// retest judges again each workload that a later fix has changed, so that every
// verdict is for the files as they stand at the end.
func (s *suite) retest(ctx context.Context) (err error) {
	for _, w := range s.tested {
		changed, readErr := w.catchUp(ctx)
		if err = errors.Join(err, readErr); changed {
			s.streams.Note("a later fix changed %s, so it is tested again", w.report.Title())
			err = errors.Join(err, w.testAgain(ctx))
		}
		w.nameSiblings(ctx)
	}
	return err
}

// nameSiblings warns of the other environments that the fix has not reached.
func (w *workload) nameSiblings(ctx context.Context) {
	made := w.report.Fix
	if made == nil || made.Refusal != nil {
		return
	}
	var shared string
	if made.Lacking, shared = w.group.editor.Lacking(ctx, w.fix); len(made.Lacking) == 0 {
		return
	}
	hint := "run sonde test --fix for each"
	if shared != "" && !slices.Contains(made.Files, shared) {
		hint += ", or undo this fix and write it once for all with --fix-in " + shared
	}
	w.suite.streams.Warn(fmt.Sprintf("%s still lacks the fix in %s", w.report.Title(), text.List(made.Lacking)), hint)
}

// openEditor gives the group an editor that starts from the files as they are now.
func (g *group) openEditor() error {
	g.editor = fix.NewEditor(g.plan.Input)
	if g.fixIn == "" {
		return nil
	}
	for _, spec := range g.plan.Specs {
		if err := g.editor.Choose(g.fixIn, spec.Workload); err != nil {
			return fmt.Errorf("--fix-in: %w", err)
		}
	}
	return nil
}

func (w *workload) testAgain(ctx context.Context) (err error) {
	if w.suite.cluster == nil {
		if w.app, err = w.group.plan.Start(ctx); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, w.app.Close()) }()
	}
	results, err := w.drill(ctx, w.spec, w.group.Drills)
	if made := w.report.Fix; made != nil && made.Refusal == nil {
		made.Proof = results
	} else {
		w.report.Spec, w.report.Results = w.spec, results
	}
	w.suite.terminal().Gap()
	w.suite.terminal().Results(&report.Report{Spec: w.spec, Where: w.report.Where, Results: results})
	return err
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
			if s.LivenessHandler != nil { // the new handler may fail where the old one passed
				names = append(names, drill.Start, drill.Latency, drill.Outage)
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
