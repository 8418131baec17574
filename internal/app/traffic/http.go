package traffic

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gorilla/websocket"

	"github.com/sonde/sonde/internal/wait"
)

const (
	// fastBytes is how much of an answer is read at full speed.
	fastBytes = 8 << 20
	// CloseRace is how soon after a request a reused connection may end because the server
	// had just closed it as idle. Clients then send an idempotent request again.
	CloseRace = 50 * time.Millisecond
)

// notSent matches the errors of net/http for a request that an HTTP/2 server is known not to have begun.
var notSent = regexp.MustCompile(`graceful shutdown GOAWAY|REFUSED_STREAM|client conn (is closed|not usable)`)

// exchange uses a ClientConn and not a Transport's pool, which would hide a broken
// connection by sending any request again.
func (c *client) exchange(ctx context.Context, spoken protocol, r Request, opened func(reply)) reply {
	// A client waits that long for an answer to begin. It never hangs up on one that has.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	limit := time.AfterFunc(AnswerLimit, cancel)
	defer limit.Stop()
	got, began := reply{request: r.summary, reused: c.conn != nil}, time.Now()
	request, err := c.newRequest(ctx, spoken, r)
	if err == nil && c.conn == nil {
		if c.conn, err = c.all.transport(spoken).NewClientConn(ctx, spoken.scheme(), request.URL.Host); err == nil {
			c.all.countOpen(1)
		}
	}
	var response *http.Response
	if err == nil {
		if r.Stream && r.GRPC != "" { // its headers may come only with the first message
			limit.Stop()
			opened(reply{request: r.summary, status: grpcBase})
			got.status = grpcBase
		}
		response, err = c.conn.RoundTrip(request) //nolint:bodyclose // it is read and closed below
	}
	if err != nil {
		c.disconnect()
		got.outcome, got.err = failure(ctx, err), err
		// A close that is seen within the detour came before the request arrived, so a client nearby would not have sent it.
		near := time.Since(began) - c.all.detour()
		raced := got.outcome == CutOff && (near < 0 || (near < CloseRace && r.idempotent()))
		if !got.reused || (!raced && !notSent.MatchString(err.Error())) {
			return got
		}
		if is, _ := c.all.endpointNow(); is {
			return c.exchange(ctx, spoken, r, opened)
		}
		return reply{request: r.summary, outcome: Resent}
	}
	limit.Stop()
	return c.read(ctx, r, response, got, opened)
}

func (c *Clients) detour() time.Duration {
	if c.target.Detour == nil {
		return 0
	}
	return c.target.Detour() * 5 / 4 // it varies
}

func (c *client) read(ctx context.Context, r Request, response *http.Response, got reply, opened func(reply)) reply {
	defer response.Body.Close()
	c.multiplexed = response.ProtoMajor == 2
	got.limited = nearRateLimit(response)
	if r.GRPC == "" || response.StatusCode != http.StatusOK {
		got.status = Status(response.StatusCode)
	}
	// An answer that does not end is a stream, whatever the user called it.
	ended, streams := make(chan error, 1), time.After(AnswerLimit)
	if r.Stream || strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		streams = time.After(time.Nanosecond)
	}
	go func() { ended <- discard(ctx, response.Body) }()
	select {
	case got.err = <-ended:
	case <-streams:
		got.request.Kind, got.status = Stream, cmp.Or(got.status, grpcBase)
		opened(got)
		c.group.port.endless.Store(r.summary.Label, true)
		got.err = <-ended
		c.group.port.endless.Delete(r.summary.Label)
	}
	if code, err := strconv.Atoi(cmp.Or(response.Trailer.Get("Grpc-Status"),
		response.Header.Get("Grpc-Status"))); err == nil {
		got.status = grpcBase + Status(code)
	}
	if got.outcome = r.outcomeOf(got.status); got.err != nil || got.status == 0 {
		got.outcome = CutOff
	}
	// A gRPC client always keeps its connection.
	if got.err != nil || response.Close || c.once || (!c.reuse && r.GRPC == "") {
		c.disconnect()
	}
	return got
}

// discard reads to the end. It slows down for an answer that may have none.
func discard(ctx context.Context, body io.Reader) error {
	_, err := io.CopyN(io.Discard, body, fastBytes)
	for err == nil && wait.For(ctx, period) {
		_, err = io.CopyN(io.Discard, body, fastBytes/8)
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return cmp.Or(err, ctx.Err())
}

func (c *client) newRequest(ctx context.Context, spoken protocol, r Request) (*http.Request, error) {
	header, body := c.header(r), []byte(r.Body)
	switch {
	case r.GRPC != "":
		var err error
		if body, err = c.grpcBody(ctx, spoken, r); err != nil {
			return nil, err
		}
		r.Method, r.Path = http.MethodPost, "/"+r.GRPC
		header.Set("Content-Type", "application/grpc")
		header.Set("Te", "trailers")
	case len(body) == 0 || header.Get("Content-Type") != "":
	case body[0] == '{' || body[0] == '[':
		header.Set("Content-Type", "application/json")
	default: // as curl does
		header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	url := spoken.scheme() + "://" + c.all.address(c.group.port) + r.Path
	request, err := http.NewRequestWithContext(ctx, r.Method, url, bytes.NewReader(body))
	if err != nil {
		return nil, ownError{errors.New("the path of " + r.summary.Label +
			" is not valid in a URL once its variables are filled in")}
	}
	request.Header, request.Host, request.Close = header, header.Get("Host"), !c.reuse && r.GRPC == ""
	return request, nil
}

// header gives the request's own headers the last word, and then --header.
func (c *client) header(r Request) http.Header {
	header := http.Header{"User-Agent": {userAgent}}
	if hosts := c.group.port.hosts; len(hosts) > 0 && hosts[0] != "" {
		header.Set("Host", hosts[0])
	}
	if r.Stream && r.GRPC == "" {
		header.Set("Accept", "text/event-stream, */*")
	}
	for name, values := range c.all.plan.headers {
		header.Set(name, strings.TrimSpace(values[0]))
	}
	for name, value := range r.Headers {
		header.Set(name, strings.TrimSpace(value)) // a Secret's value often ends with a line break
	}
	return header
}

func (c *Clients) transport(spoken protocol) *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP1(spoken == plainHTTP || spoken == httpOverTLS)
	protocols.SetHTTP2(spoken == httpOverTLS || spoken == grpcOverTLS)
	protocols.SetUnencryptedHTTP2(spoken == h2c || spoken == plainGRPC)
	return &http.Transport{DialContext: c.dial, TLSClientConfig: unverifiedTLS(), Protocols: &protocols,
		DisableCompression: true}
}

// stream holds a plain stream open, or else a WebSocket at the same path.
func (c *client) stream(ctx context.Context, spoken protocol, r Request, opened func(reply)) reply {
	began := time.Now()
	var got reply
	if r.summary.Kind != WebSocket {
		got = c.exchange(ctx, spoken, r, opened)
		c.disconnect()
		if got.status == 0 || got.status.serverError() || time.Since(began) > reconnectPause || r.Method != http.MethodGet {
			return got
		}
	}
	if socket := c.webSocket(ctx, spoken, r, opened); socket.status == http.StatusSwitchingProtocols || got.status == 0 {
		return socket
	}
	got.request.Kind = Work // it ended at once, so it was no stream
	return got
}

func (c *client) webSocket(ctx context.Context, spoken protocol, r Request, opened func(reply)) reply {
	got := reply{request: Summary{Label: r.summary.Label, Kind: WebSocket}}
	dialer := websocket.Dialer{NetDialContext: c.all.dial, TLSClientConfig: unverifiedTLS(),
		HandshakeTimeout: AnswerLimit}
	url := strings.Replace(spoken.scheme(), "http", "ws", 1) + "://" + c.all.address(c.group.port) + r.Path
	conn, response, err := dialer.DialContext(ctx, url, c.header(r))
	if response != nil {
		got.status = Status(response.StatusCode)
		defer response.Body.Close()
	}
	switch {
	case response == nil:
		got.outcome, got.err = failure(ctx, err), err
		return got
	case err != nil:
		got.request.Kind, got.outcome = AnyAnswer, max(r.outcomeOf(got.status), Rejected)
		return got
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	opened(got)
	if r.Body != "" {
		err = conn.WriteMessage(websocket.TextMessage, []byte(r.Body))
	}
	for err == nil {
		_, _, err = conn.NextReader()
	}
	// The library reports an end with no close frame under this code, which no frame may carry.
	if closed, ok := errors.AsType[*websocket.CloseError](err); ok && closed.Code != websocket.CloseAbnormalClosure {
		got.outcome = Succeeded
	} else {
		got.outcome = CutOff
	}
	return got
}

// nearRateLimit reads the usual headers, with or without their X- prefix.
func nearRateLimit(response *http.Response) bool {
	number := func(name string) (int, error) {
		return strconv.Atoi(cmp.Or(response.Header.Get("X-Ratelimit-"+name), response.Header.Get("Ratelimit-"+name)))
	}
	limit, limitErr := number("Limit")
	remaining, err := number("Remaining")
	return response.StatusCode == http.StatusTooManyRequests || (limitErr == nil && err == nil && remaining < limit*9/10)
}
