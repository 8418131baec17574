// App is a small web server for trying Sonde. It is sound until a flag gives it
// a fault. It listens on $PORT, or 8080, and serves /livez and /readyz.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

var (
	backend = flag.String("backend", "", "what readiness depends on: an http:// `URL` that must answer, or a file that must exist")

	startAfter     = flag.Duration("start-after", 0, "fault: take this long to start")
	probeDelay     = flag.Duration("probe-delay", 0, "fault: take this long to answer a probe")
	sourAfter      = flag.Duration("sour-after", 0, "fault: after this long, /livez answers 500")
	deepLiveness   = flag.Bool("deep-liveness", false, "fault: /livez depends on the backend too")
	neverReconnect = flag.Bool("never-reconnect", false, "fault: once the backend is lost, /readyz fails for good")
	ignoreTerm     = flag.Bool("ignore-term", false, "fault: keep running after SIGTERM")
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	if err := serve(); err != nil {
		log.Fatal(err)
	}
}

func serve() error {
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	if *ignoreTerm {
		signal.Ignore(syscall.SIGTERM)
	}
	a := &app{born: time.Now()}
	if *startAfter > 0 {
		log.Printf("warming up for %v", *startAfter)
	}
	select {
	case <-time.After(*startAfter):
	case <-stopping.Done():
		return nil
	}

	mux := http.NewServeMux()
	mux.Handle("/{$}", endpoint(a.ready)) // the app's work needs what its readiness needs
	mux.Handle("/livez", endpoint(a.live))
	mux.Handle("/readyz", endpoint(a.ready))
	server := &http.Server{Addr: ":8080", Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	if port := os.Getenv("PORT"); port != "" {
		server.Addr = ":" + port
	}
	log.Printf("listening on %s", server.Addr)
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-stopping.Done():
	}
	log.Print("shutting down")
	draining, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return server.Shutdown(draining)
}

// endpoint answers 200 if check passes, and 500 if not.
func endpoint(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(*probeDelay)
		if err := check(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

type app struct {
	born time.Time
	lost atomic.Bool // the backend has been seen down
}

func (a *app) live(ctx context.Context) error {
	switch {
	case *sourAfter > 0 && time.Since(a.born) > *sourAfter:
		return errors.New("gone sour")
	case *deepLiveness:
		return reachBackend(ctx)
	}
	return nil
}

func (a *app) ready(ctx context.Context) error {
	if *neverReconnect && a.lost.Load() {
		return errors.New("the connection to the backend was lost")
	}
	// A prober that hangs up is no sign that the backend is down.
	err := reachBackend(context.WithoutCancel(ctx))
	if err != nil {
		a.lost.Store(true)
	}
	return err
}

func reachBackend(ctx context.Context) error {
	switch {
	case *backend == "":
		return nil
	case !strings.HasPrefix(*backend, "http://"):
		_, err := os.Stat(*backend)
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, *backend, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}
