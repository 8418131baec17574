package docker

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/text"
)

var _ node.Isolated = (*Sandbox)(nil)

func only(ip netip.Addr) netip.Prefix { return netip.PrefixFrom(ip, ip.BitLen()) }

// isolate lets the pod reach only the node helper, its own Services, the run's
// other pods, and the containers on a network that the user named.
func (s *Sandbox) isolate() error {
	n := s.node
	var isolation wire.Isolation
	for _, port := range s.options.Ports {
		isolation.Published = append(isolation.Published, port.Pod)
	}
	reached := []netip.Prefix{only(n.ip)}
	if n.options.Network != "" {
		isolation.GatewayDNS = s.engine.podman
		for _, config := range n.subnets {
			// An engine that lists no gateway has taken the subnet's first address.
			if !config.Gateway.IsValid() {
				config.Gateway = config.Subnet.Masked().Addr().Next()
			}
			isolation.Gateways, reached = append(isolation.Gateways, config.Gateway), append(reached, config.Subnet)
		}
	}
	if s.services != nil {
		for _, service := range s.services.list {
			for _, ip := range service.ips {
				reached = append(reached, only(ip))
			}
		}
	}
	err := errors.Join(s.pause.Isolate(s.ip, isolation), s.pause.WatchDNS(netip.MustParseAddr(node.NoDNS)))
	for _, subnet := range reached {
		err = errors.Join(err, s.pause.Allow(subnet))
	}
	if err := errors.Join(err, n.addPeer(s)); err != nil {
		return text.Hint(s.failure(err, "keep the pod from the network outside the run"),
			"that needs Linux 4.17 or later; to run the pod with that network open, pass --allow-network")
	}
	return nil
}

// addPeer lets the pod and the run's other pods reach each other by address, as a
// client of Kafka does with the address that a broker advertises.
func (n *Node) addPeer(s *Sandbox) (err error) {
	n.peersMu.Lock()
	defer n.peersMu.Unlock()
	for other := range n.peers {
		_ = other.pause.Allow(only(s.ip)) // that pod reports its own loss
		err = errors.Join(err, s.pause.Allow(only(other.ip)))
	}
	n.peers[s] = true
	return err
}

// removePeer closes the way to the pod's address, which the engine may give to any container.
func (n *Node) removePeer(s *Sandbox) {
	n.peersMu.Lock()
	defer n.peersMu.Unlock()
	if !n.peers[s] {
		return
	}
	delete(n.peers, s)
	for other := range n.peers {
		_ = other.pause.Disallow(only(s.ip)) // that pod reports its own loss
	}
}

// TriedOutside implements [node.Isolated].
func (s *Sandbox) TriedOutside() bool {
	if s.options.AllowNetwork || s.pause == nil {
		return false
	}
	unknown := slices.ContainsFunc(s.Lookups(), func(l node.Lookup) bool { return !l.OfService })
	if refused, _ := s.pause.Refused(); refused || unknown { // after Close, the last answer stands
		s.triedOutside.Store(true)
	}
	return s.triedOutside.Load()
}
