package observe

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
)

// A fixture is an observer of one pod.
type fixture struct {
	*testing.T
	observer *Observer
	group    Group
	pod      *corev1.Pod
}

func withFixture(t *testing.T, name string, test func(*fixture)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(&fixture{t, New(), Group{Label: "1", Name: "web", Created: time.Now()}, &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: "web-0", UID: "pod", Labels: map[string]string{GroupLabel: "1"}},
				Spec: corev1.PodSpec{Containers: []corev1.Container{
					{Name: "app", Image: "web:1", LivenessProbe: &corev1.Probe{TimeoutSeconds: 1}},
				}},
			}})
		})
	})
}

func (f *fixture) status(status string) {
	f.pod = f.pod.DeepCopy()
	f.pod.Status = corev1.PodStatus{}
	if err := yaml.UnmarshalStrict([]byte(status), &f.pod.Status); err != nil {
		f.Fatal(err)
	}
	f.observer.SeePod(f.pod, false)
}

func (f *fixture) event(reason, message string, count int32) {
	f.observer.SeeEvent(&corev1.Event{
		ObjectMeta: metav1.ObjectMeta{UID: types.UID(reason)}, Reason: reason, Message: message, Count: count,
		InvolvedObject: corev1.ObjectReference{UID: "pod", FieldPath: "spec.containers{app}"},
	})
}

func (f *fixture) replicas() record.Replicas { return f.observer.Replicas(f.group, strings.TrimSpace) }

// wantEvents marks an unplanned event with "!".
func (f *fixture) wantEvents(want string) {
	f.Helper()
	var got []string
	for _, e := range f.replicas().Events(time.Time{}) {
		got = append(got, fmt.Sprint(e.Reason, map[bool]string{true: "!"}[e.Unplanned]))
	}
	if strings.Join(got, " ") != want {
		f.Errorf("got %v, want %s", got, want)
	}
}

const (
	running = `{conditions: [{type: Ready, status: "True"}],
  containerStatuses: [{name: app, containerID: a, state: {running: {}}}]}`
	killed    = `{containerStatuses: [{name: app, containerID: a, state: {terminated: {containerID: a, exitCode: 137}}}]}`
	restarted = `{containerStatuses: [{name: app, containerID: b, state: {running: {}},
  lastState: {terminated: {containerID: a, exitCode: 137}}}]}`
	livenessKill = "Container app failed liveness probe, will be restarted"
)

func TestHistory(t *testing.T) {
	withFixture(t, "a crash between two looks", func(f *fixture) {
		f.status(running)
		f.status(restarted)
		f.status(restarted)
		f.wantEvents("Started Ready Exited! Started NotReady")
	})
	withFixture(t, "a kill", func(f *fixture) {
		f.status(running)
		f.event("Killing", livenessKill, 1)
		f.status(killed)
		f.wantEvents("Started Ready Killing! Exited NotReady")
	})
	withFixture(t, "a kill whose event comes after the exit", func(f *fixture) {
		f.status(running)
		f.status(killed)
		time.Sleep(time.Second)
		f.event("Killing", livenessKill, 1)
		f.wantEvents("Started Ready Killing! Exited NotReady")
	})
	for after, want := range map[time.Duration]string{
		5 * time.Second:  "Started Ready Killing Signalled Exited",
		31 * time.Second: "Started Ready Killing Signalled Killed Exited",
	} {
		withFixture(t, fmt.Sprint("exit code 137 ", after, " after a deletion"), func(f *fixture) {
			f.status(running)
			f.pod.DeletionTimestamp, f.pod.DeletionGracePeriodSeconds = new(metav1.Now()), new(int64(30))
			f.status(running)
			time.Sleep(after)
			f.status(killed)
			f.wantEvents(want)
		})
	}
	withFixture(t, "an event that has happened again", func(f *fixture) {
		f.status(running)
		for _, count := range []int32{1, 3, 3} {
			f.event("Unhealthy", `Liveness probe failed: Get "http://10.0.0.1:80/": context deadline exceeded`, count)
		}
		if got := len(f.replicas().Pods[0].Pod.Attempts.Where(record.Attempt.TimedOut)); got != 3 {
			f.Errorf("got %d timeouts, want 3", got)
		}
	})
}

func TestAnObstacleCountsOnlyIfItLasts(t *testing.T) {
	unschedulable := func(message string) string {
		return `{conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: ` + message + `}]}`
	}
	for status, want := range map[string]drill.Reason{
		unschedulable("Insufficient cpu"):                                                            drill.NoRoom,
		unschedulable("unbound immediate PersistentVolumeClaims"):                                    drill.NoStorage,
		`{containerStatuses: [{name: app, state: {waiting: {reason: ErrImagePull}}}]}`:               drill.NoImage,
		`{containerStatuses: [{name: app, state: {waiting: {reason: CreateContainerConfigError}}}]}`: drill.CannotRun,
	} {
		withFixture(t, string(want), func(f *fixture) {
			f.status(status)
			time.Sleep(5 * time.Second)
			early := f.replicas().Obstacle
			time.Sleep(time.Minute)
			late := f.replicas().Obstacle
			f.status(running)
			if cleared := f.replicas().Obstacle; early != nil || late == nil || late.Reason != want || cleared != nil {
				f.Errorf("got %v, then %v, and for the running pod %v", early, late, cleared)
			}
		})
	}
	withFixture(t, "an autoscaler adds a node", func(f *fixture) {
		f.status(unschedulable("Insufficient cpu"))
		f.event("TriggeredScaleUp", "", 1)
		time.Sleep(5 * time.Minute)
		if got := f.replicas().Obstacle; got != nil {
			f.Errorf("got %v", got)
		}
	})
}
