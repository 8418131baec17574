//go:build unix

package test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/app"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/podflags"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/node/spawn"
	"github.com/sonde/sonde/internal/output/report"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// A suite is one run of the command.
type suite struct {
	streams  *cli.Streams
	progress *progress
	// flags gives those that are the same for all groups, such as the reports.
	flags  *flags
	groups []*group

	built []string
	// edits counts the times that --fix has written files.
	edits  int
	tested []*workload
	// reports has one entry for each workload that was tested.
	reports report.Suite
}

// A group is the workloads that share their flags.
type group struct {
	*flags
	cmd    *cobra.Command
	plan   *podflags.Run
	editor *fix.Editor
	// reports are the group's part of the suite's.
	reports report.Suite
}

// add plans a group. All groups are planned before any runs, so that a mistake shows at once.
func (s *suite) add(cmd *cobra.Command, args []string, f *flags) error {
	if err := f.check(cmd, args); err != nil {
		return err
	}
	plan, err := f.pod.Plan(cmd, args, s.streams)
	if err != nil || len(plan.Specs) == 0 {
		return err
	}
	for _, spec := range plan.Specs {
		probed := slices.ContainsFunc(podspec.Containers(&spec.Pod.Spec), podspec.HasProbes)
		planned := traffic.NewPlan(spec, f.Traffic)
		if planned.Err != nil {
			return planned.Err
		}
		if !probed && !planned.Active() && !slices.Contains(f.Drills, drill.Shutdown) && !slices.Contains(f.Drills, drill.Start) {
			return spec.Errorf(manifest.Path{}.Key("containers"), "sonde init writes probes for it; --drills start,shutdown needs none", "the pod has no probe to test")
		}
	}
	s.groups = append(s.groups, &group{flags: f, cmd: cmd, plan: plan})
	return nil
}

func (s *suite) run(ctx context.Context) error {
	s.reports.Version = cli.Version()
	var err error
	for _, g := range s.groups {
		if err == nil && ctx.Err() == nil {
			err = s.runGroup(ctx, g)
		}
	}
	if ctx.Err() == nil {
		err = errors.Join(err, s.retest(ctx))
	}
	for _, g := range s.groups {
		unjudgeSkippedByName(g.reports.Final(), g.Drills)
	}
	if len(s.reports.Reports) == 0 {
		return cmp.Or(err, errors.New("interrupted"))
	}
	if len(s.reports.Reports) > 1 {
		s.terminal().Total(&s.reports)
	}
	return s.verdict(ctx, errors.Join(err, s.publish()))
}

func (s *suite) runGroup(ctx context.Context, g *group) error {
	if s.flags.fixing {
		g.editor = fix.NewEditor(g.plan.Input)
	}
	if err := s.runBuild(ctx, g.build); err != nil {
		return err
	}
	app, err := g.plan.Start(ctx)
	if err != nil {
		return err
	}
	defer func() {
		if err := app.Close(); err != nil {
			s.streams.PrintError(err)
		}
	}()
	hasTraffic := slices.ContainsFunc(g.plan.Specs, func(spec *podspec.Spec) bool { return traffic.NewPlan(spec, g.Traffic).Active() })
	for _, note := range g.idleFlags(g.cmd, hasTraffic, app.Traits().OwnAddress) {
		s.streams.Note("%s", note)
	}
	faults, err := g.faultsByWorkload(app)
	if err != nil {
		return err
	}
	var errs []error
	for _, spec := range g.plan.Specs {
		w := &workload{suite: s, group: g, app: app, spec: spec, onDisk: spec, faults: faults[spec]}
		// One workload that cannot run here does not keep the others from their verdicts.
		if errs = append(errs, w.test(ctx)); ctx.Err() != nil || errors.Is(errs[len(errs)-1], pod.ErrRuntimeLost) {
			break
		}
	}
	return errors.Join(errs...)
}

// faultsByWorkload gives each workload the faults of its own dependencies.
func (g *group) faultsByWorkload(a *app.App) (map[*podspec.Spec][]drill.Fault, error) {
	faults := map[*podspec.Spec][]drill.Fault{}
	for _, fault := range g.Faults {
		var unknown []error
		for _, spec := range g.plan.Specs {
			if name, err := a.DependencyName(spec, fault.Dependency); err != nil {
				unknown = append(unknown, err)
			} else {
				faults[spec] = append(faults[spec], drill.Fault{Dependency: name, Fault: fault.Fault})
			}
		}
		if len(unknown) == len(g.plan.Specs) {
			return nil, fmt.Errorf("--fault: %w", unknown[0])
		}
	}
	return faults, nil
}

func (s *suite) runBuild(ctx context.Context, command string) error {
	if command == "" || slices.Contains(s.built, command) {
		return nil
	}
	s.built = append(s.built, command)
	s.streams.Note("running --build")
	// A compiler's daemon, such as Gradle's, ends with the command.
	p, err := spawn.Start(spawn.Command{Argv: spawn.Shell(command), Stdout: s.streams.Err, Stderr: s.streams.Err})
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

func isFailure(r *drill.Result) bool { return r.Outcome == drill.Fail }

func (s *suite) verdict(ctx context.Context, err error) error {
	switch {
	case slices.ContainsFunc(s.reports.Final(), isFailure):
		if err != nil {
			s.streams.PrintError(err)
		}
		return cli.ErrFailed
	case err != nil:
		return err
	case ctx.Err() != nil:
		return errors.New("interrupted")
	}
	for _, r := range s.reports.Final() {
		if r.Outcome == drill.Unjudged {
			return fmt.Errorf("the %s drill was not judged: %s", r.Drill, r.Message)
		}
	}
	return nil
}
