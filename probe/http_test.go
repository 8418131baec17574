package probe

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sonde/sonde/internal/puppet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	local = "127.0.0.1"
	// patient is for attempts that must not time out, and brief for those that must.
	patient = 30 * time.Second
	brief   = 500 * time.Millisecond
)

func closedPort(t *testing.T) int {
	t.Helper()
	port, err := puppet.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	return port
}

// want checks a result. PORT in message stands for port, and a trailing … for any text.
func want(t *testing.T, got Result, outcome Outcome, port int, message string) {
	t.Helper()
	message, open := strings.CutSuffix(strings.ReplaceAll(message, "PORT", strconv.Itoa(port)), "…")
	if got.Outcome != outcome || (got.Message != message && (!open || !strings.HasPrefix(got.Message, message))) {
		t.Errorf("got %v %.200q\nwant %v %.200q", got.Outcome, got.Message, outcome, message)
	}
}

func TestHTTPVerdicts(t *testing.T) {
	const terminated = "Probe terminated redirects, Response body: "
	for name, server := range map[string]struct {
		scheme Scheme
		serve  func(net.Listener) error
	}{"http": {Plain, puppet.ServeHTTP}, "https": {HTTPS, puppet.ServeHTTPS}, "h2c": {H2C, puppet.ServeH2C}} {
		port := puppet.Start(t, server.serve)
		get := `Get "` + strings.Replace(name, "h2c", "http", 1) + "://127.0.0.1:PORT"
		for _, tc := range []struct {
			path    string
			timeout time.Duration
			outcome Outcome
			message string
		}{
			{"/status/200", patient, Success, "status body"},
			{"/status/299", 0, Success, "status body"},
			{"/status/204", patient, Success, ""},
			{"/status/300", patient, Warning, terminated + "status body"},
			{"/status/302", patient, Warning, terminated + "status body"},
			{"/status/304", patient, Warning, terminated},
			{"/status/400", patient, Failure, "HTTP probe failed with statuscode: 400"},
			{"/status/503", patient, Failure, "HTTP probe failed with statuscode: 503"},
			{"/redirect?to=/status/200", patient, Success, "status body"},
			{"/redirect?to=/status/500", patient, Failure, "HTTP probe failed with statuscode: 500"},
			{"/redirect?to=http://localhost:1/", patient, Warning, terminated + `<a href="http://localhost:1/">…`},
			{"/hops/9", patient, Success, ""},
			{"/hops/10", patient, Failure, `Get "/hops/0": stopped after 10 redirects`},
			{"/endless", patient, Success, strings.Repeat("x", 10240)},
			{"/gzip", patient, Success, "\x1f\x8b…"},
			{"/short", patient, Error, "unexpected EOF"},
			{"/stall", 4 * brief, Error, "context deadline exceeded (Client.Timeout or context cancellation while reading body)"},
			{"/sleep/1m", brief, Failure, get + `/sleep/1m": context deadline exceeded (Client.Timeout exceeded while awaiting headers)`},
		} {
			t.Run(name+tc.path, func(t *testing.T) {
				t.Parallel()
				p := &HTTP{Scheme: server.scheme, Host: local, Port: port, Path: tc.path}
				want(t, p.Probe(t.Context(), tc.timeout), tc.outcome, port, tc.message)
			})
		}
	}
}

func TestHTTPAgainstTheWrongServer(t *testing.T) {
	plain, secure, h2c, closed := puppet.Start(t, puppet.ServeHTTP), puppet.Start(t, puppet.ServeHTTPS), puppet.Start(t, puppet.ServeH2C), closedPort(t)
	for name, tc := range map[string]struct {
		p       *HTTP
		outcome Outcome
		message string
	}{
		"closed port":          {&HTTP{Host: local, Port: closed}, Failure, `Get "http://127.0.0.1:PORT/": dial tcp 127.0.0.1:PORT: connect: connection refused`},
		"TLS to plain":         {&HTTP{Scheme: HTTPS, Host: local, Port: plain}, Failure, `Get "https://127.0.0.1:PORT/": http: server gave HTTP response to HTTPS client`},
		"plain to h2c":         {&HTTP{Host: local, Port: h2c}, Failure, `Get "http://127.0.0.1:PORT/": …`},
		"h2c to plain":         {&HTTP{Scheme: H2C, Host: local, Port: plain}, Failure, `Get "http://127.0.0.1:PORT/": …`},
		"verified TLS":         {&HTTP{Scheme: HTTPS, Host: local, Port: secure, TLS: &tls.Config{}}, Failure, `Get "https://127.0.0.1:PORT/": tls: failed to verify…`},
		"redirect to TLS":      {&HTTP{Host: local, Port: plain, Path: fmt.Sprintf("/redirect?to=https://127.0.0.1:%d/", secure)}, Success, "ok"},
		"h2c redirect to TLS":  {&HTTP{Scheme: H2C, Host: local, Port: h2c, Path: fmt.Sprintf("/redirect?to=https://127.0.0.1:%d/", secure)}, Failure, `Get "https://…`},
		"host with a space":    {&HTTP{Host: "a b", Port: plain}, Error, "parse…"},
		"opaque path":          {&HTTP{Host: local, Port: plain, Path: "a:b"}, Failure, `Get "http:b": http: no Host in request URL`},
		"newline in a header":  {&HTTP{Host: local, Port: plain, Header: http.Header{"X": {"a\nb"}}}, Failure, `Get "http://127.0.0.1:PORT/": net/http: invalid header field value for "X"`},
		"upgrade header in h2": {&HTTP{Scheme: H2C, Host: local, Port: h2c, Header: http.Header{"Upgrade": {"x"}}}, Failure, `Get "http://127.0.0.1:PORT/": http2: invalid Upgrade…`},
	} {
		t.Run(name, func(t *testing.T) { want(t, tc.p.Probe(t.Context(), patient), tc.outcome, tc.p.Port, tc.message) })
	}
}

// replay answers each connection with reply and hangs up. It passes on the requests that it read.
func replay(t *testing.T, reply string) (port int, requests <-chan string) {
	t.Helper()
	seen := make(chan string, 2*maxRequests)
	return puppet.Start(t, func(l net.Listener) error {
		for {
			conn, err := l.Accept()
			if err != nil {
				return err
			}
			var request string
			for lines := bufio.NewReader(conn); err == nil && !strings.HasSuffix(request, "\r\n\r\n"); {
				var line string
				line, err = lines.ReadString('\n')
				request += line
			}
			seen <- request
			_, _ = conn.Write([]byte(reply))
			_ = conn.Close()
		}
	}), seen
}

// viaTransport returns p without its short cut.
func viaTransport(p *HTTP) *HTTP {
	slow := &HTTP{Host: p.Host, Port: p.Port, Path: p.Path, Header: p.Header}
	slow.once.Do(slow.prepare)
	slow.wire = nil
	return slow
}

func TestHTTPRequests(t *testing.T) {
	port, requests := replay(t, "HTTP/1.1 200 OK\r\n\r\n")
	const host, agent, rest = "Host: 127.0.0.1:PORT", "User-Agent: kube-probe/1.37", "Accept: */*|Connection: close"
	const usual = host + "|" + agent + "|" + rest
	for _, tc := range []struct {
		path       string
		header     http.Header
		uri, lines string
	}{
		{"", nil, "/", usual},
		{"healthz", nil, "/healthz", usual},
		{"/a?b=c%20d#e", nil, "/a?b=c%20d", usual},
		{"/a/../b//c%2Fd", nil, "/a/../b//c%2Fd", usual},
		{"//healthz", nil, "/", usual},
		{"//a/b", nil, "/b", usual},
		{"http://other/x?y", nil, "/x?y", usual},
		{"/100%?x=1", nil, "/100%25%3Fx=1", usual},
		{"/é b/$(A)?c d", nil, "/%C3%A9%20b/$%28A%29?c d", usual},
		{"//u:p@h/x", nil, "/x", host + "|" + agent + "|Accept: */*|Authorization: Basic dTpw|Connection: close"},
		{"/", http.Header{"host": {"shop.test", "ignored"}}, "/", "Host: shop.test|" + agent + "|" + rest},
		{"/", http.Header{"Host": {""}}, "/", usual},
		{"/", http.Header{"Host": {"a b"}}, "/", "Host: |" + agent + "|" + rest},
		{"/", http.Header{"User-Agent": {"a", "b"}, "Accept": {"c", "d"}}, "/", host + "|User-Agent: a|Accept: c|Accept: d|Connection: close"},
		{"/", http.Header{"User-Agent": {""}, "Accept": {""}}, "/", host + "|Connection: close"},
		{"/", http.Header{"X-A": {"1", ""}, "x-a": {"é"}}, "/", host + "|" + agent + "|Accept: */*|X-A: 1|X-A: |X-A: é|Connection: close"},
		{"/", http.Header{"Content-Length": {"5"}, "Transfer-Encoding": {"chunked"}}, "/", usual},
		{"/", http.Header{"Connection": {"keep-alive"}}, "/", host + "|" + agent + "|Accept: */*|Connection: keep-alive|Connection: close"},
	} {
		wire := "GET " + tc.uri + " HTTP/1.1\r\n" + strings.NewReplacer("|", "\r\n", "PORT", strconv.Itoa(port)).Replace(tc.lines) + "\r\n\r\n"
		direct := &HTTP{Host: local, Port: port, Path: tc.path, Header: tc.header}
		for _, p := range []*HTTP{direct, viaTransport(direct)} {
			if result := p.Probe(t.Context(), patient); result.Outcome != Success {
				t.Fatalf("%q %v: %s", tc.path, tc.header, result.Message)
			}
			if got := <-requests; got != wire {
				t.Errorf("%q %v (direct: %v):\ngot  %q\nwant %q", tc.path, tc.header, p.wire != nil, got, wire)
			}
		}
	}
}

func TestShortCutJudgesLikeATransport(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\n"
	for reply, outcome := range map[string]Outcome{
		"":                                   Failure,
		"SSH-2.0-x\r\n":                      Failure,
		"HTTP/1.1 20":                        Failure,
		"HTTP/1.1 abc\r\n\r\n":               Failure,
		ok + "Half":                          Failure,
		ok + "no colon\r\n\r\n":              Failure,
		ok + "Content-Length: x\r\n\r\n":     Failure,
		ok + "Transfer-Encoding: br\r\n\r\n": Failure,
		"HTTP/1.1 099 Low\r\n\r\n":           Failure,
		"HTTP/1.1 100 Continue\r\n\r\n":      Failure,
		"HTTP/1.1 101 Switch\r\n\r\n":        Failure,
		"HTTP/1.1 101 Switch\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\nraw": Failure,
		"HTTP/1.1 302 Found\r\nLocation: http://[bad\r\n\r\n":                 Failure,
		"HTTP/1.1 307 Again\r\nLocation: /\r\n\r\n":                           Failure,
		"HTTP/1.1 301 Moved\r\nLocation: ftp://127.0.0.1/\r\n\r\n":            Failure,
		ok + "X: " + strings.Repeat("x", maxHeaderBytes) + "\r\n\r\n":         Failure,
		"HTTP/1.1 305 Proxy\r\nLocation: /\r\n\r\nbody":                       Warning,
		"HTTP/1.1 103 Hints\r\n\r\n" + ok + "\r\nlate":                        Success,
		"HTTP/1.0 200\n\nbare":                                                Success,
		ok + "Content-Length: 2\r\n\r\nokextra":                               Success,
		ok + "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n":         Success,
		ok + "Content-Length: 20000\r\n\r\n" + strings.Repeat("x", maxOutput): Success,
		ok + "Content-Length: 2\r\n\r\n":                                      Error,
		ok + "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n":                  Error,
		ok + "Transfer-Encoding: chunked\r\n\r\nzz\r\n":                       Error,
		"HTTP/1.1 500 Oops\r\nContent-Length: 9\r\n\r\nshort":                 Error,
	} {
		port, _ := replay(t, reply)
		p := &HTTP{Host: local, Port: port}
		direct, stock := p.Probe(t.Context(), patient), viaTransport(p).Probe(t.Context(), patient)
		if p.wire == nil {
			t.Fatal("the short cut was not taken")
		}
		if direct.Outcome != outcome || direct.Outcome != stock.Outcome || direct.Message != stock.Message || direct.Code != stock.Code {
			t.Errorf("reply %.60q: want %v\ndirect    %v %.200q\ntransport %v %.200q", reply, outcome, direct.Outcome, direct.Message, stock.Outcome, stock.Message)
		}
	}
}

func TestRedirectsKeepHeadersAndAreListed(t *testing.T) {
	var hosts, referers []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		hosts, referers = append(hosts, r.Host+" "+r.Header.Get("X-Token")), append(referers, r.Referer())
		puppet.Routes().ServeHTTP(w, r)
	}))
	addr := netip.MustParseAddrPort(server.Listener.Addr().String())
	var statuses []int
	result := (&HTTP{
		Host: local, Port: int(addr.Port()), Path: "/redirect?to=/redirect?to=" + server.URL + "/status/201",
		Header:   http.Header{"Host": {"shop.test"}, "X-Token": {"t"}},
		OnStatus: func(code int) { statuses = append(statuses, code) },
	}).Probe(t.Context(), patient)
	server.Close()

	// A custom Host survives a relative redirect, and not an absolute one.
	if want := []string{"shop.test t", "shop.test t", addr.String() + " t"}; !slices.Equal(hosts, want) {
		t.Errorf("hosts %q, want %q", hosts, want)
	}
	if referers[0] != "" || referers[1] == "" {
		t.Errorf("referers %q, want one from the second request on", referers)
	}
	if len(result.Redirects) != 2 || result.Redirects[1] != server.URL+"/status/201" || !slices.Equal(statuses, []int{201}) {
		t.Errorf("redirects %q and statuses %v, want two redirects and only the final status", result.Redirects, statuses)
	}
}

func TestProxySettingsAreIgnored(t *testing.T) {
	proxy := "http://127.0.0.1:" + strconv.Itoa(closedPort(t))
	t.Setenv("HTTPS_PROXY", proxy)
	var dialled string
	refuse := func(_ context.Context, _, address string) (net.Conn, error) {
		dialled = address
		return nil, syscall.ECONNREFUSED
	}
	(&HTTP{Scheme: HTTPS, Host: "pod.test", Port: 443, Dial: refuse}).Probe(t.Context(), patient)
	if dialled != "pod.test:443" {
		t.Errorf("dialled %q, want the pod", dialled)
	}
}

func TestPhasesAddUp(t *testing.T) {
	const nap = 50 * time.Millisecond
	p := &HTTP{Scheme: HTTPS, Host: local, Port: puppet.Start(t, puppet.ServeHTTPS), Path: "/sleep/" + nap.String()}
	result := p.Probe(t.Context(), patient)
	phases := result.Phases
	if phases.Connect <= 0 || phases.TLS <= 0 || phases.FirstByte < nap || phases.Connect+phases.TLS+phases.FirstByte+phases.Body != result.Elapsed {
		t.Errorf("phases %+v do not split %v", phases, result.Elapsed)
	}
}

func TestTimeoutIsADeadlineError(t *testing.T) {
	p := &HTTP{Host: local, Port: puppet.Start(t, puppet.ServeHTTP), Path: "/sleep/1m"}
	if err := p.Probe(t.Context(), time.Millisecond).Err; !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
