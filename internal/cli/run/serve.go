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
	"github.com/sonde/sonde/internal/history"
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
func (s *session) serve(l net.Listener) (stop func()) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", &s.metrics)
	mux.HandleFunc("GET /status", s.serveStatus)
	mux.Handle("GET /readyz", s.allContainers(func(_ *history.PodHistory, c corev1.ContainerStatus) bool { return c.Ready }))
	mux.Handle("GET /startupz", s.allContainers(func(_ *history.PodHistory, c corev1.ContainerStatus) bool { return *c.Started }))
	mux.Handle("GET /livez", s.allContainers((*history.PodHistory).Live))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	go func() { _ = server.Serve(l) }() // it ends when it is closed
	return func() { _ = server.Close() }
}

// allContainers passes if ok holds for every container and sidecar. It reads the
// recorded verdicts, and sends nothing to the app. A pod that has succeeded, such as
// a migration beside a server, is left out.
func (s *session) allContainers(ok func(*history.PodHistory, corev1.ContainerStatus) bool) http.HandlerFunc {
	verdict := func(passed bool) probe.Prober {
		return probe.Func(func(context.Context, time.Duration) probe.Result {
			if passed {
				return probe.Result{Outcome: probe.Success}
			}
			return probe.Result{Outcome: probe.Failure}
		})
	}
	return func(w http.ResponseWriter, r *http.Request) {
		var all health.AllOf
		for _, p := range s.pods {
			status, inits := p.runner.Status(), p.runner.Pod.Spec.InitContainers
			if status.Phase == corev1.PodSucceeded && len(s.pods) > 1 {
				continue
			}
			for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
				if !slices.ContainsFunc(inits, func(i corev1.Container) bool { return i.Name == c.Name && !manifest.IsSidecar(&i) }) {
					all = append(all, health.Member{Name: p.view.Name + "/" + c.Name, Prober: verdict(ok(p.history, c))})
				}
			}
		}
		all.ServeHTTP(w, r)
	}
}

func (s *session) serveStatus(w http.ResponseWriter, r *http.Request) {
	name := r.URL.Query().Get("pod")
	if name == "" && len(s.pods) > 1 {
		http.Error(w, "there are several pods: ask for /status?pod=NAME or /status?pod=NAMESPACE/NAME", http.StatusBadRequest)
		return
	}
	for _, p := range s.pods {
		if meta := p.runner.Pod; name == "" || name == meta.Name || name == meta.Namespace+"/"+meta.Name || name == p.view.Name {
			w.Header().Set("Content-Type", "application/json")
			_ = output.NewJSONEncoder(w).Encode(s.redactedStatus(p)) // an error means that the caller has hung up
			return
		}
	}
	http.Error(w, "no pod has that name", http.StatusNotFound)
}

// redactedStatus covers the runtime's error for a container that could not start.
func (s *session) redactedStatus(p *podRun) corev1.PodStatus {
	status := p.runner.Status()
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		for _, terminated := range []*corev1.ContainerStateTerminated{c.State.Terminated, c.LastTerminationState.Terminated} {
			if terminated != nil {
				terminated.Message = s.streams.Redactor.String(terminated.Message)
			}
		}
	}
	return status
}
