package diagnose

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sonde/sonde/probe"
)

// A protocol is what a port speaks.
type protocol struct {
	scheme probe.Scheme
	isGRPC bool
}

// misspoken explains a connection that gave no answer in the probe's protocol.
func (c Case) misspoken(ctx context.Context) Finding {
	to := endpointOf(c.Prober)
	if errors.Is(c.Result.Err, http.ErrSchemeMismatch) {
		return c.mismatch(to, protocol{scheme: probe.Plain})
	}
	if f := c.otherProtocol(ctx, to); f != (Finding{}) {
		return f
	}
	var notTLS tls.RecordHeaderError
	p, isHTTP := c.Prober.(*probe.HTTP)
	switch {
	case errors.As(c.Result.Err, &notTLS), strings.Contains(c.Result.Message, "malformed HTTP"):
		return found(fmt.Sprintf("port %d does not speak HTTP", to.port),
			"what answers on port %d is not HTTP; check the port, or %s to test only that it accepts connections", to.port, c.words("use tcpSocket", "use tcp://"))
	case timedOut(c.Result.Err) && isHTTP:
		return c.tooSlow()
	case isHTTP:
		return c.wrongHost(ctx, p) // some servers hang up on a name that they do not know
	}
	return Finding{}
}

// otherProtocol finds out whether the port speaks something else than the probe.
func (c Case) otherProtocol(ctx context.Context, to endpoint) Finding {
	if to.scheme == probe.HTTPS && c.Result.Phases.FirstByte > 0 {
		return c.grpcInstead(ctx, to) // the handshake went well
	}
	if to.isGRPC {
		// The kubelet's message hides why the dial failed, so do as it did.
		if f, settled := c.grpcDial(to, to.get(ctx, to.scheme)); settled {
			return f
		}
	}
	// TLS comes first, because a TLS server may answer clear text with a 400.
	for _, scheme := range [...]probe.Scheme{probe.HTTPS, probe.Plain, probe.H2C} {
		if scheme == to.scheme {
			continue
		}
		r := to.get(ctx, scheme)
		if !r.speaks(scheme) || (to.scheme == probe.HTTPS && r.code == http.StatusBadRequest) {
			continue
		}
		// A port may speak both, and have failed only the once.
		if !to.isGRPC {
			if again := to.get(ctx, to.scheme); again.code != c.Result.Code {
				return Finding{}
			}
		}
		return c.mismatch(to, protocol{scheme, r.overHTTP2(scheme) && answersGRPC(to.askHealth(ctx, scheme == probe.HTTPS))})
	}
	return c.grpcInstead(ctx, to)
}

// speaks reports whether the reply shows that the server knows the scheme.
func (r reply) speaks(scheme probe.Scheme) bool {
	switch scheme {
	case probe.HTTPS:
		return r.handshake != nil || tlsTrouble(r.err) != noTLSTrouble
	case probe.H2C:
		return r.code != 0 || streamReset(r.err)
	default:
		return r.code != 0 && r.code != http.StatusHTTPVersionNotSupported
	}
}

// streamReset recognises how some gRPC servers turn down a GET. net/http keeps
// the error's type to itself.
func streamReset(err error) bool { return err != nil && strings.Contains(err.Error(), "stream error") }

func (r reply) overHTTP2(scheme probe.Scheme) bool {
	return scheme == probe.H2C || (r.handshake != nil && r.handshake.NegotiatedProtocol == "h2")
}

// grpcDial explains a gRPC probe that never connected, from a GET in its own
// scheme. It settles the matter unless the port may speak something else.
func (c Case) grpcDial(to endpoint, r reply) (f Finding, settled bool) {
	switch {
	case tlsTrouble(r.err) != noTLSTrouble:
		return c.badTLS(r.err), true
	case r.handshake != nil && !r.overHTTP2(to.scheme):
		return found(fmt.Sprintf("port %d does not offer HTTP/2", to.port),
			"port %d speaks TLS but does not offer h2 by ALPN, which gRPC needs; turn that on, or %s", to.port, c.useWords(protocol{scheme: probe.HTTPS})), true
	case r.speaks(to.scheme), Refused(r.err):
		return Finding{}, true // it has come up, or gone, since the attempt
	case timedOut(r.err) && to.scheme == probe.H2C:
		return c.slow("no HTTP/2 connection came about", "the app is frozen or overloaded, or the port is not gRPC's"), true
	}
	return Finding{}, false
}

// grpcInstead explains an HTTP/2 request that a gRPC server turned down.
func (c Case) grpcInstead(ctx context.Context, to endpoint) Finding {
	code := c.Result.Code
	likely := code == http.StatusUnsupportedMediaType || code == http.StatusMethodNotAllowed || streamReset(c.Result.Err)
	if to.isGRPC || to.scheme == probe.Plain || !likely || !answersGRPC(to.askHealth(ctx, to.scheme == probe.HTTPS)) {
		return Finding{}
	}
	return c.mismatch(to, protocol{to.scheme, true})
}

func answersGRPC(r probe.Result) bool {
	switch status.Code(r.Err) {
	case codes.OK, codes.NotFound, codes.Unimplemented, codes.Unauthenticated, codes.PermissionDenied:
		return !notGRPC(r.Err)
	default:
		return false
	}
}

// notGRPC recognises grpc-go's words for a reply from a mere HTTP server, to
// which it gives a gRPC code of its own choosing.
func notGRPC(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "unexpected HTTP status code") || strings.Contains(err.Error(), "content-type"))
}

func (p protocol) String() string {
	switch {
	case p.isGRPC && p.scheme == probe.HTTPS:
		return "gRPC over TLS"
	case p.isGRPC:
		return "gRPC in plain text, without TLS"
	case p.scheme == probe.HTTPS:
		return "HTTP over TLS"
	case p.scheme == probe.H2C:
		return "HTTP/2 in plain text (h2c)"
	}
	return "HTTP/1.1 in plain text"
}

func (c Case) mismatch(to endpoint, spoken protocol) Finding {
	only := ""
	if spoken == (protocol{scheme: probe.H2C}) {
		only = "only "
	}
	cause := fmt.Sprintf("port %d speaks %s%s", to.port, only, spoken)
	return found(cause, "%s, and the probe speaks %s; %s", cause, protocol{to.scheme, to.isGRPC}, c.useWords(spoken))
}

// useWords says how to make the probe speak p.
func (c Case) useWords(p protocol) string {
	const gated = "; most clusters drop that field, and sonde inject makes it work on any"
	to := endpointOf(c.Prober)
	switch {
	case p.isGRPC && p.scheme == probe.HTTPS && to.isGRPC:
		return c.words("set grpc.mode: TLS"+gated, "use grpcs://")
	case p.isGRPC && p.scheme == probe.HTTPS:
		return c.words("use a grpc probe with mode: TLS"+gated, "use grpcs://")
	case p.isGRPC && to.isGRPC:
		return c.words("remove grpc.mode", "use grpc://")
	case p.isGRPC:
		return c.words(fmt.Sprintf("replace httpGet with grpc: {port: %d}", to.port), "use grpc://")
	}
	fix := "set "
	if to.isGRPC {
		fix = "replace grpc with httpGet, and set "
	}
	switch {
	case p.scheme == probe.HTTPS && to.scheme == probe.H2C && !to.isGRPC:
		return c.words("remove httpGet.protocol, and set scheme: HTTPS", "use https://")
	case p.scheme == probe.HTTPS:
		return c.words(fix+"httpGet.scheme: HTTPS", "use https://")
	case p.scheme == probe.H2C && to.scheme == probe.HTTPS && !to.isGRPC:
		return c.words("remove httpGet.scheme, and set protocol: HTTP2"+gated, "use h2c://")
	case p.scheme == probe.H2C:
		return c.words(fix+"httpGet.protocol: HTTP2"+gated, "use h2c://")
	case to.isGRPC:
		return c.words("replace grpc with httpGet, or give it the gRPC port", "use http://, or the gRPC port")
	case to.scheme == probe.H2C:
		return c.words("remove httpGet.protocol", "use http://")
	}
	return c.words("set httpGet.scheme: HTTP", "use http://")
}
