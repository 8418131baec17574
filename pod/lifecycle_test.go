package pod

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/probe"
)

// failing is a liveness probe that kills at each tick of 10 s.
const failing = `livenessProbe: {exec: {command: ["false"]}, failureThreshold: 1}`

func exits(after int, codes ...int) app { return app{lifetime: time.Duration(after) * s, codes: codes} }

func TestBackOff(t *testing.T) {
	virtual(t, "crashes wait 0, 10, 20 and so on up to 300 s", func(t *testing.T) {
		r := newRig(t, `containers: [{name: a}]`, map[string]app{"a": exits(1, 1)}).run()
		status := r.at(5 * s).ContainerStatuses[0]
		if w := status.State.Waiting; w == nil || w.Reason != "CrashLoopBackOff" || w.Message != "back-off 10s restarting failed container=a pod=p_default(uid)" ||
			status.RestartCount != 1 || status.LastTerminationState.Terminated.ExitCode != 1 {
			t.Errorf("status %+v", status)
		}
		r.expectPhase(corev1.PodRunning)
		r.at(1000 * s)
		r.expect("0 a Started, 1 a Started, 12 a Started, 33 a Started, 74 a Started, 155 a Started, 316 a Started, 617 a Started, 918 a Started", Started)
		r.expectMessage(BackOff, "Back-off restarting failed container a in pod p_default(uid)")
	})
	virtual(t, "ten good minutes are forgiven", func(t *testing.T) {
		r := newRig(t, `containers: [{name: a}]`, map[string]app{"a": exits(601, 1)}).run()
		r.at(2000 * s)
		r.expect("0 a Started, 601 a Started, 1202 a Started, 1803 a Started", Started, BackOff)
	})
	virtual(t, "a probe's kills count from the exit before", func(t *testing.T) {
		r := newRig(t, `containers: [{name: a, livenessProbe: {exec: {command: ["false"]}}}]`, nil).run()
		r.at(299 * s)
		r.expect("0 a Started, 30 a Started, 60 a Started, 90 a Started, 120 a Started, 150 a BackOff, 190 a Started, 220 a BackOff", Started, BackOff)
	})
	virtual(t, "under OnFailure, a victim that exits 0 in back-off is done", func(t *testing.T) {
		r := newRig(t, `restartPolicy: OnFailure, containers: [{name: a, livenessProbe: {exec: {command: ["false"]}, periodSeconds: 1}}]`, nil).run()
		r.at(60 * s)
		r.expect("0 a Started, 3 a Started, 6 a Started, 9 a BackOff", Started, BackOff)
		r.expectPhase(corev1.PodSucceeded)
	})
	virtual(t, "a start that fails is a crash", func(t *testing.T) {
		r := newRig(t, `containers: [{name: a}]`, map[string]app{"a": {startErr: errors.New("no such file")}}).run()
		last := r.at(15 * s).ContainerStatuses[0].LastTerminationState.Terminated
		r.expect("0 a Failed, 0 a Failed, 10 a Failed", Started, Failed)
		if last.ExitCode != 128 || last.Reason != "StartError" {
			t.Errorf("last state %+v", last)
		}
	})
}

func TestRestartPolicies(t *testing.T) {
	const rule = `restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: {operator: %s, values: [42]}}]`
	for _, tc := range []struct {
		pod, container string
		codes          []int
		starts         int
		phase          corev1.PodPhase
	}{
		{"Always", "", []int{0}, 4, corev1.PodRunning},
		{"OnFailure", "", []int{1, 1, 0}, 3, corev1.PodSucceeded},
		{"Never", "", []int{1}, 1, corev1.PodFailed},
		{"Never", "", []int{0}, 1, corev1.PodSucceeded},
		{"Always", "restartPolicy: Never", []int{1}, 1, corev1.PodFailed},
		{"Never", "restartPolicy: OnFailure", []int{1, 0}, 2, corev1.PodSucceeded},
		{"Never", fmt.Sprintf(rule, "In"), []int{42, 42, 7}, 3, corev1.PodFailed},
		{"Never", fmt.Sprintf(rule, "NotIn"), []int{0, 42}, 2, corev1.PodFailed},
	} {
		virtual(t, fmt.Sprint(tc.pod, tc.container, tc.codes), func(t *testing.T) {
			r := newRig(t, `restartPolicy: `+tc.pod+`, containers: [{name: a, `+tc.container+`}]`, map[string]app{"a": exits(1, tc.codes...)}).run()
			r.at(60 * s)
			r.expectPhase(tc.phase)
			if starts := len(r.with(Started)); starts != tc.starts || (len(r.done) == 1) != (tc.phase != corev1.PodRunning) {
				t.Errorf("%d starts, want %d; Run returned: %v", starts, tc.starts, len(r.done) == 1)
			}
		})
	}
	virtual(t, "a rule restarts the whole pod, with no hook and 2 s of grace", func(t *testing.T) {
		r := newRig(t, `restartPolicy: Never, initContainers: [{name: i}], containers: [
			{name: a, restartPolicy: Never, restartPolicyRules: [{action: RestartAllContainers, exitCodes: {operator: In, values: [9]}}]},
			{name: b, lifecycle: {preStop: {exec: {command: ["true"]}}}}]`,
			map[string]app{"i": exits(1, 0), "a": exits(5, 9, 0), "b": {linger: never}}).run()
		r.at(60 * s)
		r.expect("0 i Started, 1 a Started, 1 b Started, 8 b Killed, 8 i Started, 9 a Started, 9 b Started", Started, Killed, hookRan)
	})
}

func TestKillSequence(t *testing.T) {
	steps := []Reason{Killing, hookRan, FailedPreStopHook, Signalled, Killed, Exited}
	preStop := func(hook string) string { return failing + ", lifecycle: {preStop: " + hook + "}" }
	for name, tc := range map[string]struct{ pod, container, want string }{
		"the pod's grace":      {"", failing, "10 a Killing, 10 a Signalled, 40 a Killed, 40 a Exited"},
		"the probe's grace":    {"", strings.Replace(failing, "1}", "1, terminationGracePeriodSeconds: 35}", 1), "10 a Killing, 10 a Signalled, 45 a Killed, 45 a Exited"},
		"no grace is 2 s":      {"terminationGracePeriodSeconds: 0,", preStop(`{exec: {command: ["true"]}}`), "10 a Killing, 10 a Signalled, 12 a Killed, 12 a Exited"},
		"preStop uses grace":   {"", preStop(`{sleep: {seconds: 7}}`), "10 a Killing, 17 a Signalled, 40 a Killed, 40 a Exited"},
		"preStop is cut short": {"", preStop(`{exec: {command: [sleep, "99"]}}`), "10 a Killing, 10 a Hook, 40 a Signalled, 42 a Killed, 42 a Exited"},
		"preStop fails":        {"", preStop(`{tcpSocket: {port: 1}}`), "10 a Killing, 10 a FailedPreStopHook, 10 a Signalled, 40 a Killed, 40 a Exited"},
		"a last container takes the pod's grace": {
			"restartPolicy: Never,", strings.Replace(failing, "1}", "1, terminationGracePeriodSeconds: 5}", 1), "10 a Killing, 10 a Signalled, 40 a Killed, 40 a Exited",
		},
	} {
		virtual(t, name, func(t *testing.T) {
			r := newRig(t, tc.pod+`containers: [{name: a, `+tc.container+`}]`, map[string]app{"a": {linger: never}}).run()
			for len(r.with(Exited)) == 0 {
				time.Sleep(s)
			}
			r.expect(tc.want, steps...)
		})
	}
	for spec, want := range map[string]string{
		`containers: [{name: a, ` + failing + `}]`:                                                     "Container a failed liveness probe, will be restarted",
		`restartPolicy: Never, containers: [{name: a, ` + failing + `}]`:                               "Stopping container a",
		`restartPolicy: Never, containers: [{name: a, ` + failing + `}, {name: b}]`:                    "Container a failed liveness probe",
		`initContainers: [{name: a, restartPolicy: Always, ` + failing + `}], containers: [{name: b}]`: "Init container a failed liveness probe",
	} {
		virtual(t, want, func(t *testing.T) {
			r := newRig(t, spec, nil).run()
			r.at(11 * s)
			r.expectMessage(Killing, want)
		})
	}
	virtual(t, "a slow shutdown holds up the other restarts, and the victim stays ready", func(t *testing.T) {
		r := newRig(t, `containers: [{name: a, `+failing+`}, {name: b}]`, map[string]app{"a": {linger: 20 * s}, "b": exits(15, 1)}).run()
		if !r.at(12 * s).ContainerStatuses[0].Ready {
			t.Error("the kill itself cleared ready")
		}
		r.at(35 * s)
		r.expect("0 a Started, 0 b Started, 30 a Started, 30 b Started", Started)
	})
	virtual(t, "deletion cuts a probe's longer grace short, and signals once", func(t *testing.T) {
		r := newRig(t, `terminationGracePeriodSeconds: 5, containers: [{name: a, `+strings.Replace(failing, "1}", "1, terminationGracePeriodSeconds: 99}", 1)+`}]`,
			map[string]app{"a": {linger: never}}).run()
		r.at(12 * s)
		r.delete()
		r.at(200 * s)
		r.expect("0 a Started, 10 a Signalled, 17 a Killed", Started, Signalled, Killed)
	})
	virtual(t, "a deletion with no grace still starts preStop", func(t *testing.T) {
		r := newRig(t, `terminationGracePeriodSeconds: 0,
			containers: [{name: a, lifecycle: {preStop: {exec: {command: [sleep, "99"]}}}}]`,
			map[string]app{"a": {linger: never}}).run()
		r.at(s)
		r.delete()
		r.at(60 * s)
		r.expect("1 a Hook, 2 a Signalled, 4 a Killed", hookRan, Signalled, Killed)
	})
	virtual(t, "Kill waits for nothing", func(t *testing.T) {
		r := newRig(t, `containers: [{name: a, lifecycle: {preStop: {sleep: {seconds: 20}}}}]`, map[string]app{"a": {linger: never}}).run()
		r.at(s)
		r.delete()
		r.at(3 * s)
		r.Kill()
		if err := <-r.done; err != nil {
			t.Error(err)
		}
		r.expect("1 a Killing, 3 a Killed, 3 a Exited", steps...)
	})
	virtual(t, "our own trouble is not the container's crash", func(t *testing.T) {
		r := newRig(t, `containers: [{name: a}]`, map[string]app{"a": {startErr: probe.ErrLocal}}).run()
		if err := <-r.done; !errors.Is(err, probe.ErrLocal) {
			t.Errorf("got %v", err)
		}
		r.expect("", Failed, BackOff)
	})
	virtual(t, "a lost runtime ends the run with its error", func(t *testing.T) {
		r := newRig(t, `containers: [{name: a}]`, nil).run()
		r.at(s)
		close(r.lost)
		if err := <-r.done; !errors.Is(err, ErrRuntimeLost) {
			t.Errorf("got %v", err)
		}
	})
}

func TestInitContainersAndSidecars(t *testing.T) {
	const sidecar = `restartPolicy: Always`
	virtual(t, "start in order, and stop in reverse", func(t *testing.T) {
		r := newRig(t, `initContainers: [{name: i},
			{name: s1, `+sidecar+`, startupProbe: {exec: {command: [check]}, periodSeconds: 1, failureThreshold: 9}, readinessProbe: {exec: {command: ["false"]}}},
			{name: s2, `+sidecar+`, lifecycle: {preStop: {exec: {command: ["true"]}}}}], containers: [{name: a}, {name: b}]`,
			map[string]app{
				"i": exits(2, 1, 0), "s1": {linger: s, healthy: func(p *process) bool { return p.age() > 2500*s/1000 }},
				"s2": {linger: 2 * s}, "a": {linger: 3 * s}, "b": {linger: 5 * s},
			}).run()
		expectCondition(t, r.at(s), corev1.PodInitialized, "ContainersNotInitialized: containers with incomplete status: [i s1 s2]")
		r.expectPhase(corev1.PodPending)
		status := r.at(20 * s)
		expectCondition(t, status, corev1.PodInitialized, "True")
		expectCondition(t, status, corev1.PodReady, "ContainersNotReady: containers with unready status: [s1]")
		r.delete()
		expectCondition(t, r.at(60*s), corev1.ContainersReady, "PodCompleted: ")
		r.expect("0 i Started, 2 i Started, 4 s1 Started, 7 a Started, 7 b Started, 7 s2 Started, "+
			"20 a Signalled, 20 b Signalled, 20 s2 Hook, 25 s2 Signalled, 27 s1 Signalled", Started, Signalled, hookRan)
	})
	virtual(t, "a sidecar gets 2 s after the shared grace is spent", func(t *testing.T) {
		r := newRig(t, `initContainers: [{name: s, `+sidecar+`}], containers: [{name: a}]`, map[string]app{"s": {linger: never}, "a": {linger: never}}).run()
		r.at(s)
		r.delete()
		r.at(60 * s)
		r.expect("1 a Signalled, 31 a Killed, 31 s Signalled, 33 s Killed", Signalled, Killed)
	})
	virtual(t, "a failed init container fails a Never pod", func(t *testing.T) {
		r := newRig(t, `restartPolicy: Never, initContainers: [{name: s, `+sidecar+`}, {name: i}], containers: [{name: a}]`, map[string]app{"i": exits(1, 3)}).run()
		expectCondition(t, r.at(60*s), corev1.PodReady, "PodFailed: ")
		r.expect("0 i Started, 0 s Started, 1 s Killing", Started, Killing)
		r.expectPhase(corev1.PodFailed)
	})
	virtual(t, "a sidecar restarts in a Never pod, and does not keep it alive", func(t *testing.T) {
		r := newRig(t, `restartPolicy: Never, initContainers: [{name: s, `+sidecar+`}], containers: [{name: a}]`, map[string]app{"s": exits(4, 1), "a": exits(20, 0)}).run()
		r.at(60 * s)
		r.expect("0 a Started, 0 s Started, 4 s Started, 18 s Started, 20 s Killing", Started, Killing)
		r.expectPhase(corev1.PodSucceeded)
	})
}

func expectCondition(t *testing.T, status corev1.PodStatus, kind corev1.PodConditionType, want string) {
	t.Helper()
	c := status.Conditions[slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })]
	got := c.Reason + ": " + c.Message
	if c.Status == corev1.ConditionTrue {
		got = strings.TrimSpace("True " + c.Message)
	}
	if got != want {
		t.Errorf("%s is %q, want %q", kind, got, want)
	}
}

func TestHooks(t *testing.T) {
	virtual(t, "postStart holds back probes and later containers, and expands nothing", func(t *testing.T) {
		r := newRig(t, `containers: [{name: a, env: [{name: V, value: x}], lifecycle: {postStart: {exec: {command: [sleep, "15", "$(V)"]}}},
			livenessProbe: {exec: {command: ["true"]}}}, {name: b}]`, nil).run()
		r.at(25 * s)
		r.expect("0 a Started, 15 Ready, 15 b Started, 20 a Probed", Started, Ready, Probed)
		r.expectMessage(hookRan, "sleep 15 $(V)")
	})
	virtual(t, "a pod is being created for as long as postStart runs", func(t *testing.T) {
		r := newRig(t, `containers: [{name: a, lifecycle: {postStart: {exec: {command: [sleep, "600"]}}}}]`, nil).run()
		r.at(599 * s)
		r.expect("5 a SlowHook", SlowHook, Ready)
		status := r.Status()
		if waiting := status.ContainerStatuses[0].State.Waiting; status.Phase != corev1.PodPending || waiting == nil || waiting.Reason != "ContainerCreating" {
			t.Errorf("phase %s, and waiting for %v", status.Phase, waiting)
		}
		r.at(601 * s)
		if status = r.Status(); status.Phase != corev1.PodRunning || status.ContainerStatuses[0].State.Running == nil {
			t.Errorf("after the hook: %+v", status)
		}
	})
	virtual(t, "a failed postStart kills", func(t *testing.T) {
		r := newRig(t, `containers: [{name: a, lifecycle: {postStart: {exec: {command: ["false"]}}}}]`, nil).run()
		r.at(5 * s)
		r.expect("0 a FailedPostStartHook, 0 a Killing, 0 a FailedPostStartHook, 0 a Killing, 0 a BackOff", FailedPostStartHook, Killing, BackOff, Ready)
	})
	virtual(t, "preStop does not run when the app exits by itself", func(t *testing.T) {
		r := newRig(t, `restartPolicy: Never, containers: [{name: a, lifecycle: {preStop: {exec: {command: ["true"]}}}}]`, map[string]app{"a": exits(1, 0)}).run()
		r.at(5 * s)
		r.expect("1 a Exited", Exited, hookRan)
	})
	virtual(t, "an HTTP hook passes on any status, and falls back from HTTPS without its credentials", func(t *testing.T) {
		var seen []string
		serve := func(_ *process, l net.Listener) {
			_ = http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				seen = append(seen, r.UserAgent()+" "+r.Header.Get("Authorization"))
				w.WriteHeader(http.StatusInternalServerError)
			}))
		}
		r := newRig(t, `containers: [{name: a, lifecycle: {postStart: {httpGet: {port: 8080, scheme: HTTPS, httpHeaders: [{name: authorization, value: secret}]}}}}]`,
			map[string]app{"a": {serve: serve}}).run()
		r.at(5 * s)
		r.expect("0 Ready", Ready, FailedPostStartHook)
		if want := []string{"kube-lifecycle/1.37 "}; !slices.Equal(seen, want) {
			t.Errorf("the app saw %q, want %q", seen, want)
		}
	})
}

func TestProbeEvents(t *testing.T) {
	stall := func(_ *process, l net.Listener) {
		_ = http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}))
	}
	for handler, want := range map[string]string{
		`exec: {command: [missing]}`: "Liveness probe errored and resulted in unknown state: no such program",
		`httpGet: {port: web}`:       `Liveness probe errored and resulted in unknown state: strconv.Atoi: parsing "web": invalid syntax`,
		`httpGet: {port: 8080}`:      "Liveness probe errored and resulted in failure state: context deadline exceeded (Client.Timeout or context cancellation while reading body)",
	} {
		virtual(t, handler, func(t *testing.T) {
			r := newRig(t, `containers: [{name: a, livenessProbe: {failureThreshold: 1, `+handler+`}}]`, map[string]app{"a": {serve: stall}}).run()
			r.at(99 * s)
			r.expectMessage(Unhealthy, want)
			r.expect("0 a Started", Started, Killing)
		})
	}
	virtual(t, "a loopback host is the node, unless the pod is in its network", func(t *testing.T) {
		const containers = `containers: [{name: a, readinessProbe: {tcpSocket: {port: 8080, host: 127.0.0.1}}}]`
		r := newRig(t, containers, map[string]app{"a": {serve: stall}}).run()
		r.at(5 * s)
		r.expectMessage(Unhealthy, "Readiness probe failed: dial tcp 127.0.0.1:8080: connect: connection refused")
		r = newRig(t, `hostNetwork: true, `+containers, map[string]app{"a": {serve: stall}}).run()
		r.at(5 * s)
		r.expect("1 Ready", Ready, Unhealthy)
	})
	virtual(t, "readiness gates are not evaluated", func(t *testing.T) {
		r := newRig(t, `readinessGates: [{conditionType: example.com/lb}], containers: [{name: a}]`, nil).run()
		expectCondition(t, r.at(s), corev1.PodReady, "True readiness gates were not evaluated")
	})
}

func TestObserveOnlyReportsKills(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		r := newRig(t, `initContainers: [{name: i}], containers: [{name: a, `+failing+`, lifecycle: {preStop: {exec: {command: ["true"]}}}}]`, nil)
		r.Observe = true
		if restarts := r.run().at(45 * s).ContainerStatuses[0].RestartCount; restarts != 4 {
			t.Errorf("%d restarts, want 4", restarts)
		}
		r.delete()
		r.at(50 * s)
		r.expect("10 a Killing, 20 a Killing, 30 a Killing, 40 a Killing", Started, Killing, Signalled, Killed, BackOff, hookRan)
		r.expectMessage(Killing, "Container a failed liveness probe, would be restarted")
	})
}
