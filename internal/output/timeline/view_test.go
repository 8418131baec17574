package timeline

import (
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/history"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// A fixture sends events to a timeline as the run command does.
type fixture struct {
	pod  *Pod
	feed *Feed
	out  strings.Builder
}

func newFixture() *fixture {
	w := manifest.Parse("p.yaml", []byte(`{kind: Pod, apiVersion: v1, metadata: {name: web}, spec: {containers: [{name: app, livenessProbe: {tcpSocket: {port: 8080}}}]}}`)).Workloads[0]
	p := &fixture{pod: NewPods([]*history.PodHistory{history.New(&podspec.Spec{Pod: w.Pod, Workload: w}, false)}, nil)[0]}
	p.feed = NewFeed(NewTimeline(&p.out, []*Pod{p.pod}, false), func() {})
	p.send(pod.Event{Reason: pod.Started, Message: "Started container app"})
	return p
}

func (p *fixture) send(e pod.Event) {
	e.Time, e.Container = time.Now(), "app"
	if p.pod.Record(e) {
		p.feed.Send(p.pod, e, nil)
	}
}

// probe sends a liveness attempt each second, with streaks from 1 to n.
func (p *fixture) probe(n, threshold int, result probe.Result) {
	for i := range n {
		time.Sleep(time.Second)
		a := &health.Attempt{Kind: health.Liveness, Result: result, Streak: i + 1, Threshold: threshold, Elapsed: time.Millisecond}
		p.send(pod.Event{Reason: pod.Probed, Attempt: a})
		if result.Outcome != probe.Success {
			p.send(pod.Event{Reason: pod.Unhealthy, Attempt: a, Message: "Liveness probe failed: " + result.Message})
		}
	}
}

func (p *fixture) expect(t *testing.T, want string) {
	t.Helper()
	<-p.feed.Close()
	p.pod.Finish(corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "app", RestartCount: int32(p.pod.Snapshot().Containers[0].Starts - 1)}}})
	WriteSummary(&p.out, false, []*Pod{p.pod})
	if got := p.out.String(); got != want[1:] {
		t.Errorf("got\n%s\nwant%s", got, want)
	}
}

var refused = probe.Result{Outcome: probe.Failure, Message: "refused", Err: syscall.ECONNREFUSED}

func TestRepeatsCollapseAndTheSummarySaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixture()
		p.probe(30, 30, refused)
		p.send(pod.Event{Reason: pod.Killing, Cause: health.Liveness, Message: "Container app failed liveness probe, will be restarted"})
		p.expect(t, `
    0.0s  app  Started container app
    1.0s  app  Liveness probe failed (1 of 30): refused
   30.0s  app  Liveness probe failed (30 of 30): refused [×29]
   30.0s  app  Container app failed liveness probe, will be restarted

Pod web was never ready.
  app: killed by its liveness probe after 30 s; port 8080 had not opened yet
`)
	})
}

func TestShortStreaksAreShownStepByStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixture()
		p.probe(5, 1, probe.Result{Outcome: probe.Success})
		p.probe(3, 3, refused)
		p.send(pod.Event{Reason: pod.Killing, Cause: health.Liveness, Message: "Killing"})
		for range 2 {
			p.send(pod.Event{Reason: pod.Started, Message: "Started"})
			p.send(pod.Event{Reason: pod.Exited, Exit: &pod.Exit{Code: 137, OOMKilled: true}, Message: "Exited"})
		}
		p.expect(t, `
    0.0s  app  Started container app
    1.0s  app  Liveness probe passed in 1 ms
    6.0s  app  Liveness probe failed (1 of 3): refused
    7.0s  app  Liveness probe failed (2 of 3): refused
    8.0s  app  Liveness probe failed (3 of 3): refused
    8.0s  app  Killing
    8.0s  app  Started
    8.0s  app  Exited
    8.0s  app  Started
    8.0s  app  Exited

Pod web was never ready, with 2 restarts.
  app: killed by its liveness probe after 8 s; port 8080 was closed
  app: killed for going past its memory limit (OOMKilled) after 0 s (2 times)
`)
	})
}

func TestOutputIsSplitCleanedAndCollapsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixture()
		w := p.feed.Output(p.pod, "app")
		for _, chunk := range []string{"\x1b[31mre", "d\x1b[0m\r\n\tat main\x07\n", "same\nsame\nsame\n", strings.Repeat("x", maxLine+2)} {
			if _, err := io.WriteString(w, chunk); err != nil {
				t.Fatal(err)
			}
		}
		p.send(pod.Event{Reason: pod.Exited, Exit: &pod.Exit{Code: 3}, Message: "Exited"})
		p.expect(t, fmt.Sprintf(`
    0.0s  app  Started container app
    0.0s  app  │ red
    0.0s  app  │     at main
    0.0s  app  │ same
    0.0s  app  │ same [×2]
    0.0s  app  │ %s
    0.0s  app  │ xx
    0.0s  app  Exited

Pod web was never ready.
  app: exited by itself with code 3 after 0 s
`, strings.Repeat("x", maxLine)))
	})
}

func TestLiveStatusIsRedrawnInPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixture()
		defer p.feed.Close()
		live := &liveStatus{pods: []*Pod{p.pod}}
		var screen strings.Builder
		live.draw(&screen)
		live.draw(&screen)
		p.probe(2, 3, refused)
		live.draw(&screen)
		const block = "\x1b[?7l────────\n          app  %s\n\x1b[?7h"
		if want := fmt.Sprintf(block+"\r\x1b[2A\x1b[J"+block, "up 0 s", "up 2 s · liveness failed 2 of 3"); screen.String() != want {
			t.Errorf("got  %q\nwant %q", &screen, want)
		}
	})
}
