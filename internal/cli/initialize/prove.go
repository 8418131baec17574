//go:build unix

package initialize

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/backend/local"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/podflags"
	"github.com/sonde/sonde/internal/discover"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/runner"
	"github.com/sonde/sonde/internal/generate"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/report"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// proveAndPrint runs the drills on the new probes, and prints the manifest
// whatever comes of them.
func (r *run) proveAndPrint(ctx context.Context, planned *podflags.Run, f *discover.Findings) error {
	spec := planned.Specs[0]
	if r.drills != nil && len(r.drills) == 0 {
		r.streams.Note("the probes are not proved; to prove them, run sonde test")
		return r.print(spec, f)
	}
	for {
		proof, err := r.prove(ctx, spec, f)
		// A check can fail long after its dependency does, or only under traffic.
		live := f.Liveness()
		if err == nil && live != nil && podspec.Container(&spec.Pod.Spec, r.container).LivenessProbe == nil &&
			slices.ContainsFunc(proof.Results, func(d *drill.Result) bool { return d.LivenessFailed && d.Container == r.container }) {
			live.Outage = discover.Failed
			r.streams.Note("%s failed in the outage drill, so liveness gets another check", live)
			continue
		}
		if err := r.print(spec, f); err != nil {
			return err
		}
		return r.verdict(proof, err)
	}
}

// prove tests the very text that would be printed. Its report may come with an error.
func (r *run) prove(ctx context.Context, spec *podspec.Spec, f *discover.Findings) (proof *report.Report, err error) {
	written, _, err := generate.Write(r.text, spec.Workload, generate.Probes(spec, r.container, f))
	if err != nil {
		return nil, err
	}
	planned, err := r.plan(replaceWorkload(spec, written), quiet())
	if err != nil {
		return nil, err
	}
	started, err := planned.Start(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, started.Close()) }()

	r.streams.Note("proving the probes with the drills")
	options := drill.Options{Drills: r.drills, Diagnose: true, Progress: func(p drill.Progress) {
		if p.Step != "" {
			r.streams.Note("%s: %s", p.Drill, p.Step)
		}
	}}
	proof = &report.Report{Spec: planned.Specs[0], Where: planned.Where()}
	proof.Results, err = runner.Run(ctx, proof.Spec, local.New(proof.Spec, local.InApp(started, proof.Spec), true), options)
	if ctx.Err() != nil {
		err = errors.Join(err, errors.New("interrupted, so the probes are not proved"))
	}
	return proof, err
}

// replaceWorkload returns the input of spec, with its workload read from new text.
func replaceWorkload(spec *podspec.Spec, written []byte) *manifest.Set {
	old, parsed := spec.Workload, manifest.Parse(spec.Workload.File, written)
	set := *spec.Set
	set.Errors, set.Workloads = parsed.Errors, slices.Clone(set.Workloads)
	for _, w := range parsed.Workloads {
		if w.Document == old.Document && slices.Equal(w.Path, old.Path) {
			set.Workloads[slices.Index(set.Workloads, old)] = w
		}
	}
	return &set
}

// verdict reports the drills, and says which did not pass.
func (r *run) verdict(proof *report.Report, err error) error {
	if proof == nil || len(proof.Results) == 0 {
		return err
	}
	out := r.streams.Err
	fmt.Fprintln(out)
	report.Terminal{Out: out, Colour: output.Palette(out), Width: output.Columns(out)}.Results(proof)
	failed, unjudged := report.DrillsWith(proof.Results, drill.Fail), report.DrillsWith(proof.Results, drill.Unjudged)
	switch {
	case failed != nil:
		if err != nil {
			r.streams.PrintError(err)
		}
		hint := "follow the hints above, and then check with sonde test"
		if slices.ContainsFunc(proof.Results, func(d *drill.Result) bool { return d.Suggestion != nil }) {
			hint += " --fix"
		}
		r.streams.Warn("these drills do not pass with the new probes: "+text.List(failed), hint)
		return cli.ErrFailed
	case err == nil && unjudged != nil:
		return fmt.Errorf("these drills could not be judged: %s", strings.Join(unjudged, ", "))
	}
	return err
}
