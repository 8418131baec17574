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

// wrongProtocol explains a connection that gave no answer in the probe's protocol.
func (c Case) wrongProtocol(ctx context.Context) Finding {
	to := c.endpoint()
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
			"what answers on port %d is not HTTP; check the port, or %s to test only that it accepts connections", to.port, c.wording("use tcpSocket", "use tcp://")).asMismatch()
	case timedOut(c.Result.Err) && isHTTP:
		return c.tooSlow()
	case isHTTP:
		return c.wrongHost(ctx, p) // some servers close the connection for a name that they do not know
	}
	return Finding{}
}

// otherProtocol finds out whether the port speaks something else than the probe.
func (c Case) otherProtocol(ctx context.Context, to endpoint) Finding {
	var fallback Finding
	switch {
	case to.isGRPC:
		// The kubelet's message hides why the dial failed, so repeat the dial.
		var settled bool
		if fallback, settled = c.grpcDial(to, to.get(ctx, to.scheme)); settled {
			return fallback
		}
	case streamReset(c.Result.Err):
		return c.grpcInstead(ctx, to)
	case to.scheme == probe.HTTPS && c.Result.Phases.FirstByte > 0:
		// With TLS 1.3, a server turns a client down only after the handshake.
		if r := to.get(ctx, probe.HTTPS); r.lacksCertificate && r.code == c.Result.Code {
			return c.badTLS(wantsCertificate)
		}
		return Finding{}
	}
	// TLS comes first, because a TLS server may answer clear text with a 400.
	for _, scheme := range [...]probe.Scheme{probe.HTTPS, probe.Plain, probe.H2C} {
		if scheme == to.scheme {
			continue
		}
		spoken, ok := c.try(ctx, to, scheme)
		switch {
		case !ok:
		case !to.isGRPC && to.get(ctx, to.scheme).code != c.Result.Code:
			return Finding{} // the port speaks both, and failed only the once
		default:
			return c.mismatch(to, spoken)
		}
	}
	return fallback
}

// try reports whether the port answers in another scheme, and if so what it speaks.
func (c Case) try(ctx context.Context, to endpoint, scheme probe.Scheme) (spoken protocol, ok bool) {
	r := to.get(ctx, scheme)
	switch {
	case scheme == probe.HTTPS:
		ok = r.handshake != nil || tlsFaultOf(r.err) != noTLSFault
	case to.scheme == probe.HTTPS && r.code == http.StatusBadRequest: // what a TLS server says to clear text
	default:
		ok = r.code != 0 && r.code != c.Result.Code && r.code != http.StatusHTTPVersionNotSupported
	}
	isGRPC := (ok || streamReset(r.err)) && r.overHTTP2(scheme) && answersGRPC(to.askHealth(ctx, scheme == probe.HTTPS))
	return protocol{scheme, isGRPC}, ok || isGRPC
}

// streamReset recognises how some gRPC servers turn down a GET. net/http does not
// export the error's type.
func streamReset(err error) bool { return err != nil && strings.Contains(err.Error(), "stream error") }

func (r reply) overHTTP2(scheme probe.Scheme) bool {
	return scheme == probe.H2C || (r.handshake != nil && r.handshake.NegotiatedProtocol == "h2")
}

// grpcDial explains a gRPC probe that never connected, from a GET in its own
// scheme. settled is false if the port may speak another protocol.
func (c Case) grpcDial(to endpoint, r reply) (f Finding, settled bool) {
	switch {
	case tlsFaultOf(r.err) != noTLSFault:
		return c.badTLS(tlsFaultOf(r.err)), true
	case r.lacksCertificate && r.code == 0:
		return c.badTLS(wantsCertificate), true
	case r.handshake != nil && !r.overHTTP2(to.scheme):
		return found(fmt.Sprintf("port %d does not offer HTTP/2", to.port),
			"port %d speaks TLS but does not offer h2 by ALPN, which gRPC needs; turn that on, or %s", to.port, c.protocolFix(protocol{scheme: probe.HTTPS})).asMismatch(), true
	case r.code != 0, r.handshake != nil, streamReset(r.err), Refused(r.err):
		return Finding{}, true // the server has started or stopped since the attempt
	case timedOut(r.err):
		return c.slow("could not connect with HTTP/2", "the app is frozen or overloaded, or the port is not gRPC's"), false
	}
	return Finding{}, false
}

// grpcInstead explains an HTTP/2 request that a gRPC server turned down.
func (c Case) grpcInstead(ctx context.Context, to endpoint) Finding {
	if to.scheme == probe.Plain || !answersGRPC(to.askHealth(ctx, to.scheme == probe.HTTPS)) {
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

// notGRPC recognises grpc-go's error for a reply from a plain HTTP server. Its gRPC
// code is made up by grpc-go, so only the text shows the cause.
func notGRPC(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "unexpected HTTP status code") || strings.Contains(err.Error(), "content-type"))
}

func (p protocol) String() string {
	switch {
	case p.isGRPC && p.scheme == probe.HTTPS:
		return "gRPC over TLS"
	case p.isGRPC:
		return "gRPC in plain text"
	case p.scheme == probe.HTTPS:
		return "HTTP over TLS (HTTPS)"
	case p.scheme == probe.H2C:
		return "HTTP/2 in plain text (h2c)"
	}
	return "HTTP/1.1 in plain text"
}

func (c Case) mismatch(to endpoint, spoken protocol) Finding {
	only := ""
	if spoken == (protocol{scheme: probe.H2C}) && to.scheme == probe.Plain {
		only = "only "
	}
	cause := fmt.Sprintf("port %d speaks %s%s", to.port, only, spoken)
	return found(cause, "%s, and the probe speaks %s; %s", cause, protocol{to.scheme, to.isGRPC}, c.protocolFix(spoken)).asMismatch()
}

// protocolFix says how to make the probe speak p.
func (c Case) protocolFix(p protocol) string {
	const (
		gated    = "; most clusters drop that field: sonde inject makes it work on any, and test and run keep it with "
		gatedTLS = gated + "--feature-gates GRPCContainerProbeTLS=true"
		gatedH2C = gated + "--feature-gates H2CContainerProbe=true"
	)
	to := c.endpoint()
	switch {
	case p.isGRPC && p.scheme == probe.HTTPS && to.isGRPC:
		return c.wording("set grpc.mode: TLS"+gatedTLS, "use grpcs://")
	case p.isGRPC && p.scheme == probe.HTTPS:
		return c.wording("use a grpc probe with mode: TLS"+gatedTLS, "use grpcs://")
	case p.isGRPC && to.isGRPC:
		return c.wording("remove grpc.mode: TLS", "use grpc://")
	case p.isGRPC:
		return c.wording(fmt.Sprintf("replace httpGet with grpc: {port: %d}", to.port), "use grpc://")
	}
	fix := "set "
	if to.isGRPC {
		fix = "replace grpc with httpGet, and set "
	}
	switch {
	case p.scheme == probe.HTTPS && to.scheme == probe.H2C && !to.isGRPC:
		return c.wording("remove httpGet.protocol, and set scheme: HTTPS", "use https://")
	case p.scheme == probe.HTTPS:
		return c.wording(fix+"httpGet.scheme: HTTPS", "use https://")
	case p.scheme == probe.H2C && to.scheme == probe.HTTPS && !to.isGRPC:
		return c.wording("remove httpGet.scheme, and set protocol: HTTP2"+gatedH2C, "use h2c://")
	case p.scheme == probe.H2C:
		return c.wording(fix+"httpGet.protocol: HTTP2"+gatedH2C, "use h2c://")
	case to.isGRPC:
		return c.wording("replace grpc with httpGet, or give it the gRPC port", "use http://, or the gRPC port")
	case to.scheme == probe.H2C:
		return c.wording("remove httpGet.protocol", "use http://")
	}
	return c.wording("set httpGet.scheme: HTTP", "use http://")
}
