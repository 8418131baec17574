package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/manifest"
)

const (
	s = time.Second
	// never is longer than any test.
	never = 1000 * time.Hour
	// port is where apps serve.
	port = 8080
)

// An app is how a container behaves in virtual time. The zero value runs for
// ever, serves nothing, and exits with 0 as soon as it is told to.
type app struct {
	// lifetime and codes make it exit by itself. Instances take the codes in turn, and repeat the last.
	lifetime time.Duration
	codes    []int
	// linger is how long it takes to obey the stop signal.
	linger time.Duration
	// serve runs a real server on an in-memory listener.
	serve func(*process, net.Listener)
	// healthy is what the command "check" reports.
	healthy func(*process) bool
	// hangs makes "check" hang where it would fail.
	hangs    bool
	startErr error
}

// A process is one instance of an app.
type process struct {
	app
	name      string
	rig       *rig
	began     time.Time
	stopped   context.Context
	stop      context.CancelFunc
	alive     context.Context
	die       context.CancelFunc
	exitOnce  sync.Once
	code      int
	listening *bufconn.Listener
}

func (p *process) age() time.Duration { return time.Since(p.began) }

func (p *process) exitAfter(d time.Duration, code int) {
	if p.lasts(p.alive, d) {
		p.exitOnce.Do(func() { p.code = code; p.die() })
	}
}

// lasts reports whether the process and ctx outlast d. It makes no timer for 0:
// in a bubble, a timer that is due at once runs beside the others on the same
// state of the race detector, which can crash it.
func (p *process) lasts(ctx context.Context, d time.Duration) bool {
	if d == 0 {
		return true
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
	case <-p.alive.Done():
	}
	return false
}

func (p *process) Stop() {
	p.stop()
	go p.exitAfter(p.linger, 0)
}

func (p *process) Kill() { p.exitAfter(0, 137) }

func (p *process) Wait() (Exit, error) {
	select {
	case <-p.alive.Done():
	case <-p.rig.lost:
		p.Kill()
		return Exit{}, ErrRuntimeLost
	}
	return Exit{Code: p.code}, nil
}

// Exec knows "true", "false", "check" and "sleep SECONDS".
func (p *process) Exec(ctx context.Context, argv []string, _, _ io.Writer) (func() (int, error), error) {
	passed, takes := true, 0
	switch argv[0] {
	case "true":
	case "false":
		passed = false
	case "check":
		if passed = p.healthy(p); !passed && p.hangs {
			takes = int(never / s)
		}
	case "sleep":
		takes, _ = strconv.Atoi(argv[1])
	default:
		return nil, errors.New("no such program")
	}
	return func() (int, error) {
		if !p.lasts(ctx, time.Duration(takes)*s) {
			return 137, nil
		}
		if passed {
			return 0, nil
		}
		return 1, nil
	}, nil
}

func (p *process) ExecHook(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
	p.rig.note(Event{Time: time.Now(), Container: p.name, Reason: hookRan, Message: strings.Join(argv, " ")})
	return p.Exec(ctx, argv, stdout, stderr)
}

// hookRan is the rig's own reason, to put hooks in the record.
const hookRan Reason = "Hook"

// A rig is a Runtime for apps, and the record of a pod's run on it.
type rig struct {
	*Runner
	t       *testing.T
	apps    map[string]app
	began   time.Time
	lost    chan struct{}
	delete  context.CancelFunc
	done    chan error
	startup time.Duration // how long a start takes

	mu      sync.Mutex
	events  []Event
	serving *process
	starts  map[string]int
}

func (*rig) IP() string { return "192.0.2.7" }

func (r *rig) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	r.mu.Lock()
	p := r.serving
	r.mu.Unlock()
	if to, _ := netip.ParseAddrPort(address); p == nil || p.alive.Err() != nil || to.Port() != port {
		return nil, syscall.ECONNREFUSED
	}
	return p.listening.DialContext(ctx)
}

func (r *rig) Start(_ context.Context, c *corev1.Container, _ io.Writer) (Instance, error) {
	time.Sleep(r.startup)
	p := &process{app: r.apps[c.Name], name: c.Name, rig: r, began: time.Now()}
	if p.startErr != nil {
		return nil, p.startErr
	}
	p.stopped, p.stop = context.WithCancel(context.Background())
	p.alive, p.die = context.WithCancel(context.Background())
	r.t.Cleanup(p.Kill) // an observed app is nobody's to stop
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(p.codes) > 0 {
		go p.exitAfter(p.lifetime, p.codes[min(r.starts[c.Name], len(p.codes)-1)])
	}
	r.starts[c.Name]++
	if p.serve != nil {
		r.serving, p.listening = p, bufconn.Listen(64<<10)
		context.AfterFunc(p.alive, func() { _ = p.listening.Close() })
		go p.serve(p, p.listening)
	}
	return p, nil
}

func (r *rig) note(e Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

// newRig reads a pod spec in YAML. Call it in a bubble, and then run.
func newRig(t *testing.T, spec string, apps map[string]app) *rig {
	t.Helper()
	set := manifest.Parse("pod.yaml", []byte("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {"+spec+"}}"))
	if len(set.Errors) > 0 {
		t.Fatal(set.Errors)
	}
	if w := set.Workloads[0]; len(w.Problems) > 0 {
		t.Fatal(w.Problems)
	}
	r := &rig{t: t, apps: apps, lost: make(chan struct{}), done: make(chan error, 1), starts: map[string]int{}}
	r.Runner = &Runner{Pod: set.Workloads[0].Pod, Runtime: r, OnEvent: r.note}
	r.Pod.UID = "uid"
	// Off the whole second, so that no start ties with a tick.
	r.startup = time.Millisecond
	return r
}

func (r *rig) run() *rig {
	ctx, cancel := context.WithCancel(context.Background())
	r.began, r.delete = time.Now(), cancel
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		r.done <- r.Run(ctx)
	}()
	r.t.Cleanup(func() {
		r.Kill()
		<-ended
	})
	return r
}

// at lets time pass until d after the pod's start.
func (r *rig) at(d time.Duration) corev1.PodStatus {
	time.Sleep(d - time.Since(r.began))
	synctest.Wait()
	return r.Status()
}

func (r *rig) with(reasons ...Reason) []Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.events), func(e Event) bool { return !slices.Contains(reasons, e.Reason) })
}

// expect compares the events of those reasons, as "SECOND CONTAINER REASON".
// Containers that are stopped together have no order, so each second is sorted
// by container.
func (r *rig) expect(want string, reasons ...Reason) {
	r.t.Helper()
	events := r.with(reasons...)
	second := func(e Event) int { return int(e.Time.Sub(r.began).Round(s) / s) }
	slices.SortStableFunc(events, func(a, b Event) int {
		return cmp.Or(second(a)-second(b), strings.Compare(a.Container, b.Container))
	})
	var got []string
	for _, e := range events {
		got = append(got, strings.Join(strings.Fields(fmt.Sprint(second(e), " ", e.Container, " ", e.Reason)), " "))
	}
	if got := strings.Join(got, ", "); got != want {
		r.t.Errorf("\ngot  %s\nwant %s", got, want)
	}
}

func (r *rig) expectMessage(reason Reason, want string) {
	r.t.Helper()
	if events := r.with(reason); len(events) == 0 || events[0].Message != want {
		r.t.Errorf("%s events: %+v\nwant the first to say %q", reason, events, want)
	}
}

func (r *rig) expectPhase(want corev1.PodPhase) {
	r.t.Helper()
	if got := r.Status().Phase; got != want {
		r.t.Errorf("phase %s, want %s", got, want)
	}
}

// virtual runs a subtest in virtual time.
func virtual(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}
