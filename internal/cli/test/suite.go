//go:build unix

package test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/backend/cluster"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/podflags"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/node/spawn"
	"github.com/sonde/sonde/internal/output/report"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
)

// A suite is one run of the command.
type suite struct {
	streams  *cli.Streams
	progress *progress
	// flags gives those that are the same for all groups, such as the reports.
	flags  *flags
	groups []*group
	// cluster is nil without --context.
	cluster *cluster.Run

	built []string
	// edits counts the times that --fix has written files.
	edits  int
	tested []*workload
	// memory is that of the engine's machine, in bytes.
	memory int64
	// shown is true once the terminal has a report.
	shown bool
	// reports has one entry for each workload that was tested.
	reports report.Suite
}

// A group is the workloads that share their flags.
type group struct {
	*flags
	cmd    *cobra.Command
	plan   *podflags.Run
	editor *fix.Editor
	// earlier is the input of --upgrade-from, or nil.
	earlier   *source.Input
	workloads []*workload
}

// add plans a group. All groups are planned before any runs, so that a mistake shows at once.
func (s *suite) add(cmd *cobra.Command, args []string, f *flags) error {
	if err := f.check(cmd, args); err != nil {
		return err
	}
	if f.cluster.Context != "" {
		if err := s.connect(cmd, f); err != nil {
			return err
		}
	}
	plan, err := f.pod.Plan(cmd, args, s.streams)
	if err != nil || len(plan.Specs) == 0 {
		return err
	}
	g := &group{flags: f, cmd: cmd, plan: plan}
	if f.cluster.upgradeFrom != "" {
		if g.earlier, err = s.readEarlier(cmd.Context(), f, args); err != nil {
			return fmt.Errorf("--upgrade-from: %w", err)
		}
	}
	for _, spec := range plan.Specs {
		if plan.Obstacles(spec) == nil {
			if err := traffic.NewPlan(spec, f.Traffic).Err; err != nil {
				return err
			}
		}
		g.workloads = append(g.workloads, &workload{suite: s, group: g, spec: spec, onDisk: spec})
	}
	if s.flags.fixing {
		if err := g.openEditor(); err != nil {
			return err
		}
	}
	s.groups = append(s.groups, g)
	return nil
}

// noteUnlisted names the workloads that are not tested because sonde.yaml lists others.
func (s *suite) noteUnlisted() {
	var listed []string
	for _, g := range s.groups {
		names, _ := g.cmd.Flags().GetStringSlice("workload") // the flag exists
		listed = append(listed, names...)
	}
	if len(listed) == 0 {
		return
	}
	if first := s.groups[0].plan; first.Mode != plan.Command {
		if others := first.Unlisted(first.Input.Set, listed); others != "" {
			s.streams.Note("not testing %s: sonde.yaml lists other workloads; list these too, or add --all", others)
		}
	}
}

func workloadsOf(groups []*group) (all []*workload) {
	for _, g := range groups {
		all = append(all, g.workloads...)
	}
	return all
}

func reportsOf(workloads []*workload) (all []*report.Report) {
	for _, w := range workloads {
		if w.report != nil {
			all = append(all, w.report)
		}
	}
	return all
}

func (s *suite) run(ctx context.Context) error {
	s.reports.Version = cli.Version()
	all := workloadsOf(s.groups)
	if len(all) > 1 {
		for _, w := range all {
			w.label = w.spec.Workload.Name
		}
	}
	err := s.findImages(ctx)
	if !slices.ContainsFunc(all, (*workload).ready) {
		return s.refuse(all, err)
	}
	for _, w := range all {
		if !w.ready() {
			w.report = w.cannotRun()
			s.show(w.report)
		}
	}
	if err != nil {
		return err
	}
	if s.cluster != nil {
		err = s.runInCluster(ctx)
	} else {
		err = s.runBatches(ctx)
	}
	if ctx.Err() == nil {
		err = errors.Join(err, s.retest(ctx))
	}
	if len(s.tested) == 0 {
		if err == nil && ctx.Err() == nil {
			return s.refuse(all, nil)
		}
		return cmp.Or(err, errors.New("interrupted"))
	}
	for _, g := range s.groups {
		unjudgeSkippedByName((&report.Suite{Reports: reportsOf(g.workloads)}).Final(), g.Drills)
	}
	for _, w := range all {
		if w.report == nil {
			w.report = w.notTested(ctx)
		}
	}
	if s.reports.Reports = reportsOf(all); len(all) > 1 {
		s.terminal().Total(&s.reports)
	}
	return s.verdict(ctx, errors.Join(err, s.publish()))
}

// findImages builds and pulls before any drill, so that every obstacle shows at once.
func (s *suite) findImages(ctx context.Context) (err error) {
	for _, g := range s.groups {
		if g.plan.Mode != plan.Images || s.cluster != nil {
			continue
		}
		if err := s.runBuild(ctx, g.build); err != nil {
			return err
		}
		if s.memory, err = g.plan.FindImages(ctx); err != nil {
			return err
		}
	}
	return nil
}

// where says in a few words where the group's pods run.
func (s *suite) where(g *group) string {
	if s.cluster != nil {
		return s.cluster.Where()
	}
	return g.plan.Where()
}

// show writes a workload's table in one piece.
func (s *suite) show(r *report.Report) {
	s.write(func(terminal report.Terminal) {
		if s.shown {
			terminal.Gap()
		}
		terminal.Results(r)
		s.shown = true
	})
}

func (s *suite) write(to func(report.Terminal)) { s.progress.aside(func() { to(s.terminal()) }) }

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
	for _, of := range s.reports.Reports {
		for _, r := range of.Final() {
			switch {
			case r.Outcome != drill.Unjudged:
			case len(s.reports.Reports) > 1:
				return fmt.Errorf("%s: the %s drill was not judged: %s", of.Title(), r.Drill, r.Message)
			default:
				return fmt.Errorf("the %s drill was not judged: %s", r.Drill, r.Message)
			}
		}
	}
	return nil
}
