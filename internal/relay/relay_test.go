package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/sonde/sonde/internal/puppet"
	"github.com/sonde/sonde/probe"
)

const (
	loopback = "127.0.0.1"
	livez    = "/app-health/web/livez"
	readyz   = "/app-health/web/readyz"
	prestopz = "/app-lifecycle/web/prestopz"
	// patience is a timeout, in seconds, that no test should reach.
	patience = 60
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type running struct {
	*Relay
	t        *testing.T
	port     int
	attempts chan Attempt
	stop     context.CancelFunc
	ended    chan struct{}
}

func startRelay(t *testing.T, config Config, o Options) *running {
	t.Helper()
	l, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		t.Fatal(err)
	}
	r := &running{t: t, port: int(netip.MustParseAddrPort(l.Addr().String()).Port()), attempts: make(chan Attempt, 1000), ended: make(chan struct{})}
	if o.PodIP == "" {
		o.PodIP = loopback
	}
	o.Port, o.OnAttempt = r.port, func(a Attempt) { r.attempts <- a }
	// Encode and parse the configuration, so that every test also covers the stored format.
	if config, err = ParseConfig(config.String()); err == nil {
		r.Relay, err = New(config, o)
	}
	if err != nil {
		t.Fatal(err)
	}
	var ctx context.Context
	ctx, r.stop = context.WithCancel(t.Context())
	go func() {
		defer close(r.ended)
		if err := r.Serve(ctx, l); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() { <-r.ended })
	return r
}

// open sends text, and returns the connection for the reply.
func (r *running) open(text string) net.Conn {
	r.t.Helper()
	conn, err := net.Dial("tcp", net.JoinHostPort(loopback, fmt.Sprint(r.port)))
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience * time.Second))
	_, _ = io.WriteString(conn, text) // the relay may hang up first
	return conn
}

func (r *running) call(path string, headers ...string) net.Conn {
	return r.open("GET " + path + " HTTP/1.1\r\nHost: pod\r\n" + strings.Join(append(headers, "\r\n"), "\r\n"))
}

func reply(conn net.Conn) string {
	text, _ := io.ReadAll(conn)
	return string(text)
}

// want calls path, and checks the status and that the reply holds each text.
func (r *running) want(path string, status int, texts ...string) string {
	r.t.Helper()
	got := reply(r.call(path))
	for _, text := range append(texts, fmt.Sprintf("HTTP/1.1 %d ", status)) {
		if !strings.Contains(got, text) {
			r.t.Errorf("%s: no %q in\n%s", path, text, got)
		}
	}
	return got
}

func closedPort(t *testing.T) int {
	port, err := puppet.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	return port
}

func get(port int, path string, headers ...Header) Entry {
	return httpPair(probe.Plain, port, path, headers...).entry
}

// A gate is an app that answers only after release is called.
type gate struct {
	port               int
	entered, abandoned chan struct{}
	release            func()
}

func startGate(t *testing.T) *gate {
	open := make(chan struct{})
	g := &gate{entered: make(chan struct{}, 1000), abandoned: make(chan struct{}, 1000), release: sync.OnceFunc(func() { close(open) })}
	g.port = startApp(t, probe.Plain, func(_ http.ResponseWriter, r *http.Request) {
		g.entered <- struct{}{}
		select {
		case <-open:
		case <-r.Context().Done():
			g.abandoned <- struct{}{}
		}
	})
	return g
}

func TestOnlyItsOwnPathsAreServed(t *testing.T) {
	r := startRelay(t, Config{"/app-health/web/startupz": get(puppet.Start(t, puppet.ServeHTTP), "/")}, Options{})
	for path, status := range map[string]int{
		"/app-health/web/startupz": 200, "/app-health/web/startupz?port=1": 200, "/livez": 200, "/healthz/ready": 200,
		livez: 400, prestopz: 400, "/app-health/web/startupz/": 400, "/app-health/x/../web/startupz": 400,
		"/": 404, "//livez": 404, "/quitquitquit": 404, "/drain": 404, "/debug/pprof/": 404,
	} {
		r.want(path, status)
	}
}

func TestNoRoutesNeedNoAddress(t *testing.T) {
	r, err := New(nil, Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{LivePath, ReadyPath} {
		w := httptest.NewRecorder()
		if r.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil)); w.Code != http.StatusOK {
			t.Errorf("%s: %d", path, w.Code)
		}
	}
}

func TestOnlyThePodIsDialled(t *testing.T) {
	for podIP, want := range map[string]string{"127.0.0.9": "127.0.0.9:81", "::1": "[::1]:81"} {
		for _, entry := range []Entry{
			{HTTPGet: &HTTPGet{Port: 81, Host: "localhost", Path: "http://localhost:82/"}},
			{TCPSocket: &TCPSocket{Port: 81, Host: "localhost"}},
			{GRPC: &GRPC{Port: 81}},
		} {
			dialled := make(chan string, 100)
			r := startRelay(t, Config{livez: entry}, Options{PodIP: podIP, Dial: func(_ context.Context, _, address string) (net.Conn, error) {
				dialled <- address
				return nil, syscall.ECONNREFUSED
			}})
			conn := r.call("http://localhost:83"+livez+"?host=localhost&port=84", "X-Forwarded-Host: localhost:85")
			if got := <-dialled; got != want {
				t.Errorf("%s dialled %s, want %s", Config{livez: entry}, got, want)
			}
			_ = conn.Close()
		}
	}
}

func TestHostHasTheAppsPort(t *testing.T) {
	seen := make(chan string, 1)
	port := startApp(t, probe.Plain, func(_ http.ResponseWriter, r *http.Request) { seen <- r.Host })
	r := startRelay(t, Config{livez: get(port, "/")}, Options{})
	for sent, want := range map[string]string{
		fmt.Sprint("pod:", r.port): fmt.Sprint("pod:", port), fmt.Sprint("[::1]:", r.port): fmt.Sprint("[::1]:", port), "pod:1": "pod:1", "pod": "pod",
	} {
		reply(r.open("GET " + livez + " HTTP/1.1\r\nHost: " + sent + "\r\n\r\n"))
		if got := <-seen; got != want {
			t.Errorf("Host %q became %q, want %q", sent, got, want)
		}
	}
}

func TestRepliesHaveTheReasonButNotTheBody(t *testing.T) {
	app := startApp(t, probe.Plain, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "http://localhost:1/private")
		w.WriteHeader(map[string]int{"/ok": 200, "/away": 302, "/bad": 503}[r.URL.Path])
		fmt.Fprint(w, "private")
	})
	for _, tt := range []struct {
		entry  Entry
		status int
		detail string
	}{
		{get(app, "/ok"), 200, ""},
		{get(app, "/away"), 302, "the app answered 302, which was not followed"},
		{get(app, "/bad"), 503, "HTTP probe failed with statuscode: 503"},
		{get(closedPort(t), "/"), 500, "connection refused"},
		{tcpPair(closedPort(t)).entry, 500, "connection refused"},
		{grpcPair(true, puppet.Start(t, puppet.ServeGRPCTLS), "not-serving").entry, 500, `service unhealthy (responded with "NOT_SERVING")`},
	} {
		r := startRelay(t, Config{readyz: tt.entry, prestopz: tt.entry}, Options{})
		replies := r.want(readyz, tt.status, tt.detail)
		logged := (<-r.attempts).Detail
		replies += reply(r.call(prestopz)) + reply(r.call(ReadyPath+"?verbose")) + (<-r.attempts).Detail
		if !strings.Contains(logged, tt.detail) || strings.Contains(replies+logged, "private") {
			t.Errorf("logged %q, and replied\n%s", logged, replies)
		}
	}
}

func TestHeaderValuesAreHidden(t *testing.T) {
	// The error for a redirect that fails quotes its URL.
	app := startApp(t, probe.Plain, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "/login?token="+strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), http.StatusFound)
	})
	r := startRelay(t, Config{livez: get(app, "/", Header{"Authorization", "Bearer hunter2"})}, Options{})
	output := reply(r.call(livez, "Authorization: Bearer hunter2")) + (<-r.attempts).Detail
	if strings.Count(output, "token=[hidden]") != 2 || strings.Contains(output, "hunter2") {
		t.Errorf("got %s", output)
	}
}

func TestOneCallIsOneAttemptOnANewConnection(t *testing.T) {
	var dials, closes atomic.Int32
	port := puppet.Start(t, puppet.ServeHTTP)
	r := startRelay(t, Config{livez: get(port, "/short"), readyz: get(port, "/endless")}, Options{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		conn, err := probe.DialFunc(nil).DialContext(ctx, network, address)
		return closing{conn, sync.OnceFunc(func() { closes.Add(1) })}, err
	}})
	for range 5 {
		r.want(livez, 200, "unexpected EOF")
		r.want(readyz, 200)
	}
	if dials.Load() != 10 || closes.Load() != 10 {
		t.Errorf("10 calls made %d connections, and closed %d", dials.Load(), closes.Load())
	}
}

type closing struct {
	net.Conn
	closed func()
}

func (c closing) Close() error {
	c.closed()
	return c.Conn.Close()
}

func TestStoredTimeoutEndsAnAttempt(t *testing.T) {
	t.Parallel()
	entry := get(startGate(t).port, "/")
	entry.TimeoutSeconds = 1
	startRelay(t, Config{livez: entry}, Options{}).want(livez, 500, "Client.Timeout exceeded while awaiting headers")
}

func TestGRPCWithoutATimeoutPasses(t *testing.T) {
	startRelay(t, Config{livez: {GRPC: &GRPC{Port: int32(puppet.Start(t, puppet.ServeGRPC))}}}, Options{}).want(livez, 200)
}

func TestHangingUpCancelsTheAttempt(t *testing.T) {
	g := startGate(t)
	r := startRelay(t, Config{livez: get(g.port, "/"), readyz: get(g.port, "/"), prestopz: get(g.port, "/")}, Options{})
	for _, call := range []func() net.Conn{
		func() net.Conn { return r.call(livez) },
		func() net.Conn { return r.call(prestopz) },
		func() net.Conn {
			return r.open("POST " + livez + " HTTP/1.1\r\nHost: pod\r\nContent-Length: 1\r\n\r\nx")
		},
	} {
		conn := call()
		<-g.entered
		_ = conn.Close()
		<-g.abandoned
	}
}

func TestTheKubeletsTimeoutCountsAsAFailure(t *testing.T) {
	t.Parallel()
	for detail, entry := range map[string]Entry{
		"gave up with no answer from port": get(startGate(t).port, "/"),
		"gave up with no TLS session":      grpcPair(true, puppet.Start(t, puppet.ServeGRPC), "").entry,
		"connection refused":               grpcPair(false, closedPort(t), "").entry,
	} {
		r := startRelay(t, Config{livez: entry}, Options{})
		(&probe.HTTP{Host: loopback, Port: r.port, Path: livez}).Probe(t.Context(), 2*time.Second)
		if got := <-r.attempts; got.Outcome != probe.Failure || !strings.Contains(got.Detail, detail) {
			t.Errorf("got %+v, want a failure with %q", got, detail)
		}
	}
	rt := &route{Entry: get(80, "/"), timeout: 2 * time.Second}
	if got := rt.callerHungUp(probe.Result{Elapsed: time.Second}); got.Outcome != probe.Error {
		t.Errorf("a hang-up long before the timeout is %v", got.Outcome)
	}
}

func TestLocalErrorIsAnErrorToTheKubelet(t *testing.T) {
	r := startRelay(t, Config{livez: tcpPair(81).entry}, Options{Dial: func(context.Context, string, string) (net.Conn, error) { return nil, syscall.EMFILE }})
	if got := (&probe.HTTP{Host: loopback, Port: r.port, Path: livez}).Probe(t.Context(), patience*time.Second); got.Outcome != probe.Error {
		t.Errorf("got %+v", got)
	}
	r.want(livez, 503, probe.ErrLocal.Error())
}

func TestAttemptsAreBoundedForEachRoute(t *testing.T) {
	g := startGate(t)
	r := startRelay(t, Config{livez: get(g.port, "/"), readyz: tcpPair(g.port).entry}, Options{})
	var conns []net.Conn
	for range maxAttempts {
		conns = append(conns, r.call(livez))
		<-g.entered
	}
	if got := (&probe.HTTP{Host: loopback, Port: r.port, Path: livez}).Probe(t.Context(), patience*time.Second); got.Outcome != probe.Error || len(g.entered) > 0 {
		t.Errorf("past the bound: %+v, and %d more attempts", got, len(g.entered))
	}
	r.want(readyz, 200)
	r.want(LivePath, 200)
	g.release()
	for _, conn := range conns {
		reply(conn)
	}
	r.want(livez, 200)
}

func TestCallersAreBounded(t *testing.T) {
	t.Parallel()
	g := startGate(t)
	r := startRelay(t, Config{livez: get(g.port, "/")}, Options{})
	inFlight := r.call(livez)
	<-g.entered
	if got := reply(r.call(LivePath, "X-Long: "+strings.Repeat("x", 2*maxHeaderBytes))); !strings.HasPrefix(got, "HTTP/1.1 431") {
		t.Errorf("long header: %q", got)
	}

	var silent []net.Conn
	for range maxPending + 1 {
		silent = append(silent, r.open(""))
	}
	r.want(LivePath, 200)
	// If the connection were still open, this request would be answered.
	_, _ = io.WriteString(silent[0], "GET /livez HTTP/1.1\r\nHost: pod\r\n\r\n")
	if got := reply(silent[0]); got != "" {
		t.Errorf("the oldest silent caller was kept: %q", got)
	}
	for _, conn := range []net.Conn{r.open("GET /livez HTTP/1.1\r\nHo"), r.open("POST /livez HTTP/1.1\r\nHost: pod\r\nContent-Length: 9\r\n\r\nx")} {
		if text, err := io.ReadAll(conn); err != nil || strings.Contains(string(text), " 200 ") {
			t.Errorf("a slow caller got %q, %v", text, err)
		}
	}
	// An attempt may outlast the time that a caller has to send its request.
	g.release()
	if got := reply(inFlight); !strings.HasPrefix(got, "HTTP/1.1 200") {
		t.Errorf("the attempt in flight: %q", got)
	}
}

func TestRoutesThatHangShareOneLimit(t *testing.T) {
	g := startGate(t)
	r := startRelay(t, Config{livez: get(g.port, "/"), prestopz: get(g.port, "/"), readyz: tcpPair(g.port).entry}, Options{})
	for path, calls := range map[string]int{livez: maxAttempts, prestopz: reservedAttempts} {
		for range calls {
			r.call(path)
			<-g.entered
		}
	}
	if got := reply(r.call(prestopz)); got != "" || len(g.entered) > 0 {
		t.Errorf("past the shared limit: %q, and %d more attempts", got, len(g.entered))
	}
	r.want(readyz, 200)
	g.release()
}

func TestTheQueueIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, began := newAttemptLimiter(newSharedLimits()), time.Now()
		var admitted, waited, refusedAtOnce atomic.Int32
		var calls sync.WaitGroup
		for range maxAttempts + maxQueued + 10 {
			calls.Go(func() {
				switch _, err := limiter.acquire(); {
				case err == nil:
					admitted.Add(1)
				case time.Since(began) > 0:
					waited.Add(1)
				default:
					refusedAtOnce.Add(1)
				}
			})
		}
		calls.Wait()
		if admitted.Load() != maxAttempts || waited.Load() != maxQueued || refusedAtOnce.Load() != 10 {
			t.Errorf("%d admitted, %d waited, %d refused at once", admitted.Load(), waited.Load(), refusedAtOnce.Load())
		}
		first, second := limiter.shouldReport(), limiter.shouldReport()
		if time.Sleep(time.Second); !first || second || !limiter.shouldReport() {
			t.Error("refusals are not reported once a second")
		}
	})
}

func TestFewLargeRequestsAreHeldAtOnce(t *testing.T) {
	g := startGate(t)
	stored := Header{"X-Stored", strings.Repeat("s", 2*smallRequestBytes)}
	r := startRelay(t, Config{livez: get(g.port, "/"), readyz: get(puppet.Start(t, puppet.ServeHTTP), "/", stored)}, Options{})
	large := "X-Large: " + strings.Repeat("x", 30_000)
	var held []net.Conn
	for range maxLargeRequests {
		held = append(held, r.call(livez, large))
		<-g.entered
	}
	for name, header := range map[string]string{"large": large, "many-lined": strings.Repeat("A: b\r\n", maxHeaderLines) + "A: b"} {
		if got := reply(r.call(LivePath, header)); got != "" {
			t.Errorf("a %s request got %q", name, got)
		}
	}
	if got := reply(r.call(readyz, stored.Name+": "+stored.Value)); !strings.HasPrefix(got, "HTTP/1.1 200") {
		t.Errorf("a probe with its own long header got %q", got)
	}
	g.release()
	for _, conn := range held {
		reply(conn)
	}
	// A place is given back just after its connection is closed.
	for deadline := time.Now().Add(patience * time.Second); !strings.HasPrefix(reply(r.call(LivePath, large)), "HTTP/1.1 200"); {
		if time.Now().After(deadline) {
			t.Fatal("large requests are still refused")
		}
	}
}

func TestReadinessIsAllOfTheReadinessRoutes(t *testing.T) {
	var healthy atomic.Bool
	port := startApp(t, probe.Plain, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Token") != "t" || (r.URL.Path == "/fickle" && !healthy.Load()) {
			w.WriteHeader(http.StatusForbidden)
		}
	})
	config := Config{livez: tcpPair(closedPort(t)).entry}
	for container, path := range map[string]string{"a": "/", "b": "/fickle", "c": "/fickle"} {
		entry := get(port, path, Header{"X-Token", "t"})
		entry.TimeoutSeconds = patience
		config["/app-health/"+container+"/readyz"] = entry
	}
	r := startRelay(t, config, Options{})
	r.want(ReadyPath, 503, "\r\n/app-health/b/readyz failed\n")
	r.want(LivePath, 200)
	healthy.Store(true)
	r.want(ReadyPath+"?verbose", 200, "[+]relay ok\n[+]/app-health/a/readyz ok\n")
	healthy.Store(false)
	r.want(ReadyPath, 503)
}

func TestHooks(t *testing.T) {
	seen := make(chan http.Header, 1)
	port := startApp(t, probe.Plain, func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Header
		w.WriteHeader(http.StatusTeapot)
	})
	for scheme, authorization := range map[probe.Scheme]string{probe.Plain: "stored", probe.HTTPS: ""} {
		r := startRelay(t, Config{prestopz: httpPair(scheme, port, "/", Header{"Authorization", "stored"}).entry}, Options{})
		if got := reply(r.call(prestopz, "User-Agent: kube-lifecycle/1.34", "Authorization: chosen", "X-Chosen: x")); !strings.HasPrefix(got, "HTTP/1.1 418") {
			t.Fatalf("got %q", got)
		}
		if h := <-seen; h.Get("Authorization") != authorization || h.Get("X-Chosen") != "" || h.Get("User-Agent") != "kube-lifecycle/1.34" {
			t.Errorf("the app saw %v", h)
		}
	}
	// The kubelet passes a hook on any status, so a failure must have none.
	r := startRelay(t, Config{prestopz: get(closedPort(t), "/"), "/app-lifecycle/web/poststartz": tcpPair(port).entry}, Options{})
	if got, logged := reply(r.call(prestopz)), <-r.attempts; got != "" || !strings.Contains(logged.Detail, "refused") {
		t.Errorf("got %q, and logged %+v", got, logged)
	}
	r.want("/app-lifecycle/web/poststartz", 200)
}

func TestStoppingFinishesWhatIsInFlight(t *testing.T) {
	g := startGate(t)
	r := startRelay(t, Config{livez: get(g.port, "/")}, Options{})
	conn := r.call(livez)
	<-g.entered
	r.stop()
	for listening := (&probe.TCP{Host: loopback, Port: r.port}); !errors.Is(listening.Probe(t.Context(), 0).Err, syscall.ECONNREFUSED); {
		time.Sleep(5 * time.Millisecond)
	}
	w := httptest.NewRecorder()
	if r.ServeHTTP(w, httptest.NewRequest(http.MethodGet, ReadyPath, nil)); w.Code != http.StatusServiceUnavailable {
		t.Errorf("readiness while stopping: %d %s", w.Code, w.Body)
	}
	select {
	case <-r.ended:
		t.Error("Serve returned with an attempt in flight")
	default:
	}
	g.release()
	if got := reply(conn); !strings.HasPrefix(got, "HTTP/1.1 200") || !strings.HasSuffix(got, "0\r\n\r\n") {
		t.Errorf("got %q", got)
	}
}
