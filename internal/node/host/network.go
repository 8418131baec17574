//go:build unix

package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

// On Linux all of 127/8 is this machine. Neither address is 127.0.0.1, so an app
// that binds only that, or admits only callers from it, fails as in a cluster.
var (
	loopbackPod  = netip.AddrFrom4([4]byte{127, 0, 0, 2})
	loopbackNode = netip.AddrFrom4([4]byte{127, 0, 0, 3})
)

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

type network struct {
	pod netip.Addr
	// node is where probes come from, if that can be chosen.
	node netip.Addr
}

func newNetwork(chosen string) (network, error) {
	switch {
	case chosen != "":
		return chosenNetwork(chosen)
	case runtime.GOOS == "linux":
		return network{loopbackPod, loopbackNode}, nil
	}
	addrs, _ := net.InterfaceAddrs() // an error leaves the list empty
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil && prefix.Addr().Is4() && prefix.Addr().IsGlobalUnicast() {
			return network{pod: prefix.Addr()}, nil
		}
	}
	return network{}, text.Hint(errors.New("this machine has no address for the pod but 127.0.0.1"),
		"pass --pod-ip 127.0.0.1; an app that listens on loopback alone then passes here, and fails in a cluster")
}

func chosenNetwork(ip string) (network, error) {
	const hint = "give an address of this machine; to probe another machine, use --attach"
	addr, err := netip.ParseAddr(ip)
	if err != nil {
		return network{}, text.Hint(fmt.Errorf("--pod-ip %q is not an IP address", ip), hint)
	}
	l, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(addr, 0)))
	if err != nil {
		return network{}, text.Hint(fmt.Errorf("--pod-ip %s is not this machine's", ip), hint)
	}
	return network{pod: addr}, l.Close()
}

func (n network) dial(ctx context.Context, network, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil || to.Addr() != n.pod || !n.node.IsValid() {
		return probe.DialFunc(nil).DialContext(ctx, network, address)
	}
	conn, err := (&net.Dialer{KeepAlive: -1}).DialTCP(ctx, network, netip.AddrPortFrom(n.node, 0), to)
	if err != nil {
		var opErr *net.OpError
		if errors.As(err, &opErr) {
			opErr.Source = nil // the kubelet's message has no source address
		}
		return nil, err
	}
	_ = conn.SetLinger(1) // as the kubelet's probe.ProbeDialer does, which also ignores the error
	return conn, nil
}
