//go:build unix

package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/sonde/sonde/internal/app"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/podflags"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/spawn"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/report"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// mostRounds bounds --fix. One fix can let a drill run that then asks for another.
const mostRounds = 3

// A run is one run of the command.
type run struct {
	options
	streams  *cli.Streams
	plan     *podflags.Run
	app      *app.App
	progress *progress

	report *report.Report
	file   *fix.File
	fix    *fix.Fix
	// opened is true once the pod had a place to run. Until then there is nothing to report.
	opened bool
}

func (r *run) run(ctx context.Context) error {
	spec := r.plan.Specs[0]
	if _, probed := drill.Subjects(&spec.Pod.Spec); !probed && (len(r.named) == 0 || !slices.Contains(r.Drills, drill.Shutdown)) {
		return spec.Errorf(manifest.Path{}.Key("containers"), "add a readinessProbe or a livenessProbe; --drills shutdown needs none", "the pod has no probe to test")
	}
	if r.fixing {
		r.file, r.fix = fix.Remember(spec.Workload.File), fix.New(spec)
	}
	if err := r.runBuild(ctx); err != nil {
		return err
	}
	var err error
	if r.app, err = r.plan.Start(ctx); err != nil {
		return err
	}
	defer func() {
		if err := r.app.Close(); err != nil {
			r.streams.PrintError(err)
		}
	}()
	results, err := r.drill(ctx, spec, r.Drills)
	if err != nil && !r.opened {
		return err
	}
	r.report = &report.Report{Version: cli.Version(), Spec: spec, Where: r.plan.Where(), Results: results}
	changed := r.fixing && err == nil && ctx.Err() == nil && r.apply(results)
	terminal := r.terminal()
	terminal.Results(r.report)
	switch {
	case changed:
		err = r.prove(ctx)
		terminal.Fix(r.report)
	case !r.fixing:
		terminal.Offer(r.report)
	case slices.ContainsFunc(results, isFailure) && ctx.Err() == nil && err == nil:
		r.streams.Note("--fix changed nothing: Sonde has no setting to suggest for what failed")
	}
	return r.verdict(ctx, errors.Join(err, r.publish()))
}

func (r *run) runBuild(ctx context.Context) error {
	if r.build == "" {
		return nil
	}
	r.streams.Note("running --build")
	// A compiler's daemon, such as Gradle's, ends with the command.
	p, err := spawn.Start(spawn.Command{Argv: drill.Shell(r.build), Stdout: r.streams.Err, Stderr: r.streams.Err})
	if err != nil {
		return fmt.Errorf("--build: %w", err)
	}
	defer context.AfterFunc(ctx, p.Kill)()
	if code := p.Wait().Code; ctx.Err() != nil {
		return errors.New("--build was interrupted")
	} else if code != 0 {
		return text.Hint(fmt.Errorf("--build exited with code %d", code), "it runs in /bin/sh, in the current folder")
	}
	return nil
}

func (r *run) drill(ctx context.Context, spec *podspec.Spec, names []drill.Name) ([]*drill.Result, error) {
	defer r.progress.start(ctx)()
	o := r.Options
	o.Drills, o.Progress = names, r.progress.tell
	o.Open = func(ctx context.Context) (node.Sandbox, error) {
		r.progress.pause()
		box, err := r.app.NewPod(ctx, spec)
		r.opened = r.opened || err == nil
		return box, err
	}
	return drill.Run(ctx, spec, o)
}

// apply takes the results' suggestions, and reports whether there was any.
func (r *run) apply(results []*drill.Result) bool {
	suggested := false
	for _, result := range results {
		if result.Suggestion != nil {
			suggested = true
			r.fix.Add(result.Suggestion)
		}
	}
	if !suggested {
		return false
	}
	if r.report.Fix == nil {
		r.report.Fix = &report.Fix{}
	}
	made := r.report.Fix
	made.Made = append(made.Made, slices.DeleteFunc(slices.Clone(results), func(r *drill.Result) bool { return r.Suggestion == nil })...)
	made.Patch = r.fix.Patch()
	if made.Refusal == nil {
		made.Refusal = r.file.Write(r.fix)
	}
	return true
}

// prove runs the drills again that the fix may have settled.
func (r *run) prove(ctx context.Context) error {
	made, results := r.report.Fix, r.report.Results
	for round := 1; ; round++ {
		var again []drill.Name
		for _, result := range results {
			if result.Unsettled() {
				again = append(again, result.Drill)
			}
		}
		var err error
		results, err = r.drill(ctx, r.fix.Spec(), again)
		made.Proof = report.Overlay(made.Proof, results)
		if err != nil || ctx.Err() != nil || round == mostRounds || !r.apply(results) {
			return err
		}
	}
}

// terminal writes to standard error where standard output is JSON, or may be a patch.
func (r *run) terminal() report.Terminal {
	out := r.streams.Out
	patching := (r.report.Fix != nil && r.report.Fix.Refusal != nil) || (r.fixing && r.report.Spec.Workload.File == "-")
	if *r.format == cli.JSON || patching {
		out = r.streams.Err
	}
	return report.Terminal{Out: out, Colour: output.Palette(out), Width: width(out)}
}

// publish writes what programs read.
func (r *run) publish() (err error) {
	if *r.format == cli.JSON {
		err = r.report.WriteJSON(r.streams.Out)
	} else if made := r.report.Fix; made != nil && made.Refusal != nil {
		_, err = io.WriteString(r.streams.Out, made.Patch.Text)
	}
	return errors.Join(err, save("--junit", r.junit, r.report.WriteJUnit), save("--html", r.html, r.report.WriteHTML))
}

func save(flag, file string, write func(io.Writer) error) error {
	if file == "" {
		return nil
	}
	var content bytes.Buffer
	err := write(&content)
	if err == nil {
		err = os.WriteFile(file, content.Bytes(), 0o644) //nolint:gosec // a report is for others to read
	}
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}

func isFailure(r *drill.Result) bool { return r.Outcome == drill.Fail }

func (r *run) verdict(ctx context.Context, err error) error {
	results := r.report.Final()
	judged := func(name drill.Name) bool {
		return slices.ContainsFunc(results, func(r *drill.Result) bool { return r.Drill == name && r.Outcome != drill.Skipped })
	}
	switch {
	case slices.ContainsFunc(results, isFailure):
		if err != nil {
			r.streams.PrintError(err)
		}
		return cli.ErrFailed
	case err != nil:
		return err
	case ctx.Err() != nil:
		return errors.New("interrupted")
	}
	for _, result := range results {
		if result.Blocked || (len(r.named) > 0 && !judged(result.Drill)) {
			return fmt.Errorf("the %s drill was not judged: %s", result.Drill, result.Message)
		}
	}
	return nil
}
