package pod

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/manifest"
)

// terminate stops the pod for good.
func (r *Runner) terminate() {
	for _, c := range r.containers {
		if c.role == regular {
			c.monitor.Terminating()
		}
	}
	// calculateEffectiveGracePeriod gives every deletion at least a second, so preStop always starts.
	r.stopAll(max(manifest.Grace(&r.Pod.Spec, nil), time.Second))
	r.watchers.Wait()
	r.update(func() { r.state.finished = true })
}

// stopAll runs every preStop hook at once, and signals the containers together.
// A sidecar is signalled only after all that started later, as
// terminationOrdering.waitForTurn in pkg/kubelet/kuberuntime arranges.
func (r *Runner) stopAll(grace time.Duration) {
	var wg sync.WaitGroup
	var later []*instance
	for _, c := range slices.Backward(r.containers) {
		inst := r.running(c)
		if inst == nil {
			continue
		}
		var after []*instance
		if c.role == sidecar {
			after = slices.Clone(later)
		}
		later = append(later, inst)
		if inst.stopping {
			// A probe's kill is under way, and must end within the pod's grace period.
			wg.Go(func() { r.killAfter(c, inst, max(grace, health.MinGrace)) })
			continue
		}
		inst.stopping = true
		killing := Event{Message: "Stopping container " + c.spec.Name, Cause: inst.killedBy, Delay: grace}
		wg.Go(func() { r.stop(c, inst, killing, after) })
	}
	wg.Wait()
}

// stopAndWait kills one instance. If ctx ends first, the kill continues.
func (r *Runner) stopAndWait(ctx context.Context, c *container, inst *instance, killing Event) {
	inst.stopping = true
	r.watchers.Go(func() { r.stop(c, inst, killing, nil) })
	select {
	case <-inst.alive.Done():
	case <-ctx.Done():
	}
}

// stop follows killContainer in pkg/kubelet/kuberuntime: preStop, the stop signal, and
// SIGKILL. killing.Delay is the grace period. Only whole seconds are subtracted from it.
func (r *Runner) stop(c *container, inst *instance, killing Event, after []*instance) {
	if inst.alive.Err() != nil {
		return
	}
	killing.Container, killing.Reason = c.spec.Name, Killing
	r.emit(killing)
	grace := killing.Delay
	withinGrace := func(step func(ctx context.Context)) {
		if grace <= 0 || r.forced.Err() != nil {
			return
		}
		ctx, cancel := context.WithTimeout(r.forced, grace)
		defer cancel()
		defer context.AfterFunc(inst.alive, cancel)()
		began := time.Now()
		step(ctx)
		grace -= time.Since(began).Truncate(time.Second)
	}
	withinGrace(func(ctx context.Context) { r.preStop(ctx, c, inst) })
	withinGrace(func(ctx context.Context) {
		for _, other := range after {
			select {
			case <-other.alive.Done():
			case <-ctx.Done():
			}
		}
	})
	grace = max(grace, health.MinGrace)
	if r.forced.Err() == nil && inst.alive.Err() == nil {
		message := fmt.Sprintf("Sent the stop signal to container %s, which has %v to exit", c.spec.Name, grace)
		r.emit(Event{Container: c.spec.Name, Reason: Signalled, Message: message, Delay: grace})
		inst.Stop()
	}
	r.killAfter(c, inst, grace)
}

func (r *Runner) preStop(ctx context.Context, c *container, inst *instance) {
	if c.spec.Lifecycle == nil || c.spec.Lifecycle.PreStop == nil {
		return
	}
	if err := r.runHook(ctx, c, inst, c.spec.Lifecycle.PreStop); err != nil && ctx.Err() == nil && !r.abortOnLocalError(err) {
		r.emit(Event{Container: c.spec.Name, Reason: FailedPreStopHook, Message: "PreStopHook failed", Err: err})
	}
}

// killAfter returns when the instance has ended, by SIGKILL if need be.
func (r *Runner) killAfter(c *container, inst *instance, grace time.Duration) {
	ctx, cancel := context.WithTimeout(r.forced, grace)
	defer cancel()
	select {
	case <-inst.alive.Done():
	case <-ctx.Done():
	}
	if inst.alive.Err() == nil {
		inst.killed.Do(func() {
			r.emit(Event{Container: c.spec.Name, Reason: Killed, Message: "Sent SIGKILL to container " + c.spec.Name})
			inst.Kill()
		})
		<-inst.alive.Done()
	}
}
