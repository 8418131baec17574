//go:build unix

package runner_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sonde/sonde/internal/node"
)

const never = 1000 * time.Hour

// A window is a span of the app's age, written FROM-TO.
type window struct{ from, to time.Duration }

func (w *window) set(text string) (err error) {
	from, to, _ := strings.Cut(text, "-")
	if w.from, err = time.ParseDuration(from); err == nil {
		w.to, err = time.ParseDuration(to)
	}
	return err
}

func (w window) holds(age time.Duration) bool { return w.from <= age && age < w.to }

// A behaviour is what a fake container does. It is read from the container's command.
type behaviour struct {
	port, deadPort, backend, workers, exitCode, slowStart                           int
	delay, warm, recovery, crashAfter, linger, dbTimeout, cache, refresh            time.Duration
	takes, dbAfter                                                                  time.Duration
	drain, ignoreTerm, liveDB, readyDB, noReconnect, exitOnDB, zombies, ipv6        bool
	execCost, noExecBefore, handlerAfter                                            time.Duration
	job                                                                             time.Duration
	submit, handsBack, token, poolFirst, endsStreams, consumerDies, openAPI, workDB bool
	computes, slowIfCrowded                                                         bool
	heartbeat, dbAtStart, says, db, pid1                                            string
	bad, unready, slow                                                              window
}

func parseBehaviour(command []string) (*behaviour, error) {
	b, fs := &behaviour{}, flag.NewFlagSet("app", flag.ContinueOnError)
	fs.IntVar(&b.port, "http", 8080, "port, or 0")
	fs.IntVar(&b.deadPort, "dead-port", 0, "a port that accepts and never answers")
	fs.IntVar(&b.backend, "backend", 0, "a port of another container; work gets 502 while it is closed")
	fs.IntVar(&b.workers, "workers", 1000, "requests served at once, probes included")
	fs.IntVar(&b.exitCode, "exit-code", 1, "for -crash-after")
	fs.IntVar(&b.slowStart, "slow-start", 0, "the one start, counted from 1, to which -delay and -slow apply")
	fs.DurationVar(&b.delay, "delay", 0, "time before listening")
	fs.DurationVar(&b.warm, "warm", 0, "time after listening in which work gets 503")
	fs.DurationVar(&b.recovery, "recovery", 0, "further delay after a SIGKILL in the same pod")
	fs.DurationVar(&b.crashAfter, "crash-after", never, "lifetime")
	fs.DurationVar(&b.linger, "linger", 0, "time to go on serving after SIGTERM")
	fs.DurationVar(&b.dbTimeout, "db-timeout", 500*time.Millisecond, "limit of a query; 0 is none")
	fs.DurationVar(&b.dbAfter, "db-after", 0, "time before work begins to query the database")
	fs.DurationVar(&b.cache, "cache", 0, "how long a health result is kept")
	fs.DurationVar(&b.refresh, "refresh", 0, "how long a fresh health result takes")
	fs.DurationVar(&b.takes, "takes", 0, "how long every health answer takes")
	fs.DurationVar(&b.execCost, "exec-cost", 0, "how much each exec probe delays the start")
	fs.DurationVar(&b.noExecBefore, "no-exec-before", 0, "an exec probe before this age ends the app")
	fs.DurationVar(&b.handlerAfter, "handler-after", 0, "time before it handles SIGTERM")
	fs.BoolVar(&b.computes, "computes", false, "it keeps a processor busy")
	fs.BoolVar(&b.slowIfCrowded, "slow-if-crowded", false, "health answers take 1.5 s if it starts beside another pod")
	fs.DurationVar(&b.job, "job", 0, "it is a worker, and each job takes this long")
	fs.BoolVar(&b.submit, "submit", false, "queue a job, and exit when it is done")
	fs.BoolVar(&b.handsBack, "hands-back", false, "put the job in hand back on SIGTERM")
	fs.BoolVar(&b.consumerDies, "consumer-dies", false, "the worker stops polling after a failed query")
	fs.BoolVar(&b.token, "token", false, "/ is a 404, and /api needs the token sesame")
	fs.BoolVar(&b.openAPI, "openapi", false, "with -token, it documents /orders, which needs none")
	fs.BoolVar(&b.workDB, "work-db", true, "work queries the database")
	fs.BoolVar(&b.poolFirst, "pool-first", false, "SIGTERM closes the database pool at once")
	fs.BoolVar(&b.endsStreams, "ends-streams", false, "SIGTERM ends the streams at /events")
	fs.BoolVar(&b.drain, "drain", false, "finish the requests in flight before exiting")
	fs.BoolVar(&b.ignoreTerm, "ignore-term", false, "keep running after SIGTERM")
	fs.BoolVar(&b.liveDB, "live-db", false, "liveness queries the database")
	fs.BoolVar(&b.readyDB, "ready-db", true, "readiness queries the database")
	fs.BoolVar(&b.noReconnect, "no-reconnect", false, "a failed query after a good one breaks the app for good")
	fs.BoolVar(&b.exitOnDB, "exit-on-db", false, "a failed query ends the app")
	fs.BoolVar(&b.zombies, "zombies", false, "each exec probe leaves one")
	fs.BoolVar(&b.ipv6, "ipv6", false, "listen on [::]")
	fs.StringVar(&b.heartbeat, "heartbeat", "", "file to touch every second")
	fs.StringVar(&b.dbAtStart, "db-at-start", "", "if the first query fails: exit or give-up")
	fs.StringVar(&b.says, "says", "", "output")
	fs.StringVar(&b.db, "db", "db", "the dependency that it queries")
	fs.StringVar(&b.pid1, "pid1", "", "what runs above the server: sh, npm or tini")
	fs.Func("bad", "liveness fails", b.bad.set)
	fs.Func("unready", "readiness fails", b.unready.set)
	fs.Func("slow", "health answers take 1.5 s", b.slow.set)
	return b, fs.Parse(command[2:])
}

// A fakeApp is a server in virtual time, on an in-memory network.
type fakeApp struct {
	behaviour
	pod    *fakePod
	born   time.Time
	alive  context.Context
	end    context.CancelFunc
	server *http.Server
	pool   chan struct{}

	broken, connected, frozen, listening, stopping atomic.Bool
	execs                                          atomic.Int64
	beatAt                                         atomic.Pointer[time.Time]

	mu       sync.Mutex
	code     int
	thawed   chan struct{} // closed unless it is frozen
	cachedAt map[string]time.Time
}

func (a *fakeApp) exit(code int) {
	a.mu.Lock()
	if a.alive.Err() == nil {
		a.code = code
	}
	a.end()
	a.mu.Unlock()
	_ = a.server.Close()
}

// pass lets d go by, and then waits out a freeze. It reports whether the app still runs.
func (a *fakeApp) pass(d time.Duration) bool {
	if d > 0 { // in a bubble, a timer that is due at once can crash the race detector
		select {
		case <-a.alive.Done():
		case <-time.After(d):
		}
	}
	a.mu.Lock()
	thawed := a.thawed
	a.mu.Unlock()
	select {
	case <-a.alive.Done():
	case <-thawed:
	}
	return a.alive.Err() == nil
}

func (a *fakeApp) setFrozen(frozen bool) {
	a.frozen.Store(frozen)
	a.mu.Lock()
	defer a.mu.Unlock()
	select {
	case <-a.thawed:
		if frozen {
			a.thawed = make(chan struct{})
		}
	default:
		if !frozen {
			close(a.thawed)
		}
	}
}

func (a *fakeApp) run(output io.Writer) {
	fmt.Fprintln(output, a.says)
	go func() {
		if a.pass(a.crashAfter) {
			a.exit(a.exitCode)
		}
	}()
	if a.dbAtStart != "" && a.query() != nil {
		if a.broken.Store(true); a.dbAtStart == "exit" {
			a.exit(1)
		}
	}
	go func() {
		for first := true; a.heartbeat != "" && (first || a.pass(time.Second)); first = false {
			if first || !a.liveDB || a.query() == nil {
				a.beatAt.Store(new(time.Now()))
			}
		}
	}()
	if a.submit || a.job > 0 {
		a.work()
		return
	}
	if !a.pass(a.delay) || a.port == 0 {
		return
	}
	for paid := int64(0); paid < a.execs.Load() && a.pass(a.execCost); {
		paid++
	}
	if a.listening.Store(true); a.deadPort != 0 {
		go func() { _ = a.server.Serve(a.pod.listen(a.deadPort, a.ipv6)) }()
	}
	_ = a.server.Serve(a.pod.listen(a.port, a.ipv6))
}

func (a *fakeApp) work() {
	queue, done := a.pod.node.queue, make(chan struct{})
	if a.submit {
		queue <- done
		select {
		case <-done:
		case <-a.alive.Done():
		}
		a.exit(0)
	}
	a.pod.use(a.db, node.Use{Connections: 1, Open: 1})
	for a.pass(100 * time.Millisecond) {
		if err := a.query(); err != nil && a.consumerDies {
			return
		} else if err != nil || len(queue) == 0 {
			continue
		}
		if done = <-queue; a.pass(a.job) {
			close(done)
		} else if a.handsBack || !a.stopping.Load() { // a test's own clean-up loses no job
			queue <- done
		}
	}
}

func (a *fakeApp) terminate() {
	if a.stopping.Store(true); a.poolFirst {
		a.broken.Store(true)
	}
	if a.ignoreTerm || !a.pass(a.linger) {
		return
	}
	if a.drain {
		_ = a.server.Shutdown(a.alive)
	}
	a.exit(0)
}

func (a *fakeApp) query() (err error) {
	if a.broken.Load() {
		return errors.New("the connection pool is closed")
	}
	for began := time.Now(); err == nil; {
		fault := a.pod.faultOf(a.db)
		waits := fault.Kind == node.FaultHang || time.Since(began) < fault.Delay
		switch {
		case fault.Kind == node.FaultDown, a.poolFirst && a.broken.Load():
			err = errors.New("refused")
		case !waits:
			a.connected.Store(true)
			a.pod.use(a.db, node.Use{Writes: 1})
			return nil
		case (a.dbTimeout > 0 && time.Since(began) >= a.dbTimeout) || !a.pass(50*time.Millisecond):
			err = errors.New("timeout")
		}
	}
	if a.broken.Store(a.noReconnect && a.connected.Load()); a.exitOnDB {
		a.exit(1)
	}
	return err
}

func (a *fakeApp) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); local.Port == a.deadPort {
		a.pass(never)
	}
	select {
	case a.pool <- struct{}{}:
		defer func() { <-a.pool }()
	case <-a.alive.Done():
	}
	a.pass(0)
	var status int
	path := r.URL.Path
	switch {
	case path == "/events":
		w.Header().Set("Content-Type", "text/event-stream")
		for (!a.endsStreams || !a.stopping.Load()) && a.pass(time.Second) {
			fmt.Fprint(w, "data: tick\n\n")
			_ = http.NewResponseController(w).Flush()
		}
		if a.alive.Err() != nil { // a process that has ended cannot end its stream in order
			panic(http.ErrAbortHandler)
		}
		return
	case a.openAPI && path == "/openapi.json":
		fmt.Fprint(w, `{"paths": {"/orders": {"get": {}}}}`)
		return
	case !a.token, path == "/livez", path == "/readyz", a.openAPI && path == "/orders",
		path == "/api" && r.Header.Get("Authorization") == "Bearer sesame":
		status = a.answer(path)
	case path == "/api":
		status = http.StatusUnauthorized
	default:
		status = http.StatusNotFound
	}
	if !a.pass(0) {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(status)
}

func (a *fakeApp) answer(path string) int {
	live, ready, age := path == "/livez", path == "/readyz", time.Since(a.born)
	if code, err := strconv.Atoi(strings.TrimPrefix(path, "/status/")); err == nil {
		return code
	}
	if a.backend != 0 && !live && !ready {
		conn, err := a.pod.Dial(a.alive, "tcp", fmt.Sprint("127.0.0.1:", a.backend))
		if err != nil {
			return http.StatusBadGateway
		}
		_ = conn.Close()
	}
	if job, ok := strings.CutPrefix(path, "/job/"); ok {
		d, _ := time.ParseDuration(job)
		a.pass(d)
	}
	if live || ready {
		a.pass(a.takes)
		if a.slow.holds(age) {
			a.pass(1500 * time.Millisecond)
		}
		a.refreshIfStale(path)
	}
	queries := (live && a.liveDB) || (ready && a.readyDB) || (!live && !ready && a.workDB && age >= a.dbAfter)
	if (live && a.bad.holds(age)) || (ready && a.unready.holds(age)) || (!live && age < a.delay+a.warm) ||
		(queries && a.query() != nil) {
		return http.StatusServiceUnavailable
	}
	return http.StatusOK
}

func (a *fakeApp) refreshIfStale(path string) {
	a.mu.Lock()
	stale := time.Since(a.cachedAt[path]) > a.cache
	a.mu.Unlock()
	if stale {
		a.pass(a.refresh)
		a.mu.Lock()
		defer a.mu.Unlock()
		a.cachedAt[path] = time.Now()
	}
}
