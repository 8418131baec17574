//go:build unix

package drill

import (
	"context"
	"io"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/diagnose/pods"
	"github.com/sonde/sonde/pod"
)

// consult shows a doctor the app's output and these events, and returns its hint
// about that probe, or for kind 0 about a crash.
func (s *session) consult(a *actor, kind health.Kind, events ...pod.Event) string {
	if !s.Diagnose {
		return ""
	}
	doctor := pods.New(false)
	defer doctor.Close()
	a.output.replay(doctor.Output(s.spec, a.stage.box, a.spec.Name, io.Discard))
	for _, e := range events {
		e.Container = a.spec.Name
		doctor.Observe(s.spec, a.stage.box, e)
	}
	return doctor.Latest(s.spec, a.spec.Name, kind).Hint
}

// explain returns a hint about an attempt that did not pass.
func (s *session) explain(ctx context.Context, a *actor, kind health.Kind, seen attempt) string {
	if ctx.Err() != nil {
		return ""
	}
	last := &health.Attempt{Kind: kind, Result: seen.Result, Began: seen.began, Elapsed: seen.Elapsed}
	return s.consult(a, kind, pod.Event{Reason: pod.Unhealthy, Attempt: last})
}

// explainCrash returns a hint about a container that exited, or "".
func (s *session) explainCrash(a *actor) string {
	const killed = 128 + 9
	exited := a.event(pod.Exited)
	switch {
	case !s.Diagnose || exited == nil || a.event(pod.Killing) != nil:
		return ""
	case exited.Exit.Code == 0:
		return "a container ends with its main process, so a server must stay in the foreground"
	case exited.Exit.Code != killed && a.boot != nil && a.boot.answered():
		return "" // diagnosis would blame a port that could not be opened
	}
	return s.consult(a, 0, pod.Event{Reason: pod.Started}, *exited)
}

// explainHook returns a hint about a hook that did not end, or "".
func (s *session) explainHook(a *actor) string {
	if !s.Diagnose {
		return ""
	}
	return diagnose.HeldHook(a.stage.box.HookHolders(a.spec.Name)).Hint
}
