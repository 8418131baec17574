package traffic

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/sonde/sonde/internal/wait"
)

const (
	// requestsPerSecond is the most that one client sends. A client waits for each
	// answer, so a slow app gets fewer.
	requestsPerSecond = 5
	period            = time.Second / requestsPerSecond
	// reconnectPause is the time between one client's bare connections, streams or failed jobs.
	reconnectPause = time.Second
	// limitedPause is the time between one client's requests once the app's rate
	// limit is near. In a cluster the kubelet and the clients have different
	// addresses; here they share one, and the clients must leave room for probes.
	limitedPause = 20 * time.Second
	// veryQuick is an answer that takes about as long as its way to the pod.
	veryQuick = 10 * time.Millisecond
)

// A client sends one request at a time to one port.
type client struct {
	all    *Clients
	group  *group
	number int
	// reuse is true if the client keeps its connection. once is true if it ends after one request.
	reuse, once bool
	conn        *http.ClientConn
	// multiplexed is true if conn is HTTP/2.
	multiplexed bool
}

// A reply is what came of a request.
type reply struct {
	request Summary
	outcome Outcome
	status  Status
	reused  bool
	output  string
	err     error
	// limited is true if the app's rate limit is reached, or near.
	limited bool
}

func (c *Clients) newClient(g *group, number int) *client {
	reuse := number%2 == 0
	if choice := c.plan.Options.KeepAlive; choice != nil {
		reuse = *choice
	}
	return &client{all: c, group: g, number: number, reuse: reuse}
}

func (c *client) loop() {
	defer c.disconnect()
	ctx := c.all.ctx
	// Clients begin with different requests, and do not all send at the same moment.
	offset := period * time.Duration(c.number) / time.Duration(c.group.clients)
	for sent := c.number/2 + c.number%2; ctx.Err() == nil; {
		if c.conn != nil && (c.conn.Err() != nil || (c.multiplexed && c.conn.Available() == 0)) {
			c.disconnect()
		}
		if is, becomes := c.all.endpointNow(); c.conn == nil && !is {
			select {
			case <-becomes:
				wait.For(ctx, offset)
			case <-ctx.Done():
			}
			continue
		}
		request, began := c.next(&sent), time.Now()
		got := c.send(c.all.begin(c.group.port, request), request)
		wait.For(ctx, c.pause(got, time.Since(began)))
	}
}

// next passes over a request that keeps another client busy for good, if there is another request.
func (c *client) next(sent *int) (r Request) {
	for range c.group.requests {
		r = c.group.requests[*sent%len(c.group.requests)]
		*sent++
		if _, endless := c.group.port.endless.Load(r.summary.Label); !endless {
			break
		}
	}
	return r
}

// pause returns the time to the next request.
func (c *client) pause(got reply, took time.Duration) time.Duration {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	switch kind := got.request.Kind; {
	case got.limited && !c.all.IgnoreRateLimit.Load():
		return limitedPause - took
	case kind == Connection || kind == Stream || kind == WebSocket || kind == Job:
		return reconnectPause - took
	case c.conn == nil || got.outcome != Succeeded:
	case c.all.hurried && took >= veryQuick:
		return 0
	case c.multiplexed && kind == Work && time.Now().Before(c.all.burstUntil):
		return min(took, time.Millisecond/10) + time.Microsecond
	}
	return period - took
}

// send makes one request, and completes its record.
func (c *client) send(record int, r Request) reply {
	got := c.do(c.all.ctx, r, func(open reply) { c.all.update(record, open) })
	c.all.update(record, got)
	return got
}

// do makes the request, or what stands for it on a port that does not speak HTTP. It calls
// opened if the answer is a stream.
func (c *client) do(ctx context.Context, r Request, opened func(reply)) reply {
	if r.Exec != nil {
		return c.runJob(ctx, r)
	}
	limited, cancel := context.WithTimeout(ctx, AnswerLimit)
	defer cancel()
	spoken, err := c.all.protocolOf(limited, c.group.port)
	switch {
	case err != nil:
		return reply{request: r.summary, outcome: failure(limited, err), err: err}
	case r.GRPC != "" && spoken.scheme() == "https":
		spoken = grpcOverTLS
	case r.GRPC != "":
		spoken = plainGRPC
	case spoken.isGRPC():
		r = healthCall
	case spoken == plainTCP:
		conn, err := c.all.dial(limited, "tcp", c.all.address(c.group.port))
		if err != nil {
			return reply{request: connection.summary, outcome: failure(limited, err), err: err}
		}
		_ = conn.Close()
		return reply{request: connection.summary, outcome: Succeeded}
	case r.Stream:
		return c.stream(ctx, spoken, r, opened)
	}
	return c.exchange(ctx, spoken, r, opened)
}

func (c *client) runJob(ctx context.Context, r Request) reply {
	limited, cancel := context.WithTimeout(ctx, JobLimit)
	defer cancel()
	code, output, err := c.all.target.RunJob(limited, c.number, r.Exec)
	switch {
	case limited.Err() != nil:
		return reply{request: r.summary, outcome: BadAnswer, status: noResult, output: output}
	case err != nil:
		return reply{request: r.summary, outcome: Refused, err: ownError{err}}
	case code != 0:
		return reply{request: r.summary, outcome: BadAnswer, status: exitBase + Status(code), output: output}
	}
	return reply{request: r.summary, outcome: Succeeded, status: exitBase}
}

func (c *client) disconnect() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
		c.all.countOpen(-1)
	}
}

// HoldIdle opens one more connection to each port for which wanted is true, and leaves
// it unused until the app closes it, as a pool does. On an HTTP port it first carries one
// request. HoldIdle returns when the connections are open, or have failed to open.
func (c *Clients) HoldIdle(wanted func(Port) bool) {
	const limit = 3 * time.Second
	if reuse := c.plan.Options.KeepAlive; reuse != nil && !*reuse {
		return
	}
	ctx, cancel := context.WithTimeout(c.ctx, limit)
	defer cancel()
	var opening sync.WaitGroup
	for i, port := range c.ports {
		if wanted(c.plan.Ports[i]) {
			opening.Go(func() {
				if awaitClose := c.openIdle(ctx, port); awaitClose != nil {
					c.recordIdle(port, awaitClose)
				}
			})
		}
	}
	opening.Wait()
}

// openIdle returns nil if the port keeps no connection open.
func (c *Clients) openIdle(ctx context.Context, port *portState) (awaitClose func()) {
	if spoken, err := c.protocolOf(ctx, port); err == nil && spoken == plainTCP {
		conn, err := c.dial(ctx, "tcp", c.address(port))
		if err != nil {
			return nil
		}
		return func() {
			defer conn.Close()
			defer context.AfterFunc(c.ctx, func() { _ = conn.Close() })()
			_, _ = io.Copy(io.Discard, conn)
		}
	}
	idle := &client{all: c, group: &group{port: port}, reuse: true}
	if idle.do(ctx, getRoot, func(reply) {}); idle.conn == nil {
		return nil
	}
	c.countOpen(-1) // nothing waits for an idle connection
	return func() {
		defer idle.conn.Close()
		for idle.conn.Err() == nil && idle.conn.Available() > 0 && wait.For(c.ctx, period/2) {
			continue
		}
	}
}

func (c *Clients) recordIdle(port *portState, awaitClose func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	index := len(c.idle)
	c.idle = append(c.idle, Idle{Port: port.Number, From: time.Now()})
	c.running.Go(func() {
		awaitClose()
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.ctx.Err() == nil {
			c.idle[index].Closed = time.Now()
		}
	})
}
