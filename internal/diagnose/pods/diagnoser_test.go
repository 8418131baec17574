package pods

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// withExecProbe returns a started container that has a memory limit and an exec liveness probe.
func withExecProbe() (*fakePod, *Diagnoser) {
	p := newFakePod(nil, 8080, false)
	p.image = true
	c := &p.spec.Pod.Spec.Containers[0]
	c.LivenessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"check"}}}}
	c.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("48Mi")}
	d := NewDiagnoser(p.spec, p)
	d.Record(pod.Event{Container: "app", Reason: pod.Started})
	return p, d
}

func recordExec(d *Diagnoser, began time.Time, code int) *health.Attempt {
	a := &health.Attempt{Kind: health.Liveness, Began: began, Result: probe.Result{Outcome: probe.Failure, Code: code}}
	d.Record(pod.Event{Container: "app", Reason: pod.Probed, Attempt: a})
	return a
}

func TestStraysBelongToTheAttemptThatLeftThem(t *testing.T) {
	p, d := withExecProbe()
	clean := recordExec(d, time.Unix(1, 0), 1)
	p.strays = []string{"sleep"} // from a later attempt that was cut short
	if f := d.Attempt(t.Context(), "app", clean); f.Hint != "" {
		t.Errorf("%+v", f)
	}
	if f := d.Attempt(t.Context(), "app", recordExec(d, time.Unix(2, 0), 1)); !strings.Contains(f.Hint, `"sleep" outlived it`) {
		t.Errorf("%+v", f)
	}
}

func TestAnExecProbeThatRunsOutOfMemory(t *testing.T) {
	const blamed = "the liveness probe probably takes the container past its memory limit"
	now, oom := time.Now(), &pod.Exit{Code: 137, OOMKilled: true}
	for name, tc := range map[string]struct {
		code int
		exit pod.Event
		want string
	}{
		"the container dies first":  {1, pod.Event{Time: now, Exit: oom, ExecProbe: health.Liveness}, blamed},
		"the command dies first":    {137, pod.Event{Time: now, Exit: oom}, blamed},
		"the command died long ago": {137, pod.Event{Time: now.Add(time.Minute), Exit: oom}, ""},
		"the engine does not say":   {1, pod.Event{Time: now, Exit: &pod.Exit{Code: 137}}, "the container probably went past its memory limit"},
		"an ordinary crash":         {137, pod.Event{Time: now, Exit: &pod.Exit{Code: 1}, ExecProbe: health.Liveness}, ""},
	} {
		_, d := withExecProbe()
		if f := d.Attempt(t.Context(), "app", recordExec(d, now, tc.code)); (f.Cause == blamed) != (tc.code == 137) {
			t.Errorf("%s: the attempt: %+v", name, f)
		}
		tc.exit.Container, tc.exit.Reason = "app", pod.Exited
		d.Record(tc.exit)
		if f := d.Exit("app"); f.Cause != tc.want {
			t.Errorf("%s: the exit: %+v", name, f)
		}
	}
}
