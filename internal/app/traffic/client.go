package traffic

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/sonde/sonde/internal/wait"
)

const (
	// maxBody is how much of an answer is read.
	maxBody = 8 << 20
	// closeRace is how soon after a request a reused connection may end without
	// loss. A server may close an idle connection at any time, and HTTP clients
	// then send the request again, if its method is idempotent.
	closeRace = 50 * time.Millisecond

	grpcHealthCheck = "/grpc.health.v1.Health/Check"
	grpcUnavailable = "14"
)

// A client sends one request at a time to one port.
type client struct {
	*Clients
	port      *portState
	keepAlive bool
	// sent counts requests. It begins at the client's number, so that clients
	// begin with different requests.
	sent int
	conn *http.ClientConn
	// multiplexed is true if conn is HTTP/2.
	multiplexed bool
}

type reply struct {
	outcome Outcome
	status  int
	err     error
	// limited is true if the app's rate limit is reached, or near.
	limited bool
}

func (c *Clients) newClient(port *portState, number int) *client {
	return &client{Clients: c, port: port, keepAlive: c.plan.KeepAlive, sent: number}
}

func (c *client) loop() {
	defer c.disconnect()
	const period = time.Second / requestsPerSecond
	// Clients take turns, and do not all send at the same moment.
	offset := period * time.Duration(c.sent) / time.Duration(c.plan.Clients)
	for c.ctx.Err() == nil {
		if c.conn != nil && (c.conn.Err() != nil || (c.multiplexed && c.conn.Available() == 0)) {
			c.disconnect()
		}
		if is, becomes := c.endpointNow(); c.conn == nil && !is {
			select {
			case <-becomes:
				wait.For(c.ctx, offset)
			case <-c.ctx.Done():
			}
			continue
		}
		began := time.Now()
		pause := c.send(c.begin(c.port))
		wait.For(c.ctx, max(pause, period)-time.Since(began))
	}
}

// send makes one request, and returns the least time from its start to the next.
func (c *client) send(record int) (pause time.Duration) {
	ctx, cancel := context.WithTimeout(c.ctx, AnswerLimit)
	defer cancel()
	var request Request
	var got reply
	switch spoken, err := c.protocol(ctx); {
	case err != nil:
		got = reply{outcome: outcomeOf(ctx, err), err: err}
	case spoken == plainTCP:
		got, pause = c.connect(ctx), connectionPause
	case spoken == plainGRPC, spoken == grpcOverTLS:
		got = c.exchange(ctx, spoken, Request{http.MethodPost, grpcHealthCheck})
	default:
		request = Request{http.MethodGet, "/"}
		if n := len(c.plan.Requests); n > 0 {
			request = c.plan.Requests[c.sent%n]
		}
		got = c.exchange(ctx, spoken, request)
	}
	c.sent++
	c.finish(record, request, got)
	if got.limited && !c.IgnoreRateLimit {
		return limitedPause
	}
	return pause
}

func (c *client) protocol(ctx context.Context) (_ protocol, err error) {
	select {
	case c.port.detecting <- struct{}{}:
	case <-ctx.Done():
		return unknown, ctx.Err()
	}
	defer func() { <-c.port.detecting }()
	if c.port.protocol == unknown {
		c.port.protocol, err = c.port.detect(ctx, c.address(c.port), c.dial)
	}
	return c.port.protocol, err
}

func (c *client) connect(ctx context.Context) reply {
	conn, err := c.dial(ctx, "tcp", c.address(c.port))
	if err == nil {
		_ = conn.Close()
	}
	return reply{outcome: outcomeOf(ctx, err), err: err}
}

// exchange uses a ClientConn and not a Transport's pool, which would hide a broken
// connection by sending the request again.
func (c *client) exchange(ctx context.Context, spoken protocol, request Request) reply {
	scheme, reused, began := "http", c.conn != nil, time.Now()
	if spoken == httpOverTLS || spoken == grpcOverTLS {
		scheme = "https"
	}
	if !reused {
		conn, err := c.transport(spoken).NewClientConn(ctx, scheme, c.address(c.port))
		if err != nil {
			return reply{outcome: outcomeOf(ctx, err), err: err}
		}
		c.conn = conn
		c.countOpen(1)
	}
	got, reusable := c.roundTrip(ctx, scheme, request)
	if !reusable || !c.keepAlive {
		c.disconnect()
	}
	if reused && got.outcome == CutOff && got.status == 0 && time.Since(began) < closeRace && request.idempotent() {
		if is, _ := c.endpointNow(); is {
			return c.exchange(ctx, spoken, request)
		}
		return reply{outcome: Answered} // by another pod
	}
	return got
}

func (c *client) transport(spoken protocol) *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP1(spoken == plainHTTP || spoken == httpOverTLS)
	protocols.SetHTTP2(spoken == httpOverTLS || spoken == grpcOverTLS)
	protocols.SetUnencryptedHTTP2(spoken == h2c || spoken == plainGRPC)
	return &http.Transport{DialContext: c.dial, TLSClientConfig: unverifiedTLS(), Protocols: &protocols, DisableCompression: true}
}

func (c *client) roundTrip(ctx context.Context, scheme string, request Request) (got reply, reusable bool) {
	var body io.Reader
	header := http.Header{"User-Agent": {userAgent}}
	if request.Path == grpcHealthCheck {
		body = bytes.NewReader(make([]byte, 5)) // an empty message, in gRPC's framing
		header.Set("Content-Type", "application/grpc")
		header.Set("Te", "trailers")
	}
	req, err := http.NewRequestWithContext(ctx, request.Method, scheme+"://"+c.address(c.port)+request.Path, body)
	if err != nil {
		return reply{outcome: CutOff, err: err}, false
	}
	req.Header, req.Close = header, !c.keepAlive
	resp, err := c.conn.RoundTrip(req)
	if err != nil {
		return reply{outcome: outcomeOf(ctx, err), err: err}, false
	}
	defer resp.Body.Close()
	c.multiplexed = resp.ProtoMajor == 2
	n, err := io.Copy(io.Discard, io.LimitReader(resp.Body, maxBody))
	got = reply{outcome: Answered, status: resp.StatusCode, limited: nearRateLimit(resp)}
	switch {
	case err != nil && ctx.Err() == nil: // an answer that streams past the limit is no loss
		got.outcome = CutOff
	case resp.StatusCode >= 500, cmp.Or(resp.Trailer.Get("Grpc-Status"), resp.Header.Get("Grpc-Status")) == grpcUnavailable:
		got.outcome = ServerError
	}
	return got, err == nil && n < maxBody && !resp.Close
}

func (c *client) disconnect() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
		c.countOpen(-1)
	}
}

// A RateLimit is what an answer's headers say about the app's rate limit.
type RateLimit struct{ Limit, Remaining int }

// RateLimitOf reads the usual headers, with or without their X- prefix.
func RateLimitOf(header http.Header) (limit RateLimit, announced bool) {
	number := func(name string) (int, error) {
		return strconv.Atoi(cmp.Or(header.Get("X-Ratelimit-"+name), header.Get("Ratelimit-"+name)))
	}
	var limitErr, remainingErr error
	limit.Limit, limitErr = number("Limit")
	limit.Remaining, remainingErr = number("Remaining")
	return limit, limitErr == nil && remainingErr == nil
}

func nearRateLimit(resp *http.Response) bool {
	limit, announced := RateLimitOf(resp.Header)
	return resp.StatusCode == http.StatusTooManyRequests || (announced && limit.Remaining < limit.Limit*9/10)
}
