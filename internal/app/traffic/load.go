package traffic

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"sync"
	"time"
)

// mergeWithin bounds the records of a heavy load. Requests that end alike within this time share one.
const mergeWithin = 20 * time.Millisecond

var errNoEndpoint = errors.New("the pod is no endpoint")

// ServeLoad opens a port on this host's loopback address that stands for the pod's Service,
// and records the requests that pass through it. The URL is "" if the pod has no port.
func (c *Clients) ServeLoad() (url string, stop func(), err error) {
	port := newPortState(c.plan.mainPort)
	if len(c.ports) > 0 {
		port = c.ports[0]
	}
	if port.Number == 0 {
		return "", func() {}, nil
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	// Each connection of the load gets its own to the pod, so it is the load that decides about keep-alive.
	var forwarders sync.Map
	type key struct{}
	server := &http.Server{
		ReadHeaderTimeout: AnswerLimit, ErrorLog: log.New(io.Discard, "", 0), Protocols: new(http.Protocols),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			f := &forwarder{clients: c, port: port, own: listener.Addr().String()}
			forwarders.Store(conn, f)
			return context.WithValue(ctx, key{}, f)
		},
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateClosed || state == http.StateHijacked {
				f, _ := forwarders.LoadAndDelete(conn)
				f.(*forwarder).close()
			}
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter,
			r *http.Request) {
			r.Context().Value(key{}).(*forwarder).ServeHTTP(w, r)
		}),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }() // it ends when the server is closed
	return "http://" + listener.Addr().String(), func() { _ = server.Close() }, nil
}

// A forwarder carries the requests of one connection of the load.
type forwarder struct {
	clients *Clients
	port    *portState
	// own is the address that the load connects to.
	own string

	mu        sync.Mutex
	transport *http.Transport
}

func (f *forwarder) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.transport != nil {
		f.transport.CloseIdleConnections()
	}
}

func (f *forwarder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	(&httputil.ReverseProxy{
		Transport: f, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Host, p.Out.Close = f.clients.address(f.port), p.In.Close
			for name, values := range f.clients.plan.headers {
				if p.Out.Header.Get(name) == "" {
					p.Out.Header[name] = values
				}
			}
			if p.Out.Host == f.own {
				p.Out.Host = (&client{all: f.clients, group: &group{port: f.port}}).header(Request{}).Get("Host")
			}
		},
	}).ServeHTTP(w, r)
}

// RoundTrip waits while the pod is no endpoint. In a cluster, another pod would get such a request.
func (f *forwarder) RoundTrip(r *http.Request) (*http.Response, error) {
	c, ctx := f.clients, r.Context()
	record := Record{Port: f.port.Number, Request: Summary{Label: "--load", Kind: Load}, Began: time.Now()}
	c.countOpen(1)
	response, err := f.send(r)
	if errors.Is(err, errNoEndpoint) {
		c.countOpen(-1)
		_, becomes := c.endpointNow()
		select {
		case <-becomes:
		case <-ctx.Done():
		}
		return nil, err
	}
	finish := sync.OnceFunc(func() {
		if ctx.Err() == nil || record.GotAnswer() { // else it was the load that hung up
			c.addLoad(record)
		}
		c.countOpen(-1)
	})
	if err != nil {
		record.Outcome = failure(ctx, err)
		finish()
		return nil, err
	}
	record.Status = Status(response.StatusCode)
	if record.Outcome = (Request{}).outcomeOf(record.Status); response.StatusCode == http.StatusSwitchingProtocols {
		finish()
		return response, nil
	}
	if strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		record.Request.Kind = Stream
	}
	response.Body = watchedBody{response.Body, func(err error) {
		for _, header := range []http.Header{response.Header, response.Trailer} {
			if code, err := strconv.Atoi(header.Get("Grpc-Status")); err == nil {
				record.Status = grpcBase + Status(code)
			}
		}
		if record.Outcome = (Request{}).outcomeOf(record.Status); !errors.Is(err, io.EOF) {
			record.Outcome = CutOff
		}
		finish()
	}}
	return response, nil
}

func (f *forwarder) send(r *http.Request) (*http.Response, error) {
	c := f.clients
	spoken, err := c.protocolOf(r.Context(), f.port)
	if is, _ := c.endpointNow(); err != nil && !is {
		return nil, errNoEndpoint
	} else if err != nil {
		return nil, err
	}
	f.mu.Lock()
	if f.transport == nil {
		f.transport = c.transport(max(spoken, plainHTTP))
		f.transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			if is, _ := c.endpointNow(); !is {
				return nil, errNoEndpoint
			}
			return c.dial(ctx, network, address)
		}
	}
	f.mu.Unlock()
	r.URL.Scheme = spoken.scheme()
	return f.transport.RoundTrip(r)
}

// A watchedBody tells how an answer ended. It may tell twice.
type watchedBody struct {
	io.ReadCloser
	ended func(error)
}

func (b watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.ended(err)
	}
	return n, err
}

func (b watchedBody) Close() error {
	b.ended(io.EOF)
	return b.ReadCloser.Close()
}

func (c *Clients) addLoad(r Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.Elapsed = time.Since(r.Began)
	const lookBack = 16 // past the records of Sonde's own clients
	for i := len(c.records) - 1; i >= max(len(c.records)-lookBack, 0); i-- {
		if earlier := &c.records[i]; earlier.Like(r) && r.End().Sub(earlier.End()) < mergeWithin {
			earlier.More++
			return
		}
	}
	c.records = append(c.records, r)
}
