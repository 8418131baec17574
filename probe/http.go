package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"
)

// Scheme is how an [HTTP] probe speaks to its target.
type Scheme uint8

const (
	// Plain is HTTP/1.1 in clear text.
	Plain Scheme = iota
	// HTTPS is TLS, with HTTP/2 if the server offers it.
	HTTPS
	// H2C is HTTP/2 in clear text with prior knowledge, and no fallback.
	H2C
)

// HTTP sends a GET on a new connection. A status from 200 to 299 is a success,
// and one from 300 to 399 that is not followed is a warning. Redirects are
// followed only to the same host name. Proxy settings are ignored.
type HTTP struct {
	Scheme Scheme
	Host   string
	Port   int
	// Path is read as a URL reference, so it may have a query; empty means "/".
	Path string
	// Header is added to the request. Host, User-Agent and Accept replace the
	// defaults, and an empty User-Agent or Accept removes that header.
	Header http.Header
	// TLS configures HTTPS; nil verifies nothing, like the kubelet.
	TLS  *tls.Config
	Dial DialFunc
	// OnStatus, if set, is given the final status before the body is read.
	OnStatus func(code int)
	// OnBody, if set, is given the first 10 KiB of the final body, whatever the status.
	OnBody func(body []byte)
	// StopAtRedirect makes the first response final. The kubelet follows redirects.
	StopAtRedirect bool

	once    sync.Once
	wire    []byte // the request as sent, or nil if it needs a full Transport
	address string
}

// These are net/http's messages for a Client.Timeout, which the kubelet repeats.
var (
	errHeaderTimeout = fmt.Errorf("%w (Client.Timeout exceeded while awaiting headers)", context.DeadlineExceeded)
	errBodyTimeout   = fmt.Errorf("%w (Client.Timeout or context cancellation while reading body)", context.DeadlineExceeded)
)

// Probe implements [Prober].
func (p *HTTP) Probe(ctx context.Context, timeout time.Duration) Result {
	p.once.Do(p.prepare)
	a := &httpAttempt{HTTP: p, watch: stopwatch{began: time.Now()}}
	a.deadline = deadlineAfter(a.watch.began, timeout)
	result := a.run(ctx)
	result.Redirects = a.redirects
	return a.watch.stamp(result)
}

type httpAttempt struct {
	*HTTP
	watch     stopwatch
	deadline  time.Time
	redirects []string
}

func (a *httpAttempt) run(ctx context.Context) Result {
	if a.wire == nil {
		return a.viaClient(ctx, nil)
	}
	direct, err := a.dialDirect(ctx)
	if err != nil {
		return a.noResponse(ctx, a.urlError(err))
	}
	defer direct.release()
	resp, err := direct.exchange(a.wire)
	if err != nil {
		return a.noResponse(ctx, a.urlError(err))
	}
	if isRedirect(resp.StatusCode) {
		return a.viaClient(ctx, resp)
	}
	return a.judge(ctx, resp)
}

func (a *httpAttempt) urlError(err error) error {
	return &url.Error{Op: "Get", URL: a.URL().String(), Err: err}
}

func (a *httpAttempt) noResponse(ctx context.Context, err error) Result {
	var urlErr *url.Error
	if passed(a.deadline) && !errors.Is(err, ErrLocal) && errors.As(err, &urlErr) {
		urlErr.Err = errHeaderTimeout
	}
	return unreached(ctx, err)
}

func (a *httpAttempt) judge(ctx context.Context, resp *http.Response) Result {
	if a.OnStatus != nil {
		a.OnStatus(resp.StatusCode)
	}
	a.watch.enter(reading)
	body, err := readBody(resp)
	if err == nil && a.OnBody != nil {
		a.OnBody(body)
	}
	var result Result
	switch {
	case err != nil && ctx.Err() != nil:
		result = errored(ctx.Err())
	case err != nil:
		// DoHTTPProbe in pkg/probe/http returns an error for a body that stalls or breaks,
		// whatever the status. The kubelet discards errors, so liveness never fires.
		if passed(a.deadline) {
			err = errBodyTimeout
		}
		result = errored(err)
	case isRedirect(resp.StatusCode):
		result = Result{Outcome: Warning, Message: "Probe terminated redirects, Response body: " + string(body)}
	case resp.StatusCode >= 200 && resp.StatusCode < 300:
		result = Result{Outcome: Success, Message: string(body)}
	default:
		result = Result{Outcome: Failure, Message: fmt.Sprintf("HTTP probe failed with statuscode: %d", resp.StatusCode)}
	}
	result.Code, result.Truncated = resp.StatusCode, len(body) == maxOutput
	return result
}

func isRedirect(code int) bool { return code >= 300 && code < 400 }

// readBody stops at the cap without waiting for the rest, as DoHTTPProbe in
// pkg/probe/http does.
func readBody(resp *http.Response) ([]byte, error) {
	if resp.Body == http.NoBody {
		return nil, nil
	}
	if n := resp.ContentLength; n > 0 && n <= maxOutput && resp.ProtoMajor == 1 {
		body := make([]byte, n)
		got, err := io.ReadFull(resp.Body, body)
		return body[:got], err
	}
	return io.ReadAll(io.LimitReader(resp.Body, maxOutput))
}
