package pods

import (
	"context"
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
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/output/timeline"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// These tests are of when the Doctor looks and speaks, in virtual time. The
// scripts of cmd/sonde try the hints on real apps.

var (
	refusal  = probe.Result{Outcome: probe.Failure, Err: syscall.ECONNREFUSED}
	notFound = probe.Result{Outcome: probe.Failure, Code: 404, Phases: probe.Phases{FirstByte: 1}}
	success  = probe.Result{Outcome: probe.Success, Code: 200}
)

// A patient is a pod whose sandbox takes a set time over each look.
type patient struct {
	node.Sandbox
	doctor *Doctor
	spec   *podspec.Spec

	image, dead bool
	delay       time.Duration
	listening   []netip.AddrPort
	looks       atomic.Int32
}

func admit(d *Doctor, port int32) *patient {
	get := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(port)}}}
	return &patient{doctor: d, spec: &podspec.Spec{Pod: &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{
		{Name: "app", StartupProbe: get, LivenessProbe: get, ReadinessProbe: get},
		{Name: "proxy", Ports: []corev1.ContainerPort{{ContainerPort: 15000}}},
	}}}}}
}

func (p *patient) IP() string             { return "10.0.0.2" }
func (p *patient) Traits() node.Traits    { return node.Traits{Image: p.image} }
func (p *patient) Strays(string) []string { return nil }

func (p *patient) HookHolders(string) []string { return nil }

func (p *patient) look(ctx context.Context) {
	p.looks.Add(1)
	if p.delay > 0 { // in a bubble, a timer that is due at once can crash the race detector
		select {
		case <-time.After(p.delay):
		case <-ctx.Done():
		}
	}
}

func (p *patient) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	p.look(ctx)
	return nil, syscall.ECONNRESET
}

func (p *patient) Listeners(ctx context.Context) ([]netip.AddrPort, error) {
	p.look(ctx)
	return p.listening, nil
}

func (p *patient) Processes(context.Context, string) ([]proc.Process, error) {
	if p.dead {
		return nil, nil
	}
	return []proc.Process{{PID: 1}}, nil
}

func (p *patient) listen(address string) {
	p.listening = append(p.listening, netip.MustParseAddrPort(address))
}

// event tells the Doctor, and returns a function for the advice that is never nil.
func (p *patient) event(e pod.Event) func() timeline.Advice {
	e.Container = "app"
	if advise := p.doctor.Observe(p.spec, p, e); advise != nil {
		return advise
	}
	return func() timeline.Advice { return timeline.Advice{} }
}

func (p *patient) probed(kind health.Kind, r probe.Result, streak int) func() timeline.Advice {
	e := pod.Event{Reason: pod.Unhealthy, Attempt: &health.Attempt{Kind: kind, Result: r, Streak: streak, Threshold: 3}}
	if r.Outcome == probe.Success {
		e.Reason = pod.Probed
	}
	return p.event(e)
}

func withPatient(t *testing.T, port int32, test func(*testing.T, *patient)) {
	synctest.Test(t, func(t *testing.T) {
		d := New(false)
		defer d.Close()
		test(t, admit(d, port))
	})
}

func started(t *testing.T, test func(*testing.T, *patient)) {
	withPatient(t, 8080, func(t *testing.T, p *patient) {
		p.event(pod.Event{Reason: pod.Started})
		test(t, p)
	})
}

// wantShown checks the hint that the display gets; "" means none.
func wantShown(t *testing.T, advise func() timeline.Advice, want string) {
	t.Helper()
	a := advise()
	if a.Quiet {
		a.Hint = ""
	}
	if !strings.Contains(a.Hint, want) || (want == "" && a.Hint != "") {
		t.Errorf("hint %q, want %q", a.Hint, want)
	}
}

func wantLooks(t *testing.T, p *patient, want int32) {
	t.Helper()
	synctest.Wait()
	if got := p.looks.Load(); got != want {
		t.Errorf("%d looks, want %d", got, want)
	}
}

func TestAClosedPortIsLookedAtUntilTheCauseIsSure(t *testing.T) {
	started(t, func(t *testing.T, p *patient) {
		p.listen("0.0.0.0:15000") // the other container's
		wantShown(t, p.probed(health.Liveness, refusal, 1), "not listening")
		wantShown(t, p.probed(health.Liveness, refusal, 2), "")
		p.listen("0.0.0.0:9090")
		wantShown(t, p.probed(health.Liveness, refusal, 3), "another port, 0.0.0.0:9090, and")
		p.listen("127.0.0.1:8080")
		wantShown(t, p.probed(health.Liveness, refusal, 4), "loopback only")
		if a := p.probed(health.Liveness, refusal, 5)(); !a.Quiet || !strings.Contains(a.Cause, "loopback") {
			t.Errorf("the summary would get %+v", a)
		}
		wantLooks(t, p, 4)

		wantShown(t, p.probed(health.Readiness, refusal, 1), "")
		p.event(pod.Event{Reason: pod.Started})
		wantShown(t, p.probed(health.Liveness, refusal, 1), "")
	})
}

func TestLooksAtAPortThatStaysClosedThinOut(t *testing.T) {
	started(t, func(t *testing.T, p *patient) {
		for streak := 1; streak <= eagerLooks+30; streak++ {
			p.probed(health.Readiness, refusal, streak)()
			time.Sleep(time.Second)
		}
		wantLooks(t, p, eagerLooks+3)
	})
}

func TestAStartupProbeMayWaitForThePort(t *testing.T) {
	started(t, func(t *testing.T, p *patient) {
		wantShown(t, p.probed(health.Startup, refusal, 1), "")
		wantShown(t, p.probed(health.Startup, refusal, 2), "")
		wantShown(t, p.probed(health.Startup, refusal, 3), "raise the startupProbe's failureThreshold")
		p.listen("127.0.0.1:8080")
		wantShown(t, p.probed(health.Startup, refusal, 1), "loopback only")
	})
}

func TestAPortThatClosesIsNotCalledLate(t *testing.T) {
	started(t, func(t *testing.T, p *patient) {
		wantShown(t, p.probed(health.Startup, success, 1), "")
		wantShown(t, p.probed(health.Liveness, refusal, 1), "was open")
	})
}

func TestExtraRequestsAreMadeOnce(t *testing.T) {
	started(t, func(t *testing.T, p *patient) {
		wantShown(t, p.probed(health.Liveness, notFound, 1), "404")
		p.probed(health.Liveness, success, 1)
		p.event(pod.Event{Reason: pod.Started})
		wantShown(t, p.probed(health.Liveness, notFound, 1), "")
		wantLooks(t, p, 1)
	})
}

func TestASlowLookGoesOutWithTheNextFailure(t *testing.T) {
	started(t, func(t *testing.T, p *patient) {
		p.delay = 2 * time.Second
		began := time.Now()
		advise := p.probed(health.Liveness, refusal, 1)
		if time.Since(began) != 0 {
			t.Error("the pod was held up")
		}
		if wantShown(t, advise, ""); time.Since(began) != patience {
			t.Errorf("the display waited %v", time.Since(began))
		}
		if a := p.doctor.Latest(p.spec, "app", health.Liveness); a.Hint == "" {
			t.Error("Latest did not wait for the look")
		}
		wantShown(t, p.probed(health.Liveness, refusal, 2), "not listening")
	})
}

func TestAKillWaitsBrieflyForALook(t *testing.T) {
	for delay, want := range map[time.Duration]string{100 * time.Millisecond: "loopback only", time.Hour: ""} {
		started(t, func(t *testing.T, p *patient) {
			p.delay = delay
			p.listen("127.0.0.1:8080")
			began := time.Now()
			advise := p.probed(health.Liveness, refusal, 1)
			p.event(pod.Event{Reason: pod.Killing, Cause: health.Liveness})
			if waited := time.Since(began); waited != min(delay, patience) {
				t.Errorf("the kill waited %v for a look of %v", waited, delay)
			}
			synctest.Wait()
			wantShown(t, advise, want)
			wantShown(t, p.probed(health.Readiness, notFound, 1), "")
			wantLooks(t, p, 1)
		})
	}
}

func TestADeadInstanceGivesNoHint(t *testing.T) {
	started(t, func(t *testing.T, p *patient) {
		p.dead = true
		for range 2 * maxTries {
			wantShown(t, p.probed(health.Liveness, notFound, 1), "")
		}
		wantLooks(t, p, maxTries)
	})
	withPatient(t, 8080, func(t *testing.T, p *patient) {
		p.image, p.dead = true, true
		p.listen("0.0.0.0:15000") // the other container lives on
		p.event(pod.Event{Reason: pod.Started})
		wantShown(t, p.probed(health.Liveness, refusal, 1), "")
	})
	started(t, func(t *testing.T, p *patient) {
		p.delay = 100 * time.Millisecond
		advise := p.probed(health.Liveness, refusal, 1)
		p.event(pod.Event{Reason: pod.Exited, Exit: &pod.Exit{Code: 1}})
		wantShown(t, advise, "")
	})
}

func TestACrowdCostsNothingUntilItFailsAndLittleThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := New(true)
		defer d.Close()
		crowd := make([]*patient, 10*maxLooks)
		for i := range crowd {
			crowd[i] = admit(d, 8080)
			crowd[i].delay = time.Hour
			crowd[i].probed(health.Liveness, success, 1)
		}
		passing := pod.Event{Container: "app", Reason: pod.Probed, Attempt: &health.Attempt{Kind: health.Liveness, Result: success, Streak: 2}}
		if n := testing.AllocsPerRun(10, func() { d.Observe(crowd[0].spec, crowd[0], passing) }); n > 0 || len(d.charts) > 0 {
			t.Errorf("a pass allocates %v times, and %d charts are kept", n, len(d.charts))
		}

		began := time.Now()
		var advice []func() timeline.Advice
		for _, p := range crowd {
			advice = append(advice, p.probed(health.Liveness, notFound, 1))
		}
		var looks int32
		for i, advise := range advice {
			advise()
			looks += crowd[i].looks.Load()
		}
		if looks != maxLooks || time.Since(began) != crowdPatience {
			t.Errorf("%d looks at once held the display for %v", looks, time.Since(began))
		}
		time.Sleep(time.Minute)
		last := crowd[len(crowd)-1]
		last.delay = 0
		wantShown(t, last.probed(health.Liveness, notFound, 2), "404")
	})
}

func TestACrashOnAPrivilegedPort(t *testing.T) {
	nobody := &corev1.SecurityContext{RunAsUser: new(int64(65534))}
	for name, tc := range map[string]struct {
		security       *corev1.SecurityContext
		sysctl, output string
		want           string
	}{
		"root":               {output: "open /etc/app.conf: permission denied\n"},
		"nobody":             {security: nobody, want: "port 80 is privileged"},
		"root, disarmed":     {security: &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}, want: "port 80"},
		"a file capability":  {security: &corev1.SecurityContext{RunAsUser: nobody.RunAsUser, Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_BIND_SERVICE"}}}},
		"any user may":       {security: nobody, sysctl: "0"},
		"it says so before":  {output: strings.Repeat("noise\n", 100) + "bind() to 0.0.0.0:80 failed (13: Permission denied)\n", want: "port 80"},
		"it says so after":   {output: "(13)Permission denied: could not bind to address\n", want: "port 80"},
		"it binds, and then": {output: "bind ok\n" + strings.Repeat("noise\n", 100) + "/data: permission denied\n"},
	} {
		t.Run(name, func(t *testing.T) {
			withPatient(t, 80, func(t *testing.T, p *patient) {
				p.image, p.spec.Pod.Spec.Containers[0].SecurityContext = true, tc.security
				if tc.sysctl != "" {
					p.spec.Pod.Spec.SecurityContext = &corev1.PodSecurityContext{Sysctls: []corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: tc.sysctl}}}
				}
				output := p.doctor.Output(p.spec, p, "app", io.Discard)
				p.event(pod.Event{Reason: pod.Started})
				for _, b := range []byte(tc.output) {
					_, _ = output.Write([]byte{b})
				}
				wantShown(t, p.event(pod.Event{Reason: pod.Exited, Exit: &pod.Exit{Code: 1}}), tc.want)
			})
		})
	}
}
