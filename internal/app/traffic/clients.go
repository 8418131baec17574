package traffic

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sonde/sonde/probe"
)

const (
	// AnswerLimit is how long a client waits for an answer to begin.
	AnswerLimit = 30 * time.Second
	// JobLimit is how long a client waits for a job's result.
	JobLimit = 90 * time.Second
	// With two clients, one job waits while the other is in hand, so the worker is never idle.
	jobClients = 2

	userAgent = "sonde-traffic"
)

// A Target is the pod, or the Service, that gets the traffic.
type Target struct {
	IP   string
	Dial probe.DialFunc
	// Detour returns how long the way takes to where Dial connects from, and back. It is nil if that is near.
	Detour func() time.Duration
	// RunJob runs an exec request in a pod of that client's own. It returns the exit code
	// and the last line of output. An error is Sonde's own.
	RunJob func(ctx context.Context, client int, argv []string) (code int, output string, err error)
}

// Clients send the traffic of a Plan to one target.
type Clients struct {
	// IgnoreRateLimit keeps the rate up, for a pod whose probes are off.
	IgnoreRateLimit atomic.Bool

	plan    Plan
	target  Target
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	ports   []*portState
	groups  []*group

	mu sync.Mutex // guards the rest
	// endpoint is closed while the pod is an endpoint of its Services.
	endpoint   chan struct{}
	isEndpoint bool
	records    Records
	idle       []Idle
	// open counts the connections that clients keep alive, and the requests of --load in flight.
	open int
	// hurried is set by Hurry, and burstUntil by Burst.
	hurried    bool
	burstUntil time.Time
	err        error
}

// A portState is what the clients of one port share.
type portState struct {
	Port
	// learning is held by the client that finds out the protocol or a gRPC message. It guards both.
	learning chan struct{}
	messages map[string][]byte
	// endless holds the labels of the plain requests whose answer turned out to be a stream that is now open.
	endless sync.Map
}

// A group is the clients of one port that send the same requests in turn.
type group struct {
	port     *portState
	requests []Request
	clients  int
}

// Start creates the clients. They send nothing until SetEndpoint(true).
func Start(plan Plan, target Target) *Clients {
	c := newClients(context.Background(), plan, target)
	for _, port := range c.ports {
		requests := slices.Concat(port.requests, port.found)
		plain := slices.DeleteFunc(slices.Clone(requests), func(r Request) bool { return r.Stream || r.GRPC != "" })
		calls := slices.DeleteFunc(slices.Clone(requests), func(r Request) bool { return r.Stream || r.GRPC == "" })
		if len(plain)+len(calls) == 0 {
			plain = []Request{getRoot}
		}
		c.groups = append(c.groups, &group{port, plain, plan.Options.Clients}, &group{port, calls, plan.Options.Clients})
		for _, r := range requests {
			if r.Stream {
				c.groups = append(c.groups, &group{port, []Request{r}, 1})
			}
		}
	}
	c.groups = append(c.groups, &group{&portState{}, plan.jobs, jobClients})
	c.groups = slices.DeleteFunc(c.groups, func(g *group) bool { return len(g.requests) == 0 })
	for _, g := range c.groups {
		for i := range g.clients {
			c.running.Go(c.newClient(g, i).loop)
		}
	}
	return c
}

func newClients(ctx context.Context, plan Plan, target Target) *Clients {
	c := &Clients{plan: plan, target: target, endpoint: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancel(ctx)
	for _, port := range plan.Ports {
		c.ports = append(c.ports, newPortState(port))
	}
	return c
}

func newPortState(port Port) *portState {
	return &portState{Port: port, learning: make(chan struct{}, 1), messages: map[string][]byte{}}
}

func (c *Clients) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := c.target.Dial.DialContext(ctx, network, address)
	if err != nil {
		return nil, dialError{err}
	}
	return conn, nil
}

// SetEndpoint says whether new connections and jobs go to the pod. As with kube-proxy,
// connections that are open stay with the pod.
func (c *Clients) SetEndpoint(is bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case is && !c.isEndpoint:
		close(c.endpoint)
	case !is && c.isEndpoint:
		c.endpoint = make(chan struct{})
	}
	c.isEndpoint = is
}

// SendExtra sends each request that has an end once more to each port, at once and on a
// new connection, even if all clients are waiting for answers or the pod is no endpoint.
func (c *Clients) SendExtra() {
	for _, g := range c.groups {
		for i, r := range g.requests {
			if _, endless := g.port.endless.Load(r.summary.Label); !r.Stream && !endless && r.Exec == nil {
				extra := c.newClient(g, i)
				extra.reuse, extra.once = false, true
				record := c.begin(g.port, r)
				c.running.Go(func() { extra.send(record, r) })
			}
		}
	}
}

// Hurry keeps a request in flight on each open connection, as a busy client does: the
// next one follows as soon as an answer has come that was not very quick.
func (c *Clients) Hurry() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hurried = true
}

// Burst lets the clients on HTTP/2 connections send with no pause for a moment, so that
// even very quick calls are in flight. On HTTP/1.1 that would provoke the race
// between a request and the close of an idle connection, which no server can avoid.
func (c *Clients) Burst() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.burstUntil = time.Now().Add(2 * period)
}

// Records returns the requests so far, with those in flight, and the idle connections.
func (c *Clients) Records() (Records, []Idle) {
	c.mu.Lock()
	defer c.mu.Unlock()
	records := slices.Clone(c.records)
	for i, r := range records {
		if r.Outcome == InFlight {
			records[i].Elapsed = time.Since(r.Began)
		}
	}
	return records, slices.Clone(c.idle)
}

// Quiet reports whether no request is in flight, and no client that sends has a connection.
func (c *Clients) Quiet() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open == 0 && !c.records.Any(func(r Record) bool { return r.Outcome == InFlight })
}

// Err returns the first trouble on Sonde's own side, after which the records
// say nothing about the app.
func (c *Clients) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Stop ends the clients, and waits for them. Requests in flight stay so in the records.
func (c *Clients) Stop() {
	c.cancel()
	c.running.Wait()
}

func (c *Clients) endpointNow() (is bool, becomes <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.isEndpoint, c.endpoint
}

// begin returns the index of a new record.
func (c *Clients) begin(port *portState, r Request) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.records = append(c.records, Record{Port: port.Number, Request: r.summary, Began: time.Now()})
	return len(c.records) - 1
}

// update puts what is known of a request into its record.
func (c *Clients) update(index int, got reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, own := errors.AsType[ownError](got.err); (own || errors.Is(got.err, probe.ErrLocal)) && c.err == nil {
		c.err = got.err
	}
	if r := &c.records[index]; c.ctx.Err() == nil {
		r.Request, r.Elapsed, r.Outcome = got.request, time.Since(r.Began), got.outcome
		r.Status, r.Reused, r.Output = got.status, got.reused, got.output
	}
}

// An ownError is trouble with a request that is not the app's doing.
type ownError struct{ error }

func (e ownError) Unwrap() error { return e.error }

func (c *Clients) countOpen(delta int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open += delta
}

func (c *Clients) address(port *portState) string {
	return net.JoinHostPort(c.target.IP, strconv.Itoa(port.Number))
}

// learn runs f while no other client of the port does.
func (p *portState) learn(ctx context.Context, f func() error) error {
	select {
	case p.learning <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-p.learning }()
	return f()
}

func (c *Clients) protocolOf(ctx context.Context, port *portState) (spoken protocol, err error) {
	err = port.learn(ctx, func() (err error) {
		if port.protocol == unknown {
			port.protocol, err = port.detect(ctx, c.address(port), c.dial)
		}
		spoken = port.protocol
		return err
	})
	return spoken, err
}
