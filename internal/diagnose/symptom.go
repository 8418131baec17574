package diagnose

import (
	"context"
	"errors"
	"net"
	"net/http"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/probe"
)

type symptomKind uint8

const (
	none symptomKind = iota
	localError
	unresolved
	refused
	tooSlow
	wrongProtocol // connected, and got no answer in the probe's protocol
	badTLS
	rejected // a status such as 404, which says that the request is wrong
	misreadPath
	redirected
	brokenBody
	cutBody
	unknownService
	failedCall
	notRun
	unexpanded
	strays
	heldOutput
	refusedOnIPv6 // a command could not connect to ::1
)

// A Symptom is a kind of trouble. Attempts of one probe with equal symptoms need
// only one investigation. The zero value means that there is nothing to explain.
type Symptom struct {
	kind symptomKind
	// detail is the status, exit code or phase that sets it apart within its kind.
	detail int
}

// Cost is what it takes to explain a symptom.
type Cost uint8

// The costs.
const (
	Free    Cost = iota // only the attempt's result
	Passive             // reading the listening ports
	Active              // extra requests to the target
)

// Cost returns what it takes to explain s.
func (s Symptom) Cost() Cost {
	switch s.kind {
	case refused, refusedOnIPv6:
		return Passive
	case wrongProtocol, rejected, unknownService:
		return Active
	default:
		return Free
	}
}

// Symptom classifies the attempt. The symptom of a passing attempt is always Free.
func (c Case) Symptom() Symptom {
	r := &c.Result
	switch {
	case errors.Is(r.Err, probe.ErrLocal):
		return Symptom{kind: localError}
	case errors.Is(r.Err, context.Canceled):
		return Symptom{}
	}
	switch p := c.Prober.(type) {
	case *probe.HTTP:
		return httpSymptom(p, r)
	case *probe.GRPC:
		return grpcSymptom(r)
	case *probe.TCP:
		return dialSymptom(r.Err)
	case *probe.Exec:
		return c.execSymptom(p)
	}
	return Symptom{}
}

// Refused reports whether err says that the port is closed.
func Refused(err error) bool {
	const onWindows = syscall.Errno(10061) // WSAECONNREFUSED
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, onWindows)
}

func timedOut(err error) bool {
	var netErr net.Error
	return errors.Is(err, context.DeadlineExceeded) || (errors.As(err, &netErr) && netErr.Timeout())
}

func dialSymptom(err error) Symptom {
	var dnsErr *net.DNSError
	switch {
	case Refused(err):
		return Symptom{kind: refused}
	case errors.As(err, &dnsErr):
		return Symptom{kind: unresolved}
	case timedOut(err):
		return Symptom{tooSlow, int(connecting)}
	}
	return Symptom{}
}

// connected reports whether a network attempt got as far as a connection.
func connected(r *probe.Result) bool { return r.Phases.TLS > 0 || r.Phases.FirstByte > 0 }

func httpSymptom(p *probe.HTTP, r *probe.Result) Symptom {
	_, misread := quirk.Path(p.Path)
	switch {
	case r.Outcome == probe.Error && r.Code != 0:
		return Symptom{kind: brokenBody}
	case r.Outcome == probe.Error:
		return Symptom{}
	case r.Code < http.StatusInternalServerError && (r.Code != 0 || p.URL().Opaque != "") && misread:
		return Symptom{kind: misreadPath}
	case r.Outcome == probe.Success && r.Truncated:
		return Symptom{kind: cutBody}
	case r.Outcome == probe.Success, r.Code >= http.StatusInternalServerError && r.Code != http.StatusHTTPVersionNotSupported:
		return Symptom{}
	case r.Outcome == probe.Warning:
		return Symptom{redirected, r.Code}
	case timedOut(r.Err) && (r.Phases.FirstByte > 0 || !connected(r)):
		return Symptom{tooSlow, int(slowest(r.Phases))}
	case len(r.Redirects) > 0:
		return Symptom{redirected, r.Code}
	case r.Code != 0:
		return statusSymptom(r.Code)
	case !connected(r):
		return dialSymptom(r.Err)
	case tlsFaultOf(r.Err) != noTLSFault:
		return Symptom{badTLS, int(tlsFaultOf(r.Err))}
	}
	return Symptom{kind: wrongProtocol}
}

func statusSymptom(code int) Symptom {
	switch code {
	case http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed,
		http.StatusUnsupportedMediaType, http.StatusMisdirectedRequest, http.StatusUpgradeRequired, http.StatusTooManyRequests, http.StatusHTTPVersionNotSupported:
		return Symptom{rejected, code}
	}
	return Symptom{}
}

func grpcSymptom(r *probe.Result) Symptom {
	switch code := status.Code(r.Err); {
	case r.Err == nil:
		return Symptom{}
	case r.Phases.FirstByte == 0:
		// The dial blocks until the timeout, whatever went wrong.
		if s := dialSymptom(r.Err); s.kind != tooSlow {
			return s
		}
		return Symptom{kind: wrongProtocol}
	case timedOut(r.Err):
		return Symptom{tooSlow, int(awaiting)}
	case notGRPC(r.Err), code == codes.Unimplemented, code == codes.Unauthenticated, code == codes.PermissionDenied:
		return Symptom{failedCall, int(code)}
	case code == codes.NotFound:
		return Symptom{kind: unknownService}
	}
	return Symptom{}
}
