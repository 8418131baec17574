// Package relay answers the kubelet's HTTP/1.1 probes by probing the app in a
// way that the kubelet cannot, such as h2c or gRPC over TLS.
//
// It follows the routes and the stored format of Istio's pilot-agent. Schedules,
// thresholds and retries stay with the kubelet: one request is one attempt.
// This package imports nothing from k8s.io.
package relay

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/probe"
)

// The relay's own endpoints.
const (
	LivePath    = "/livez"
	ReadyPath   = "/healthz/ready"
	MetricsPath = "/metrics"
)

// Options configure a Relay.
type Options struct {
	// PodIP is the only address that the relay dials.
	PodIP string
	// Port is the port that the relay listens on. No route may use it.
	Port int
	// OnAttempt, if set, is called after each call to a route. Of the calls that are refused
	// as too many, it gets one a second. It must be safe for concurrent use.
	OnAttempt func(Attempt)
	// Metrics, if set, serves MetricsPath.
	Metrics http.Handler
	Dial    probe.DialFunc
}

// An Attempt is one call to a route, as the kubelet will judge it.
type Attempt struct {
	Route, Container string
	Kind             health.Kind // 0 for a hook
	Outcome          probe.Outcome
	// Detail says why the attempt did not succeed. It is one line, and never holds a response's body.
	Detail  string
	Elapsed time.Duration
}

// A Relay serves a Config.
type Relay struct {
	options  Options
	routes   map[string]*route
	ready    health.AllOf
	redactor *redact.Redactor // for the stored headers
	stopping atomic.Bool
}

// New takes a Config that ParseConfig has checked.
func New(config Config, options Options) (*Relay, error) {
	const setPodIP = "set it to the pod's address, without brackets or a port: in a manifest, from the field status.podIP"
	switch _, err := netip.ParseAddr(options.PodIP); {
	case err == nil || options.PodIP == "localhost" || len(config) == 0:
	case options.PodIP == "":
		return nil, badConfig(setPodIP, "%s is not set", EnvPodIP)
	default:
		return nil, badConfig(setPodIP, "%s %q is not an IP address", EnvPodIP, options.PodIP)
	}
	r := &Relay{options: options, routes: map[string]*route{}, redactor: redact.New(config.secretHeaderValues()...)}
	r.ready = health.AllOf{{Name: "relay", Prober: probe.Func(r.probeSelf)}}
	shared := newSharedLimits()
	for _, path := range slices.Sorted(maps.Keys(config)) {
		if config[path].Port() == options.Port {
			return nil, inEntry(path, badConfig("give the app's port, or move the relay with --listen", "port %d is the relay's own", options.Port))
		}
		rt := newRoute(path, config[path], options, shared)
		r.routes[path] = rt
		if rt.kind == health.Readiness {
			r.ready = append(r.ready, health.Member{Name: path, Prober: probe.Func(rt.probeAsStored), Timeout: rt.timeout})
		}
	}
	return r, nil
}

func (r *Relay) probeSelf(context.Context, time.Duration) probe.Result {
	if r.stopping.Load() {
		return probe.Result{Outcome: probe.Failure}
	}
	return probe.Result{Outcome: probe.Success}
}

// ServeHTTP matches paths exactly. A ServeMux would redirect a path such as
// //livez, and the kubelet counts a redirect as a pass.
func (r *Relay) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	// Until the request's body is read, net/http does not notice a caller hanging up.
	if _, err := io.Copy(io.Discard, http.MaxBytesReader(w, req.Body, maxBodyBytes)); err != nil {
		http.Error(w, "the request's body is too long or too slow", http.StatusRequestEntityTooLarge)
		return
	}
	requestComplete(req)

	switch path := req.URL.Path; {
	case r.routes[path] != nil && r.routes[path].isHook():
		r.serveHook(w, req, r.routes[path])
	case r.routes[path] != nil:
		r.serveProbe(w, req, r.routes[path])
	case path == LivePath:
		fmt.Fprintln(w, "ok")
	case path == ReadyPath:
		r.ready.ServeHTTP(w, req)
	case path == MetricsPath && r.options.Metrics != nil:
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(callerTimeout))
		r.options.Metrics.ServeHTTP(w, req)
	case strings.HasPrefix(path, probePrefix) || strings.HasPrefix(path, hookPrefix):
		http.Error(w, "this route is not in the relay's configuration; run sonde inject on the manifest again", http.StatusBadRequest)
	default:
		http.NotFound(w, req)
	}
}
