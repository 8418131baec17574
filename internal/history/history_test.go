package history

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

var (
	started = pod.Event{Container: "app", Reason: pod.Started}
	killed  = pod.Event{Container: "app", Reason: pod.Killing, Cause: health.Liveness}
	ready   = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
)

func probed(r probe.Result) pod.Event {
	return pod.Event{Container: "app", Reason: pod.Probed, Attempt: &health.Attempt{Kind: health.Liveness, Result: r}}
}

func record(attached bool, events ...pod.Event) *PodHistory {
	h := New(&podspec.Spec{Pod: &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app"}}}}}, attached)
	for _, e := range events {
		e.Time = time.Now()
		h.Record(e)
	}
	return h
}

func TestUnknownEventsChangeNothing(t *testing.T) {
	p := record(false, started, pod.Event{Reason: pod.Ready},
		pod.Event{Reason: "Terminating"}, pod.Event{Container: "app", Reason: "Resized"}, pod.Event{Container: "other", Reason: pod.Started}).Snapshot()
	if !p.Ready || p.FirstReady == 0 || p.HadFailures() {
		t.Errorf("%+v", p)
	}
}

func TestVerdicts(t *testing.T) {
	for name, tc := range map[string]struct {
		events          []pod.Event
		final           corev1.PodStatus
		strict, lenient bool // whether the run fails
	}{
		"ready":              {[]pod.Event{probed(probe.Result{Outcome: probe.Failure})}, ready, false, false},
		"succeeded":          {nil, corev1.PodStatus{Phase: corev1.PodSucceeded}, false, false},
		"not ready":          {nil, corev1.PodStatus{Phase: corev1.PodRunning}, true, false},
		"failed":             {nil, corev1.PodStatus{Phase: corev1.PodFailed}, true, true},
		"restarted":          {[]pod.Event{started}, ready, true, false},
		"killed by a probe":  {[]pod.Event{killed}, ready, true, false},
		"a probe errored":    {[]pod.Event{probed(probe.Result{Outcome: probe.Error})}, ready, true, false},
		"its output is held": {[]pod.Event{probed(probe.Result{Outcome: probe.Success, Err: probe.ErrOutputHeld})}, ready, true, false},
	} {
		h := record(false, append([]pod.Event{started}, tc.events...)...)
		h.Finish(tc.final)
		h.Record(killed) // the deletion is not judged
		if p := h.Snapshot(); p.Failed(true) != tc.strict || p.Failed(false) != tc.lenient {
			t.Errorf("%s: fails a strict run: %t, and another: %t", name, p.Failed(true), p.Failed(false))
		}
	}
}

func TestLive(t *testing.T) {
	running := corev1.ContainerStatus{Name: "app", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
	waiting := corev1.ContainerStatus{Name: "app", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{}}}
	backOff := waiting
	backOff.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{}
	passed := probed(probe.Result{Outcome: probe.Success})
	for name, tc := range map[string]struct{ got, want bool }{
		"before its start":    {record(false).Live(waiting), true},
		"in back-off":         {record(false, started).Live(backOff), false},
		"being killed":        {record(false, started, killed).Live(running), false},
		"restarted":           {record(false, started, killed, started).Live(running), true},
		"attached, killed":    {record(true, passed, killed).Live(running), false},
		"attached, recovered": {record(true, killed, passed).Live(running), true},
	} {
		if tc.got != tc.want {
			t.Errorf("%s: live is %t", name, tc.got)
		}
	}
}

func TestALateFindingReachesTheKill(t *testing.T) {
	failure := probed(probe.Result{Outcome: probe.Failure, Message: "read tcp 10.0.0.1:4000->10.0.0.2:80"})
	h := record(false, started, failure, killed, started, probed(probe.Result{Outcome: probe.Failure, Message: "another"}))
	h.AddFinding(probed(probe.Result{Outcome: probe.Failure, Message: "read tcp 10.0.0.1:4001->10.0.0.2:80"}), diagnose.Finding{Hint: "why"})
	if c := h.Snapshot().Containers[0]; c.Terminations[0].Failure.Finding.Hint != "why" || c.Probes[health.Liveness].LastFailure.Finding.Hint != "" {
		t.Errorf("%+v", c)
	}
}
