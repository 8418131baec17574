package discover

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/probe"
)

const (
	listenerPoll = 200 * time.Millisecond
	// After a port opens, another may follow. The wait is longer if the app has not
	// yet shown a health check, since the first port may be only for metrics or a debugger.
	shortQuiet, longQuiet = time.Second, 5 * time.Second
)

// A start is what has been seen since the container started.
type start struct {
	ports    []*Port
	checks   []*Check
	loopback []int32 // ports that are open, but not at the pod's address
	// examining counts the ports whose checks are not known yet.
	examining int
	lastOpen  time.Time
}

// watchStart examines each port as it opens, until the app has shown all that it
// will, or the limit is reached.
func (r *run) watchStart(alive context.Context, foreign []netip.AddrPort) (*Findings, error) {
	ctx, stop := context.WithDeadline(alive, r.started.Add(r.StartLimit))
	defer stop()
	var (
		s       start
		mu      sync.Mutex
		workers sync.WaitGroup
	)
	collect := func(find func() []*Check, port int) {
		s.examining += port
		workers.Go(func() {
			checks := find()
			mu.Lock()
			defer mu.Unlock()
			s.checks, s.examining = append(s.checks, checks...), s.examining-port
		})
	}
	if argv := r.Healthcheck.command(); argv != nil {
		command := &Check{Role: Command, Source: r.Healthcheck.Source, Handler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: argv}}}
		collect(func() []*Check { return r.awaitCommand(ctx, command) }, 0)
	}
	var listeners []netip.AddrPort
	var err error
	for done := false; !done && err == nil; done = done || !wait.For(ctx, listenerPoll) {
		listeners, err = r.sandbox.Listeners(alive)
		mu.Lock()
		for _, listener := range listeners {
			if port := r.see(&s, listener, foreign); port != nil {
				collect(func() []*Check { return r.examine(ctx, port) }, 1)
			}
		}
		done = r.complete(&s)
		mu.Unlock()
	}
	stop()
	workers.Wait()
	if err := cmp.Or(context.Cause(alive), err); err != nil {
		return nil, err
	}
	return r.conclude(&s, listeners)
}

// awaitCommand repeats the app's own command until it passes.
func (r *run) awaitCommand(ctx context.Context, c *Check) []*Check {
	for c.Failure = "it did not end"; ; {
		// Docker gives a health check this long by default.
		switch reply := r.prober(c).Probe(ctx, 30*time.Second); {
		case reply.Outcome == probe.Success:
			c.Failure, c.PassedAfter, c.Slowest = "", time.Since(r.started), reply.Elapsed
			return []*Check{c}
		case ctx.Err() == nil:
			c.Failure = r.describe(reply)
		}
		if !wait.For(ctx, retryPause) {
			return []*Check{c}
		}
	}
}

// see records a listener, and returns its port if that is new and reachable.
func (r *run) see(s *start, listener netip.AddrPort, foreign []netip.AddrPort) *Port {
	number := int32(listener.Port())
	switch {
	case slices.Contains(foreign, listener) || !r.owns(number) || s.port(number) != nil:
		return nil
	case !r.reachable(listener):
		if !slices.Contains(s.loopback, number) {
			s.loopback = append(s.loopback, number)
			r.progress("the app listens on %s, where the kubelet cannot reach it", listener)
		}
		return nil
	}
	r.progress("port %d opened after %s", number, text.Seconds(time.Since(r.started)))
	port := &Port{Number: number, Declared: slices.Contains(r.DeclaredPorts, number)}
	s.ports, s.lastOpen = append(s.ports, port), time.Now()
	return port
}

func (s *start) port(number int32) *Port {
	if i := slices.IndexFunc(s.ports, func(p *Port) bool { return p.Number == number }); i >= 0 {
		return s.ports[i]
	}
	return nil
}

// isFixed reports whether the port is likely to be the same at each start. The
// kernel picks a high one for a JVM's management port, or for an Erlang node.
func (s *start) isFixed(p *Port) bool {
	const firstEphemeral, usualGRPC = 32768, 50051
	return p.Declared || p.Number < firstEphemeral || p.Number == usualGRPC ||
		slices.ContainsFunc(s.checks, func(c *Check) bool { return c.Port == p && c.Role < Command })
}

// complete reports whether waiting longer is unlikely to show more.
func (r *run) complete(s *start) bool {
	quiet := time.Since(s.lastOpen)
	if !slices.ContainsFunc(s.ports, s.isFixed) || s.examining > 0 || quiet < shortQuiet {
		return false
	}
	if r.Healthcheck.command() != nil && !slices.ContainsFunc(s.checks, func(c *Check) bool { return c.Source != "" && !c.neverPassed() }) {
		r.progress("waiting for %s to pass", r.Healthcheck.Source)
		return false
	}
	// Many images expose 443 in case the user sets up TLS.
	closed := slices.IndexFunc(r.DeclaredPorts, func(n int32) bool { return s.port(n) == nil && n != 443 && n != 8443 })
	hasHealthPath := slices.ContainsFunc(s.checks, func(c *Check) bool { return c.Role < Command })
	switch {
	case closed < 0:
		return hasHealthPath || len(r.DeclaredPorts) > 0 || quiet >= longQuiet
	case closed > 0 && hasHealthPath:
		return quiet >= longQuiet
	}
	r.progress("waiting up to %s for the declared port %d", text.Seconds(r.StartLimit), r.DeclaredPorts[closed])
	return false
}

// conclude keeps the ports that are still open, and refuses an app that no probe could pass.
func (r *run) conclude(s *start, listeners []netip.AddrPort) (*Findings, error) {
	anyFixed := slices.ContainsFunc(s.ports, s.isFixed)
	f := &Findings{Ports: slices.DeleteFunc(s.ports, func(p *Port) bool {
		open := slices.ContainsFunc(listeners, func(l netip.AddrPort) bool { return int32(l.Port()) == p.Number })
		return !open || (anyFixed && !s.isFixed(p))
	})}
	f.Checks = slices.DeleteFunc(s.checks, func(c *Check) bool { return c.Port != nil && !slices.Contains(f.Ports, c.Port) })
	rank := func(p *Port) int {
		if p.Declared {
			return slices.Index(r.DeclaredPorts, p.Number)
		}
		return len(r.DeclaredPorts) + int(p.Number)
	}
	slices.SortFunc(f.Ports, func(a, b *Port) int { return rank(a) - rank(b) })

	hidden := slices.DeleteFunc(s.loopback, func(n int32) bool { return slices.ContainsFunc(f.Ports, func(p *Port) bool { return p.Number == n }) })
	passed := slices.ContainsFunc(f.Checks, func(c *Check) bool { return !c.neverPassed() })
	if len(r.DeclaredPorts) > 0 && slices.Contains(hidden, r.DeclaredPorts[0]) {
		hidden, passed = r.DeclaredPorts, false
	}
	switch {
	case passed:
		return f, nil
	case len(hidden) > 0:
		return nil, text.Hint(fmt.Errorf("the app listens on port %d only at a local address, where no probe or Service can reach it", hidden[0]), "make it listen on 0.0.0.0")
	case len(f.Checks) > 0:
		return nil, text.Hint(fmt.Errorf("the app opened no port in %s, and %s fails: %s", text.Seconds(r.StartLimit), r.Healthcheck.Source, f.Checks[0].Failure),
			"repair the check, or raise --start-limit")
	}
	return nil, text.Hint(fmt.Errorf("the app opened no port in %s%s", text.Seconds(r.StartLimit), r.lastOutput()),
		"raise --start-limit if it starts slowly. In a pod of several containers, declare the container's port. An app with no port needs a HEALTHCHECK")
}
