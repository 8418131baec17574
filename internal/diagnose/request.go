package diagnose

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sonde/sonde/probe"
)

// Every extra request is made in this file.

const (
	// userAgent lets an app that exempts probes do so, and a reader of its log
	// tell these requests apart.
	userAgent = probe.UserAgent + " (sonde diagnosis)"
	// healthPath is what a gRPC probe requests.
	healthPath = "/grpc.health.v1.Health/Check"
)

const (
	// requestLimit is short, because an app that serves one connection at a time
	// keeps a real probe waiting meanwhile.
	requestLimit = 500 * time.Millisecond
	// maxRequests is the most extra requests that one explanation makes.
	maxRequests = 6
)

var errOneConnection = errors.New("an extra request gets one connection")

// An endpoint is where a network probe goes, and how it speaks.
type endpoint struct {
	host   string
	port   int
	dial   probe.DialFunc
	scheme probe.Scheme
	isGRPC bool
	tls    *tls.Config
	// path has no query, which may hold a secret.
	path string
	// timeout limits each extra request.
	timeout time.Duration
	// metadata and authority are those of a gRPC probe.
	metadata  map[string][]string
	authority string
}

func (c Case) endpoint() endpoint {
	e := endpointOf(c.Prober)
	e.timeout = requestLimit + c.Latency
	if c.passive {
		e.dial = func(context.Context, string, string) (net.Conn, error) { return nil, context.Canceled }
	}
	return e
}

func endpointOf(prober probe.Prober) endpoint {
	switch p := prober.(type) {
	case *probe.HTTP:
		return endpoint{host: p.Host, port: p.Port, dial: p.Dial, scheme: p.Scheme, tls: p.TLS, path: p.URL().EscapedPath()}
	case *probe.GRPC:
		e := endpoint{host: p.Host, port: p.Port, dial: p.Dial, scheme: probe.H2C, isGRPC: true, tls: p.TLS, path: healthPath, metadata: p.Metadata, authority: p.Authority}
		if p.UseTLS {
			e.scheme = probe.HTTPS
		}
		return e
	case *probe.TCP:
		return endpoint{host: p.Host, port: p.Port, dial: p.Dial}
	}
	return endpoint{}
}

// Port returns the port that a prober dials, or 0.
func Port(p probe.Prober) int { return endpointOf(p).port }

// dialOnce allows one connection, so that an extra request cannot follow a redirect
// or reconnect.
func (e endpoint) dialOnce() probe.DialFunc {
	var used atomic.Bool
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if used.Swap(true) {
			return nil, errOneConnection
		}
		return e.dial.DialContext(ctx, network, address)
	}
}

// connect opens a connection and closes it.
func (e endpoint) connect(ctx context.Context) error {
	return (&probe.TCP{Host: e.host, Port: e.port, Dial: e.dial}).Probe(ctx, e.timeout).Err
}

// A reply is what an extra GET got.
type reply struct {
	// code is the status, or 0 if none came.
	code int
	err  error
	// handshake is set if the server spoke TLS.
	handshake *tls.ConnectionState
	// lacksCertificate is true if the server asked for a client certificate, and got none.
	lacksCertificate bool
}

func (e endpoint) send(ctx context.Context, scheme probe.Scheme, path string, header http.Header) reply {
	var handshake atomic.Pointer[tls.ConnectionState]
	config := &tls.Config{InsecureSkipVerify: true} //nolint:gosec // the kubelet verifies nothing
	if e.tls != nil && e.scheme == probe.HTTPS {
		config = e.tls.Clone()
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		handshake.Store(&state)
		return nil
	}
	var lacksCertificate atomic.Bool
	if len(config.Certificates) == 0 {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			lacksCertificate.Store(true)
			return &tls.Certificate{}, nil
		}
	}
	if _, ok := header["User-Agent"]; !ok {
		header.Set("User-Agent", userAgent)
	}
	p := &probe.HTTP{Scheme: scheme, Host: e.host, Port: e.port, Path: path, Header: header, TLS: config, Dial: e.dialOnce()}
	result := p.Probe(ctx, e.timeout)
	if len(result.Redirects) > 0 && result.Code == 0 {
		result.Code, result.Err = http.StatusFound, nil
	}
	return reply{result.Code, result.Err, handshake.Load(), lacksCertificate.Load()}
}

// get tries a scheme. It sends none of the probe's headers, which may have been
// meant for TLS alone.
func (e endpoint) get(ctx context.Context, scheme probe.Scheme) reply {
	return e.send(ctx, scheme, e.path, http.Header{})
}

// repeat sends the probe's own request, with another Host unless that is empty.
func (e endpoint) repeat(ctx context.Context, p *probe.HTTP, host string) reply {
	header := http.Header{}
	for name, values := range p.Header {
		header[http.CanonicalHeaderKey(name)] = values
	}
	if host != "" {
		header.Set("Host", host)
	}
	return e.send(ctx, p.Scheme, p.Path, header)
}

// askHealth asks a gRPC server about its health as a whole.
func (e endpoint) askHealth(ctx context.Context, useTLS bool) probe.Result {
	p := &probe.GRPC{Host: e.host, Port: e.port, UseTLS: useTLS, UserAgent: userAgent, Dial: e.dialOnce()}
	if e.scheme == probe.HTTPS {
		p.TLS = e.tls
	}
	if useTLS == (e.scheme == probe.HTTPS) { // a token that was meant for TLS must not go out in clear text
		p.Metadata, p.Authority = e.metadata, e.authority
	}
	return p.Probe(ctx, e.timeout)
}
