package traffic_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// specOf returns a pod with these containers behind a Service with these ports.
func specOf(t *testing.T, containers, ports string) *podspec.Spec {
	t.Helper()
	set := manifest.Parse("web.yaml",
		fmt.Appendf(nil, `{apiVersion: v1, kind: Pod, metadata: {name: web, labels: {app: web}}, spec: {containers: [%s]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [%s]}}`, containers, ports))
	if len(set.Errors) > 0 {
		t.Fatal(set.Errors)
	}
	return &podspec.Spec{Pod: set.Workloads[0].Pod.DeepCopy(), Workload: set.Workloads[0], Set: set}
}

func targetOf(address string) traffic.Target {
	return traffic.Target{IP: "127.0.0.1", Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return (&net.Dialer{}).DialContext(ctx, network, address)
	}}
}

// await returns the records once they are as wanted.
func await(t *testing.T, clients *traffic.Clients, wanted func(traffic.Records) bool) traffic.Records {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		records, _ := clients.Records()
		if wanted(records) {
			return records
		} else if time.Now().After(deadline) {
			t.Fatalf("gave up with %v: %+v", clients.Err(), records)
		}
	}
}

func sendOnce(t *testing.T, plan traffic.Plan, address string) traffic.Records {
	clients := traffic.Start(plan, targetOf(address))
	defer clients.Stop()
	clients.SendExtra()
	return await(t, clients, func(rs traffic.Records) bool { return len(rs.With(traffic.InFlight)) == 0 })
}

func listen(t *testing.T, serve func(net.Conn)) net.Addr {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return l.Addr()
}

func TestEachKindOfServerGetsItsOwnKindOfRequest(t *testing.T) {
	web := func(start func(*httptest.Server), handler http.HandlerFunc) func(*testing.T) net.Addr {
		return func(t *testing.T) net.Addr {
			server := httptest.NewUnstartedServer(handler)
			server.Config.ErrorLog = log.New(io.Discard, "", 0)
			start(server)
			t.Cleanup(server.Close)
			return server.Listener.Addr()
		}
	}
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	get := traffic.Summary{Label: "GET /", PlainPath: "/"}
	bare := traffic.Summary{Label: "bare connections", Kind: traffic.Connection}
	for name, tt := range map[string]struct {
		server func(*testing.T) net.Addr
		want   traffic.Record
	}{
		"HTTP": {web((*httptest.Server).Start, status(404)),
			traffic.Record{Request: get, Outcome: traffic.Rejected, Status: 404}},
		"HTTPS": {web((*httptest.Server).StartTLS, status(204)),
			traffic.Record{Request: get, Outcome: traffic.Succeeded, Status: 204}},
		"a 502": {web((*httptest.Server).Start, status(502)),
			traffic.Record{Request: get, Outcome: traffic.BadAnswer, Status: 502}},
		"half an answer": {web((*httptest.Server).Start,
			func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "9") }),
			traffic.Record{Request: get, Outcome: traffic.CutOff, Status: 200}},
		"gRPC": {func(t *testing.T) net.Addr {
			l, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			server := grpc.NewServer()
			healthpb.RegisterHealthServer(server, health.NewServer())
			go func() { _ = server.Serve(l) }()
			t.Cleanup(server.Stop)
			return l.Addr()
		}, traffic.Record{Request: traffic.Summary{Label: "gRPC health calls", Kind: traffic.HealthCall},
			Outcome: traffic.Succeeded, Status: 1000}},
		"a greeting": {func(t *testing.T) net.Addr {
			return listen(t, func(conn net.Conn) { _, _ = io.WriteString(conn, "220 mail is ready\r\n") })
		}, traffic.Record{Request: bare, Outcome: traffic.Succeeded}},
		"a server that only reads": {func(t *testing.T) net.Addr {
			return listen(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) })
		}, traffic.Record{Request: bare, Outcome: traffic.Succeeded}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := tt.server(t).String()
			plan := traffic.NewPlan(specOf(t, "{name: app}", "{port: 7000}"), traffic.Options{Clients: 1})
			if got := sendOnce(t, plan, address)[0]; got.Request != tt.want.Request || got.Outcome != tt.want.Outcome ||
				got.Status != tt.want.Status {
				t.Errorf("got %+v, want %+v", got, tt.want)
			}
		})
	}
}

func TestPlanFollowsThePodThatRuns(t *testing.T) {
	spec := specOf(t, "{name: app, ports: [{name: http, containerPort: 80}]}, {name: exporter, ports: "+
		"[{containerPort: 9100}]}",
		"{port: 80, targetPort: http}, {port: 81, targetPort: 80}, {port: 9100}, {port: 53, protocol: UDP}, {port: 82, "+
			"targetPort: admin}")
	if plan := traffic.NewPlan(spec, traffic.Options{}); plan.String() != "4 clients on each of ports 80 and 9100, "+
		"each up to 5 requests a second, half of them with keep-alive" || len(plan.Undeclared) != 1 {
		t.Errorf("%s, %q", plan, plan.Undeclared)
	}
	// As after --port 80=8080 --skip exporter.
	spec.Pod.Spec.Containers = spec.Pod.Spec.Containers[:1]
	spec.Pod.Spec.Containers[0].Ports[0].ContainerPort = 8080
	if plan := traffic.NewPlan(spec, traffic.Options{}); len(plan.Ports) != 1 || plan.Ports[0].Number != 8080 {
		t.Error(plan)
	}
}

func TestParseRequest(t *testing.T) {
	if got, err := traffic.ParseRequest(" post  /a?b=c "); err != nil || got.Method+" "+got.Path != "POST /a?b=c" {
		t.Errorf("got %v, %v", got, err)
	}
	for _, bad := range []string{"", "GET", "/a", "GET a", "GET /a b", "G:T /", "GET /%zz", "GET http://other/",
		"{}", "{path: /a, grpc: a.B/C}", "{pth: /a}", "{path: /a, expect: soon}", "{path: /a, expect: 7}", "{grpc: Check}",
		"{exec: [a], stream: true}", "{path: /a, headers: {'a b': c}}", "{path: /a, headers: {a: hunter2}",
	} {
		if _, err := traffic.ParseRequest(bad); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v", bad, err)
		}
	}
}
