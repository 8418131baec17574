package pod

import (
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	grpchealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/sonde/sonde/internal/puppet"
)

// These are the scenarios of Kubernetes's end-to-end suite for probes
// (test/e2e/common/node), with real servers, in virtual time. Each runs with
// the app as a regular container, and as a sidecar.

// souring answers /healthz well for its first 10 s, and all else as the puppet does.
func souring(p *process, l net.Listener) {
	_ = http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/healthz" && p.age() > 10*s {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		puppet.Routes().ServeHTTP(w, r)
	}))
}

func plainly(serve func(net.Listener) error) app {
	return app{serve: func(_ *process, l net.Listener) { _ = serve(l) }}
}

// tiringGRPC serves over TLS, and reports NOT_SERVING after 20 s.
func tiringGRPC(p *process, l net.Listener) {
	server, status := grpc.NewServer(grpc.Creds(credentials.NewTLS(puppet.TLSConfig()))), grpchealth.NewServer()
	defer server.Stop()
	healthpb.RegisterHealthServer(server, status)
	defer time.AfterFunc(20*s-p.age(), status.Shutdown).Stop()
	_ = server.Serve(l)
}

func healthyFrom(age time.Duration) app {
	return app{healthy: func(p *process) bool { return p.age() >= age }}
}

// An expectation judges the record of a run.
type expectation func(*rig)

func restarts(r *rig) int { return len(r.with(Killing)) }

func restarted(r *rig) {
	if restarts(r) == 0 || r.starts["app"] < 2 {
		r.t.Error("it was never restarted")
	}
}

func left(r *rig) {
	if restarts(r) > 0 || len(r.with(Probed)) == 0 {
		r.t.Errorf("%d restarts and %d attempts, want attempts and no restart", restarts(r), len(r.with(Probed)))
	}
}

func neverReady(r *rig) {
	left(r)
	r.expect("", Ready)
}

// first returns when the first event of that reason came.
func first(r *rig, reason Reason) time.Duration {
	if events := r.with(reason); len(events) > 0 {
		return events[0].Time.Sub(r.began)
	}
	return never
}

func within(reason Reason, from, to time.Duration) expectation {
	return func(r *rig) {
		if at := first(r, reason); at < from || at > to {
			r.t.Errorf("%s came after %v, want from %v to %v", reason, at, from, to)
		}
	}
}

func TestUpstreamScenarios(t *testing.T) {
	liveness := func(settings string) string {
		if !strings.Contains(settings, "initialDelaySeconds") {
			settings += ", initialDelaySeconds: 15"
		}
		if !strings.Contains(settings, "failureThreshold") {
			settings += ", failureThreshold: 1"
		}
		return "livenessProbe: {" + settings + "}"
	}
	startup := func(settings string) string { return strings.Replace(liveness(settings), "liveness", "startup", 1) }
	const (
		check, pass, fail = `exec: {command: [check]}`, `exec: {command: ["true"]}`, `exec: {command: ["false"]}`
		patient           = ", timeoutSeconds: 5"
		tolerant          = patient + ", failureThreshold: 5"
		late              = patient + ", initialDelaySeconds: 60"
		healthz           = "httpGet: {port: 8080, path: /healthz}"
	)
	web, stubborn := app{serve: souring}, app{serve: souring, linger: never}
	draining := func(linger time.Duration) app {
		return app{linger: linger, healthy: func(p *process) bool { return p.stopped.Err() == nil }}
	}
	// deleted deletes the ready pod, and wants it unready while the app still runs.
	deleted := func(r *rig) {
		at := time.Since(r.began)
		r.delete()
		r.at(at + time.Minute)
		within(Ready, 0, at)(r)
		within(NotReady, at, at+10*s)(r)
	}

	for name, tc := range map[string]struct {
		app     app
		probes  string
		expect  []expectation
		pod     string
		minutes time.Duration
	}{
		"readiness waits for its delay": {web, "readinessProbe: {httpGet: {port: 8080}, initialDelaySeconds: 15}", []expectation{left, within(Ready, 15*s, 26*s)}, "", 4},
		"readiness on a closed port":    {web, "readinessProbe: {httpGet: {port: 81}}", []expectation{neverReady}, "", 1},
		"exec turns bad":                {app{healthy: func(p *process) bool { return p.age() < 10*s }}, liveness(check + patient), []expectation{restarted}, "", 4},
		"exec stays good":               {healthyFrom(0), liveness(check + patient), []expectation{left}, "", 4},
		"HTTP turns bad":                {web, liveness(healthz), []expectation{restarted}, "", 4},
		"TCP does not notice":           {web, liveness("tcpSocket: {port: 8080}"), []expectation{left}, "", 4},
		"the restart count only rises": {web, liveness(healthz + ", initialDelaySeconds: 5"), []expectation{func(r *rig) {
			var counts []int32
			for range 14 * 6 {
				status := r.at(time.Since(r.began) + 10*s)
				all := slices.Concat(status.InitContainerStatuses, status.ContainerStatuses)
				counts = append(counts, all[0].RestartCount)
			}
			if !slices.IsSorted(counts) || slices.Max(counts) < 5 {
				r.t.Errorf("counts %v, want them to rise to 5", counts)
			}
		}}, "", 0},
		"HTTP stays good":           {web, liveness("httpGet: {port: 8080}" + tolerant), []expectation{left}, "", 4},
		"exec liveness times out":   {app{}, liveness(`exec: {command: [sleep, "10"]}`), []expectation{restarted, within(Killing, 21*s, 21*s)}, "", 4},
		"exec readiness times out":  {app{}, `readinessProbe: {exec: {command: [sleep, "10"]}, initialDelaySeconds: 15}`, []expectation{neverReady}, "", 1},
		"exec exits 1":              {app{}, liveness(fail), []expectation{restarted}, "", 4}, // its stray child is in package spawn's tests
		"redirect to the same host": {web, liveness("httpGet: {port: 8080, path: '/redirect?to=/healthz'}"), []expectation{restarted}, "", 4},
		"redirect to another host": {web, liveness("httpGet: {port: 8080, path: '/redirect?to=http://0.0.0.0/'}"), []expectation{left, func(r *rig) {
			r.expectMessage(ProbeWarning, "Liveness probe warning: Probe terminated redirects, Response body: <a href=\"http://0.0.0.0/\">Found</a>.\n\n")
		}}, "", 4},
		"startup fails":               {app{}, startup(fail+", failureThreshold: 3") + ", " + liveness(pass), []expectation{restarted, within(Killing, 40*s, 40*s)}, "", 4},
		"startup holds liveness off":  {app{}, startup(fail+", failureThreshold: 60") + ", " + liveness(fail), []expectation{left}, "", 4},
		"startup lets liveness loose": {healthyFrom(10 * s), startup(check+", failureThreshold: 60") + ", " + liveness(fail), []expectation{restarted}, "", 4},
		"ready soon after startup":    {healthyFrom(32 * s), "startupProbe: {" + check + ", periodSeconds: 5, failureThreshold: 120}, readinessProbe: {" + pass + ", periodSeconds: 30}", []expectation{within(Ready, 35*s, 36*s)}, "", 1},
		"liveness has its own grace":  {stubborn, liveness(healthz + ", initialDelaySeconds: 10, terminationGracePeriodSeconds: 5"), []expectation{restarted, within(Killed, 25*s, 25*s)}, "terminationGracePeriodSeconds: 500,", 4},
		"startup has its own grace":   {stubborn, startup(fail + ", initialDelaySeconds: 10, terminationGracePeriodSeconds: 5"), []expectation{restarted, within(Killed, 25*s, 25*s)}, "terminationGracePeriodSeconds: 500,", 4},
		"gRPC serves":                 {plainly(puppet.ServeGRPC), liveness("grpc: {port: 8080}" + patient), []expectation{left}, "", 4},
		"gRPC on a closed port":       {plainly(puppet.ServeGRPC), liveness("grpc: {port: 81}" + late), []expectation{restarted}, "", 4},
		"gRPC over TLS":               {plainly(puppet.ServeGRPCTLS), liveness("grpc: {port: 8080, mode: TLS}" + patient), []expectation{left}, "", 4},
		"plain gRPC against TLS":      {plainly(puppet.ServeGRPCTLS), liveness("grpc: {port: 8080}" + patient), []expectation{restarted}, "", 4},
		"gRPC over TLS turns bad":     {app{serve: tiringGRPC}, liveness("grpc: {port: 8080, mode: TLS}" + patient), []expectation{restarted, within(Killing, 30*s, 30*s)}, "", 4},
		"gRPC over TLS, closed port":  {plainly(puppet.ServeGRPCTLS), liveness("grpc: {port: 81, mode: TLS}" + late), []expectation{restarted}, "", 4},
		"HTTP1 by name":               {web, liveness("httpGet: {port: 8080, protocol: HTTP1}" + tolerant), []expectation{left}, "", 4},
		"h2c against HTTP/1.1":        {plainly(puppet.ServeHTTP), liveness("httpGet: {port: 8080, protocol: HTTP2}" + patient), []expectation{restarted}, "", 4},
		"h2c on a closed port":        {plainly(puppet.ServeH2C), liveness("httpGet: {port: 81, protocol: HTTP2}" + late), []expectation{restarted}, "", 4},
		"h2c":                         {plainly(puppet.ServeH2C), liveness("httpGet: {port: 8080, protocol: HTTP2}" + tolerant), []expectation{left}, "", 4},
		"unready while being deleted": {draining(29 * s), "readinessProbe: {" + check + ", initialDelaySeconds: 5, periodSeconds: 2}", []expectation{deleted}, "", 1},
		"no liveness kill in deletion": {draining(20 * s), "readinessProbe: {" + check + ", initialDelaySeconds: 5, periodSeconds: 2}, " + liveness(check+", periodSeconds: 1"), []expectation{deleted, func(r *rig) {
			if slices.ContainsFunc(r.with(Killing), func(e Event) bool { return e.Cause != 0 }) {
				r.t.Error("liveness killed a container that was being deleted")
			}
		}}, "", 1},
	} {
		for place, spec := range map[string]string{
			"container": "containers: [{name: app, " + tc.probes + "}]",
			"sidecar":   "initContainers: [{name: app, restartPolicy: Always, " + tc.probes + "}], containers: [{name: main}]",
		} {
			virtual(t, name+"/"+place, func(t *testing.T) {
				r := newRig(t, tc.pod+spec, map[string]app{"app": tc.app}).run()
				r.at(tc.minutes * time.Minute)
				for _, expect := range tc.expect {
					expect(r)
				}
			})
		}
	}
}
