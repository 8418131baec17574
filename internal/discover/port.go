package discover

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/probe"
)

// usualPaths are the health paths of Kubernetes' own components, Spring Boot,
// Quarkus, MicroProfile, ASP.NET, Rails and Prometheus. Within a role, the better
// ones come first.
var usualPaths = []struct {
	role  Role
	paths []string
}{
	{Live, []string{"/livez", "/actuator/health/liveness", "/q/health/live", "/health/live", "/healthz/live", "/health/liveness", "/alive", "/live", "/-/healthy"}},
	{Ready, []string{"/readyz", "/actuator/health/readiness", "/q/health/ready", "/health/ready", "/healthz/ready", "/health/readiness", "/ready", "/-/ready"}},
	{General, []string{"/healthz", "/up", "/health", "/healthcheck", "/api/health", "/ping"}},
	{Aggregate, []string{"/actuator/health", "/q/health"}},
	{Root, []string{"/"}},
}

// examine finds what a port speaks, and its checks. It waits, until ctx ends, for
// an app that is still warming up.
func (r *run) examine(ctx context.Context, port *Port) []*Check {
	connect := &Check{Role: Connect, Port: port, PassedAfter: time.Since(r.started), Handler: corev1.ProbeHandler{
		TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(port.Number)},
	}}
	checks := []*Check{connect}
	switch port.Protocol = r.protocolOf(ctx, port); port.Protocol {
	case HTTP, HTTPS:
		checks = append(checks, r.httpChecks(ctx, port)...)
		if len(checks) == 1 && hasGRPCHealth(r.tryGRPC(ctx, port)) { // one port can serve both
			checks = append(checks, r.grpcChecks(ctx, port)...)
		}
	case GRPC:
		checks = append(checks, r.grpcChecks(ctx, port)...)
	default:
	}
	return checks
}

func (r *run) protocolOf(ctx context.Context, port *Port) Protocol {
	get := func(protocol Protocol) probe.Result {
		return r.attempt(ctx, httpCheck(&Port{Number: port.Number, Protocol: protocol}, Root, unknownPath("/no-such-path")))
	}
	for {
		plain := get(HTTP)
		switch {
		// A TLS server answers plain HTTP with 400 or not at all. So does one for HTTP/2 alone.
		case plain.Code != 0 && plain.Code != http.StatusBadRequest:
			return HTTP
		// A server may accept connections while its workers are still loading.
		case errors.Is(plain.Err, context.DeadlineExceeded) && ctx.Err() == nil:
			r.progress("waiting up to %s for port %d to answer", text.Seconds(r.StartLimit), port.Number)
			continue
		case get(HTTPS).Code != 0:
			return HTTPS
		}
		if reply := r.tryGRPC(ctx, port); hasGRPCHealth(reply) || status.Code(reply.Err) == codes.Unimplemented {
			return GRPC
		}
		if plain.Code != 0 {
			return HTTP
		}
		return TCP
	}
}

// tryGRPC has a short timeout, because it uses all of it on a port that is not gRPC.
func (r *run) tryGRPC(ctx context.Context, port *Port) probe.Result {
	return r.prober(grpcCheck(port, General, "")).Probe(ctx, 2*time.Second)
}

func httpCheck(port *Port, role Role, path string) *Check {
	action := &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(port.Number)}
	if port.Protocol == HTTPS {
		action.Scheme = corev1.URISchemeHTTPS
	}
	return &Check{Role: role, Port: port, Handler: corev1.ProbeHandler{HTTPGet: action}}
}

func grpcCheck(port *Port, role Role, service string) *Check {
	action := &corev1.GRPCAction{Port: port.Number}
	if service != "" {
		action.Service = &service
	}
	return &Check{Role: role, Port: port, Handler: corev1.ProbeHandler{GRPC: action}}
}

// hasGRPCHealth reports whether the health service answered, with any status.
func hasGRPCHealth(reply probe.Result) bool { return reply.Outcome != probe.Error && reply.Err == nil }

func (r *run) grpcChecks(ctx context.Context, port *Port) []*Check {
	// The Kubernetes documentation suggests these two names.
	candidates := []*Check{grpcCheck(port, Live, "liveness"), grpcCheck(port, Ready, "readiness"), grpcCheck(port, General, "")}
	return r.await(ctx, candidates, func(_ *Check, reply probe.Result) existence {
		if hasGRPCHealth(reply) {
			return exists
		}
		return absent
	})
}

func (r *run) httpChecks(ctx context.Context, port *Port) []*Check {
	var candidates []*Check
	if number, u := r.Healthcheck.url(); number == port.Number {
		declared := httpCheck(port, Declared, u.RequestURI())
		declared.Source = r.Healthcheck.Source
		candidates = append(candidates, declared)
	}
	for _, usual := range usualPaths {
		for _, path := range usual.paths {
			if len(candidates) == 0 || candidates[0].Handler.HTTPGet.Path != path {
				candidates = append(candidates, httpCheck(port, usual.role, path))
			} else if usual.role != General { // the name says more than that it was declared
				candidates[0].Role = usual.role
			}
		}
	}
	checks := r.await(ctx, candidates, func(c *Check, reply probe.Result) existence { return r.pathExists(ctx, c, reply) })
	port.CatchAll = r.attempt(ctx, httpCheck(port, Root, unknownPath("/no-such-path"))).Outcome.Passed()
	return checks
}

// existence is whether an app has a check, whatever the check now says.
type existence uint8

const (
	absent existence = iota
	exists
	undecided
)

func (r *run) pathExists(ctx context.Context, c *Check, reply probe.Result) existence {
	action := c.Handler.HTTPGet
	switch {
	case reply.Code == 0 || reply.Code == http.StatusTooManyRequests:
		return undecided
	case len(reply.Redirects) == 1 && strings.HasSuffix(reply.Redirects[0], action.Path+"/") && reply.Outcome != probe.Warning:
		action.Path += "/" // as Django wants it
		return r.pathExists(ctx, c, r.attempt(ctx, c))
	case reply.Outcome != probe.Success && reply.Code < http.StatusInternalServerError:
		return absent
	case c.Role == Root || c.Source != "":
		return exists
	case len(reply.Redirects) > 0: // most likely to a login page
		return absent
	}
	switch same := r.answersAnyPathSo(ctx, c, reply); {
	case !same:
		return exists
	case reply.Outcome == probe.Success:
		return absent
	}
	return undecided // as when an app answers 503 to everything until it has started
}

// answersAnyPathSo reports whether a made-up path beside the check's gets the same
// reply, as with a single-page app. Such a path says nothing about health.
func (r *run) answersAnyPathSo(ctx context.Context, c *Check, reply probe.Result) bool {
	known := strings.TrimSuffix(c.Handler.HTTPGet.Path, "/")
	var bodies [2]string
	for i := range bodies {
		unknown := unknownPath(known)
		control := r.attempt(ctx, httpCheck(c.Port, c.Role, unknown+strings.TrimPrefix(c.Handler.HTTPGet.Path, known)))
		for control.Code == http.StatusTooManyRequests && wait.For(ctx, retryPause) {
			control = r.attempt(ctx, httpCheck(c.Port, c.Role, unknown))
		}
		if control.Code != reply.Code {
			return false
		}
		bodies[i] = strings.ReplaceAll(control.Message, path.Base(unknown), path.Base(known)) // the page may quote the path
	}
	// A page that changes by itself, as with a time or a nonce, can be told only by its size.
	// The change may come between any two requests, so the check's own page is fetched again.
	changes := bodies[0] != bodies[1] || r.attempt(ctx, c).Message != reply.Message
	similar := max(len(bodies[0]), len(reply.Message))*9 <= min(len(bodies[0]), len(reply.Message))*10
	return bodies[0] == reply.Message || (changes && similar)
}

// unknownPath replaces the last part of a path with random text of the same length.
func unknownPath(known string) string {
	dir, name := path.Split(known)
	return dir + "q" + strings.ToLower(rand.Text())[:len(name)-1]
}

// await returns the candidates that exist, in their order. It repeats each until it
// passes or ctx ends. One request at a time is safe for the smallest server.
func (r *run) await(ctx context.Context, candidates []*Check, judge func(*Check, probe.Result) existence) []*Check {
	state := map[*Check]existence{}
	passed := func(c *Check) bool { return state[c] == exists && !c.neverPassed() }
	for waiting := slices.Clone(candidates); ; {
		// Once the app has said that it is ready, a path that gives no clear answer never will.
		last := slices.ContainsFunc(candidates, func(c *Check) bool { return c.Role == Ready && passed(c) })
		waiting = slices.DeleteFunc(waiting, func(c *Check) bool {
			reply := r.attempt(ctx, c)
			if ctx.Err() != nil {
				return false
			}
			switch state[c] = judge(c, reply); {
			case state[c] == absent:
				return true
			case state[c] == exists && reply.Outcome == probe.Success:
				c.Failure, c.PassedAfter, c.Slowest = "", time.Since(r.started), reply.Elapsed
				return true
			}
			if c.Failure = r.describe(reply); reply.Code == http.StatusServiceUnavailable {
				c.unavailableUntil = time.Since(r.started)
			}
			// A broken front page is no reason to wait, once a health check has passed.
			return c.Role == Root && reply.Code == http.StatusInternalServerError && slices.ContainsFunc(candidates, passed)
		})
		if len(waiting) == 0 || last || !wait.For(ctx, retryPause) {
			return slices.DeleteFunc(candidates, func(c *Check) bool { return state[c] != exists })
		}
		r.progress("waiting for %s, which says: %s", waiting[0], waiting[0].Failure)
	}
}
