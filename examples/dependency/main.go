// Visits is an app with a dependency, for trying Sonde. It counts its visitors.
//
//	visits store   keeps the count, on port 7070
//	visits web     serves it on port 8080, from the store at $STORE_URL, which may be a redis:// URL
//
// The web server's /readyz asks the store, and its /livez does not. $PORT changes
// the port of either.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

func main() {
	log.SetFlags(0)
	var err error
	switch role := os.Args[len(os.Args)-1]; role {
	case "store":
		err = serve("7070", store())
	case "web":
		err = serve("8080", web(os.Getenv("STORE_URL")))
	default:
		err = errors.New("usage: visits store|web")
	}
	if err != nil {
		log.Fatal(err)
	}
}

func store() http.Handler {
	var count atomic.Int64
	mux := http.NewServeMux()
	mux.HandleFunc("/ping", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("/next", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, count.Add(1)) })
	return mux
}

// Without a timeout, requests would pile up while the store hangs.
const storeTimeout = 800 * time.Millisecond

func web(storeURL string) http.Handler {
	client := &http.Client{Timeout: storeTimeout}
	ask := func(path string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			request, err := http.NewRequestWithContext(r.Context(), http.MethodGet, storeURL+path, nil)
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			response, err := client.Do(request)
			if err != nil {
				http.Error(w, "the store does not answer", http.StatusServiceUnavailable)
				return
			}
			defer response.Body.Close()
			_, _ = io.Copy(w, response.Body) // an error means that the visitor has left
		}
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/livez", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	ping, next := ask("/ping"), ask("/next")
	if address, ok := strings.CutPrefix(storeURL, "redis://"); ok {
		ping, next = askRedis(address, "PING"), askRedis(address, "INCR visits")
	}
	mux.Handle("/readyz", ping)
	mux.Handle("/{$}", next)
	return mux
}

// serve finishes the open requests after SIGTERM, and then returns.
func serve(defaultPort string, handler http.Handler) error {
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	server := &http.Server{Addr: ":" + cmp.Or(os.Getenv("PORT"), defaultPort), Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-stopping.Done():
	}
	draining, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return server.Shutdown(draining)
}
