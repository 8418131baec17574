//go:build unix

package test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/sonde/sonde/internal/app"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
)

// These bound what runs at a time, whatever the memory. A pod mostly waits, but its
// traffic and its probes take some processor time.
const (
	mostWorkloads = 12
	podsPerCPU    = 12
)

// A batch is the groups whose dependencies run at the same time.
type batch struct {
	groups []*group
	// dependencies is the memory that their dependencies need, in bytes.
	dependencies int64
}

// ready returns the group's workloads that can run.
func (g *group) ready() []*workload {
	return slices.DeleteFunc(slices.Clone(g.workloads), func(w *workload) bool { return !w.ready() })
}

// sideBySide reports whether other workloads can run beside the group's without changing a result.
// The user's commands act on the whole machine, and any worker can take a job from a queue.
func (g *group) sideBySide() bool {
	hasJobs := func(w *workload) bool { return traffic.NewPlan(w.spec, g.Traffic).HasJobs() }
	return g.plan.SideBySide() && g.Jobs != 1 && g.Load == "" && g.OutageBegin == "" &&
		!slices.ContainsFunc(g.ready(), hasJobs)
}

// usableMemory leaves a quarter to the engine and to other programs.
func (s *suite) usableMemory() int64 { return s.memory / 4 * 3 }

// batches keeps the order of the groups. Dependencies get at most half of the memory,
// unless those of one group need more.
func (s *suite) batches() (all []*batch) {
	var open *batch
	for _, g := range s.groups {
		if len(g.ready()) == 0 {
			continue
		}
		var memory int64
		for _, d := range g.plan.Needed() {
			if d.Spec != nil && !d.RunsOnce() {
				memory += drill.Memory(&d.Spec.Pod.Spec)
			}
		}
		if open == nil || !g.sideBySide() || !open.groups[0].sideBySide() || len(open.groups) == mostWorkloads ||
			open.dependencies+memory > s.usableMemory()/2 {
			open = &batch{}
			all = append(all, open)
		}
		open.groups, open.dependencies = append(open.groups, g), open.dependencies+memory
	}
	return all
}

func (s *suite) runBatches(ctx context.Context) (err error) {
	for _, batch := range s.batches() {
		if ctx.Err() == nil && !errors.Is(err, pod.ErrRuntimeLost) {
			err = errors.Join(err, s.runBatch(ctx, batch))
		}
	}
	return err
}

func (s *suite) runBatch(ctx context.Context, b *batch) error {
	if err := s.runBuild(ctx, b.groups[0].build); err != nil {
		return err
	}
	apps, errs := make([]*app.App, len(b.groups)), make([]error, len(b.groups))
	var wg sync.WaitGroup
	for i, g := range b.groups {
		wg.Go(func() { apps[i], errs[i] = g.plan.Start(ctx) })
	}
	wg.Wait()
	var pool *drill.Pool
	if b.groups[0].sideBySide() && s.memory > 0 {
		// Dependencies rarely use all that they may, so the drills keep a quarter in any case.
		memory := max(s.usableMemory()-b.dependencies, s.usableMemory()/4)
		pool = drill.NewPool(memory, cmp.Or(s.flags.Jobs, podsPerCPU*runtime.NumCPU()))
	}
	var workloads []*workload
	for i, g := range b.groups {
		if errs[i] != nil {
			continue
		}
		defer s.close(apps[i])
		if errs[i] = s.attach(g, apps[i]); errs[i] == nil {
			g.Pool, workloads = pool, append(workloads, g.ready()...)
		}
	}
	if pool != nil && len(workloads) > 1 {
		defer s.drillAhead(ctx, workloads)()
	}
	for _, w := range workloads {
		// An error in one workload does not keep the others from their verdicts.
		err := w.test(ctx)
		if errs = append(errs, err); w.ahead == nil && (ctx.Err() != nil || errors.Is(err, pod.ErrRuntimeLost)) {
			break
		}
	}
	return errors.Join(distinct(errs)...)
}

// distinct keeps one of the errors that read the same, as when every workload loses the engine.
func distinct(errs []error) (kept []error) {
	for _, err := range errs {
		if err != nil && !slices.ContainsFunc(kept, func(k error) bool { return k.Error() == err.Error() }) {
			kept = append(kept, err)
		}
	}
	return kept
}

func (s *suite) close(a *app.App) {
	if err := a.Close(); err != nil {
		s.streams.PrintError(err)
	}
}

// drillAhead runs the first drills of the workloads side by side, and returns a function that
// waits for them. With --fix it waits itself, since a fix changes what the others read.
func (s *suite) drillAhead(ctx context.Context, workloads []*workload) (wait func()) {
	var wg sync.WaitGroup
	slots := semaphore.NewWeighted(mostWorkloads)
	for _, w := range workloads {
		w.ahead = make(chan outcome, 1)
	}
	wg.Go(func() {
		for _, w := range workloads {
			if err := slots.Acquire(ctx, 1); err != nil {
				w.ahead <- outcome{}
				continue
			}
			wg.Go(func() {
				defer slots.Release(1)
				results, err := w.drill(ctx, w.spec, w.group.Drills)
				w.ahead <- outcome{results, err}
			})
		}
	})
	if s.flags.fixing {
		wg.Wait()
	}
	return wg.Wait
}

// attach gives the group's workloads their app.
func (s *suite) attach(g *group, a *app.App) error {
	s.noteIdleFlags(g, a.Traits().OwnAddress)
	for _, w := range g.ready() {
		w.app = a
	}
	return g.chooseFaults(a.DependencyName)
}

func (s *suite) noteIdleFlags(g *group, sideBySide bool) {
	hasTraffic := slices.ContainsFunc(g.ready(), func(w *workload) bool {
		return traffic.NewPlan(w.spec, g.Traffic).Active()
	})
	for _, note := range g.idleFlags(g.cmd, hasTraffic, sideBySide) {
		s.streams.Note("%s", note)
	}
}

// chooseFaults gives each workload those of --fault that are about its own dependencies.
func (g *group) chooseFaults(dependencyName func(*podspec.Spec, string) (string, error)) error {
	ready := g.ready()
	for _, fault := range g.Faults {
		var unknown []error
		for _, w := range ready {
			if name, err := dependencyName(w.spec, fault.Dependency); err != nil {
				unknown = append(unknown, err)
			} else {
				w.faults = append(w.faults, drill.Fault{Dependency: name, Fault: fault.Fault})
			}
		}
		if len(unknown) == len(ready) {
			return fmt.Errorf("--fault: %w", unknown[0])
		}
	}
	return nil
}
