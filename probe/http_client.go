package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"time"
)

const (
	maxRequests = 10
	// handshakeLimit applies even under a longer timeout, as SetTransportDefaults in
	// apimachinery's pkg/util/net sets it.
	handshakeLimit = 10 * time.Second
)

var errTooManyRedirects = errors.New("stopped after 10 redirects")

// viaClient runs the attempt through http.Client, which knows how to follow a
// redirect. If first is set, it is the response to the first request.
func (a *httpAttempt) viaClient(parent context.Context, first *http.Response) Result {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	if !a.deadline.IsZero() {
		ctx, cancel = context.WithDeadline(ctx, a.deadline)
		defer cancel()
	}
	conns := &connSet{dial: a.Dial}
	defer conns.close()
	transport := a.transport(ctx, conns)

	client := http.Client{
		CheckRedirect: a.checkRedirect,
		Transport: roundTripFunc(func(req *http.Request) (resp *http.Response, err error) {
			if resp, first = first, nil; resp == nil {
				a.watch.enter(connecting)
				if resp, err = transport.RoundTrip(req); err != nil {
					return nil, err
				}
			}
			if location := resp.Header.Get("Location"); location != "" && isRedirect(resp.StatusCode) {
				a.redirects = append(a.redirects, location)
			}
			return resp, nil
		}),
	}
	req, err := a.newRequest(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		TLSHandshakeStart: func() { a.watch.enter(handshaking) },
		GotConn:           func(httptrace.GotConnInfo) { a.watch.enter(awaiting) },
	}))
	if err != nil {
		return errored(err)
	}
	resp, err := client.Do(req)
	if err != nil {
		return a.noResponse(parent, err)
	}
	defer resp.Body.Close()
	// A Transport stops watching the context once a server has switched protocols.
	defer context.AfterFunc(ctx, conns.close)()
	return a.judge(parent, resp)
}

// transport has the settings of NewWithTLSConfig in pkg/probe/http.
func (a *httpAttempt) transport(ctx context.Context, conns *connSet) *http.Transport {
	t := &http.Transport{
		DisableKeepAlives:  true,
		DisableCompression: true,
		// A Transport detaches its dials from the request, so bind them to the attempt.
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) { return conns.open(ctx, address) },
	}
	if a.Scheme == H2C {
		// The kubelet's h2c transport has no TLS settings, so a redirect to HTTPS is verified.
		t.Protocols = new(http.Protocols)
		t.Protocols.SetUnencryptedHTTP2(true)
		return t
	}
	t.TLSClientConfig = tlsOrUnverified(a.TLS)
	t.TLSHandshakeTimeout = handshakeLimit
	t.ForceAttemptHTTP2 = true
	return t
}

func tlsOrUnverified(config *tls.Config) *tls.Config {
	if config == nil {
		return &tls.Config{InsecureSkipVerify: true} //nolint:gosec // the kubelet verifies nothing
	}
	return config.Clone()
}

// checkRedirect compares host names as text, so port and scheme may change. A
// redirect elsewhere is the final response, and passes with a warning, as in
// RedirectChecker in pkg/probe/http.
func (p *HTTP) checkRedirect(req *http.Request, via []*http.Request) error {
	if p.StopAtRedirect || req.URL.Hostname() != via[0].URL.Hostname() {
		return http.ErrUseLastResponse
	}
	if len(via) >= maxRequests {
		return errTooManyRedirects
	}
	return nil
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
