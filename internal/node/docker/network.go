package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

// engineDNS is where Docker itself listens in a container on a user's network.
const engineDNS = "127.0.0.11"

// reachLimit is how long one helper tries to reach another.
const reachLimit = 3 * time.Second

// hostNetworkIP is an address that any Linux host has, and that a server bound to 127.0.0.1 does not.
var hostNetworkIP = netip.AddrFrom4([4]byte{127, 0, 0, 2})

func (o Options) networkMode() container.NetworkMode {
	return container.NetworkMode(cmp.Or(o.Network, network.NetworkBridge))
}

func (n *Node) checkNetwork(ctx context.Context) error {
	if n.options.Network == "" {
		return nil
	}
	joinable := func(item network.Network) bool {
		return item.Driver != network.NetworkHost && item.Name != network.NetworkNone
	}
	found, err := n.engine.NetworkInspect(ctx, n.options.Network, client.NetworkInspectOptions{})
	if (err == nil && joinable(found.Network.Network)) || (err != nil && !errdefs.IsNotFound(err)) {
		return n.failure(err, "inspect network %q", n.options.Network)
	}
	all, err := n.engine.NetworkList(ctx, client.NetworkListOptions{})
	if err != nil {
		return n.failure(err, "list the networks")
	}
	var names []string
	for _, item := range all.Items {
		if joinable(item.Network) {
			names = append(names, item.Name)
		}
	}
	slices.Sort(names)
	return text.Hint(fmt.Errorf("--network: the engine has no network %q that a pod can join", n.options.Network), "it has %s", text.QuotedList(names))
}

// addressOf returns the IP address of a container that is on one network.
func (g *group) addressOf(ctx context.Context, id string) (netip.Addr, error) {
	found, err := g.node.engine.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
	if err != nil {
		return netip.Addr{}, g.failure(err, "find the pod's address")
	}
	if settings := found.Container.NetworkSettings; settings != nil {
		for _, endpoint := range settings.Networks {
			if ip := cmp.Or(endpoint.IPAddress, endpoint.GlobalIPv6Address); ip.IsValid() {
				return ip, nil
			}
		}
	}
	return netip.Addr{}, nil
}

func (s *Sandbox) startNetwork(ctx context.Context) error {
	if err := s.startPause(); err != nil {
		return err
	}
	s.ip, s.prober = hostNetworkIP, s.pause
	if !s.spec.Pod.Spec.HostNetwork {
		var err error
		if s.ip, err = s.addressOf(ctx, s.pause.id); err != nil {
			return err
		} else if !s.ip.IsValid() {
			return text.Hint(errors.New("the engine gave the pod no address"), "create a network with `docker network create`, and name it with --network")
		}
		if err := s.node.addresses.checkPod(s.ip); err != nil {
			return err
		}
		if !s.options.AllowNetwork {
			if err := s.isolate(); err != nil {
				return err
			}
		}
		if reaches(ctx, s.node.helper, s.ip) {
			s.prober = s.node.helper
		} else if ctx.Err() == nil {
			s.node.note("the engine keeps containers on this network apart, so probes come from the pod's own address")
		}
	}
	s.node.remember(s)
	if s.services == nil {
		return nil
	}
	return s.services.route(ctx, s.pause)
}

func (s *Sandbox) startPause() (err error) {
	var serviceHosts []Host
	if s.services != nil {
		serviceHosts = s.services.hosts()
	}
	pod := *s.spec.Pod
	if s.engine.podman && pod.Spec.Subdomain != "" && !isTrue(pod.Spec.SetHostnameAsFQDN) {
		s.note("ignored on Podman: subdomain")
		pod.Spec.Subdomain = "" // so that a Service can have the pod's full name
	}
	config, host := pauseConfig(&pod, s.options, serviceHosts)
	if s.services != nil || !s.options.AllowNetwork {
		host.CapAdd = []string{"NET_ADMIN"} // for the routes, in the pod's own network namespace
	}
	if !s.options.AllowNetwork {
		host.CapAdd = append(host.CapAdd, "NET_RAW") // to see the pod's DNS queries
	}
	s.pause, err = s.runHelper(wire.Pause, config, host)
	if err == nil {
		s.endWith(s.pause)
	} else if strings.Contains(err.Error(), "address already in use") || strings.Contains(err.Error(), "already allocated") {
		return text.Hint(err, "choose a free port with --publish HOSTPORT:PORT")
	}
	return err
}

// reaches reports whether packets get from the helper to that address and back.
func reaches(ctx context.Context, from *helper, to netip.Addr) bool {
	for {
		attempt, cancel := context.WithTimeout(ctx, reachLimit)
		conn, err := from.Dial(attempt, netip.AddrPortFrom(to, 1))
		cancel()
		if err == nil {
			_ = conn.Close()
		}
		// A busy engine says nothing about the network.
		if !errors.Is(err, probe.ErrLocal) || ctx.Err() != nil || from.Ping() != nil {
			return err == nil || errors.Is(err, syscall.ECONNREFUSED)
		}
	}
}

func (n *Node) remember(s *Sandbox) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sandboxes[s.ip] = s
}

func (n *Node) forget(s *Sandbox) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.sandboxes[s.ip] == s {
		delete(n.sandboxes, s.ip)
	}
}

// sandboxAt returns the sandbox with that address, or nil.
func (n *Node) sandboxAt(ip netip.Addr) *Sandbox {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.sandboxes[ip]
}

// proberOf returns the helper that can connect to that address.
func (n *Node) proberOf(ip netip.Addr) *helper {
	if s := n.sandboxAt(ip); s != nil {
		return s.prober
	}
	return n.helper
}

// Dial implements [node.Engine].
func (n *Node) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, fmt.Errorf("cannot dial %q in the engine: %w", address, err)
	}
	if err := n.start(ctx); err != nil {
		return nil, err
	}
	return n.proberOf(to.Addr()).Dial(ctx, to)
}

// IP implements [pod.Runtime].
func (s *Sandbox) IP() string { return s.ip.String() }

// Dial implements [pod.Runtime]. It dials pods from inside the engine even if this
// machine has a route to them: with a remote engine, a pod's address may belong to
// someone else here. Other hosts are the user's, and are dialled from this machine.
func (s *Sandbox) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	if to, err := netip.ParseAddrPort(strings.Replace(address, "localhost:", "127.0.0.1:", 1)); err == nil {
		if to.Addr() == s.ip || to.Addr().IsLoopback() {
			return s.prober.Dial(ctx, to)
		}
		if other := s.node.sandboxAt(to.Addr()); other != nil {
			return other.prober.Dial(ctx, to)
		}
		if s.services != nil && s.services.has(to.Addr()) {
			return s.pause.Dial(ctx, to)
		}
	}
	return probe.DialFunc(nil).DialContext(ctx, network, address)
}

// Listeners implements [node.Sandbox].
func (s *Sandbox) Listeners(context.Context) (addrs []netip.AddrPort, err error) {
	if s.spec.Pod.Spec.HostNetwork {
		return nil, errors.ErrUnsupported // the pod's sockets cannot be told from the host's
	}
	listeners, err := s.pause.Listeners()
	for _, l := range listeners {
		if l.Addr.Addr().String() != engineDNS {
			addrs = append(addrs, l.Addr)
		}
	}
	return addrs, err
}
