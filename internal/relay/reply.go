package relay

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sonde/sonde/internal/hook"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

// maxDetail bounds how much of an error that quotes the app is passed on.
const maxDetail = 512

// serveProbe replies so that the kubelet reaches the attempt's own outcome:
//
//	success   the app's 2xx, or 200
//	warning   the app's 3xx, without a Location to follow
//	failure   the app's status, or 500
//	error     a body that breaks off, which is all that the kubelet discards
//
// The app's status is sent as soon as it is known. If the body then stalls, the
// kubelet's timeout, which started before ours, must find the headers there.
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
		call.Dial = noteErrors(call.Dial, &dialErr)
	}
	result := rt.attempt(req.Context(), p, rt.timeout)
	if result.Outcome == probe.Error && !sent && req.Context().Err() != nil {
		result = rt.abandoned(result)
	}
	if err := dialErr.Load(); err != nil && *err != nil && result.Outcome == probe.Failure {
		result.Message += " (" + (*err).Error() + ")"
	}
	r.metrics.Observe(rt.labels, result.Outcome, result.Elapsed)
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

// noteErrors keeps the result of the last dial. gRPC redials until its time is
// up, and would report a closed port as no more than a timeout.
func noteErrors(dial probe.DialFunc, last *atomic.Pointer[error]) probe.DialFunc {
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
	// These two have no body to break in HTTP/1.1, but a stream that can stall in HTTP/2.
	case code == http.StatusNoContent && scheme != probe.Plain:
		return http.StatusOK
	case code == http.StatusNotModified && scheme != probe.Plain:
		return http.StatusMultipleChoices
	}
	return code
}

// abandoned is the result of an attempt whose caller hung up with no answer.
// That is how a timeout looks from here: the kubelet's clock runs out just
// before ours, and it counts a failure.
func (rt *route) abandoned(cut probe.Result) probe.Result {
	result := probe.Result{Outcome: probe.Error, Elapsed: cut.Elapsed, Message: "the caller hung up before the app answered"}
	// No probe has a timeout below one second.
	if cut.Elapsed < max(rt.timeout, time.Second)*3/4 {
		return result
	}
	missing := "no connection to"
	if cut.Phases.FirstByte > 0 {
		missing = "no answer from"
	} else if cut.Phases.TLS > 0 {
		missing = "no TLS session with"
	}
	result.Outcome, result.Message = probe.Failure, fmt.Sprintf("timeout: the caller gave up with %s port %d", missing, rt.Port())
	return result
}

// serveHook differs from a probe as the kubelet's pkg/kubelet/lifecycle does:
// any status passes, so a failure is told by hanging up without one.
func (r *Relay) serveHook(w http.ResponseWriter, req *http.Request, rt *route) {
	result := hook.Send(rt.prober(rt.hookHeader(req)), func(p probe.Prober) probe.Result { return rt.attempt(req.Context(), p, rt.timeout) })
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

// report tells of an attempt, and returns its detail.
func (r *Relay) report(rt *route, result probe.Result) string {
	a := Attempt{Route: rt.path, Outcome: result.Outcome, Elapsed: result.Elapsed}
	// The message of an attempt that passes is the app's body.
	switch result.Outcome {
	case probe.Success:
	case probe.Warning:
		a.Detail = fmt.Sprintf("the app answered %d, which was not followed", result.Code)
	case probe.Failure, probe.Error:
		a.Detail = text.Shorten(text.Clean(result.Message), maxDetail)
	}
	if r.options.OnAttempt != nil {
		r.options.OnAttempt(a)
	}
	return a.Detail
}
