//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/docker"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// openSandbox starts the containers of a Pod with that spec, and returns the first.
func openSandbox(t testing.TB, spec string) (*docker.Sandbox, pod.Instance) {
	t.Helper()
	return startSandbox(t, openNode(t, docker.Options{}).NewSandbox, spec)
}

func openNode(t testing.TB, options docker.Options) *docker.Node {
	t.Helper()
	options.Note = func(note string) { t.Log(note) }
	n, err := docker.NewNode(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.Close(); err != nil {
			t.Error(err)
		}
	})
	return n
}

func startSandbox(t testing.TB, create func(context.Context, *podspec.Spec) (node.Sandbox, error), spec string) (*docker.Sandbox, pod.Instance) {
	t.Helper()
	set := manifest.Parse("pod.yaml", []byte("apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:"+spec))
	w := set.Workloads[0]
	box, err := create(t.Context(), &podspec.Spec{Pod: w.Pod, Workload: w, Set: set})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := box.Close(); err != nil {
			t.Error(err)
		}
	})
	var instances []pod.Instance
	for _, c := range podspec.Containers(&w.Pod.Spec) {
		instance, err := box.Start(t.Context(), c, io.Discard)
		if err != nil {
			t.Fatal(err)
		}
		instances = append(instances, instance)
	}
	return box.(*docker.Sandbox), instances[0]
}

func useEngine(t testing.TB) {
	t.Setenv("DOCKER_HOST", theEngine(t).host())
	t.Setenv("DOCKER_CONFIG", t.TempDir())
}

// TestSandbox covers what diagnosis and drills ask of the Docker runtime.
func TestSandbox(t *testing.T) {
	useEngine(t)
	runTogether(t, sandboxTests())
}

func sandboxTests() map[string]func(*testing.T) {
	tests := map[string]func(*testing.T){}
	for _, shared := range []bool{false, true} {
		tests[fmt.Sprint("shareProcessNamespace=", shared)] = func(t *testing.T) {
			box, app := openSandbox(t, fmt.Sprintf(`
  shareProcessNamespace: %t
  securityContext: {runAsUser: 1000}
  containers:
  - {name: app, image: "puppet:1", command: [sh, -c, 'puppet serve -http 8080; exit']}
  - {name: other, image: "puppet:1", args: [serve, -http, "9090", -bind, 127.0.0.1]}`, shared))
			wantListeners(t, box, "[::]:8080", "127.0.0.1:9090")
			wantProcesses(t, box, "sh", "puppet")
			testInspector(t, box)
			testFreeze(t, box, app)
			testStrays(t, box, app)
			if err := box.Freeze(t.Context(), "app"); err != nil {
				t.Error(err)
			}
			app.Kill()
			if exit, err := app.Wait(); exit != (pod.Exit{Code: 137}) || err != nil {
				t.Errorf("killed while frozen: %+v, %v", exit, err)
			}
		}
	}
	tests["zombies and signals"] = testZombiesAndSignals
	tests["probes come from another address"] = testSourceAddress
	tests["a hook's child may write to the container's log"] = func(t *testing.T) {
		_, app := openSandbox(t, "\n  containers: [{name: app, image: 'puppet:1', args: [pause]}]")
		if got := shell(app.ExecHook, "sleep 600 >/proc/1/fd/1 2>&1 &").Probe(t.Context(), patience); !got.Outcome.Passed() || got.Err != nil {
			t.Errorf("%v, because %v", got.Outcome, got.Err)
		}
	}
	tests["quick commands"] = testQuickCommands
	return tests
}

func wantListeners(t *testing.T, box *docker.Sandbox, want ...string) {
	t.Helper()
	var got []netip.AddrPort
	var err error
	_ = poll("listeners", func() bool {
		got, err = box.Listeners(t.Context())
		return err != nil || len(got) >= len(want)
	})
	for _, addr := range got {
		// Without IPv6, a server on every address has 0.0.0.0.
		if !slices.Contains(want, strings.Replace(addr.String(), "0.0.0.0", "[::]", 1)) {
			t.Errorf("a listener on %v", addr)
		}
	}
	if len(got) != len(want) {
		t.Fatalf("listeners %v, %v; want %v", got, err, want)
	}
}

func wantProcesses(t *testing.T, box *docker.Sandbox, want ...string) {
	t.Helper()
	var got []string
	if poll("processes", func() bool {
		processes, err := box.Processes(t.Context(), "app")
		if err != nil {
			t.Fatal(err)
		}
		got = nil
		for _, p := range processes {
			got = append(got, p.Name)
		}
		return slices.Equal(got, want)
	}) != nil {
		t.Fatalf("processes %q, want %q", got, want)
	}
}

func testInspector(t *testing.T, box *docker.Sandbox) {
	servers, err := box.Servers(t.Context(), "app")
	if len(servers) != 1 || servers[0].Name != "puppet" {
		t.Fatalf("servers %v, %v; want the puppet below the shell", servers, err)
	}
	if zombies, err := box.Zombies(t.Context(), "app"); len(zombies) > 0 || err != nil {
		t.Errorf("zombies %v, %v; want none", zombies, err)
	}
}

func testZombiesAndSignals(t *testing.T) {
	box, _ := openSandbox(t, "\n  containers: [{name: app, image: 'puppet:1', command: [sh, -c, 'sleep 600 & exec sleep 601']}]")
	wantProcesses(t, box, "sleep", "sleep")
	all, _ := box.Processes(t.Context(), "app")
	child := all[1].PID
	if err := box.SignalProcess(t.Context(), "app", child, syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := poll("a zombie", func() bool {
		zombies, _ := box.Zombies(t.Context(), "app")
		return len(zombies) == 1 && zombies[0].PID == child
	}); err != nil {
		t.Fatal(err)
	}
}

func shell(start probe.ExecFunc, script string) *probe.Exec {
	return &probe.Exec{Command: []string{"sh", "-c", script}, Start: start}
}

func testFreeze(t *testing.T, box *docker.Sandbox, app pod.Instance) {
	if err := box.Freeze(t.Context(), "app"); err != nil {
		t.Fatal(err)
	}
	const twoStopped = `until [ $(cat /proc/[0-9]*/status 2>/dev/null | grep -c '^State:.T') = 2 ]; do sleep 0.1; done; wget -qO- http://127.0.0.1:9090/`
	if got := shell(app.Exec, twoStopped).Probe(t.Context(), patience); got.Message != "ok" {
		t.Errorf("exec while frozen: %v %q", got.Outcome, got.Message)
	}
	get := &probe.HTTP{Host: box.IP(), Port: 8080, Dial: box.Dial}
	if got := get.Probe(t.Context(), 300*time.Millisecond); got.Outcome.Passed() {
		t.Error("HTTP passes while frozen")
	}
	if got := (&probe.TCP{Host: box.IP(), Port: 8080, Dial: box.Dial}).Probe(t.Context(), patience); !got.Outcome.Passed() {
		t.Errorf("TCP while frozen: %s", got.Message)
	}
	if err := box.Thaw(t.Context(), "app"); err != nil {
		t.Fatal(err)
	}
	if got := get.Probe(t.Context(), patience); !got.Outcome.Passed() {
		t.Errorf("HTTP after the thaw: %s", got.Message)
	}
}

func testStrays(t *testing.T, box *docker.Sandbox, app pod.Instance) {
	for script, want := range map[string]int{
		"sleep 600 >/dev/null 2>&1 &":                   1,
		"setsid sleep 600 >/dev/null 2>&1 & sleep 0.3":  1,
		"(sleep 600 | cat) >/dev/null 2>&1 & sleep 0.3": 3,
		"true": 0,
	} {
		if got := shell(app.Exec, script).Probe(t.Context(), patience); !got.Outcome.Passed() || got.Err != nil || len(box.Strays("app")) != want {
			t.Errorf("%s: %v %q, and strays %q; want a pass and %d", script, got.Outcome, got.Message, box.Strays("app"), want)
		}
	}
	if got := shell(app.Exec, "env -i sleep 600; exit").Probe(t.Context(), time.Second); got.Outcome != probe.Failure {
		t.Errorf("a timeout: %v %q", got.Outcome, got.Message)
	}
	wantProcesses(t, box, "sh", "puppet")

	if got := shell(app.ExecHook, "puppet pause >/dev/null 2>&1 &").Probe(t.Context(), patience); !got.Outcome.Passed() {
		t.Errorf("a hook: %s", got.Message)
	}
	// Pipes among the children are not the command's output.
	const script = "(sleep 600 | cat | cat) >/dev/null 2>&1 &"
	for range 5 {
		if got := shell(app.Exec, script).Probe(t.Context(), patience); !got.Outcome.Passed() || got.Err != nil {
			t.Errorf("%s: %v, because %v", script, got.Outcome, got.Err)
		}
	}
	shell(app.Exec, "true").Probe(t.Context(), patience)
	wantProcesses(t, box, "sh", "puppet", "puppet")
}

// A command that ends at once must not be taken for one that could not start, or the other way round.
func testQuickCommands(t *testing.T) {
	_, app := openSandbox(t, "\n  containers: [{name: app, image: 'puppet:1', args: [pause]}]")
	for range 5 {
		for _, test := range []struct {
			command []string
			want    probe.Outcome
			message string
		}{
			{[]string{"true"}, probe.Success, ""},
			{[]string{"sh", "-c", "echo mine; exit 127"}, probe.Failure, "mine"},
			{[]string{"absent"}, probe.Error, "executable file not found"},
		} {
			got := (&probe.Exec{Command: test.command, Start: app.Exec}).Probe(t.Context(), patience)
			if got.Outcome != test.want || !strings.Contains(got.Message, test.message) {
				t.Errorf("%q: %v %q, want %v %q", test.command, got.Outcome, got.Message, test.want, test.message)
			}
		}
	}
}

func testSourceAddress(t *testing.T) {
	box, _ := openSandbox(t, "\n  containers: [{name: app, image: 'bare:1', args: [serve, -tcp, '80']}]")
	wantListeners(t, box, "[::]:80")
	conn, err := box.Dial(t.Context(), "tcp", box.IP()+":80")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if from := conn.LocalAddr().(*net.TCPAddr).IP; from.IsLoopback() || from.String() == box.IP() {
		t.Errorf("the pod at %s is probed from %s", box.IP(), from)
	}
}

func BenchmarkProbeInImage(b *testing.B) {
	useEngine(b)
	box, app := openSandbox(b, "\n  containers: [{name: app, image: 'puppet:1', args: [serve, -http, '80']}]")
	for name, p := range map[string]probe.Prober{
		"http": &probe.HTTP{Host: box.IP(), Port: 80, Dial: box.Dial},
		"tcp":  &probe.TCP{Host: box.IP(), Port: 80, Dial: box.Dial},
		"exec": &probe.Exec{Command: []string{"true"}, Start: app.Exec},
	} {
		b.Run(name, func(b *testing.B) {
			if err := poll("a pass", func() bool { return p.Probe(b.Context(), patience).Outcome.Passed() }); err != nil {
				b.Fatal(err)
			}
			for b.Loop() {
				if got := p.Probe(b.Context(), patience); !got.Outcome.Passed() {
					b.Fatal(got.Message)
				}
			}
		})
	}
}
