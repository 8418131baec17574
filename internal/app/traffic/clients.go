package traffic

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sonde/sonde/probe"
)

const (
	// requestsPerSecond is the most that one client sends. A client waits for each
	// answer, so a slow app gets fewer.
	requestsPerSecond = 5
	// AnswerLimit is how long a client waits for an answer.
	AnswerLimit = 30 * time.Second
	// connectionPause is the time between one client's bare connections.
	connectionPause = time.Second
	// limitedPause is the time between one client's requests once the app's rate
	// limit is near. In a cluster the kubelet and the clients have different
	// addresses; here they share one, and the clients must leave room for probes.
	limitedPause = 20 * time.Second

	userAgent = "sonde-traffic"
)

// Clients send the traffic of a Plan to one pod.
type Clients struct {
	plan Plan
	ip   string
	dial dialFunc
	// IgnoreRateLimit keeps the rate up, for a pod whose probes are off. Set it
	// before the first call of SetEndpoint.
	IgnoreRateLimit bool

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	ports   []*portState

	mu sync.Mutex // guards the rest
	// endpoint is closed while the pod is an endpoint of its Services.
	endpoint   chan struct{}
	isEndpoint bool
	records    Records
	// open counts the connections that clients keep alive.
	open int
	err  error
}

// A portState is what the clients of one port share.
type portState struct {
	Port
	// detecting is held by the client that finds out the protocol. It guards Port.protocol.
	detecting chan struct{}
}

// Start creates the clients. They send nothing until SetEndpoint(true).
func Start(plan Plan, ip string, dial probe.DialFunc) *Clients {
	c := &Clients{plan: plan, ip: ip, endpoint: make(chan struct{})}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial.DialContext(ctx, network, address)
		if err != nil {
			return nil, dialError{err}
		}
		return conn, nil
	}
	for _, port := range plan.Ports {
		state := &portState{Port: port, detecting: make(chan struct{}, 1)}
		c.ports = append(c.ports, state)
		for i := range plan.Clients {
			c.running.Go(func() { c.newClient(state, i).loop() })
		}
	}
	return c
}

// SetEndpoint says whether new connections go to the pod. As with kube-proxy,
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

// SendExtra sends each request once more to each port, at once and on a new
// connection, even if all clients are waiting for answers.
func (c *Clients) SendExtra() {
	for _, port := range c.ports {
		for i := range max(len(c.plan.Requests), 1) {
			extra := c.newClient(port, i)
			extra.keepAlive = false
			record := c.begin(port)
			c.running.Go(func() { extra.send(record) })
		}
	}
}

// Records returns the requests so far, with those in flight.
func (c *Clients) Records() Records {
	c.mu.Lock()
	defer c.mu.Unlock()
	records := slices.Clone(c.records)
	for i, r := range records {
		if r.Outcome == InFlight {
			records[i].Elapsed = time.Since(r.Began)
		}
	}
	return records
}

// Idle reports whether no request is in flight and no connection is open.
func (c *Clients) Idle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open == 0 && !slices.ContainsFunc(c.records, func(r Record) bool { return r.Outcome == InFlight })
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
func (c *Clients) begin(port *portState) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.records = append(c.records, Record{Port: port.Number, Began: time.Now()})
	return len(c.records) - 1
}

func (c *Clients) finish(index int, request Request, reply reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(reply.err, probe.ErrLocal) && c.err == nil {
		c.err = reply.err
	}
	if r := &c.records[index]; c.ctx.Err() == nil {
		r.Request, r.Elapsed, r.Outcome, r.Status = request, time.Since(r.Began), reply.outcome, reply.status
	}
}

func (c *Clients) countOpen(delta int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open += delta
}

func (c *Clients) address(port *portState) string {
	return net.JoinHostPort(c.ip, strconv.Itoa(port.Number))
}
