package relay

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	grpchealth "google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/sonde/sonde/internal/puppet"
	"github.com/sonde/sonde/probe"
)

// A pair is one probe, as a kubelet with the alpha gates would run it and as the relay stores it.
type pair struct {
	direct probe.Prober
	entry  Entry
	header http.Header // which the rewritten probe keeps
}

func httpPair(scheme probe.Scheme, port int, path string, headers ...Header) pair {
	p := pair{entry: Entry{HTTPGet: &HTTPGet{Path: path, Port: int32(port), HTTPHeaders: headers}}, header: http.Header{}}
	for _, h := range headers {
		p.header.Add(h.Name, h.Value)
	}
	p.entry.HTTPGet.Scheme = map[probe.Scheme]string{probe.HTTPS: "HTTPS"}[scheme]
	p.entry.HTTPGet.Protocol = map[probe.Scheme]string{probe.H2C: "HTTP2"}[scheme]
	p.direct = &probe.HTTP{Scheme: scheme, Host: loopback, Port: port, Path: path, Header: p.header}
	return p
}

func grpcPair(useTLS bool, port int, service string) pair {
	return pair{
		direct: &probe.GRPC{Host: loopback, Port: port, Service: service, UseTLS: useTLS},
		entry:  Entry{GRPC: &GRPC{Port: int32(port), Service: &service, Mode: map[bool]string{true: "TLS"}[useTLS]}},
	}
}

func tcpPair(port int) pair {
	return pair{direct: &probe.TCP{Host: loopback, Port: port}, entry: Entry{TCPSocket: &TCPSocket{Port: int32(port)}}}
}

// relayed probes as the kubelet does once the probe is rewritten.
func (p pair) relayed(t *testing.T, seconds int32) probe.Result {
	p.entry.TimeoutSeconds = seconds
	r := startRelay(t, Config{readyz: p.entry}, Options{})
	return (&probe.HTTP{Host: loopback, Port: r.port, Path: readyz, Header: p.header}).Probe(t.Context(), time.Duration(seconds)*time.Second)
}

var schemes = map[string]probe.Scheme{"http": probe.Plain, "https": probe.HTTPS, "h2c": probe.H2C}

type parityCase struct {
	pair
	want probe.Outcome
	// timesOut marks a case that takes its whole timeout. The others get a long one.
	timesOut bool
}

func parityCases(t *testing.T) map[string]parityCase {
	const success, warning, failure, errored = probe.Success, probe.Warning, probe.Failure, probe.Error
	closed := closedPort(t)
	ports := map[probe.Scheme]int{probe.Plain: puppet.Start(t, puppet.ServeHTTP), probe.HTTPS: puppet.Start(t, puppet.ServeHTTPS), probe.H2C: puppet.Start(t, puppet.ServeH2C)}
	plain, secure := puppet.Start(t, puppet.ServeGRPC), puppet.Start(t, puppet.ServeGRPCTLS)
	raw := func(reply string) pair {
		return httpPair(probe.Plain, ports[probe.Plain], "/raw?bytes="+url.QueryEscape(reply))
	}
	stalling := startApp(t, probe.H2C, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	cases := map[string]parityCase{
		"tcp open":               {tcpPair(ports[probe.Plain]), success, false},
		"tcp closed":             {tcpPair(closed), failure, false},
		"h2c to HTTP/1.1":        {httpPair(probe.H2C, ports[probe.Plain], "/"), failure, false},
		"HTTP/1.1 to h2c":        {httpPair(probe.Plain, ports[probe.H2C], "/"), failure, false},
		"HTTPS to clear text":    {httpPair(probe.HTTPS, ports[probe.Plain], "/"), failure, false},
		"redirect to HTTPS":      {httpPair(probe.Plain, ports[probe.Plain], fmt.Sprintf("/redirect?to=https://%s:%d/", loopback, ports[probe.HTTPS])), success, false},
		"h2c with Upgrade":       {httpPair(probe.H2C, ports[probe.H2C], "/", Header{"Upgrade", "x"}), failure, false},
		"500 that stalls":        {httpPair(probe.H2C, stalling, "/"), errored, true},
		"500 that ends short":    {raw("HTTP/1.1 500 X\r\nContent-Length: 9\r\n\r\nx"), errored, false},
		"302 that ends short":    {raw("HTTP/1.1 302 X\r\nContent-Length: 9\r\n\r\nx"), errored, false},
		"not HTTP":               {raw("SSH-2.0\r\n"), failure, false},
		"no reply":               {raw(""), failure, false},
		"switching protocols":    {raw("HTTP/1.1 101 X\r\n\r\n"), failure, false},
		"status below 100":       {raw("HTTP/1.1 099 X\r\n\r\n"), failure, false},
		"early hints":            {raw("HTTP/1.1 103 X\r\n\r\nHTTP/1.1 200 OK\r\n\r\n"), success, false},
		"unparsable Location":    {raw("HTTP/1.1 302 X\r\nLocation: :\r\n\r\n"), failure, false},
		"grpc TLS to clear text": {grpcPair(true, plain, ""), failure, true},
		"grpc clear text to TLS": {grpcPair(false, secure, ""), failure, true},
	}
	for name, scheme := range schemes {
		for path, want := range map[string]probe.Outcome{
			"": success, "no-slash": success, "//odd": success, "/100%?x=1": success, "/status/204": success, "/status/299": success,
			"/endless": success, "/gzip": success, "/hops/9": success, "/redirect?to=/status/200": success,
			"/status/300": warning, "/status/301": warning, "/status/304": warning, "/status/399": warning,
			"/redirect?to=http://localhost:1/": warning,
			"/status/400":                      failure, "/status/503": failure, "/status/999": failure, "/hops/10": failure, "/redirect?to=/status/500": failure,
			"/sleep/1h": failure, "/stall": errored, "/short": errored,
		} {
			cases[name+" "+path] = parityCase{httpPair(scheme, ports[scheme], path), want, path == "/sleep/1h" || path == "/stall"}
		}
		cases[name+" closed"] = parityCase{httpPair(scheme, closed, "/"), failure, false}
	}
	for port, useTLS := range map[int]bool{plain: false, secure: true} {
		for service, want := range map[string]probe.Outcome{"": success, "not-serving": failure, "unknown": failure, "unimplemented": failure, "absent": failure, "slow": failure} {
			cases[fmt.Sprintf("grpc TLS=%t %s", useTLS, service)] = parityCase{grpcPair(useTLS, port, service), want, service == "slow"}
		}
		cases[fmt.Sprintf("grpc TLS=%t closed", useTLS)] = parityCase{grpcPair(useTLS, closed, ""), failure, true}
	}
	return cases
}

func TestSameOutcomeDirectlyAndThroughTheRelay(t *testing.T) {
	t.Parallel()
	// The cases that only wait run all at once, after the others have left the cores free.
	var waiting []func()
	for name, c := range parityCases(t) {
		run := func(seconds int32) {
			t.Run(name, func(t *testing.T) {
				direct := make(chan probe.Result, 1)
				go func() { direct <- c.direct.Probe(t.Context(), time.Duration(seconds)*time.Second) }()
				if relayed, direct := c.relayed(t, seconds), <-direct; direct.Outcome != c.want || relayed.Outcome != c.want {
					t.Errorf("want %v\ndirect:  %v %s\nrelayed: %v %s", c.want, direct.Outcome, direct.Message, relayed.Outcome, relayed.Message)
				}
			})
		}
		if c.timesOut {
			waiting = append(waiting, func() { run(3) })
		} else {
			run(patience)
		}
	}
	var wg sync.WaitGroup
	for _, run := range waiting {
		wg.Go(run)
	}
	wg.Wait()
}

// startApp serves one protocol alone, except that HTTPS offers both.
func startApp(t *testing.T, scheme probe.Scheme, handler http.HandlerFunc) int {
	return puppet.Start(t, func(l net.Listener) error {
		server := &http.Server{Handler: handler, Protocols: new(http.Protocols)}
		defer server.Close()
		server.Protocols.SetHTTP1(scheme != probe.H2C)
		server.Protocols.SetHTTP2(scheme == probe.HTTPS)
		server.Protocols.SetUnencryptedHTTP2(scheme == probe.H2C)
		if scheme == probe.HTTPS {
			config := puppet.TLSConfig()
			config.NextProtos = []string{"h2", "http/1.1"}
			l = tls.NewListener(l, config)
		}
		return server.Serve(l)
	})
}

func TestAppSeesTheSameRequests(t *testing.T) {
	type request struct {
		Proto, URI, Host string
		Header           http.Header
	}
	for name, headers := range map[string][]Header{
		"defaults":          nil,
		"custom":            {{"X-Token", "t"}, {"authorization", "Bearer b"}, {"X-Empty", ""}},
		"repeated":          {{"X-Tag", "b"}, {"X-Tag", "a"}, {"X-Tag", "a"}},
		"own user agent":    {{"User-Agent", "mine/1"}, {"Accept", "text/plain"}},
		"defaults removed":  {{"User-Agent", ""}, {"Accept", ""}},
		"own encoding":      {{"Accept-Encoding", "gzip"}},
		"Host":              {{"Host", "shop.example"}},
		"Host with a port":  {{"Host", "shop.example:8443"}},
		"empty Host":        {{"Host", ""}},
		"keep-alive":        {{"Connection", "keep-alive"}},
		"close":             {{"Connection", "close"}},
		"Pragma":            {{"Pragma", "no-cache"}},
		"Pragma and caches": {{"Pragma", "no-cache"}, {"Cache-Control", "max-age=0"}},
	} {
		for schemeName, scheme := range schemes {
			t.Run(name+" over "+schemeName, func(t *testing.T) {
				seen := make(chan request, 4)
				port := startApp(t, scheme, func(w http.ResponseWriter, r *http.Request) {
					seen <- request{r.Proto, r.RequestURI, r.Host, r.Header.Clone()}
					if r.URL.Path != "/moved" {
						http.Redirect(w, r, "/moved", http.StatusFound)
					}
				})
				p := httpPair(scheme, port, "a%2Fb/../c?q=$1", headers...)
				direct, relayed := p.direct.Probe(t.Context(), patience*time.Second), p.relayed(t, patience)
				if direct.Outcome != probe.Success || relayed.Outcome != probe.Success || len(seen) != 4 {
					t.Fatalf("direct: %+v\nrelayed: %+v\n%d requests", direct, relayed, len(seen))
				}
				want, got := []request{<-seen, <-seen}, []request{<-seen, <-seen}
				if !reflect.DeepEqual(got, want) || (scheme != probe.Plain) != (got[0].Proto == "HTTP/2.0") {
					t.Errorf("directly: %v\nrelayed:  %v", want, got)
				}
			})
		}
	}
}

func TestGRPCAppSeesTheCallersUserAgentAlone(t *testing.T) {
	seen := make(chan metadata.MD, 2)
	port := puppet.Start(t, func(l net.Listener) error {
		server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			md, _ := metadata.FromIncomingContext(ctx)
			seen <- md
			return next(ctx, req)
		}))
		defer server.Stop()
		healthpb.RegisterHealthServer(server, grpchealth.NewServer())
		return server.Serve(l)
	})
	p := grpcPair(false, port, "")
	p.header = http.Header{"User-Agent": {"kube-probe/1.30"}, "X-Other": {"x"}}
	direct := (&probe.GRPC{Host: loopback, Port: port, UserAgent: "kube-probe/1.30"}).Probe(t.Context(), patience*time.Second)
	if relayed := p.relayed(t, patience); direct.Outcome != probe.Success || relayed.Outcome != probe.Success {
		t.Fatalf("direct: %+v\nrelayed: %+v", direct, relayed)
	}
	if want, got := <-seen, <-seen; !reflect.DeepEqual(got, want) {
		t.Errorf("directly: %v\nrelayed:  %v", want, got)
	}
}
