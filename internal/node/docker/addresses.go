package docker

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"sync"

	"github.com/moby/moby/client"

	"github.com/sonde/sonde/internal/text"
)

// serviceAddresses hands out the IP addresses of Services. They are in the subnet
// of the pods' network, because an engine drops or rewrites packets for others.
//
// The engine does not know of them, and need not: only this run's pods have a
// route to them, and the node helper answers no ARP request for them. So another
// run may use the same ones.
type serviceAddresses struct {
	mu     sync.Mutex
	subnet netip.Prefix // with the node helper's address; not valid without IPv4
	// taken has the addresses of containers and of open Services.
	taken map[netip.Addr]bool
	// used has every address that a Service has had. The node helper keeps those as its own.
	used map[netip.Addr]bool
}

// quietARP are the node helper's sysctls that keep the Services' addresses out of ARP.
var quietARP = map[string]string{"net.ipv4.conf.all.arp_ignore": "1", "net.ipv4.conf.all.arp_announce": "2"}

// findServiceAddresses notes the addresses on the network that a pod may need to reach.
func (n *Node) findServiceAddresses(ctx context.Context) error {
	found, err := n.engine.NetworkInspect(ctx, string(n.options.networkMode()), client.NetworkInspectOptions{})
	if err != nil {
		return n.failure(err, "inspect network %q", n.options.networkMode())
	}
	n.addresses.taken, n.addresses.used = map[netip.Addr]bool{n.ip: true}, map[netip.Addr]bool{}
	n.subnets = found.Network.IPAM.Config
	for _, config := range n.subnets {
		if n.addresses.taken[config.Gateway] = true; n.ip.Is4() && config.Subnet.Contains(n.ip) {
			n.addresses.subnet = netip.PrefixFrom(n.ip, config.Subnet.Bits())
		}
	}
	for _, c := range found.Network.Containers {
		n.addresses.taken[c.IPv4Address.Addr()] = true
	}
	return nil
}

// take returns a free address. It starts half a subnet away from the node helper,
// since engines give new containers the addresses that follow the latest one.
func (a *serviceAddresses) take() (netip.Addr, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.subnet.IsValid() {
		return netip.Addr{}, noServices("the engine's network has no IPv4 subnet")
	}
	start := binary.BigEndian.Uint32(a.subnet.Addr().AsSlice())
	hostMask := ^uint32(0) >> a.subnet.Bits()
	for i := hostMask/2 + 1; i <= hostMask; i++ {
		host := (start + i) & hostMask
		ip, _ := netip.AddrFromSlice(binary.BigEndian.AppendUint32(nil, start&^hostMask|host))
		if !a.taken[ip] && host != 0 && host != hostMask {
			a.taken[ip], a.used[ip] = true, true
			return ip, nil
		}
	}
	return netip.Addr{}, subnetFull(a.subnet)
}

func subnetFull(subnet netip.Prefix) error {
	return text.Hint(fmt.Errorf("the engine's network %s has too few addresses for the pods and their Services", subnet.Masked()),
		"create a larger one with `docker network create`, and name it with --network")
}

// checkPod returns an error if the engine gave a pod an address that a Service has had.
func (a *serviceAddresses) checkPod(ip netip.Addr) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.used[ip] {
		return subnetFull(a.subnet)
	}
	a.taken[ip] = true
	return nil
}

func (a *serviceAddresses) release(ip netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.taken, ip)
}
