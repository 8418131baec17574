package puppet

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A window is a span of the app's age, written FROM-TO.
type window struct{ from, to time.Duration }

func (w *window) set(text string) error {
	from, to, _ := strings.Cut(text, "-")
	w.from, w.to = must(time.ParseDuration(from)), must(time.ParseDuration(to))
	return nil
}

func (w window) holds(age time.Duration) bool { return w.from <= age && age < w.to }

// A service answers /livez, /readyz and, as its real work, every other path.
type service struct {
	born                 time.Time
	db                   string
	client               http.Client
	liveDB, readyDB      bool
	noReconnect          bool
	broken, connected    atomic.Bool
	cache, refresh       time.Duration
	bad, unready, slow   window
	rateLimit            int
	mu                   sync.Mutex
	cachedAt             map[string]time.Time
	recentHealthRequests []time.Time
}

// app runs until the stop signal. It needs real time and a real network.
func (p Process) app(args []string) int {
	s := &service{born: time.Now(), cachedAt: map[string]time.Time{}}
	s.client.Transport = &http.Transport{DisableKeepAlives: true}
	fs := flag.NewFlagSet("app", flag.ExitOnError)
	port := fs.Int("port", 8080, "port")
	delay := fs.Duration("delay", 0, "time before listening")
	workers := fs.Int("workers", 1000, "requests served at once, probes included")
	crash := fs.Duration("crash-after", 24*time.Hour, "exit 1 at this age")
	heartbeat := fs.String("heartbeat", "", "file to touch every second, after a query if -live-db is set")
	atStart := fs.String("db-at-start", "", "if the first query fails: exit, or give-up and stay unready")
	fs.StringVar(&s.db, "db", os.Getenv("DB"), "HOST:PORT of an HTTP server that stands for a database")
	fs.DurationVar(&s.client.Timeout, "db-timeout", 500*time.Millisecond, "limit of a query; 0 is none")
	fs.BoolVar(&s.liveDB, "live-db", false, "liveness queries the database")
	fs.BoolVar(&s.readyDB, "ready-db", true, "readiness queries the database")
	fs.BoolVar(&s.noReconnect, "no-reconnect", false, "a query that fails after one has passed breaks the app for good")
	fs.DurationVar(&s.cache, "cache", 0, "how long a health result is kept")
	fs.DurationVar(&s.refresh, "refresh", 0, "how long a fresh health result takes")
	fs.Func("bad", "FROM-TO: liveness fails", s.bad.set)
	fs.Func("unready", "FROM-TO: readiness fails", s.unready.set)
	fs.Func("slow", "FROM-TO: health answers take 1.5 s", s.slow.set)
	fs.IntVar(&s.rateLimit, "rate-limit", 0, "health requests a second, beyond which it answers 429")
	_ = fs.Parse(args)

	time.AfterFunc(*crash, func() { log.Fatal("crashing") })
	err := s.query()
	if err != nil && *atStart == "exit" {
		log.Fatal(err)
	}
	s.broken.Store(err != nil && *atStart == "give-up")
	if *heartbeat != "" {
		go s.beat(*heartbeat)
	}
	pool := make(chan struct{}, *workers)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pool <- struct{}{}
		defer func() { <-pool }()
		w.WriteHeader(s.answer(r.URL.Path))
	})}
	time.AfterFunc(*delay, func() { _ = server.Serve(must(net.Listen("tcp", fmt.Sprint(":", *port)))) })
	<-p.Term
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = server.Shutdown(ctx)
	return 0
}

func (s *service) query() error {
	if s.db == "" {
		return nil
	}
	if s.broken.Load() {
		return errors.New("the connection pool is closed")
	}
	response, err := s.client.Get("http://" + s.db + "/query")
	if err != nil {
		s.broken.Store(s.noReconnect && s.connected.Load())
		return err
	}
	s.connected.Store(true)
	return response.Body.Close()
}

func (s *service) beat(file string) {
	for first := true; ; first = false {
		if first || !s.liveDB || s.query() == nil {
			_ = os.WriteFile(file, []byte("."), 0o644)
		}
		time.Sleep(time.Second)
	}
}

func (s *service) answer(path string) int {
	live, ready := path == "/livez", path == "/readyz"
	age := time.Since(s.born)
	if live || ready {
		if s.limited() {
			return http.StatusTooManyRequests
		}
		if s.slow.holds(age) {
			time.Sleep(1500 * time.Millisecond)
		}
		s.refreshIfStale(path)
	}
	queries := (live && s.liveDB) || (ready && s.readyDB) || (!live && !ready)
	if (live && s.bad.holds(age)) || (ready && s.unready.holds(age)) || (queries && s.query() != nil) {
		return http.StatusServiceUnavailable
	}
	return http.StatusOK
}

func (s *service) limited() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recentHealthRequests = slices.DeleteFunc(append(s.recentHealthRequests, time.Now()), func(t time.Time) bool { return time.Since(t) > time.Second })
	return s.rateLimit > 0 && len(s.recentHealthRequests) > s.rateLimit
}

func (s *service) refreshIfStale(path string) {
	s.mu.Lock()
	stale := time.Since(s.cachedAt[path]) > s.cache
	s.mu.Unlock()
	if stale {
		time.Sleep(s.refresh)
		s.mu.Lock()
		s.cachedAt[path] = time.Now()
		s.mu.Unlock()
	}
}

// fresh is a probe's command. It fails if the file is older than the age.
func fresh(file, age string) int {
	if time.Since(must(os.Stat(file)).ModTime()) > must(time.ParseDuration(age)) {
		log.Fatal("the heartbeat is stale")
	}
	return 0
}
