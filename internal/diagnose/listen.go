package diagnose

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
)

// maxListed is how many addresses or names a hint lists.
const maxListed = 5

// refused reads from the table of listeners why the port is closed.
func (c Case) refused(ctx context.Context) Finding {
	to := c.endpoint()
	dialled := c.dialled(to)
	var all []netip.AddrPort
	err := errors.ErrUnsupported
	if c.Listeners != nil {
		all, err = c.Listeners(ctx, dialled)
	}
	var onPort, others []netip.AddrPort
	for _, l := range all {
		if int(l.Port()) == to.port {
			onPort = append(onPort, l)
		} else {
			others = append(others, l)
		}
	}
	switch {
	case len(onPort) > 0:
		return c.wrongAddress(ctx, to, dialled, onPort)
	case c.WasOpen:
		return Finding{Cause: ClosedPort(to.port, true), Provisional: true, Hint: fmt.Sprintf(
			"port %d was open, and now refuses connections although the app still runs; see in its output why the server stopped", to.port)}
	case len(others) > 0 && c.Place != Elsewhere:
		return c.otherPort(to.port, others)
	case c.forbidden(to.port):
		f := c.Place.MayNotBind(to.port)
		f.Provisional = true // it may yet open another port, or have a capability of its own
		return f
	}
	return c.notListening(to.port, err == nil)
}

func (c Case) forbidden(port int) bool { return c.Forbidden != nil && c.Forbidden(port) }

// dialled returns the address that refused. If the probe has a host name, only the error
// has that address.
func (c Case) dialled(to endpoint) netip.Addr {
	addr, err := netip.ParseAddr(to.host)
	var opErr *net.OpError
	if err != nil && errors.As(c.Result.Err, &opErr) {
		if tcp, ok := opErr.Addr.(*net.TCPAddr); ok {
			addr = tcp.AddrPort().Addr()
		}
	}
	return addr.Unmap()
}

func (c Case) wrongAddress(ctx context.Context, to endpoint, dialled netip.Addr, onPort []netip.AddrPort) Finding {
	has := func(match func(netip.Addr) bool) bool {
		return slices.ContainsFunc(onPort, func(l netip.AddrPort) bool { return match(l.Addr()) })
	}
	where := listAddresses(onPort)
	switch {
	case has(func(a netip.Addr) bool { return a == dialled || (a.IsUnspecified() && a.Is4() == dialled.Is4()) }):
		return c.notListening(to.port, true) // it has opened since the attempt
	case has(func(a netip.Addr) bool { return a == netip.IPv6Unspecified() }):
		// The table does not say whether such a socket takes IPv4 too.
		if !Refused(to.connect(ctx)) {
			return c.notListening(to.port, true)
		}
		return found(fmt.Sprintf("port %d is open on IPv6 only", to.port),
			"the app listens on %s for IPv6 only, and the probe dials %s; make it listen on 0.0.0.0 too", where, dialled).as(PermanentOnceStarted)
	case has(func(a netip.Addr) bool { return !a.IsLoopback() }):
		return found(fmt.Sprintf("port %d is open on another address", to.port),
			"the app listens on %s only, and the probe dials %s; make it listen on every address%s",
			where, dialled, c.wording("", ", or check the one that it has")).as(PermanentOnceStarted)
	}
	dials := fmt.Sprintf("the probe dials %s, as the kubelet dials the pod's IP", dialled)
	if c.Place != Elsewhere {
		dials = "the kubelet dials the pod's IP"
	}
	return found(fmt.Sprintf("the app listens on loopback only (%s)", where),
		"the app listens on loopback only (%s), and %s; make it listen on 0.0.0.0:%d", where, dials, to.port).as(PermanentOnceStarted)
}

func (c Case) otherPort(port int, others []netip.AddrPort) Finding {
	where := listAddresses(others)
	fix := "correct the probe's port"
	if c.Place == OnHost {
		fix += fmt.Sprintf(", or add --port %d=%d if it differs only on this host", port, slices.MinFunc(others, byPort).Port())
	}
	caveat := "; unless it opens that one later, "
	if c.forbidden(port) {
		caveat = ", which its user may not bind; "
	}
	return Finding{
		Cause: fmt.Sprintf("the app listens on %s, and not on port %d", where, port), Provisional: true, Class: PermanentOnceStarted,
		Hint: fmt.Sprintf("the app listens on another port, %s, and not on %d%s%s", where, port, caveat, fix),
	}
}

// ClosedPort is the cause of a refused connection, when no more is known.
func ClosedPort(port int, mayHaveBeenOpen bool) string {
	if mayHaveBeenOpen {
		return fmt.Sprintf("port %d was closed", port)
	}
	return fmt.Sprintf("port %d had not opened yet", port)
}

// notListening adds other possible causes if the listening ports could not be read.
func (c Case) notListening(port int, seen bool) Finding {
	f := Finding{Cause: ClosedPort(port, false), Provisional: true}
	fix := [...]string{
		0:                "start it, or give it time with --wait 30s",
		health.Startup:   "if it is only slow to start, raise the startupProbe's failureThreshold",
		health.Liveness:  "if it is only slow to start, add a startupProbe, which delays liveness until the app has started",
		health.Readiness: "that is harmless while it starts, and otherwise check the probe's port",
	}[c.Kind]
	if c.Place == Elsewhere && c.Kind != 0 {
		f.Cause, fix = ClosedPort(port, true), fmt.Sprintf("start it, or add --port %d=OTHER if it uses another", port)
	}
	f.Hint = fmt.Sprintf("the app is not listening on port %d yet; %s", port, fix)
	if !seen {
		f.Hint += "; if it is up, see that it listens on that port, and not on loopback only"
	}
	return f
}

// MayNotBind explains a port that the app's user has no right to.
func (p Place) MayNotBind(port int) Finding {
	fix := fmt.Sprintf("start the app on a port above 1023 and add --port %d=THAT", port)
	if p == InImage {
		fix = "use a port above 1023, or lower net.ipv4.ip_unprivileged_port_start in the pod's securityContext.sysctls, or on the node with hostNetwork"
	}
	return found(fmt.Sprintf("the app's user may not bind port %d", port),
		"port %d is privileged, and the app's user may not bind it without CAP_NET_BIND_SERVICE; %s", port, fix).as(PermanentOnceStarted)
}

func byPort(a, b netip.AddrPort) int { return int(a.Port()) - int(b.Port()) }

func listAddresses(listeners []netip.AddrPort) string {
	listeners = slices.SortedFunc(slices.Values(listeners), netip.AddrPort.Compare)
	slices.SortStableFunc(listeners, byPort)
	names := make([]string, len(listeners))
	for i, l := range listeners {
		names[i] = l.String()
	}
	return shortList(slices.Compact(names))
}

func shortList(items []string) string {
	if more := len(items) - maxListed; more > 0 {
		items = append(items[:maxListed:maxListed], strconv.Itoa(more)+" more")
	}
	return text.List(items)
}

func (c Case) unresolved() Finding {
	return found("the probe's host name does not resolve", "the host name does not resolve; %s", c.wording(
		"remove host, since the default is the pod's IP: the kubelet asks the node's resolver, which knows no Service names",
		"check its spelling, or give the address and pass the name with -H 'Host: NAME'"))
}
