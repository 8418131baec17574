//go:build unix

package drill

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// deafAfter is how long a process may outlive a signal that it has no handler for.
const deafAfter = time.Second

// An ending is how one container took the deletion of its pod.
type ending struct {
	delivery
	// deaf is true if it was killed early, because nothing in it was going to exit.
	deaf bool
	// unfinished is true if it was still running at the limit.
	unfinished bool
	readiness  series
}

// shutdown deletes the pod.
func (s *session) shutdown(ctx context.Context, open verdicts) error {
	cast, err := s.perform(ctx, open)
	if err != nil {
		return err
	}
	cast = slices.DeleteFunc(cast, func(a *actor) bool { return !s.fitToStop(a, open[a.spec.Name]) })
	if len(cast) == 0 {
		return nil
	}
	st := s.stage
	signalled := map[*actor]chan delivery{}
	for _, a := range st.actors {
		signalled[a] = a.intercept()
	}
	s.step("deleting the pod, which has " + text.Seconds(manifest.Grace(st.original, nil)))
	limited, cancel := context.WithTimeout(ctx, s.ShutdownLimit)
	defer cancel()
	origin := time.Now()
	st.remove()
	// Containers that are not judged matter only to the sidecars that wait for them.
	watched := cast
	if slices.ContainsFunc(cast, func(a *actor) bool { return a.init }) {
		watched = slices.DeleteFunc(slices.Clone(st.actors), func(a *actor) bool { return !a.hasStarted() })
	}
	each(watched, func(a *actor) {
		end := a.seeOut(limited, signalled[a])
		if slices.Contains(cast, a) {
			s.drawShutdown(a, open[a.spec.Name], end, origin)
			s.judgeShutdown(a, open[a.spec.Name], end, origin)
		}
	})
	st.runner.Kill()
	<-st.over.Done()
	return nil
}

// fitToStop asks only for some sign that the app has started.
func (s *session) fitToStop(a *actor, r *Result) bool {
	if a.boot.answered() {
		return s.fit(a, r, untried)
	}
	return s.fit(a, r, late, health.Liveness, health.Readiness)
}

// intercept returns a channel that is told of the processes as the stop signal is sent.
func (a *actor) intercept() chan delivery {
	signalled := make(chan delivery, 1)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.onStop = func() {
		d := a.look(a.alive)
		signalled <- d
		// The kernel would drop such a signal, and leave the app to finish what the hook began.
		if dropped := a.wouldBePID1() && d.unhandled() && a.toldByHook(); !dropped {
			a.instance.Stop()
		}
	}
	return signalled
}

// seeOut follows a container to its end, or that of ctx.
func (a *actor) seeOut(outer context.Context, signalled <-chan delivery) (end ending) {
	ctx, cancel := a.during(outer)
	defer cancel()
	polled := make(chan series, 1)
	go func() {
		defer close(polled)
		// A command would count among the processes that the signal is for.
		if readiness := a.spec.ReadinessProbe; readiness != nil && readiness.Exec == nil {
			polled <- a.poll(ctx, health.Readiness, func(series) bool { return false })
		}
	}()
	select {
	case end.delivery = <-signalled:
		if end.deaf = sleep(ctx, deafAfter) && a.deaf(ctx, end.delivery); end.deaf {
			a.instance.Kill()
		}
	case <-ctx.Done():
		if len(signalled) > 0 {
			end.delivery = <-signalled
		}
	}
	<-ctx.Done()
	end.unfinished, end.readiness = a.running(), <-polled
	return end
}

// deaf reports whether waiting out the grace period can only end in SIGKILL.
func (a *actor) deaf(ctx context.Context, then delivery) bool {
	if a.toldByHook() {
		return false
	}
	now := a.look(ctx)
	if !a.stage.box.Traits().OwnCommand {
		then, now = then.unwrapped(), now.unwrapped()
	}
	return then.unheard() && now.unheard() && a.running()
}

// toldByHook is true if the preStop hook may have told the app to go.
func (a *actor) toldByHook() bool {
	hooks := a.spec.Lifecycle
	return hooks != nil && hooks.PreStop != nil && hooks.PreStop.Sleep == nil
}

// wouldBePID1 is true for a host process that a container would run as PID 1.
func (a *actor) wouldBePID1() bool {
	traits, spec := a.stage.box.Traits(), a.stage.original
	shared := spec.HostPID || (spec.ShareProcessNamespace != nil && *spec.ShareProcessNamespace)
	return traits.OwnCommand && !traits.Image && !shared
}

func (s *session) judgeShutdown(a *actor, r *Result, end ending, origin time.Time) {
	grace, signal := manifest.Grace(a.stage.original, nil), end.name()
	r.time("grace", grace)
	if e := a.event(pod.FailedPreStopHook); e != nil {
		r.hint("its preStop hook failed, which the kubelet reports and then ignores: " + text.Shorten(s.hide(e.Err.Error()), 200))
	}
	r.hint(s.explainHook(a))
	if end.unfinished {
		r.block(fmt.Sprintf("it was still running after %s, with a grace period of %s", text.Seconds(s.ShutdownLimit), text.Seconds(grace)))
		r.hint("raise --shutdown-limit to see it out")
		return
	}
	exited, signalled := a.event(pod.Exited), a.event(pod.Signalled)
	if exited == nil || a.event(pod.Killing) == nil {
		s.died(a, r, "before it was deleted")
		return
	}
	took := exited.Time.Sub(origin)
	r.Measured = fmt.Sprintf("it exited with code %d, %s after the deletion", exited.Exit.Code, text.Seconds(took))
	if signalled != nil {
		r.time("signal", signalled.Time.Sub(origin))
	}
	killed := a.event(pod.Killed) != nil
	diedOfIt := signalled != nil && exited.Exit.Code == 128+int(end.signal)
	switch {
	case killed || end.deaf:
		r.fail(fmt.Sprintf("it does not exit on %s, and needs SIGKILL", signal))
		r.Measured = fmt.Sprintf("it was still running %s after the deletion", text.Seconds(took))
		r.Output = a.output.lines(s.hide)
	case a.wouldBePID1() && diedOfIt && (end.unhandled() || end.reraised()):
		r.fail(fmt.Sprintf("it has no handler for %s, so in a container it needs SIGKILL", signal))
		r.Measured = fmt.Sprintf("%s killed it outright on this host, which the kernel does not let happen to a container's PID 1", signal)
	default:
		r.time("exit", took)
		r.Measurements["exitCode"] = float64(exited.Exit.Code)
		r.pass(fmt.Sprintf("it exits in %s, within its grace period of %s", text.Seconds(took), text.Seconds(grace)))
		if took > grace {
			r.pass(fmt.Sprintf("it exits in %s: its grace period of %s was used up, and the kubelet allows %s more after the signal",
				text.Seconds(took), text.Seconds(grace), text.Seconds(health.MinGrace)))
		}
		if !a.stage.box.Traits().OwnCommand {
			r.hint(entrypointCaveat(end, diedOfIt))
		}
		return
	}
	if !killed {
		r.Computed = fmt.Sprintf("each deletion takes the whole grace period of %s, and ends in SIGKILL", text.Seconds(grace))
	}
	a.blame(r, end, signalled)
}

func entrypointCaveat(end ending, diedOfIt bool) string {
	if app := end.unwrapped(); diedOfIt && (app.unhandled() || app.reraised()) {
		return fmt.Sprintf("it has no handler for %s, so as a container's PID 1 it would need SIGKILL; run the image to judge its entrypoint", end.name())
	}
	return "the image's entrypoint may not pass the signal on as your command did; run the image to judge that"
}

// blame says why the container needs SIGKILL.
func (a *actor) blame(r *Result, end ending, signalled *pod.Event) {
	own := a.stage.box.Traits().OwnCommand
	switch {
	case own && end.swallowed():
		r.fail(fmt.Sprintf("its main process is a shell (%s), which swallows %s, so it needs SIGKILL", end.processes[0].Name, end.name()))
		r.hint("start the app with exec, or without a shell: in a Dockerfile, write ENTRYPOINT and CMD as JSON lists")
	case own && (end.unhandled() || end.reraised()):
		r.hint(fmt.Sprintf("handle %s in the app, or start it under an init such as tini", end.name()))
	case signalled != nil && signalled.Delay < manifest.Grace(a.stage.original, nil):
		r.hint(fmt.Sprintf("it had only %s after the signal, because its preStop hook, or the containers that a sidecar waits for, took the rest; raise terminationGracePeriodSeconds",
			text.Seconds(signalled.Delay)))
	default:
		r.hint(fmt.Sprintf("make the app exit on %s; if it is draining, raise terminationGracePeriodSeconds", end.name()))
	}
}

func (s *session) drawShutdown(a *actor, r *Result, end ending, origin time.Time) {
	t := &r.Timeline
	if len(end.readiness) > 0 {
		t.Lanes = []Lane{s.lane("readiness", origin, end.readiness)}
	}
	deadline := Mark{manifest.Grace(a.stage.original, nil), "SIGKILL due", true}
	if e := a.event(pod.Signalled); e != nil {
		at := e.Time.Sub(origin)
		deadline.At = at + e.Delay
		t.Marks = append(t.Marks, Mark{At: at, Label: end.name()})
		if a.spec.Lifecycle != nil && a.spec.Lifecycle.PreStop != nil {
			t.Bands = []Band{{0, at, "preStop"}}
		}
	}
	if e := a.event(pod.Killed); e != nil {
		deadline = Mark{At: e.Time.Sub(origin), Label: "SIGKILL"}
	} else if end.deaf {
		t.Marks = append(t.Marks, Mark{At: time.Since(origin), Label: "still running"})
	} else {
		t.Marks = append(t.Marks, a.exitMark(origin)...)
	}
	t.Marks = append(t.Marks, deadline)
}
