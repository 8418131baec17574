package diagnose_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/puppet"
	"github.com/sonde/sonde/probe"
)

const (
	// generous is the timeout of an attempt that is not meant to use it up, and
	// brief of one that is.
	generous = 10 * time.Second
	brief    = 700 * time.Millisecond
	// slack keeps a busy machine from making an extra request miss its answer.
	slack = 1500 * time.Millisecond
	// maxExtra is the most connections that one look may open.
	maxExtra = 6
	secret   = "hunter2"
)

// aim returns a prober for "SCHEME PATH", with a secret in a header.
func aim(target string, port int, dial probe.DialFunc) probe.Prober {
	scheme, path, _ := strings.Cut(target, " ")
	switch scheme {
	case "tcp":
		return &probe.TCP{Host: "127.0.0.1", Port: port, Dial: dial}
	case "grpc", "grpcs":
		return &probe.GRPC{Host: "127.0.0.1", Port: port, Service: path, UseTLS: scheme == "grpcs", Dial: dial}
	}
	return &probe.HTTP{
		Scheme: map[string]probe.Scheme{"https": probe.HTTPS, "h2c": probe.H2C}[scheme],
		Host:   "127.0.0.1", Port: port, Path: path, Dial: dial, Header: http.Header{"Authorization": {secret}},
	}
}

func attempt(t *testing.T, p probe.Prober, timeout time.Duration) diagnose.Case {
	return diagnose.Case{Prober: p, Result: p.Probe(t.Context(), timeout), Timeout: timeout, Latency: slack}
}

// wantHint holds the hint to the parts of want, which | separates.
func wantHint(t *testing.T, c diagnose.Case, want string) diagnose.Finding {
	t.Helper()
	f := c.Explain(t.Context())
	for part := range strings.SplitSeq(want, "|") {
		if !strings.Contains(f.Hint, part) || (want == "") != (f == diagnose.Finding{}) {
			t.Errorf("after %q\n got %+v\nwant %q", c.Result.Message, f, part)
		}
	}
	if strings.Contains(f.Hint+f.Cause, secret) || strings.Contains(f.Hint, "%!") {
		t.Errorf("%+v shows what it must not", f)
	}
	return f
}

func TestNetworkFaults(t *testing.T) {
	for _, tc := range []struct {
		name, target string
		app          app
		timeout      time.Duration
		// The hint for a manifest, and for check if that differs.
		manifest, check string
	}{
		{"plain to TLS", "http", puppet.ServeHTTPS, 0, "over TLS|httpGet.scheme: HTTPS", "use https://"},
		{"a rate limit", "http /status/429", puppet.ServeHTTP, 0, "rate-limits|exempt this path", ""},
		{"TLS to plain", "https", puppet.ServeHTTP, 0, "HTTP/1.1 in plain text|httpGet.scheme: HTTP", "use http://"},
		{"h2c only", "http", puppet.ServeH2C, 0, "only HTTP/2|h2c|protocol: HTTP2|sonde inject", "use h2c://"},
		{"TLS to h2c", "https", puppet.ServeH2C, 0, "remove httpGet.scheme, and set protocol: HTTP2", "use h2c://"},
		{"h2c to HTTP 1", "h2c", puppet.ServeHTTP, 0, "speaks HTTP/1.1|remove httpGet.protocol", "use http://"},
		{"h2c to TLS", "h2c", puppet.ServeHTTPS, 0, "set scheme: HTTPS", "use https://"},
		{"HTTP to gRPC", "http", puppet.ServeGRPC, 0, "speaks gRPC|replace httpGet with grpc", "use grpc://"},
		{"h2c to gRPC", "h2c", puppet.ServeGRPC, 0, "replace httpGet with grpc", "use grpc://"},
		{"HTTPS to gRPC", "https", puppet.ServeGRPC, 0, "replace httpGet with grpc", "use grpc://"},
		{"HTTP to gRPC with TLS", "http", puppet.ServeGRPCTLS, 0, "grpc probe with mode: TLS", "use grpcs://"},
		{"HTTPS to gRPC with TLS", "https", puppet.ServeGRPCTLS, 0, "grpc probe with mode: TLS", "use grpcs://"},
		{"plain gRPC to TLS", "grpc", puppet.ServeGRPCTLS, brief, "gRPC over TLS|set grpc.mode: TLS|sonde inject", "use grpcs://"},
		{"gRPC with TLS to plain", "grpcs", puppet.ServeGRPC, brief, "remove grpc.mode", "use grpc://"},
		{"gRPC to HTTP 1", "grpc", puppet.ServeHTTP, brief, "replace grpc with httpGet", "use http://"},
		{"gRPC to h2c", "grpc", puppet.ServeH2C, 0, "not gRPC|protocol: HTTP2", "use h2c://"},
		{"gRPC to TLS without ALPN", "grpcs", withTLSButNoHTTP2, brief, "ALPN", ""},
		{"not HTTP at all", "http", redisLike, 0, "not HTTP|tcpSocket", "tcp://"},
		{"mutual TLS", "https", answering(200, withMutualTLS), 0, "client certificate|exec probe", "--cert"},
		{"TLS that needs a server name", "https", answering(200, withNamesOnly), 0, "SNI", "--server-name"},
		{"gRPC with mutual TLS", "grpcs", grpcWithMutualTLS, brief, "client certificate", "--cert"},

		{"unknown service", "grpc shop.Cart", grpcApp(stockHealth), 0, `"shop.Cart" is not registered|grpc.service|leave the name out`, "not registered"},
		{"no status for the server", "grpc", grpcApp(healthByNameOnly), 0, "the empty name|grpc.service", "PORT/SERVICE"},
		{"frozen gRPC", "grpc", frozen, brief, "could not connect with HTTP/2", ""},
		{"no health service", "grpc", grpcApp(noServices), 0, "no health service|tcpSocket", "tcp://"},
		{"gRPC login", "grpc", grpcWithLogin, 0, "credentials", ""},

		{"Host gets 400", "http", localOnly(400), 0, "rejects the Host|httpHeaders: [{name: Host, value: localhost}]", "-H 'Host: localhost'"},
		{"Host gets 403", "http", localOnly(403), 0, "rejects the Host", ""},
		{"Host gets 404", "http", localOnly(404), 0, "rejects the Host", ""},
		{"Host gets 421", "http", localOnly(421), 0, "accepts localhost", ""},
		{"Host gets no answer", "http", localOnly(0), 0, "rejects the Host", ""},
		{"every Host gets 421", "http", answering(421), 0, "a name that it serves", ""},
		{"400 in every protocol", "http", answering(400, alsoH2C), 0, "ALLOWED_HOSTS", ""},
		{"401", "http /live?token=" + secret, answering(401), 0, `"/live" needs authentication|httpHeaders`, "with -H"},
		{"403", "http /live", answering(403), 0, `"/live" is forbidden`, ""},
		{"404", "http live", answering(404), 0, `no path "/live"|httpGet.path`, "correct the path"},
		{"405", "http", answering(405), 0, "does not take GET", ""},
		{"Spring's probes", "http /actuator/health/liveness", answering(404), 0, "before 4.0 serves it only when it detects Kubernetes: set management.endpoint.health.probes.enabled=true", ""},
		{"Spring's actuator", "http /actuator/health", answering(404), 0, "spring-boot-starter-actuator", ""},
		{"Spring's further paths", "http /readyz", answering(404), 0, "add-additional-paths", ""},

		{"two slashes", "http //status/500", puppet.ServeHTTP, 0, `requests "/500"|one slash`, ""},
		{"a URL for a path", "http http://u:" + secret + "@app/live", answering(404), 0, `requests "/live"|path alone`, ""},
		{"a stray percent", "http /100%?key=" + secret, answering(404), 0, "%25", ""},
		{"a fragment", "http /app#live", answering(404), 0, `requests "/app"|remove the fragment`, ""},
		{"a space in the query", "http /live?a=b c", puppet.ServeHTTP, 0, "%20", ""},
		{"a colon in the path", "http health:live", puppet.ServeHTTP, 0, "cannot be requested", ""},
		{"redirect to no URL", "http /redirect?to=http://[", puppet.ServeHTTP, 0, "not a URL", ""},
		{"redirect elsewhere", "http /redirect?to=http://login.example/in?key=" + secret, puppet.ServeHTTP, 0, `does not follow this redirect to "http://login.example/in"`, ""},
		{"redirect to nowhere", "http /status/304", puppet.ServeHTTP, 0, "no Location", ""},
		{"redirect loop", "http /hops/20", puppet.ServeHTTP, 0, "in a loop", ""},
		{"redirect to a login", "http /redirect?to=/status/401", puppet.ServeHTTP, 0, `redirects to "/status/401"|fails there`, ""},
		{"stalled body", "http /stall", puppet.ServeHTTP, brief, "stalls in the body|a hung container is never restarted", "never fire"},
		{"short body", "http /short", puppet.ServeHTTP, 0, "breaks off the body|never restarted", "never fire"},
		{"endless body", "http /endless", puppet.ServeHTTP, 0, "10 KiB", ""},

		{"slow handler", "http /sleep/1m", puppet.ServeHTTP, brief, "first byte|700 ms|timeoutSeconds", "--timeout"},
		{"slow gRPC handler", "grpc slow", puppet.ServeGRPC, brief, "first byte", ""},
		{"frozen in the handshake", "https", frozen, brief, "TLS handshake did not finish", ""},

		{"sound HTTP", "http /healthz?full=1", puppet.ServeHTTP, 0, "", ""},
		{"sound HTTPS", "https", puppet.ServeHTTPS, 0, "", ""},
		{"sound h2c", "h2c", puppet.ServeH2C, 0, "", ""},
		{"sound gRPC", "grpc", puppet.ServeGRPC, 0, "", ""},
		{"sound TCP", "tcp", puppet.ServeTCP, 0, "", ""},
		{"sound after redirects", "http /hops/2", puppet.ServeHTTP, 0, "", ""},
		{"plain 500", "http", answering(500), 0, "", ""},
		{"plain 503", "http", answering(503), 0, "", ""},
		{"not serving", "grpc not-serving", puppet.ServeGRPC, 0, "", ""},
		{"a handler that panics in every protocol", "http", serving(aborting, alsoH2C), 0, "", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			var tap wiretap
			port := puppet.Start(t, tc.app)
			c := attempt(t, aim(tc.target, port, tap.dial), cmp.Or(tc.timeout, generous))
			tap.take()

			c.Kind = health.Liveness
			wantHint(t, c, tc.manifest)
			dials, sent := tap.take()
			if free := c.Result.Outcome.Passed() || c.Symptom().Cost() == diagnose.Free; len(dials) > maxExtra || (free && len(dials) > 0) {
				t.Errorf("the look made %d connections", len(dials))
			}
			for _, address := range dials {
				if address != fmt.Sprint("127.0.0.1:", port) {
					t.Errorf("the look dialled %s", address)
				}
			}
			if strings.HasPrefix(tc.target, "https") && strings.Contains(sent, secret) {
				t.Error("a header that was meant for TLS went out in clear text")
			}
			if c.Kind = 0; tc.check != "" {
				wantHint(t, c, tc.check)
			}
		})
	}
}

func TestAnAppThatFinishesStartingIsNotBlamedForItsHost(t *testing.T) {
	c := attempt(t, aim("http /seq/404,200", puppet.Start(t, puppet.ServeHTTP), nil), generous)
	wantHint(t, c, "no path")
}

func TestAnExtraRequestFollowsNoRedirect(t *testing.T) {
	var tap wiretap
	port := puppet.Start(t, serving(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.Host, "localhost") {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		http.Redirect(w, r, "http://127.0.0.1:1/", http.StatusFound)
	}))
	wantHint(t, attempt(t, aim("http", port, tap.dial), generous), "rejects the Host")
	dials, sent := tap.take()
	if own := fmt.Sprint("127.0.0.1:", port); fmt.Sprint(dials) != fmt.Sprint([]string{own, own, own}) {
		t.Errorf("dialled %v", dials)
	}
	if n := strings.Count(sent, "(sonde diagnosis)"); n != 2 {
		t.Errorf("%d of the 2 extra requests say what they are", n)
	}
}

func TestTheHostHeaderIsNeverShown(t *testing.T) {
	toHTTPS := serving(func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "https://"+r.Host, http.StatusFound) })
	for want, app := range map[string]app{"the probe's own": localOnly(400), "the name in the probe's Host header": toHTTPS} {
		p := &probe.HTTP{Host: "127.0.0.1", Port: puppet.Start(t, app), Header: http.Header{"Host": {secret + ".example"}}}
		wantHint(t, attempt(t, p, generous), want)
	}
}

func TestCertificatesThatDoNotVerify(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog, server.EnableHTTP2 = quiet(), true
	server.StartTLS()
	defer server.Close()
	port := server.Listener.Addr().(*net.TCPAddr).Port
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	for want, config := range map[string]*tls.Config{"--ca": {RootCAs: x509.NewCertPool()}, "--server-name": {RootCAs: roots, ServerName: "other.test"}} {
		wantHint(t, attempt(t, &probe.HTTP{Scheme: probe.HTTPS, Host: "127.0.0.1", Port: port, TLS: config}, generous), want)
		wantHint(t, attempt(t, &probe.GRPC{UseTLS: true, Host: "127.0.0.1", Port: port, TLS: config}, brief), want)
	}
}

func TestDialsThatFail(t *testing.T) {
	for want, dial := range map[string]probe.DialFunc{
		"on Sonde's side|ulimit": func(context.Context, string, string) (net.Conn, error) { return nil, syscall.EMFILE },
		"does not resolve":       func(context.Context, string, string) (net.Conn, error) { return nil, &net.DNSError{IsNotFound: true} },
		"could not connect": func(ctx context.Context, _, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		},
	} {
		for _, scheme := range []string{"tcp", "http", "https"} {
			wantHint(t, attempt(t, aim(scheme, 1, dial), 100*time.Millisecond), want)
		}
	}
}
