package relay

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/probe"
)

type route struct {
	Entry
	path      string
	container string
	kind      health.Kind // 0 for a hook
	timeout   time.Duration
	host      string
	dial      probe.DialFunc
	header    http.Header // as stored
	limiter   *attemptLimiter
}

func newRoute(path string, entry Entry, o Options, shared sharedLimits) *route {
	rt := &route{
		Entry: entry, path: path, host: o.PodIP, dial: o.Dial, header: http.Header{},
		timeout: time.Duration(entry.TimeoutSeconds) * time.Second,
		limiter: newAttemptLimiter(shared),
	}
	rt.container, rt.kind, _ = splitRoute(path)
	if entry.HTTPGet != nil {
		for _, h := range entry.HTTPGet.HTTPHeaders {
			rt.header.Add(h.Name, h.Value)
		}
	}
	return rt
}

func (rt *route) isHook() bool { return rt.kind == 0 }

// prober returns the route's action with these headers. gRPC takes the user agent alone.
func (rt *route) prober(header http.Header) probe.Prober {
	switch {
	case rt.TCPSocket != nil:
		return &probe.TCP{Host: rt.host, Port: rt.Port(), Dial: rt.dial}
	case rt.GRPC != nil:
		return &probe.GRPC{
			Host: rt.host, Port: rt.Port(), Dial: rt.dial, UserAgent: header.Get("User-Agent"),
			Service: *cmp.Or(rt.GRPC.Service, new("")), UseTLS: rt.GRPC.Mode == "TLS",
		}
	}
	p := &probe.HTTP{Host: rt.host, Port: rt.Port(), Dial: rt.dial, Path: rt.HTTPGet.Path, Header: header}
	if rt.HTTPGet.Scheme == "HTTPS" {
		p.Scheme = probe.HTTPS
	} else if rt.HTTPGet.Protocol == "HTTP2" {
		p.Scheme = probe.H2C
	}
	return p
}

// attempt runs p, unless too many attempts are in flight.
func (rt *route) attempt(ctx context.Context, p probe.Prober, timeout time.Duration) probe.Result {
	release, err := rt.limiter.acquire()
	if err != nil {
		return probe.Result{Outcome: probe.Error, Message: err.Error(), Err: err}
	}
	defer release()
	return p.Probe(ctx, timeout)
}

// probeAsStored sends the stored headers, because a caller of ReadyPath does not know them.
func (rt *route) probeAsStored(ctx context.Context, timeout time.Duration) probe.Result {
	return rt.attempt(ctx, rt.prober(rt.header), timeout)
}

// probeHeader returns the headers that the caller would have sent to the app.
// The rewritten probe keeps its httpHeaders, so the stored ones are not added.
func (rt *route) probeHeader(req *http.Request) http.Header {
	header := req.Header.Clone()
	// The prober adds a default for an absent header, and leaves an empty one out.
	for _, name := range []string{"User-Agent", "Accept"} {
		if header[name] == nil {
			header.Set(name, "")
		}
	}
	// The caller's transport added "close". The prober adds it again if it speaks HTTP/1.1.
	if values := header["Connection"]; len(values) == 1 && values[0] == "close" {
		header.Del("Connection")
	} else if len(values) > 1 && values[len(values)-1] == "close" {
		header["Connection"] = values[:len(values)-1]
	}
	// net/http's server adds Cache-Control when it sees "Pragma: no-cache".
	if rt.header.Get("Pragma") == "no-cache" && rt.header["Cache-Control"] == nil {
		header.Del("Cache-Control")
	}
	if host := rt.hostHeader(req); host != "" {
		header.Set("Host", host)
	}
	return header
}

// hostHeader returns the probe's own Host header. Without one, it returns the caller's
// Host with the relay's port replaced by the app's, or "" if that is the default.
func (rt *route) hostHeader(req *http.Request) string {
	// A client sends a malformed Host as an empty one.
	if own := rt.header.Get("Host"); own != "" && (req.Host == own || req.Host == "") {
		return own
	}
	host, port, err := net.SplitHostPort(req.Host)
	local, _ := req.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	switch {
	case err != nil || local == nil || port != strconv.Itoa(local.Port):
		return req.Host
	case host == rt.host:
		return ""
	}
	return net.JoinHostPort(host, strconv.Itoa(rt.Port()))
}

// hookHeader takes only the user agent from the caller. A hook changes the app's
// state, so a caller must not choose its headers.
func (rt *route) hookHeader(req *http.Request) http.Header {
	header := rt.header.Clone()
	if header["User-Agent"] == nil {
		header.Set("User-Agent", req.UserAgent())
	}
	return header
}
