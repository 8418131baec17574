package traffic_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/manifest"
)

const app = `{name: app, env: [{name: TOKEN, value: "sesame\n"}]}`

func planOf(t *testing.T, ports string, headers map[string]string, requests ...string) traffic.Plan {
	options := traffic.Options{Clients: 1, Headers: headers}
	for _, text := range requests {
		r, err := traffic.ParseRequest(text)
		if err != nil {
			t.Fatal(err)
		}
		options.Requests = append(options.Requests, r)
	}
	return traffic.NewPlan(specOf(t, app, ports), options)
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestARequestIsSentAsWritten(t *testing.T) {
	var seen atomic.Value
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		seen.Store(fmt.Sprintln(r.Method, r.URL, r.Host, r.Header["Authorization"], r.Header["Content-Type"], string(body)))
		w.WriteHeader(http.StatusOK)
	})
	plan := planOf(t, "{port: 80}", map[string]string{"Host": "shop.example", "Authorization": "none"},
		"{method: post, path: '/buy?key=k', headers: {authorization: Bearer $(TOKEN)}, body: {sku: 1}, expect: 201}")
	got := sendOnce(t, plan, address)
	if want := `POST /buy?key=k shop.example [Bearer sesame] [application/json] {"sku":1}` + "\n"; seen.Load() != want {
		t.Errorf("the server saw %q, want %q", seen.Load(), want)
	}
	if text := fmt.Sprint(got); got[0].Outcome != traffic.BadAnswer || strings.Contains(text, "sesame") ||
		strings.Contains(text, "key=k") {
		t.Errorf("want a bad answer, and no secret, in %s", text)
	}
}

func TestARequestThatCannotBeSentIsAnError(t *testing.T) {
	for request, want := range map[string]string{
		"{path: /$(NO_SUCH)}":    "no such variable",
		"{path: /, port: admin}": "gets no traffic",
	} {
		if err := planOf(t, "{port: 80}", nil, request).Err; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", request, err)
		}
	}
}

func TestDiscoverFindsSafeRequestsThatWork(t *testing.T) {
	const document = `{"servers": [{"url": "https://elsewhere.example/v1"}], "paths": {
		"/orders": {"get": {}, "post": {}}, "/about": {"get": {}}, "/orders/{id}": {"get": {}}, "/health": {"get": {}},
		"/logout": {"get": {}}, "/private": {"get": {}}, "/wipe": {"delete": {}},
		"/search": {"get": {"parameters": [{"$ref": "#/components/parameters/q"}]}}},
		"components": {"parameters": {"q": {"required": true}}}}`
	var uses atomic.Int64
	var asked sync.Map
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		asked.Store(r.Method+" "+r.URL.Path, true)
		switch path := r.URL.Path; {
		case r.Host != "shop.example":
			w.WriteHeader(http.StatusBadRequest)
		case path == "/v3/api-docs":
			fmt.Fprint(w, document)
		case path == "/v1/orders":
			uses.Add(1)
		case path == "/v1/private":
			w.WriteHeader(http.StatusUnauthorized)
		case path != "/v1/about" && path != "/shop":
			w.WriteHeader(http.StatusNotFound)
		}
	})
	spec := specOf(t, app, "{port: 80}")
	spec.Set.Routes = manifest.Parse("route.yaml",
		[]byte(`{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: r},
  spec: {hostnames: [shop.example], rules: [
  {matches: [{path: {value: /shop}}], backendRefs: [{name: web, port: 80}]}]}}`)).Routes
	_, notes := traffic.Discover(t.Context(), traffic.NewPlan(spec, traffic.Options{}), targetOf(address), uses.Load, 0)
	want := "port 80 gets GET /v1/orders (which uses a dependency), GET /shop and GET /v1/about, " +
		"with the Host shop.example"
	if !slices.Equal(notes, []string{want}) {
		t.Errorf("got %q, want %q", notes, want)
	}
	for request := range asked.Range {
		if text := request.(string); !strings.HasPrefix(text, "GET ") ||
			slices.ContainsFunc([]string{"logout", "health", "search", "wipe"},
				func(word string) bool { return strings.Contains(text, word) }) {
			t.Errorf("it sent %s", text)
		}
	}
}

func TestAWebSocketMustEndWithACloseFrame(t *testing.T) {
	for ending, polite := range map[string]bool{"101": true, "ended with no close frame": false} {
		end := make(chan struct{})
		address := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/ws" {
				w.WriteHeader(http.StatusNotFound)
			} else if conn, err := new(websocket.Upgrader).Upgrade(w, r, nil); err == nil {
				if <-end; polite {
					_ = conn.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseGoingAway, ""))
				}
				_ = conn.Close()
			}
		})
		found, _ := traffic.Discover(t.Context(), planOf(t, "{port: 80, appProtocol: kubernetes.io/ws}", nil),
			targetOf(address), func() int64 { return 0 }, 0)
		var all []*traffic.Clients
		isSocket := func(r traffic.Record) bool { return r.Request.Kind == traffic.WebSocket }
		for _, plan := range []traffic.Plan{found, planOf(t, "{port: 80}", nil, "{path: /ws, stream: true}")} {
			clients := traffic.Start(plan, targetOf(address))
			clients.SetEndpoint(true)
			await(t, clients, func(rs traffic.Records) bool { return rs.Where(isSocket).Any(traffic.Record.Worked) })
			all = append(all, clients)
		}
		close(end)
		for _, clients := range all {
			got := await(t, clients, func(rs traffic.Records) bool { return rs.Where(isSocket)[0].Outcome != traffic.InFlight })
			if clients.Stop(); got.Where(isSocket)[0].Ending() != ending {
				t.Errorf("got %s, want %s", got.Tally(), ending)
			}
		}
	}
}

// pricingServer serves shop.Pricing, whose descriptor only the server has, and health.
func pricingServer(t *testing.T, reflects bool) string {
	var file descriptorpb.FileDescriptorProto
	err := prototext.Unmarshal([]byte(`name: "shop.proto" package: "shop" syntax: "proto3"
		message_type {name: "Item" field {name: "sku" number: 1 type: TYPE_INT32}}
		service {name: "Pricing" method {name: "Quote" input_type: ".shop.Item" output_type: ".shop.Item"}}`), &file)
	described, describeErr := protodesc.NewFile(&file, nil)
	files := new(protoregistry.Files)
	l, listenErr := net.Listen("tcp", "127.0.0.1:0")
	if err != nil || describeErr != nil || listenErr != nil || files.RegisterFile(described) != nil {
		t.Fatal(err, describeErr, listenErr)
	}
	server, item := grpc.NewServer(), described.Messages().Get(0)
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "shop.Pricing", Methods: []grpc.MethodDesc{{
		MethodName: "Quote",
		Handler: func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			in := dynamicpb.NewMessage(item)
			if decode(in) != nil || in.Get(item.Fields().Get(0)).Int() != 7 {
				return nil, status.Error(codes.InvalidArgument, "no such item")
			}
			return in, nil
		},
	}}}, nil)
	healthpb.RegisterHealthServer(server, health.NewServer())
	if reflects { // as older servers do, with the first version only
		options := reflection.ServerOptions{Services: server, DescriptorResolver: files}
		reflectionpb.RegisterServerReflectionServer(server, reflection.NewServer(options))
	}
	go func() { _ = server.Serve(l) }()
	t.Cleanup(server.Stop)
	return l.Addr().String()
}

func TestGRPCBodiesAreJSON(t *testing.T) {
	with, without := pricingServer(t, true), pricingServer(t, false)
	for _, tt := range []struct{ address, request, want string }{
		{with, `{grpc: shop.Pricing/Quote, body: '{"sku": 7}'}`, "OK"},
		{without, `{grpc: shop.Pricing/Quote, body: '{"sku": 7}'}`, "InvalidArgument"},
		{with, `{grpc: shop.Pricing/Other, body: '{}'}`, "Unimplemented"},
		{without, `{grpc: grpc.health.v1.Health/Check, body: {service: other}}`, "NotFound"},
	} {
		if got := sendOnce(t, planOf(t, "{port: 9000}", nil, tt.request), tt.address); got[0].Ending() != tt.want {
			t.Errorf("%s: got %s, want %s", tt.request, got.Tally(), tt.want)
		}
	}
	clients := traffic.Start(planOf(t, "{port: 9000}", nil, `{grpc: shop.Pricing/Quote, body: {price: 1}}`,
		`{grpc: grpc.health.v1.Health/Watch, stream: true}`), targetOf(with))
	defer clients.Stop()
	clients.SetEndpoint(true)
	await(t, clients, func(rs traffic.Records) bool {
		return clients.Err() != nil && rs.Tally().String() != "" && rs.With(traffic.InFlight).Any(traffic.Record.Worked)
	})
	if err := clients.Err().Error(); !strings.Contains(err, "not the JSON of a shop.Item") {
		t.Error(err)
	}
}

func TestALoadIsCountedLikeOurOwnRequests(t *testing.T) {
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/cold" || r.Host != "shop.example" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	clients := traffic.Start(planOf(t, "{port: 80}", map[string]string{"Host": "shop.example"}), targetOf(address))
	defer clients.Stop()
	clients.SetEndpoint(true)
	url, stop, err := clients.ServeLoad()
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	for _, path := range []string{"/", "/", "/cold", "/"} {
		response, err := http.Get(url + path)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
	}
	await(t, clients, func(rs traffic.Records) bool {
		return rs.Where(func(r traffic.Record) bool { return r.Request.Kind == traffic.Load }).Endings() == "3 × 200 and "+
			"1 × 503"
	})
}

// The server closes each connection after one answer, and the client learns of that only after its next request.
func TestACloseWithinTheDetourLosesNoRequest(t *testing.T) {
	address := listen(t, func(conn net.Conn) {
		requests := bufio.NewReader(conn)
		if _, err := http.ReadRequest(requests); err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
			_, _ = http.ReadRequest(requests)
		}
	})
	for detour, wantLoss := range map[time.Duration]bool{0: true, time.Hour: false} {
		plan, target := planOf(t, "{port: 80, appProtocol: http}", nil, "POST /buy"), targetOf(address.String())
		plan.Options.KeepAlive, target.Detour = new(true), func() time.Duration { return detour }
		clients := traffic.Start(plan, target)
		clients.SetEndpoint(true)
		got := await(t, clients, func(rs traffic.Records) bool { return len(rs) > 2 })
		if clients.Stop(); got.Any(traffic.Record.Failed) != wantLoss {
			t.Errorf("with a detour of %v: %+v", detour, got)
		}
	}
}
