//go:build unix

package drill_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

const never = 1000 * time.Hour

// An app is how a fake container behaves. Its probes are commands of one word:
// "missing" cannot start, "file" passes while the app is frozen, and any other
// is answered by the app.
type app struct {
	startAfter time.Duration
	// slowStart, if set, is the one start, counted from 1, that takes startAfter.
	slowStart int
	// passes, if set, decides each attempt in place of startAfter.
	passes func(word string, age time.Duration) bool
	takes  time.Duration // to answer
	// heartbeat is how long "file" passes after a freeze; 0 means for ever.
	heartbeat time.Duration
	exitAfter time.Duration // 0 means that it keeps running
	exitCode  int
	says      string
	drain     time.Duration // from the stop signal to its exit
	// hookTakes, if set, is how long each hook runs before it exits with hookCode.
	hookTakes time.Duration
	hookCode  int
	// holds is true if the time to answer is spent by a child that has the output.
	holds bool
	// holders are the children that its hooks wait for.
	holders []string
	// processes are what runs in it; nil is one that handles SIGTERM.
	processes []proc.Process
}

// A world is every sandbox of one run.
type world struct {
	apps     map[string]app
	traits   node.Traits
	diagnose bool

	mu        sync.Mutex
	instances []*instance
	open      int
	starts    map[string]int
}

func (w *world) Open(context.Context) (node.Sandbox, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open++
	return w, nil
}

func (w *world) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open--
	return nil
}

func (w *world) IP() string             { return "10.0.0.1" }
func (w *world) Traits() node.Traits    { return w.traits }
func (w *world) Strays(string) []string { return nil }

func (w *world) HookHolders(name string) []string { return w.apps[name].holders }

func (w *world) Dial(context.Context, string, string) (net.Conn, error) {
	return nil, syscall.ECONNREFUSED
}

func (w *world) Listeners(context.Context) ([]netip.AddrPort, error) {
	return nil, errors.ErrUnsupported
}

func (w *world) latest(name string) (found *instance) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, i := range w.instances {
		if i.name == name {
			found = i
		}
	}
	return found
}

func (w *world) Processes(_ context.Context, name string) ([]proc.Process, error) {
	if listed := w.apps[name].processes; listed != nil {
		return listed, nil
	}
	return []proc.Process{{PID: 1, Name: "app", Handled: 1 << (syscall.SIGTERM - 1)}}, nil
}

func (w *world) Freeze(_ context.Context, name string) error {
	w.latest(name).frozen.Store(new(time.Now()))
	return nil
}

func (w *world) Thaw(_ context.Context, name string) error {
	w.latest(name).frozen.Store(nil)
	return nil
}

func (w *world) Start(_ context.Context, c *corev1.Container, output io.Writer) (pod.Instance, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := &instance{app: w.apps[c.Name], name: c.Name, born: time.Now(), exit: make(chan int, 1)}
	if w.starts[c.Name]++; i.slowStart != 0 && i.slowStart != w.starts[c.Name] {
		i.startAfter = 0
	}
	fmt.Fprintln(output, i.says)
	if i.exitAfter > 0 {
		i.endAfter(i.exitAfter, i.exitCode)
	}
	w.instances = append(w.instances, i)
	return i, nil
}

type instance struct {
	app
	name   string
	born   time.Time
	frozen atomic.Pointer[time.Time]
	exit   chan int
	ended  atomic.Bool
}

func (i *instance) endAfter(d time.Duration, code int) {
	time.AfterFunc(d, func() {
		if !i.ended.Swap(true) {
			i.exit <- code
		}
	})
}

func (i *instance) Stop()                   { i.endAfter(i.drain, i.exitCode) }
func (i *instance) Kill()                   { i.endAfter(0, 137) }
func (i *instance) Wait() (pod.Exit, error) { return pod.Exit{Code: <-i.exit}, nil }

func (i *instance) StopSignal() syscall.Signal { return syscall.SIGTERM }

func (i *instance) ExecHook(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
	if i.hookTakes == 0 {
		return i.Exec(ctx, argv, stdout, stderr)
	}
	return func() (int, error) {
		select {
		case <-ctx.Done():
			return 137, nil
		case <-time.After(i.hookTakes):
			return i.hookCode, nil
		}
	}, nil
}

func (i *instance) Exec(ctx context.Context, argv []string, _, _ io.Writer) (func() (int, error), error) {
	if argv[0] == "missing" || i.ended.Load() {
		return nil, errors.New("cannot start")
	}
	age, takes := time.Since(i.born), max(i.takes, time.Millisecond)
	passes := age >= i.startAfter
	if i.passes != nil {
		passes = i.passes(argv[0], age)
	}
	if since := i.frozen.Load(); since != nil && argv[0] != "file" {
		takes = never
	} else if since != nil && i.heartbeat > 0 {
		passes = time.Since(*since) < i.heartbeat
	}
	return func() (int, error) {
		if takes > 0 { // in a bubble, a timer that is due at once can crash the race detector
			select {
			case <-ctx.Done():
				if i.holds && i.frozen.Load() == nil {
					return 0, probe.ErrOutputHeld
				}
				return 137, nil
			case <-time.After(takes):
			}
		}
		if passes {
			return 0, nil
		}
		return 1, nil
	}, nil
}

// podOf reads a pod spec in which LIVE, READY and UP stand for handlers.
func podOf(t *testing.T, spec string) *podspec.Spec {
	t.Helper()
	spec = strings.NewReplacer("LIVE", "exec: {command: [live]}", "READY", "exec: {command: [ready]}", "UP", "exec: {command: [up]}").Replace(spec)
	set := manifest.Parse("pod.yaml", []byte("apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n"+spec))
	if len(set.Errors) > 0 || len(set.Workloads[0].Problems) > 0 {
		t.Fatal(set.Errors, set.Workloads[0].Problems)
	}
	return &podspec.Spec{Pod: set.Workloads[0].Pod.DeepCopy(), Workload: set.Workloads[0], Set: set}
}

// one is a pod of one container, with these fields.
func one(fields string) string { return "  containers: [{name: app, image: x, " + fields + "}]\n" }

var inImage = node.Traits{Image: true, OwnCommand: true}

// rehearse runs the drills, or all of them, and checks that nothing is left.
func rehearse(ctx context.Context, t *testing.T, spec *podspec.Spec, w *world, names ...drill.Name) []*drill.Result {
	t.Helper()
	if len(names) == 0 {
		names = drill.Names()
	}
	w.starts = map[string]int{}
	results, err := drill.Run(ctx, spec, drill.Options{
		Drills: names, Starts: 3, HangFor: 10 * time.Second, ShutdownLimit: 2 * time.Minute, Open: w.Open, Diagnose: w.diagnose,
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, i := range w.instances {
		if !i.ended.Load() || i.frozen.Load() != nil {
			t.Errorf("container %s was left running or frozen", i.name)
		}
	}
	if w.open != 0 {
		t.Errorf("%d sandboxes were left open", w.open)
	}
	return results
}

// outcomes writes "pass fail blocked …".
func outcomes(results []*drill.Result) string {
	var words []string
	for _, r := range results {
		if words = append(words, string(r.Outcome)); r.Blocked {
			words[len(words)-1] = "blocked"
		}
	}
	return strings.Join(words, " ")
}

// story holds all that the results say.
func story(results []*drill.Result) string {
	var b strings.Builder
	for _, r := range results {
		fmt.Fprintln(&b, r.Drill, r.Container, r.Message, "|", r.Measured, "|", r.Computed, r.Hints, r.Output)
		if r.Suggestion != nil {
			fmt.Fprintln(&b, r.Suggestion.Summary, "|", r.Suggestion.Evidence)
		}
	}
	return b.String()
}
