package relay

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/sonde/sonde/internal/output/metrics"
	"github.com/sonde/sonde/probe"
)

const (
	// maxAttempts bounds each route by itself, so that one that hangs cannot starve the others.
	maxAttempts = 32
	// maxQueueing rides out a burst, and leaves the attempt most of the shortest timeout.
	maxQueueing = 100 * time.Millisecond
)

type route struct {
	Entry
	path    string
	labels  metrics.Labels
	timeout time.Duration
	host    string
	dial    probe.DialFunc
	header  http.Header // as stored
	slots   chan struct{}
}

func newRoute(path string, entry Entry, o Options) *route {
	rt := &route{
		Entry: entry, path: path, host: o.PodIP, dial: o.Dial, header: http.Header{},
		labels:  metrics.Labels{Pod: o.Pod, Namespace: o.Namespace, UID: o.UID},
		timeout: time.Duration(entry.TimeoutSeconds) * time.Second,
		slots:   make(chan struct{}, maxAttempts),
	}
	rt.labels.Container, rt.labels.Kind, _ = splitRoute(path)
	if entry.HTTPGet != nil {
		for _, h := range entry.HTTPGet.HTTPHeaders {
			rt.header.Add(h.Name, h.Value)
		}
	}
	return rt
}

func (rt *route) isHook() bool { return rt.labels.Kind == 0 }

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

// attempt runs p once a slot is free.
func (rt *route) attempt(ctx context.Context, p probe.Prober, timeout time.Duration) probe.Result {
	select {
	case rt.slots <- struct{}{}:
		defer func() { <-rt.slots }()
		return p.Probe(ctx, timeout)
	case <-time.After(maxQueueing):
		err := fmt.Errorf("%w: %d attempts are in flight on this route", probe.ErrLocal, maxAttempts)
		return probe.Result{Outcome: probe.Error, Message: err.Error(), Err: err}
	}
}

// probeAsStored is for a caller that has not been given the probe's headers.
func (rt *route) probeAsStored(ctx context.Context, timeout time.Duration) probe.Result {
	return rt.attempt(ctx, rt.prober(rt.header), timeout)
}

// probeHeader returns the headers that the caller would have sent to the app.
// The rewritten probe keeps its httpHeaders, so the stored ones are not added.
func (rt *route) probeHeader(req *http.Request) http.Header {
	header := req.Header.Clone()
	// To the prober, an absent one means the default and an empty one means none.
	for _, name := range []string{"User-Agent", "Accept"} {
		if header[name] == nil {
			header.Set(name, "")
		}
	}
	// The caller's transport added this, and the prober's will if its protocol has it.
	if values := header["Connection"]; len(values) == 1 && values[0] == "close" {
		header.Del("Connection")
	} else if len(values) > 1 && values[len(values)-1] == "close" {
		header["Connection"] = values[:len(values)-1]
	}
	// net/http's server makes this one up from "Pragma: no-cache".
	if rt.header.Get("Pragma") == "no-cache" && rt.header["Cache-Control"] == nil {
		header.Del("Cache-Control")
	}
	if host := rt.hostHeader(req); host != "" {
		header.Set("Host", host)
	}
	return header
}

// hostHeader returns the probe's own Host, or else the caller's with the app's
// port for the relay's. It is empty if that is the address to be dialled.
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

// hookHeader takes only the user agent from the caller: a hook has effects.
func (rt *route) hookHeader(req *http.Request) http.Header {
	header := rt.header.Clone()
	if header["User-Agent"] == nil {
		header.Set("User-Agent", req.UserAgent())
	}
	return header
}
