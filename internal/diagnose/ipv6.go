package diagnose

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sonde/sonde/probe"
)

var (
	ipv6LoopbackPort = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?:\[::1\]:|\s::1:|\s::1 port |\(::1\), port )(\d+)`)
	})
	localhostPort = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?://localhost|\[::1\]):(\d+)|//localhost\b`) })
)

// refusedIPv6Port returns the port on ::1 that a failed command could not connect to,
// or 0. A client that also tried IPv4 failed for another reason.
func refusedIPv6Port(p *probe.Exec, r *probe.Result) int {
	if !mentions(r, "refused", "address not available", "cannot assign requested address") || mentions(r, "127.0.0.1") {
		return 0
	}
	match := ipv6LoopbackPort().FindStringSubmatch(r.Message)
	// BusyBox wget tries one address only, and its error names that only if it is IPv4.
	if match == nil && mentions(r, "can't connect to remote host:") {
		match = localhostPort().FindStringSubmatch(strings.Join(p.Command, " "))
	}
	switch {
	case match == nil:
		return 0
	case match[1] == "":
		return 80
	}
	port, _ := strconv.Atoi(match[1]) // a number that overflows matches no listener
	return port
}

// refusedOnIPv6 finds nothing unless the app listens on that port, and on IPv4 only.
func (c Case) refusedOnIPv6(ctx context.Context, port int) Finding {
	var all []netip.AddrPort
	if c.Listeners != nil {
		all, _ = c.Listeners(ctx, netip.IPv6Loopback()) // without them the cause is not known
	}
	onPort := slices.DeleteFunc(slices.Clone(all), func(l netip.AddrPort) bool { return int(l.Port()) != port })
	if len(onPort) == 0 || slices.ContainsFunc(onPort, func(l netip.AddrPort) bool { return l.Addr().Unmap().Is6() }) {
		return Finding{Provisional: true}
	}
	return found(fmt.Sprintf("the command dials ::1, and port %d is open on IPv4 only", port),
		"the command dials ::1, the IPv6 address of localhost, and the app listens on IPv4 only (%s); make the command dial 127.0.0.1, or make the app listen on [::] too",
		listAddresses(onPort)).as(PermanentOnceStarted)
}
