package relay

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

// maxDetail limits the reason for a failure, which can quote text from the app.
const maxDetail = 512

// serveProbe replies so that the kubelet reaches the attempt's own outcome:
//
//	success   the app's 2xx, or 200
//	warning   the app's 3xx, without a Location to follow
//	failure   the app's status, or 500
//	error     a body that breaks off: the only reply that the kubelet discards
//
// The app's status is sent as soon as it is known. If the body then stalls, the
// kubelet times out before the relay does, and must already have the headers.
func (r *Relay) serveProbe(w http.ResponseWriter, req *http.Request, rt *route) {
	p, sent := rt.prober(rt.probeHeader(req)), false
	// HTTP/1.0 has no way to tell a body that breaks off from one that ends.
	if get, ok := p.(*probe.HTTP); ok && req.ProtoAtLeast(1, 1) {
		get.OnStatus = func(code int) {
			sent = true
			w.WriteHeader(replyStatus(code, get.Scheme))
			_ = http.NewResponseController(w).Flush()
		}
	}
	var dialErr atomic.Pointer[error]
	if call, ok := p.(*probe.GRPC); ok {
		call.Dial = recordDialError(call.Dial, &dialErr)
	}
	result := rt.attempt(req.Context(), p, rt.timeout)
	if result.Outcome == probe.Error && !sent && req.Context().Err() != nil {
		result = rt.callerHungUp(result)
	}
	if err := dialErr.Load(); err != nil && *err != nil && result.Outcome == probe.Failure {
		result.Message += " (" + (*err).Error() + ")"
	}
	detail := r.report(rt, result)

	switch {
	case sent:
	case result.Outcome == probe.Error:
		w.WriteHeader(http.StatusServiceUnavailable)
	case result.Outcome == probe.Failure:
		w.WriteHeader(http.StatusInternalServerError)
	}
	if detail != "" {
		fmt.Fprintln(w, detail)
	}
	if result.Outcome == probe.Error {
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
}

// recordDialError stores the result of the last dial in last. gRPC redials until its time is
// up, and would report a closed port only as a timeout.
func recordDialError(dial probe.DialFunc, last *atomic.Pointer[error]) probe.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial.DialContext(ctx, network, address)
		if ctx.Err() == nil {
			last.Store(&err)
		}
		return conn, err
	}
}

// replyStatus returns a status that the kubelet judges as it would the app's.
func replyStatus(code int, scheme probe.Scheme) int {
	switch {
	case code < 200 || code > 999:
		return http.StatusInternalServerError
	// An HTTP/2 stream can stall after 204 or 304. In HTTP/1.1 they have no body that
	// the relay could break off, so it sends a status that has one.
	case code == http.StatusNoContent && scheme != probe.Plain:
		return http.StatusOK
	case code == http.StatusNotModified && scheme != probe.Plain:
		return http.StatusMultipleChoices
	}
	return code
}

// callerHungUp returns the result of an attempt whose caller left before the answer.
// Usually that is a timeout: the kubelet's timer expires just before the relay's,
// and the kubelet counts a failure.
func (rt *route) callerHungUp(cancelled probe.Result) probe.Result {
	result := probe.Result{Outcome: probe.Error, Elapsed: cancelled.Elapsed, Message: "the caller hung up before the app answered"}
	// No probe has a timeout below one second.
	if cancelled.Elapsed < max(rt.timeout, time.Second)*3/4 {
		return result
	}
	missing := "no connection to"
	if cancelled.Phases.FirstByte > 0 {
		missing = "no answer from"
	} else if cancelled.Phases.TLS > 0 {
		missing = "no TLS session with"
	}
	result.Outcome, result.Message = probe.Failure, fmt.Sprintf("timeout: the caller gave up with %s port %d", missing, rt.Port())
	return result
}

// serveHook reports a failure by closing the connection without a reply, because
// the kubelet's runHTTPHandler passes a hook on any status.
func (r *Relay) serveHook(w http.ResponseWriter, req *http.Request, rt *route) {
	result := quirk.SendHook(rt.prober(rt.hookHeader(req)), func(p probe.Prober) probe.Result { return rt.attempt(req.Context(), p, rt.timeout) })
	status := http.StatusOK
	if result.Code != 0 {
		status = replyStatus(result.Code, probe.Plain)
	}
	r.report(rt, result)
	if !result.Outcome.Passed() {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(status)
}

// report passes the attempt to OnAttempt, and returns its Detail.
func (r *Relay) report(rt *route, result probe.Result) string {
	a := Attempt{Route: rt.path, Container: rt.container, Kind: rt.kind, Outcome: result.Outcome, Elapsed: result.Elapsed}
	// The message of an attempt that passes is the app's body.
	switch result.Outcome {
	case probe.Success:
	case probe.Warning:
		a.Detail = fmt.Sprintf("the app answered %d, which was not followed", result.Code)
	case probe.Failure, probe.Error:
		a.Detail = text.Shorten(text.Clean(r.redactor.String(result.Message)), maxDetail)
	}
	if r.options.OnAttempt != nil && (!errors.Is(result.Err, errBusy) || rt.limiter.shouldReport()) {
		r.options.OnAttempt(a)
	}
	return a.Detail
}
