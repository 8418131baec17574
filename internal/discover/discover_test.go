package discover

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/test/bufconn"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/puppet"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// A fakePort opens some time after the start.
type fakePort struct {
	address string
	after   time.Duration
	serve   func(net.Listener)
}

// A fakeApp is a sandbox and its one container, in virtual time.
type fakeApp struct {
	node.Sandbox
	ports     []fakePort
	exitAfter time.Duration
	execCode  int

	started   atomic.Pointer[time.Time]
	listeners map[uint16]*bufconn.Listener
	killed    chan struct{}
	kill      sync.Once
}

func (*fakeApp) IP() string { return "10.0.0.2" }

func (a *fakeApp) Start(_ context.Context, _ *corev1.Container, output io.Writer) (pod.Instance, error) {
	fmt.Fprintln(output, "starting with hunter2-hunter2")
	a.started.Store(new(time.Now()))
	return a, nil
}

func (a *fakeApp) Listeners(context.Context) ([]netip.AddrPort, error) {
	open := []netip.AddrPort{netip.MustParseAddrPort("127.0.0.11:5353")} // the runtime's own
	for _, p := range a.ports {
		if started := a.started.Load(); started != nil && time.Since(*started) >= p.after {
			open = append(open, netip.MustParseAddrPort(p.address))
		}
	}
	return open, nil
}

func (a *fakeApp) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	return a.listeners[netip.MustParseAddrPort(address).Port()].DialContext(ctx)
}

func (a *fakeApp) Exec(context.Context, []string, io.Writer, io.Writer) (func() (int, error), error) {
	return func() (int, error) { return a.execCode, nil }, nil
}

func (*fakeApp) ExecHook(context.Context, []string, io.Writer, io.Writer) (func() (int, error), error) {
	return nil, errors.ErrUnsupported
}

func (a *fakeApp) Stop() { a.Kill() }
func (a *fakeApp) Kill() { a.kill.Do(func() { close(a.killed) }) }

func (a *fakeApp) Wait() (pod.Exit, error) {
	if a.exitAfter == 0 {
		<-a.killed
		return pod.Exit{Code: 137}, nil
	}
	time.Sleep(a.exitAfter)
	return pod.Exit{Code: 3}, nil
}

// A reply gives the status and body for a path.
type reply func(path string) (int, string)

func ok(body string) reply  { return func(string) (int, string) { return 200, body } }
func code(status int) reply { return func(string) (int, string) { return status, "" } }

// routes serves HTTP. The key * stands for every other path, which otherwise gets 404.
// The body of a redirect is its target.
func routes(replies map[string]reply) func(net.Listener) {
	return func(l net.Listener) {
		_ = http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			status, body := 404, ""
			if answer := replies[r.URL.Path]; answer != nil {
				status, body = answer(r.URL.Path)
			} else if answer := replies["*"]; answer != nil {
				status, body = answer(r.URL.Path)
			}
			w.Header().Set("Location", body)
			w.WriteHeader(status)
			_, _ = io.WriteString(w, body)
		}))
	}
}

func on8080(replies map[string]reply) []fakePort {
	return []fakePort{{"0.0.0.0:8080", 0, routes(replies)}}
}

func serveGRPC(services ...string) func(net.Listener) {
	return func(l net.Listener) {
		server := grpc.NewServer()
		defer server.Stop()
		if services != nil {
			statuses := health.NewServer()
			for _, name := range services {
				statuses.SetServingStatus(name, healthpb.HealthCheckResponse_SERVING)
			}
			healthpb.RegisterHealthServer(server, statuses)
		}
		_ = server.Serve(l)
	}
}

func hangUp(l net.Listener) {
	for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
		conn.Close()
	}
}

// virtualEpoch is where the clock of a synctest bubble starts.
var virtualEpoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func until(d time.Duration, before, after reply) reply {
	return func(path string) (int, string) {
		if time.Since(virtualEpoch) < d {
			return before(path)
		}
		return after(path)
	}
}

func TestChoices(t *testing.T) {
	var fault atomic.Value
	fault.Store(node.FaultNone)
	failsIf := func(kinds ...node.FaultKind) reply {
		return func(string) (int, string) {
			if slices.Contains(kinds, fault.Load().(node.FaultKind)) {
				return 503, ""
			}
			return 200, "up"
		}
	}
	deep := failsIf(node.FaultDown, node.FaultHang)
	redirect := func(to string) reply { return func(string) (int, string) { return 302, to } }
	page := "<html>" + strings.Repeat("shop ", 50)
	const root, connect = "GET / on port 8080", "a connection to port 8080"
	for _, test := range []struct {
		name          string
		app           *fakeApp
		declared      []int32
		healthcheck   []string
		database      bool
		live, ready   string
		startsAfter   time.Duration
		catchAll      bool
		errorContains string
	}{
		{name: "Spring, with a management port", app: &fakeApp{ports: []fakePort{
			{"0.0.0.0:8080", 40 * time.Second, routes(nil)},
			{"[::]:8081", 41 * time.Second, routes(map[string]reply{"/actuator/health": ok("a"), "/actuator/health/liveness": ok("b"), "/actuator/health/readiness": ok("c")})},
		}}, live: "GET /actuator/health/liveness on port 8081", ready: "GET /actuator/health/readiness on port 8081", startsAfter: 41 * time.Second},
		{name: "an aggregate is not for liveness", app: &fakeApp{ports: on8080(map[string]reply{"/actuator/health": ok("up")})},
			live: connect, ready: "GET /actuator/health on port 8080"},
		{name: "a single-page app", app: &fakeApp{ports: on8080(map[string]reply{"*": ok(page)})}, live: root, ready: root, catchAll: true},
		{name: "a single-page app with one real path", app: &fakeApp{ports: on8080(map[string]reply{"*": ok(page), "/health": ok("ok")})},
			live: "GET /health on port 8080", ready: "GET /health on port 8080", catchAll: true},
		{name: "a page with a nonce", app: &fakeApp{ports: on8080(map[string]reply{"*": func(string) (int, string) { return 200, page + rand.Text() }})},
			live: root, ready: root, catchAll: true},
		{name: "a page that quotes the path", app: &fakeApp{ports: on8080(map[string]reply{"*": func(path string) (int, string) { return 200, "hello " + path }})},
			live: root, ready: root, catchAll: true},
		{name: "everything leads to a login page", app: &fakeApp{ports: on8080(map[string]reply{"*": redirect("/login"), "/login": ok(page)})},
			live: root, ready: root, catchAll: true},
		{name: "everything leads to another host", app: &fakeApp{ports: on8080(map[string]reply{"*": redirect("http://login.example/")})},
			live: connect, ready: connect, catchAll: true},
		{name: "everything needs a password", app: &fakeApp{ports: on8080(map[string]reply{"*": code(401)})}, live: connect, ready: connect},
		{name: "a slash is added", app: &fakeApp{ports: on8080(map[string]reply{"/health": redirect("/health/"), "/health/": ok("ok")})},
			live: "GET /health/ on port 8080", ready: "GET /health/ on port 8080"},
		{name: "503 for every path while it warms up", app: &fakeApp{ports: on8080(map[string]reply{
			"*": until(20*time.Second, code(503), code(404)), "/livez": until(20*time.Second, code(503), ok("")), "/readyz": until(30*time.Second, code(503), ok("")),
		})}, live: "GET /livez on port 8080", ready: "GET /readyz on port 8080", startsAfter: 20 * time.Second},
		{name: "a health path that passes before the app is warm", app: &fakeApp{ports: on8080(map[string]reply{"/healthz": ok(""), "/": until(10*time.Second, code(503), ok(page))})},
			live: "GET /healthz on port 8080", ready: root},
		{name: "never ready", app: &fakeApp{ports: on8080(map[string]reply{"/": ok(page), "/ready": code(503)})}, live: root, ready: "GET /ready on port 8080"},
		{name: "accepts before it answers", app: &fakeApp{ports: []fakePort{{"0.0.0.0:8080", 0, routes(map[string]reply{
			"*": until(12*time.Second, func(string) (int, string) { time.Sleep(6 * time.Second); return 404, "" }, code(404)), "/up": ok(""),
		})}}}, live: "GET /up on port 8080", ready: "GET /up on port 8080", startsAfter: 12 * time.Second},
		{name: "a metrics port opens long before the declared one", declared: []int32{8080}, app: &fakeApp{ports: []fakePort{
			{"0.0.0.0:1234", 0, routes(map[string]reply{"*": ok("metrics")})}, {"0.0.0.0:8080", 30 * time.Second, hangUp},
		}}, live: connect, ready: connect, startsAfter: 30 * time.Second},
		{name: "a random port opens first", app: &fakeApp{ports: []fakePort{{"0.0.0.0:41234", 0, hangUp}, {"0.0.0.0:8080", 30 * time.Second, hangUp}}},
			live: connect, ready: connect, startsAfter: 30 * time.Second},
		{name: "only a high port", app: &fakeApp{ports: []fakePort{{"0.0.0.0:40000", 0, hangUp}}}, live: "a connection to port 40000", ready: "a connection to port 40000"},
		{name: "TLS", app: &fakeApp{ports: []fakePort{{"0.0.0.0:8080", 0, func(l net.Listener) { _ = puppet.ServeHTTPS(l) }}}}, live: root, ready: root, catchAll: true},
		{name: "gRPC", app: &fakeApp{ports: []fakePort{{"0.0.0.0:9000", 0, serveGRPC("readiness")}}},
			live: "gRPC health on port 9000", ready: `gRPC health of "readiness" on port 9000`},
		{name: "gRPC without health", app: &fakeApp{ports: []fakePort{{"0.0.0.0:8080", 0, serveGRPC()}}}, live: connect, ready: connect},
		{name: "a declared URL", healthcheck: []string{"CMD-SHELL", "curl -f http://localhost:8080/state?full=0 || exit 1"},
			app:  &fakeApp{ports: on8080(map[string]reply{"/state": ok(""), "/health": ok("")}), execCode: 127},
			live: "GET /state?full=0 on port 8080", ready: "GET /state?full=0 on port 8080"},
		{name: "a declared readiness path", healthcheck: []string{"CMD", "wget", "-qO-", "http://127.0.0.1:8080/readyz"},
			app: &fakeApp{ports: on8080(map[string]reply{"/readyz": ok(""), "/": ok("")})}, live: root, ready: "GET /readyz on port 8080"},
		{name: "a worker", healthcheck: []string{"CMD", "check"}, app: &fakeApp{}, live: "the command of the image", ready: "the command of the image"},
		{name: "a declared command that fails", healthcheck: []string{"CMD", "check"}, app: &fakeApp{ports: []fakePort{{"0.0.0.0:8080", 0, hangUp}}, execCode: 1},
			live: connect, ready: connect},
		{name: "/livez asks the database", database: true, app: &fakeApp{ports: on8080(map[string]reply{"/livez": deep, "/healthz": failsIf(node.FaultHang), "/ping": ok("")})},
			live: "GET /ping on port 8080", ready: "GET /healthz on port 8080"},
		{name: "every path asks the database", database: true, app: &fakeApp{ports: on8080(map[string]reply{"/health": deep, "/": deep})},
			live: connect, ready: "GET /health on port 8080"},
		{name: "loopback only", app: &fakeApp{ports: []fakePort{{"127.0.0.1:3000", 0, hangUp}}}, errorContains: "port 3000 only at a local address"},
		{name: "no port", app: &fakeApp{}, errorContains: "opened no port in 60 s. The output ends with: starting"},
		{name: "it exits", app: &fakeApp{exitAfter: time.Second}, errorContains: "exited with code 3"},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				options := Options{DeclaredPorts: test.declared, Healthcheck: Healthcheck{Source: "the image", Test: test.healthcheck}}
				if test.database {
					options.Dependencies, options.SetFault = []string{"db"}, func(kind node.FaultKind) error { fault.Store(kind); return nil }
				}
				f, err := test.app.run(t, options)
				if test.errorContains != "" {
					if err == nil || !strings.Contains(err.Error(), test.errorContains) || strings.Contains(err.Error(), "hunter2") {
						t.Fatalf("got the error %v, want %q and no secret", err, test.errorContains)
					}
					return
				} else if err != nil {
					t.Fatal(err)
				}
				if live, ready := f.Liveness().String(), f.Readiness().String(); live != test.live || ready != test.ready {
					t.Errorf("liveness is %s and readiness is %s; want %s and %s", live, ready, test.live, test.ready)
				}
				if after := f.Liveness().PassedAfter; after < test.startsAfter || after > test.startsAfter+4*time.Second {
					t.Errorf("liveness first passed after %v, want %v", after, test.startsAfter)
				}
				if len(f.Ports) > 0 && f.Ports[0].CatchAll != test.catchAll {
					t.Errorf("CatchAll is %t", f.Ports[0].CatchAll)
				}
			})
		})
	}
}

func (a *fakeApp) run(t *testing.T, options Options) (*Findings, error) {
	a.killed, a.listeners = make(chan struct{}), map[uint16]*bufconn.Listener{}
	defer time.Sleep(time.Minute) // for handlers that are still asleep
	for _, p := range a.ports {
		l := bufconn.Listen(1 << 16)
		defer l.Close()
		a.listeners[netip.MustParseAddrPort(p.address).Port()] = l
		go p.serve(l)
	}
	set := manifest.Parse("pod.yaml", []byte(`{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: app, image: app}]}}`))
	spec := &podspec.Spec{Pod: set.Workloads[0].Pod, Workload: set.Workloads[0], Set: set, Overrides: []manifest.Variable{{Name: "PASSWORD", Value: "hunter2-hunter2"}}}
	options.Container, options.StartLimit, options.Progress = "app", time.Minute, func(string) {}
	return Run(t.Context(), a, spec, options)
}

func TestOnlyAPlainRequestBecomesAnHTTPCheck(t *testing.T) {
	for script, want := range map[string]string{
		"curl -fsS http://localhost/health":                           "80 /health",
		`/usr/bin/wget -q --spider "https://[::1]:8443" || exit 1`:    "8443 /",
		"curl -f http://0.0.0.0:3000/up >/dev/null 2>&1 || false":     "3000 /up",
		"curl -s http://localhost/health | grep -q UP":                "",
		"curl -f http://localhost/a && curl -f http://localhost:81/b": "",
		"curl -f http://localhost:${PORT}/health":                     "",
		"curl -f http://db:8080/health":                               "",
		"curl -f http://localhost:99999/health":                       "",
		"check --url http://localhost/health":                         "",
	} {
		got := ""
		if port, u := (Healthcheck{Test: []string{"CMD-SHELL", script}}).url(); u != nil {
			got = fmt.Sprint(port, " ", u.RequestURI())
		}
		if got != want {
			t.Errorf("%s gives %q, want %q", script, got, want)
		}
	}
}

func TestLiteralSurvivesTheKubeletsExpansion(t *testing.T) {
	for _, s := range []string{"kill -0 $$", "$(HOME)", "$$(HOME)", "$$$(HOME)", "$HOME $", "$$$"} {
		if got := manifest.Expand(Literal(s), func(string) (string, bool) { return "expanded", true }); got != s {
			t.Errorf("%q becomes %q", s, got)
		}
	}
}
