package pods

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/history"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// These tests are of when the Watcher looks and speaks, in virtual time. The
// scripts of cmd/sonde try the hints on real apps.

var (
	refusal  = probe.Result{Outcome: probe.Failure, Err: syscall.ECONNREFUSED}
	notFound = probe.Result{Outcome: probe.Failure, Code: 404, Phases: probe.Phases{FirstByte: 1}}
	success  = probe.Result{Outcome: probe.Success, Code: 200}
)

// A fakePod is a pod whose sandbox takes a set time over each look.
type fakePod struct {
	node.Sandbox
	watcher *Watcher
	watched *WatchedPod
	history *history.PodHistory
	spec    *podspec.Spec

	strays      []string
	image, dead bool
	delay       time.Duration
	listening   []netip.AddrPort
	looks       atomic.Int32
}

func newFakePod(d *Watcher, port int32, attached bool) *fakePod {
	get := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(port)}}}
	p := &fakePod{watcher: d, spec: &podspec.Spec{Pod: &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{
		{Name: "app", StartupProbe: get, LivenessProbe: get, ReadinessProbe: get},
		{Name: "proxy", Ports: []corev1.ContainerPort{{ContainerPort: 15000}}},
	}}}}}
	p.history = history.New(p.spec, attached)
	p.watched = d.Watch(p.history, p)
	return p
}

func (p *fakePod) IP() string             { return "10.0.0.2" }
func (p *fakePod) Traits() node.Traits    { return node.Traits{Image: p.image} }
func (p *fakePod) Strays(string) []string { return p.strays }

func (p *fakePod) HookHolders(string) []string { return nil }

func (p *fakePod) look(ctx context.Context) {
	p.looks.Add(1)
	if p.delay > 0 { // in a bubble, a timer that is due at once can crash the race detector
		select {
		case <-time.After(p.delay):
		case <-ctx.Done():
		}
	}
}

func (p *fakePod) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	p.look(ctx)
	return nil, syscall.ECONNRESET
}

func (p *fakePod) Listeners(ctx context.Context) ([]netip.AddrPort, error) {
	p.look(ctx)
	return p.listening, nil
}

func (p *fakePod) Processes(context.Context, string) ([]proc.Process, error) {
	if p.dead {
		return nil, nil
	}
	return []proc.Process{{PID: 1}}, nil
}

func (p *fakePod) listen(address string) {
	p.listening = append(p.listening, netip.MustParseAddrPort(address))
}

// event tells the Watcher, and returns a function for the hints that is never nil.
func (p *fakePod) event(e pod.Event) PendingHint {
	e.Container = "app"
	p.history.Record(e)
	if hint := p.watched.Observe(e); hint != nil {
		return hint
	}
	return func() string { return "" }
}

func (p *fakePod) probed(kind health.Kind, r probe.Result, streak int) PendingHint {
	r.Message = fmt.Sprint(r.Code, r.Err)
	a := &health.Attempt{Kind: kind, Result: r, Streak: streak, Threshold: 3, Began: time.Now()}
	hint := p.event(pod.Event{Reason: pod.Probed, Attempt: a})
	if r.Outcome == probe.Success {
		return hint
	}
	return p.event(pod.Event{Reason: pod.Unhealthy, Attempt: a})
}

// recorded returns what the summary would say about the liveness probe.
func (p *fakePod) recorded() diagnose.Finding {
	return p.history.Snapshot().Containers[0].Probes[health.Liveness].LastFailure.Finding
}

func withPod(t *testing.T, port int32, test func(*testing.T, *fakePod)) {
	synctest.Test(t, func(t *testing.T) {
		d := NewWatcher()
		defer d.Close()
		test(t, newFakePod(d, port, false))
	})
}

func started(t *testing.T, test func(*testing.T, *fakePod)) {
	withPod(t, 8080, func(t *testing.T, p *fakePod) {
		p.event(pod.Event{Reason: pod.Started})
		test(t, p)
	})
}

// wantShown checks the hint that the display gets; "" means none.
func wantShown(t *testing.T, hint PendingHint, want string) {
	t.Helper()
	if got := hint(); !strings.Contains(got, want) || (want == "" && got != "") {
		t.Errorf("hint %q, want %q", got, want)
	}
}

func wantLooks(t *testing.T, p *fakePod, want int32) {
	t.Helper()
	synctest.Wait()
	if got := p.looks.Load(); got != want {
		t.Errorf("%d looks, want %d", got, want)
	}
}

func TestAClosedPortIsLookedAtUntilTheCauseIsSure(t *testing.T) {
	started(t, func(t *testing.T, p *fakePod) {
		p.listen("0.0.0.0:15000") // the other container's
		wantShown(t, p.probed(health.Liveness, refusal, 1), "not listening")
		wantShown(t, p.probed(health.Liveness, refusal, 2), "")
		p.listen("0.0.0.0:9090")
		wantShown(t, p.probed(health.Liveness, refusal, 3), "another port, 0.0.0.0:9090, and")
		p.listen("127.0.0.1:8080")
		wantShown(t, p.probed(health.Liveness, refusal, 4), "loopback only")
		wantShown(t, p.probed(health.Liveness, refusal, 5), "")
		if f := p.recorded(); !strings.Contains(f.Cause, "loopback") || f.Class != diagnose.PermanentOnceStarted {
			t.Errorf("the summary would get %+v", f)
		}
		wantLooks(t, p, 4)

		wantShown(t, p.probed(health.Readiness, refusal, 1), "")
		p.event(pod.Event{Reason: pod.Started})
		wantShown(t, p.probed(health.Liveness, refusal, 1), "")
	})
}

func TestLooksAtAPortThatStaysClosedThinOut(t *testing.T) {
	started(t, func(t *testing.T, p *fakePod) {
		for streak := 1; streak <= eagerReads+30; streak++ {
			p.probed(health.Readiness, refusal, streak)()
			time.Sleep(time.Second)
		}
		wantLooks(t, p, eagerReads+3)
	})
}

func TestAStartupProbeMayWaitForThePort(t *testing.T) {
	started(t, func(t *testing.T, p *fakePod) {
		wantShown(t, p.probed(health.Startup, refusal, 1), "")
		wantShown(t, p.probed(health.Startup, refusal, 2), "")
		wantShown(t, p.probed(health.Startup, refusal, 3), "raise the startupProbe's failureThreshold")
		p.listen("127.0.0.1:8080")
		wantShown(t, p.probed(health.Startup, refusal, 1), "loopback only")
	})
}

func TestAPortThatClosesIsNotCalledLate(t *testing.T) {
	started(t, func(t *testing.T, p *fakePod) {
		wantShown(t, p.probed(health.Startup, success, 1), "")
		wantShown(t, p.probed(health.Liveness, refusal, 1), "was open")
	})
}

func TestExtraRequestsAreMadeOnce(t *testing.T) {
	started(t, func(t *testing.T, p *fakePod) {
		wantShown(t, p.probed(health.Liveness, notFound, 1), "404")
		p.probed(health.Liveness, success, 1)
		p.event(pod.Event{Reason: pod.Started})
		wantShown(t, p.probed(health.Liveness, notFound, 1), "")
		wantLooks(t, p, 1)
	})
}

func TestASlowLookGoesOutWithTheNextFailure(t *testing.T) {
	started(t, func(t *testing.T, p *fakePod) {
		p.delay = 2 * time.Second
		began := time.Now()
		hint := p.probed(health.Liveness, refusal, 1)
		if time.Since(began) != 0 {
			t.Error("the pod was held up")
		}
		if wantShown(t, hint, ""); time.Since(began) != maxWait {
			t.Errorf("the display waited %v", time.Since(began))
		}
		if time.Sleep(p.delay); p.recorded().Hint == "" {
			t.Error("the late finding did not reach the history")
		}
		wantShown(t, p.probed(health.Liveness, refusal, 2), "not listening")
	})
}

func TestAKillWaitsBrieflyForALook(t *testing.T) {
	for delay, want := range map[time.Duration]string{100 * time.Millisecond: "loopback only", time.Hour: ""} {
		started(t, func(t *testing.T, p *fakePod) {
			p.delay = delay
			p.listen("127.0.0.1:8080")
			began := time.Now()
			hint := p.probed(health.Liveness, refusal, 1)
			p.event(pod.Event{Reason: pod.Killing, Cause: health.Liveness})
			if waited := time.Since(began); waited != min(delay, maxWait) {
				t.Errorf("the kill waited %v for a look of %v", waited, delay)
			}
			synctest.Wait()
			wantShown(t, hint, want)
			wantShown(t, p.probed(health.Readiness, notFound, 1), "")
			wantLooks(t, p, 1)
		})
	}
}

func TestADeadInstanceGivesNoHint(t *testing.T) {
	started(t, func(t *testing.T, p *fakePod) {
		p.dead = true
		for range 2 * maxActiveTries {
			wantShown(t, p.probed(health.Liveness, notFound, 1), "")
		}
		wantLooks(t, p, maxActiveTries)
	})
	withPod(t, 8080, func(t *testing.T, p *fakePod) {
		p.image, p.dead = true, true
		p.listen("0.0.0.0:15000") // the other container lives on
		p.event(pod.Event{Reason: pod.Started})
		wantShown(t, p.probed(health.Liveness, refusal, 1), "")
	})
	started(t, func(t *testing.T, p *fakePod) {
		p.delay = 100 * time.Millisecond
		hint := p.probed(health.Liveness, refusal, 1)
		p.event(pod.Event{Reason: pod.Exited, Exit: &pod.Exit{Code: 1}})
		wantShown(t, hint, "")
	})
}

func TestAttachedPodsCostNothingUntilTheyFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := NewWatcher()
		defer d.Close()
		many := make([]*fakePod, 10*maxInvestigations)
		for i := range many {
			many[i] = newFakePod(d, 8080, true)
			many[i].delay = time.Hour
			many[i].probed(health.Liveness, success, 1)
		}
		passing := pod.Event{Container: "app", Reason: pod.Probed, Attempt: &health.Attempt{Kind: health.Liveness, Result: success, Streak: 2}}
		if n := testing.AllocsPerRun(10, func() { many[0].watched.Observe(passing) }); n > 0 || len(many[0].watched.containers) > 0 {
			t.Errorf("a pass allocates %v times, and %d containers are kept", n, len(many[0].watched.containers))
		}

		began := time.Now()
		var hints []PendingHint
		for _, p := range many {
			hints = append(hints, p.probed(health.Liveness, notFound, 1))
		}
		var looks int32
		for i, hint := range hints {
			hint()
			looks += many[i].looks.Load()
		}
		if looks != maxInvestigations || time.Since(began) != maxAttachedWait {
			t.Errorf("%d looks at once held the display for %v", looks, time.Since(began))
		}
		time.Sleep(time.Minute)
		last := many[len(many)-1]
		last.delay = 0
		wantShown(t, last.probed(health.Liveness, notFound, 2), "404")
	})
}

func TestACrashOnAPrivilegedPort(t *testing.T) {
	nobody := &corev1.SecurityContext{RunAsUser: new(int64(65534))}
	for name, tc := range map[string]struct {
		security  *corev1.SecurityContext
		output    string
		byDefault bool
		want      string
	}{
		"root":                    {output: "open /etc/app.conf: permission denied\n"},
		"nobody":                  {security: nobody, want: "port 80 is privileged"},
		"root, no capabilities":   {security: &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}, want: "port 80"},
		"a file capability":       {security: &corev1.SecurityContext{RunAsUser: nobody.RunAsUser, Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_BIND_SERVICE"}}}},
		"any user may by default": {security: nobody, byDefault: true},
		"it says so before":       {output: strings.Repeat("noise\n", 100) + "bind() to 0.0.0.0:80 failed (13: Permission denied)\n", want: "port 80"},
		"it says so after":        {output: "(13)Permission denied: could not bind to address\n", want: "port 80"},
		"it binds, and then":      {output: "bind ok\n" + strings.Repeat("noise\n", 100) + "/data: permission denied\n"},
	} {
		t.Run(name, func(t *testing.T) {
			withPod(t, 80, func(t *testing.T, p *fakePod) {
				p.image, p.spec.Pod.Spec.Containers[0].SecurityContext = true, tc.security
				if !tc.byDefault {
					p.spec.Pod.Spec.SecurityContext = &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "1024"}}}
				}
				output := p.watched.Output("app", io.Discard)
				p.event(pod.Event{Reason: pod.Started})
				for _, b := range []byte(tc.output) {
					_, _ = output.Write([]byte{b})
				}
				wantShown(t, p.event(pod.Event{Reason: pod.Exited, Exit: &pod.Exit{Code: 1}}), tc.want)
			})
		})
	}
}
