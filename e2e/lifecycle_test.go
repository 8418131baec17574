//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sonde/sonde/internal/puppet"
)

// places are where a pod can run. Each turns sonde run into a command for that place.
var places = map[string]func(t *testing.T, args ...string) *exec.Cmd{
	"local": func(t *testing.T, args ...string) *exec.Cmd {
		cmd := sonde(t, append(args, "--local")...)
		cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(puppetBinary(t))+":"+os.Getenv("PATH"))
		return cmd
	},
	"docker-in":  func(t *testing.T, args ...string) *exec.Cmd { return theEngine(t).in(sonde(t, args...)) },
	"docker-out": func(t *testing.T, args ...string) *exec.Cmd { return theEngine(t).out(sonde(t, args...)) },
}

// A scenario is a pod's spec and what must become of it, wherever it runs.
//
// In the spec, PORT and OTHER are free ports, and DIR is a folder for the pod's
// files: the volume "work" must be mounted there. OFTEN makes a probe frequent
// and patient, so that only the app decides its outcome.
type scenario struct {
	spec  string
	flags []string
	check func(t *testing.T, p *process)
}

var scenarios = map[string]scenario{
	"every protocol passes in an image that holds nothing": {
		spec: `
  containers:
  - name: app
    image: bare:1
    command: [puppet, serve, -https, "PORT", -grpc, "OTHER"]
    startupProbe: {tcpSocket: {port: OTHER}, OFTEN, failureThreshold: 100}
    readinessProbe: {httpGet: {port: PORT, scheme: HTTPS, path: /hops/2}, OFTEN}
    livenessProbe: {grpc: {port: OTHER}, OFTEN}
  - name: other
    image: bare:1
    command: [puppet, pause]
    readinessProbe: {exec: {command: [puppet, exec]}, OFTEN}`,
		check: func(t *testing.T, p *process) {
			p.await("Ready", "")
			if got := p.attempts("liveness", 1)[0]; got.Outcome != "success" {
				t.Errorf("the gRPC probe: %s", got.Outcome)
			}
			if code := p.interrupt(); code != 0 {
				t.Errorf("exit code %d after a clean stop", code)
			}
		},
	},
	"liveness restarts the container at the same address": {
		spec: `
  containers:
  - name: app
    image: puppet:1
    env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
    command: [puppet, serve, -http, "PORT", -bind, $(IP)]
    startupProbe: {tcpSocket: {port: PORT}, OFTEN, failureThreshold: 100}
    livenessProbe: {httpGet: {port: PORT, path: "/seq/200,500"}, OFTEN, failureThreshold: 2}`,
		check: func(t *testing.T, p *process) {
			wantOutcomes(t, p.attempts("liveness", 4), "success", "failure", "failure", "success")
			p.await("Unhealthy", "Liveness probe failed: HTTP probe failed with statuscode: 500")
			p.await("Killing", "Container app failed liveness probe, will be restarted")
			wantOrder(t, p, "Started app", "Killing app", "Exited app", "Started app")
		},
	},
	"startup holds back the other probes": {
		spec: `
  containers:
  - name: app
    image: puppet:1
    command: [puppet, serve, -http, "PORT"]
    startupProbe: {httpGet: {port: PORT, path: "/seq/503,503,200"}, OFTEN, failureThreshold: 100}
    livenessProbe: {exec: {command: [puppet, exec, -code, "1", -echo, sick]}, OFTEN, failureThreshold: 1}`,
		check: func(t *testing.T, p *process) {
			p.await("Killing", "failed liveness probe")
			p.await("Unhealthy", "Liveness probe failed: sick")
			probed := p.events("Probed")
			passed := slices.IndexFunc(probed, func(e event) bool { return e.Probe == "startup" && e.Outcome == "success" })
			if first := slices.IndexFunc(probed, func(e event) bool { return e.Probe == "liveness" }); passed < 2 || first < passed {
				t.Errorf("startup passed at attempt %d, and liveness began at attempt %d", passed, first)
			}
		},
	},
	"a missing program is an error and a shell's 127 a failure": {
		spec: `
  containers:
  - name: app
    image: puppet:1
    command: [puppet, pause]
    livenessProbe: {exec: {command: [no-such-program]}, OFTEN, failureThreshold: 1}
    readinessProbe: {exec: {command: [sh, -c, no-such-program]}, OFTEN}`,
		check: func(t *testing.T, p *process) {
			wantOutcomes(t, p.attempts("liveness", 2), "error", "error")
			wantOutcomes(t, p.attempts("readiness", 1), "failure")
			p.await("Unhealthy", `"no-such-program": executable file not found in $PATH`)
			if killings := p.events("Killing"); len(killings) > 0 {
				t.Error(killings[0].Message)
			}
		},
	},
	"a probe that times out is killed": {
		// Each attempt reports whether the one before it still runs.
		spec: `
  containers:
  - name: app
    image: puppet:1
    command: [puppet, pause]
    volumeMounts: [{name: work, mountPath: DIR}]
    readinessProbe:
      exec: {command: [sh, -c, 'test -e DIR/pid && { kill -0 ` + "`cat DIR/pid`" + ` && echo alive || echo gone; exit 1; } 2>/dev/null; echo $$$$ >DIR/pid; exec env -i sleep 600']}
      periodSeconds: 1`,
		check: func(_ *testing.T, p *process) {
			p.await("Unhealthy", `sleep 600" timed out after 1s`)
			p.await("Unhealthy", "Readiness probe failed: gone")
		},
	},
	"a probe's child holds up its verdict until the timeout": {
		spec: `
  containers:
  - name: app
    image: puppet:1
    command: [puppet, pause]
    readinessProbe: {exec: {command: [sh, -c, 'sleep 600 & echo left; exit 1']}, periodSeconds: 1, timeoutSeconds: 4}`,
		check: func(t *testing.T, p *process) {
			if got := p.await("Unhealthy", "Readiness probe failed: left"); !strings.Contains(got.Hint, `"sleep" still held its output`) {
				t.Errorf("the hint is %q", got.Hint)
			}
		},
	},
	"a pass whose output is held is no pass of the run": {
		spec: `
  containers:
  - name: app
    image: puppet:1
    command: [puppet, pause]
    readinessProbe: {exec: {command: [sh, -c, 'sleep 600 &']}, periodSeconds: 1, timeoutSeconds: 4}`,
		flags: []string{"--until-ready"},
		check: func(_ *testing.T, p *process) {
			p.wantExit(1)
			p.awaitOutput("a cluster may never get its pass")
		},
	},
	"a child that holds a hook's output holds up the pod": {
		// It writes more than a pipe holds, and for longer than Docker listens.
		spec: `
  containers:
  - name: app
    image: puppet:1
    command: [puppet, pause]
    volumeMounts: [{name: work, mountPath: DIR}]
    lifecycle:
      postStart: {exec: {command: [sh, -c, '(set -e; for i in 1 2 3 4 5; do sleep 1; seq 9000; done; touch DIR/done) &']}}
    readinessProbe: {exec: {command: [test, -e, DIR/done]}, OFTEN}`,
		check: func(t *testing.T, p *process) { wantOutcomes(t, p.attempts("readiness", 1), "success") },
	},
	"a daemon in postStart keeps the pod unready, and is named": {
		spec: `
  terminationGracePeriodSeconds: 2
  containers:
  - name: app
    image: puppet:1
    command: [sh, -c, 'until test -e DIR/up; do sleep 0.1; done; echo forked; exec puppet pause']
    volumeMounts: [{name: work, mountPath: DIR}]
    lifecycle:
      postStart: {exec: {command: [sh, -c, '(sleep 3; touch DIR/up; sleep 600) &']}}`,
		check: func(t *testing.T, p *process) {
			p.await("SlowHook", "postStart")
			p.awaitOutput("forked")
			p.interrupt()
			p.awaitOutput("holds its output open")
			if len(p.events("Ready")) > 0 {
				t.Error("the pod turned ready")
			}
		},
	},
	"a hook's child that lets go of the output lives on": {
		spec: `
  containers:
  - name: app
    image: puppet:1
    command: [puppet, pause]
    lifecycle:
      postStart: {exec: {command: [sh, -c, '(puppet serve -http PORT | cat) >/dev/null 2>&1 &']}}
    readinessProbe: {httpGet: {port: PORT}, OFTEN}`,
		check: func(_ *testing.T, p *process) { p.await("Ready", "") },
	},
	"hooks run in the container": {
		spec: `
  containers:
  - name: app
    image: puppet:1
    command: [sh, -c, 'trap "cat DIR/stop; exit 0" TERM; echo trapped; while :; do sleep 0.1; done']
    volumeMounts: [{name: work, mountPath: DIR}]
    env: [{name: WORD, value: farewell}]
    lifecycle:
      postStart: {exec: {command: [touch, DIR/started]}}
      preStop: {exec: {command: [sh, -c, 'echo $WORD >DIR/stop']}}
    readinessProbe: {exec: {command: [test, -e, DIR/started]}, OFTEN}`,
		check: func(t *testing.T, p *process) {
			wantOutcomes(t, p.attempts("readiness", 1), "success")
			p.awaitOutput("trapped")
			p.interrupt()
			p.awaitOutput("farewell")
		},
	},
	"init containers and sidecars come first, and sidecars go last": {
		spec: `
  initContainers:
  - name: sidecar
    image: puppet:1
    restartPolicy: Always
    command: [puppet, serve, -http, "PORT", -delay, 500ms]
    startupProbe: {httpGet: {port: PORT}, OFTEN, failureThreshold: 100}
  - name: init
    image: puppet:1
    command: [busybox, wget, -q, -O, DIR/fetched, "http://127.0.0.1:PORT/"]
    volumeMounts: [{name: work, mountPath: DIR}]
  containers:
  - name: app
    image: puppet:1
    command: [grep, -x, ok, DIR/fetched]
    volumeMounts: [{name: work, mountPath: DIR}]
  restartPolicy: Never`,
		flags: []string{"--for", "2m"},
		check: func(t *testing.T, p *process) {
			p.wantExit(0)
			wantOrder(t, p, "Started sidecar", "Started init", "Exited init", "Started app", "Exited app", "Killing sidecar", "Exited sidecar")
		},
	},
	"SIGKILL follows when the grace period is over": {
		spec: `
  terminationGracePeriodSeconds: 2
  containers:
  - name: app
    image: puppet:1
    command: [puppet, serve, -http, "PORT", -ignore-term]
    readinessProbe: {tcpSocket: {port: PORT}, OFTEN}`,
		check: func(t *testing.T, p *process) {
			p.await("Ready", "")
			p.interrupt()
			if lived := p.await("Exited", "137").Time.Sub(p.await("Killing", "").Time); lived < 2*time.Second {
				t.Errorf("killed after %v of its 2s", lived)
			}
		},
	},
	"a server on loopback alone and a closed port both fail": {
		spec: `
  containers:
  - name: app
    image: puppet:1
    command: [puppet, serve, -http, "PORT", -bind, 127.0.0.1]
    startupProbe: {exec: {command: [busybox, wget, -q, -O-, "http://127.0.0.1:PORT/"]}, OFTEN, failureThreshold: 100}
    readinessProbe: {httpGet: {port: PORT}, OFTEN}
    livenessProbe: {tcpSocket: {port: OTHER}, OFTEN, failureThreshold: 100}`,
		check: func(t *testing.T, p *process) {
			for _, prefix := range []string{`Readiness probe failed: Get "http://`, "Liveness probe failed: dial tcp "} {
				if got := p.await("Unhealthy", prefix).Message; !strings.HasSuffix(got, ": connect: connection refused") {
					t.Errorf("%q, want a refusal", got)
				}
			}
		},
	},
	"a crash leads to back-off": {
		spec: `
  containers:
  - name: app
    image: puppet:1
    command: [puppet, exec, -code, "3"]`,
		check: func(t *testing.T, p *process) {
			p.await("BackOff", "Back-off restarting failed container app")
			p.await("Exited", "code 3")
			wantOrder(t, p, "Started app", "Exited app", "Started app", "Exited app")
		},
	},
}

func TestLifecycle(t *testing.T) {
	tests := map[string]func(*testing.T){}
	for name, s := range scenarios {
		for place, command := range places {
			tests[name+"/"+place] = s.test(command)
		}
	}
	runTogether(t, tests)
}

func (s scenario) test(command func(t *testing.T, args ...string) *exec.Cmd) func(*testing.T) {
	return func(t *testing.T) {
		spec := strings.NewReplacer("PORT", freePort(t), "OTHER", freePort(t), "DIR", looseDir(t), "OFTEN", often).Replace(s.spec)
		file := podFile(t, "\n  volumes: [{name: work, emptyDir: {}}]"+spec)
		s.check(t, start(t, command(t, append([]string{"run", file, "-o", "json", "-v"}, s.flags...)...)))
	}
}

const often = "periodSeconds: 1, timeoutSeconds: 60"

// runTogether runs more subtests at a time than t.Parallel would on a small
// machine, since these mostly wait.
func runTogether(t *testing.T, tests map[string]func(*testing.T)) {
	var running errgroup.Group
	running.SetLimit(6)
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		running.Go(func() error {
			t.Run(name, tests[name])
			return nil
		})
	}
	_ = running.Wait()
}

// podFile writes a Pod named web, whose spec is indented by two spaces.
func podFile(t *testing.T, spec string) string {
	return tempFile(t, "pod.yaml", "apiVersion: v1\nkind: Pod\nmetadata: {name: web, labels: {tier: front}}\nspec:"+spec+"\n")
}

func freePort(t *testing.T) string {
	port, err := puppet.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprint(port)
}

// looseDir is t.TempDir without the test's name, which YAML and shells would need quoted.
func looseDir(t *testing.T) string {
	dir, err := os.MkdirTemp(scratch, "work")
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// attempts waits for the first n attempts of a probe of the container named app.
func (p *process) attempts(probe string, n int) (found []event) {
	p.t.Helper()
	p.until(fmt.Sprintf("%d %s attempts", n, probe), func() bool {
		found = slices.DeleteFunc(p.events("Probed"), func(e event) bool { return e.Container != "app" || e.Probe != probe })
		return len(found) >= n
	})
	return found[:n]
}

// awaitOutput waits for text on standard error, where the app's output goes.
func (p *process) awaitOutput(text string) {
	p.t.Helper()
	p.until(fmt.Sprintf("%q on standard error", text), func() bool { return strings.Contains(p.stderr.String(), text) })
}

func wantOutcomes(t *testing.T, attempts []event, want ...string) {
	t.Helper()
	var got []string
	for _, a := range attempts {
		got = append(got, a.Outcome)
	}
	if !slices.Equal(got, want) {
		t.Errorf("outcomes %v, want %v", got, want)
	}
}

// wantOrder checks the first starts, kills and exits, each given as reason and container.
func wantOrder(t *testing.T, p *process, want ...string) {
	t.Helper()
	var got []string
	for _, e := range p.events("Started", "Killing", "Exited") {
		got = append(got, e.Reason+" "+e.Container)
	}
	if !slices.Equal(got[:min(len(got), len(want))], want) {
		t.Errorf("events %q, want %q", got, want)
	}
}
