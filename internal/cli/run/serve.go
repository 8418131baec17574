//go:build unix

package run

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// listen binds loopback unless address names a host.
func listen(address string) (net.Listener, error) {
	const hint = "give a free port, as :9000 for loopback, or as 0.0.0.0:9000 for every address"
	full := address
	if !strings.Contains(full, ":") {
		full = ":" + full
	}
	host, port, err := net.SplitHostPort(full)
	if err != nil {
		return nil, text.Hint(fmt.Errorf("--listen: %w", err), hint)
	}
	l, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port))
	if err != nil {
		return nil, text.Hint(fmt.Errorf("--listen %s: %w", address, err), hint)
	}
	return l, nil
}

// serve answers on l until the function that it returns is called.
func (w *watch) serve(l net.Listener) (stop func()) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", &w.metrics)
	mux.HandleFunc("GET /status", w.serveStatus)
	mux.Handle("GET /readyz", w.allContainers(func(_ *subject, c corev1.ContainerStatus) bool { return c.Ready }))
	mux.Handle("GET /startupz", w.allContainers(func(_ *subject, c corev1.ContainerStatus) bool { return *c.Started }))
	mux.Handle("GET /livez", w.allContainers(func(s *subject, c corev1.ContainerStatus) bool {
		// Liveness starts out true, so a container that is yet to start is alive.
		unborn := c.State.Waiting != nil && c.LastTerminationState.Terminated == nil
		return (unborn || c.State.Running != nil) && !s.story.Condemned(c.Name)
	}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	go func() { _ = server.Serve(l) }() // it ends when it is closed
	return func() { _ = server.Close() }
}

// allContainers passes if ok holds for every container and sidecar. It reads the
// verdicts on record, and sends nothing to the app.
func (w *watch) allContainers(ok func(*subject, corev1.ContainerStatus) bool) http.HandlerFunc {
	verdict := func(passed bool) probe.Prober {
		return probe.Func(func(context.Context, time.Duration) probe.Result {
			if passed {
				return probe.Result{Outcome: probe.Success}
			}
			return probe.Result{Outcome: probe.Failure}
		})
	}
	return func(rw http.ResponseWriter, r *http.Request) {
		var all health.AllOf
		for _, s := range w.subjects {
			status, inits := s.runner.Status(), s.runner.Pod.Spec.InitContainers
			for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
				if !slices.ContainsFunc(inits, func(i corev1.Container) bool { return i.Name == c.Name && !manifest.IsSidecar(&i) }) {
					all = append(all, health.Member{Name: s.runner.Pod.Name + "/" + c.Name, Prober: verdict(ok(s, c))})
				}
			}
		}
		all.ServeHTTP(rw, r)
	}
}

func (w *watch) serveStatus(rw http.ResponseWriter, r *http.Request) {
	name := r.URL.Query().Get("pod")
	if name == "" && len(w.subjects) > 1 {
		http.Error(rw, "there are several pods: ask for /status?pod=NAME or /status?pod=NAMESPACE/NAME", http.StatusBadRequest)
		return
	}
	for _, s := range w.subjects {
		if p := s.runner.Pod; name == "" || name == p.Name || name == p.Namespace+"/"+p.Name {
			rw.Header().Set("Content-Type", "application/json")
			_ = output.NewJSONEncoder(rw).Encode(s.runner.Status()) // the caller has hung up
			return
		}
	}
	http.Error(rw, "no pod has that name", http.StatusNotFound)
}
