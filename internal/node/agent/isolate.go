package agent

import (
	"net/netip"

	"github.com/sonde/sonde/internal/node/agent/wire"
)

// Isolate leaves the pod, which has that address, no way out.
func (a *Agent) Isolate(pod netip.Addr, isolation wire.Isolation) error {
	return a.do(wire.Request{Op: wire.Isolate, Address: netip.AddrPortFrom(pod, 0), Isolation: isolation})
}

// Allow lets an isolated pod reach a range of addresses.
func (a *Agent) Allow(subnet netip.Prefix) error {
	return a.do(wire.Request{Op: wire.Allow, Subnet: subnet})
}

// Disallow undoes one call of Allow.
func (a *Agent) Disallow(subnet netip.Prefix) error {
	return a.do(wire.Request{Op: wire.Disallow, Subnet: subnet})
}

// Refused reports whether the isolation has stopped a connection or a DNS query.
func (a *Agent) Refused() (bool, error) {
	reply, err := a.call(wire.Request{Op: wire.Refused})
	return reply.Refused, err
}

// WatchDNS begins to note the pod's DNS queries to that address.
func (a *Agent) WatchDNS(server netip.Addr) error {
	return a.do(wire.Request{Op: wire.WatchDNS, Address: netip.AddrPortFrom(server, 0)})
}

// Queries returns the distinct DNS messages that the pod has sent since WatchDNS.
func (a *Agent) Queries() ([][]byte, error) {
	reply, err := a.call(wire.Request{Op: wire.Queries})
	return reply.Queries, err
}
