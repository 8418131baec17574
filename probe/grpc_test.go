package probe

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/sonde/sonde/internal/puppet"
)

func TestGRPC(t *testing.T) {
	plain, secure, closed := puppet.Start(t, puppet.ServeGRPC), puppet.Start(t, puppet.ServeGRPCTLS), closedPort(t)
	const noConnection = `timeout: failed to connect service "127.0.0.1:PORT" within 500ms: context deadline exceeded`
	for name, tc := range map[string]struct {
		p       GRPC
		timeout time.Duration
		outcome Outcome
		message string
	}{
		"serving":       {GRPC{Port: plain}, patient, Success, "service healthy"},
		"over TLS":      {GRPC{Port: secure, UseTLS: true}, patient, Success, "service healthy"},
		"not serving":   {GRPC{Port: plain, Service: "not-serving"}, patient, Failure, `service unhealthy (responded with "NOT_SERVING")`},
		"unknown":       {GRPC{Port: plain, Service: "unknown"}, patient, Failure, `service unhealthy (responded with "UNKNOWN")`},
		"not found":     {GRPC{Port: plain, Service: "x"}, patient, Failure, "error: health rpc probe failed: rpc error: code = NotFound desc = unknown service"},
		"unimplemented": {GRPC{Port: plain, Service: "unimplemented"}, patient, Failure, "error: this server does not implement the grpc health protocol (grpc.health.v1.Health): no health service"},
		"slow":          {GRPC{Port: plain, Service: "slow"}, 4 * brief, Failure, "timeout: health rpc did not complete within 2s"},
		"closed":        {GRPC{Port: closed}, brief, Failure, noConnection},
		"TLS to plain":  {GRPC{Port: plain, UseTLS: true}, brief, Failure, noConnection},
		"plain to TLS":  {GRPC{Port: secure}, brief, Failure, noConnection},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tc.p.Host = local
			want(t, tc.p.Probe(t.Context(), tc.timeout), tc.outcome, tc.p.Port, tc.message)
		})
	}
}

func TestGRPCPassesIfTheServerComesUpInTime(t *testing.T) {
	port, refused := puppet.Start(t, puppet.ServeGRPC), false
	lateRiser := func(ctx context.Context, network, address string) (net.Conn, error) {
		if !refused {
			refused = true
			return nil, syscall.ECONNREFUSED
		}
		return DialFunc(nil).DialContext(ctx, network, address)
	}
	want(t, (&GRPC{Host: local, Port: port, Dial: lateRiser}).Probe(t.Context(), patient), Success, port, "service healthy")
}

// The kubelet calls grpc-go with its default codec and buffers.
func TestGRPCSendsAndJudgesAsADefaultClient(t *testing.T) {
	for _, tc := range []struct{ service, reply string }{
		{"", "\x08\x01"},
		{"shop.Cart", "\x08\x01"},
		{strings.Repeat("é", 5000), "\x08\x01"},
		{"\xff", "\x08\x01"},
		{"", ""},
		{"", "\x08\x02"},
		{"", "\x08\x01\x08\x02"},
		{"", "\x08\x81\x00"},
		{"", "\x08\x01\x12\x80\x40" + strings.Repeat("x", 8192)},
		{"", "\x08"},
	} {
		requests := make(chan string, 2)
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			if err == nil && len(body) > 0 {
				r.Header.Del("Grpc-Timeout")
				requests <- fmt.Sprintf("%v %q", r.Header, body)
			}
			w.Header().Set("Content-Type", "application/grpc")
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
			_, _ = w.Write(append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(tc.reply))), tc.reply...))
		}))
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		server.Start()
		t.Cleanup(server.Close)

		client, err := grpc.NewClient(server.Listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithUserAgent(UserAgent), grpc.WithNoProxy())
		if err != nil {
			t.Fatal(err)
		}
		reply, err := healthpb.NewHealthClient(client).Check(t.Context(), &healthpb.HealthCheckRequest{Service: tc.service})
		_ = client.Close()
		expected := judgeHealth(reply, err, patient)

		got := (&GRPC{Host: local, Port: server.Listener.Addr().(*net.TCPAddr).Port, Service: tc.service}).Probe(t.Context(), patient)
		if got.Outcome != expected.Outcome || got.Message != expected.Message {
			t.Errorf("%.20q, %.20q: got %v %q, want %v %q", tc.service, tc.reply, got.Outcome, got.Message, expected.Outcome, expected.Message)
		}
		// Neither client can encode a name that is not UTF-8.
		if utf8.ValidString(tc.service) {
			if theirs, ours := <-requests, <-requests; ours != theirs {
				t.Errorf("sent %.300s, want %.300s", ours, theirs)
			}
		}
	}
}
