//go:build linux

package server

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/sonde/sonde/internal/node/agent/wire"
)

// A pod is isolated by routing rules (ip-rule(8)) in its own network namespace. Unlike
// an engine's internal network, they leave published ports open, and close the way to the
// engine's host. Unlike a firewall, they need no kernel module, and connect() fails at once.

// The priorities of the rules. The first rule that matches decides, and the kernel's
// own rule for the pod's addresses comes before all of these.
const (
	priorityPort    = 100 // answers from published ports, and the engine's DNS server
	priorityGateway = 200 // the engine's host
	priorityPeer    = 300 // what the pod may reach
	priorityRest    = 400
)

// From linux/fib_rules.h.
const (
	ruleDestination, rulePriority                     = 1, 6
	ruleProtocol, ruleSourcePort, ruleDestinationPort = 22, 23, 24
	actionLookUp, actionUnreachable                   = 1, 7
)

const (
	dnsPort = 53
	// loopbackTable has one route, which keeps every packet in the pod.
	loopbackTable = 100
)

// A rule says which table routes the packets that match it. A zero field matches all.
type rule struct {
	priority         uint32
	to               netip.Prefix
	protocol         uint8
	fromPort, toPort uint16
	// table is 0 for a rule that gives "network is unreachable".
	table uint8
}

func (r rule) send(kind uint16) error {
	header := syscall.RtMsg{Family: syscall.AF_INET, Dst_len: uint8(r.to.Bits()), Table: r.table, Type: actionLookUp}
	if r.to.Addr().Is6() {
		header.Family = syscall.AF_INET6
	}
	if r.table == 0 {
		header.Type = actionUnreachable
	}
	attributes := [][]byte{attribute(rulePriority, r.priority), attribute(ruleDestination, r.to.Addr().AsSlice())}
	if r.protocol != 0 {
		attributes = append(attributes, attribute(ruleProtocol, r.protocol))
	}
	for kind, port := range map[uint16]uint16{ruleSourcePort: r.fromPort, ruleDestinationPort: r.toPort} {
		if port != 0 {
			attributes = append(attributes, attribute(kind, [2]uint16{port, port}))
		}
	}
	return netlink(kind, 0, header, attributes...)
}

// closeTo returns the rules that keep packets from a range of addresses. Each names a
// protocol: the kernel also consults the rules to check the source of an ARP request.
func closeTo(to netip.Prefix, priority uint32) (rules []rule) {
	udp := rule{priority: priority, to: to, protocol: syscall.IPPROTO_UDP}
	if to.Addr().Is4() {
		// Many apps learn their own address by connecting a UDP socket to a public one, so that must work.
		rules = append(rules, rule{priority: priority, to: to, protocol: syscall.IPPROTO_UDP, toPort: dnsPort})
		udp.table = loopbackTable
	}
	others := []uint8{syscall.IPPROTO_TCP, syscall.IPPROTO_SCTP, syscall.IPPROTO_ICMP, syscall.IPPROTO_ICMPV6}
	for _, protocol := range others {
		rules = append(rules, rule{priority: priority, to: to, protocol: protocol})
	}
	return append(rules, udp)
}

// isolate leaves the pod no way out. allow then opens the way to its peers.
func isolate(pod netip.Addr, i wire.Isolation) error {
	if pod.Is4() {
		route := syscall.RtMsg{
			Family: syscall.AF_INET, Table: loopbackTable, Protocol: syscall.RTPROT_STATIC,
			Scope: syscall.RT_SCOPE_LINK, Type: syscall.RTN_UNICAST,
		}
		if err := netlink(syscall.RTM_NEWROUTE, syscall.NLM_F_CREATE, route,
			attribute(syscall.RTA_OIF, uint32(loopbackIndex)), attribute(syscall.RTA_PREFSRC, pod.AsSlice())); err != nil {
			return err
		}
	}
	var rules []rule
	for _, all := range []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")} {
		rules = append(rules, closeTo(all, priorityRest)...)
		for _, port := range i.Published {
			rules = append(rules, rule{priorityPort, all, syscall.IPPROTO_TCP, port, 0, syscall.RT_TABLE_MAIN})
		}
	}
	for _, gateway := range i.Gateways {
		to := netip.PrefixFrom(gateway, gateway.BitLen())
		rules = append(rules, closeTo(to, priorityGateway)...)
		if i.GatewayDNS {
			rules = append(rules, rule{priorityPort, to, 0, 0, dnsPort, syscall.RT_TABLE_MAIN})
		}
	}
	for _, r := range rules {
		// A kernel may have no rules for IPv6, which matters only if the pod can use IPv6.
		if err := r.send(syscall.RTM_NEWRULE); err != nil && (r.to.Addr().Is4() || hasIPv6()) {
			return err
		}
	}
	return nil
}

func hasIPv6() bool {
	addresses, err := net.InterfaceAddrs()
	return err != nil || slices.ContainsFunc(addresses, func(a net.Addr) bool {
		own, ok := a.(*net.IPNet)
		return ok && own.IP.To4() == nil && own.IP.IsGlobalUnicast()
	})
}

// allow adds or deletes the rule that lets an isolated pod reach a range of addresses.
func allow(to netip.Prefix, kind uint16) error {
	return rule{priority: priorityPeer, to: to, table: syscall.RT_TABLE_MAIN}.send(kind)
}

// refusedAny reports whether the kernel has refused a connection or a DNS query for lack of a route.
func refusedAny() (bool, error) {
	counters, err := os.ReadFile("/proc/net/snmp")
	if err != nil {
		return false, err
	}
	header, rest, _ := strings.Cut(string(counters), "\n")
	values := strings.Fields(rest)
	if i := slices.Index(strings.Fields(header), "OutNoRoutes"); i >= 0 && i < len(values) {
		return values[i] != "0", nil
	}
	return false, errors.New("the kernel does not count OutNoRoutes")
}
