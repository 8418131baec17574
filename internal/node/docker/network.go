package docker

import (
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
	"golang.org/x/sync/errgroup"

	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

const (
	// hostNetworkIP is an address of any Linux host that a server bound to 127.0.0.1 does not have.
	hostNetworkIP = "127.0.0.2"
	// engineDNS is where Docker itself listens in a container on a user's network.
	engineDNS = "127.0.0.11"
	// reachLimit is how long the prober tries to reach a new pod.
	reachLimit = 3 * time.Second
)

func (s *Sandbox) checkNetwork(ctx context.Context) error {
	if s.options.Network == "" {
		return nil
	}
	joinable := func(n network.Network) bool {
		return n.Driver != network.NetworkHost && n.Name != network.NetworkNone
	}
	found, err := s.engine.NetworkInspect(ctx, s.options.Network, client.NetworkInspectOptions{})
	if (err == nil && joinable(found.Network.Network)) || (err != nil && !errdefs.IsNotFound(err)) {
		return s.failure(err, "inspect network %q", s.options.Network)
	}
	all, err := s.engine.NetworkList(ctx, client.NetworkListOptions{})
	if err != nil {
		return s.failure(err, "list the networks")
	}
	var names []string
	for _, n := range all.Items {
		if joinable(n.Network) {
			names = append(names, n.Name)
		}
	}
	slices.Sort(names)
	return text.Hint(fmt.Errorf("--network: the engine has no network %q that a pod can join", s.options.Network), "it has %s", text.QuotedList(names))
}

func (s *Sandbox) startNetwork(ctx context.Context) error {
	// A dead run may still have the ports that this one publishes.
	if swept, err := s.engine.sweep(ctx, s.run); err != nil && ctx.Err() == nil {
		s.note("cannot remove all that an earlier run left in the engine: " + said(err))
	} else if swept > 0 {
		s.note(fmt.Sprintf("removed what %s left in the engine", text.Count(swept, "earlier run")))
	}
	config, host := holderConfig(s.spec.Pod, s.options)
	id, err := s.createHelper(roleHolder, string(roleHolder), config, host)
	if err != nil {
		return err
	}
	var starts errgroup.Group
	starts.Go(func() error { return s.startHolder(ctx, id) })
	starts.Go(func() (err error) {
		s.prober, err = s.runHelper(roleProber, string(roleProber), &container.HostConfig{NetworkMode: host.NetworkMode})
		return err
	})
	if err := starts.Wait(); err != nil {
		return err
	}
	if !s.spec.Pod.Spec.HostNetwork && !s.reaches(ctx) && ctx.Err() == nil {
		s.note("the engine keeps containers on this network apart, so probes come from the pod's own address")
		s.prober.Close()
		s.prober = s.holder
	}
	s.spawn(func() {
		select {
		case <-s.alive.Done():
			return
		case <-s.holder.Done():
		case <-s.prober.Done():
		}
		_ = s.lose(helperStopped) // Wait and Start report it
	})
	return nil
}

func (s *Sandbox) startHolder(ctx context.Context, id string) (err error) {
	if s.holder, err = s.startHelper(roleHolder, id); err != nil {
		if strings.Contains(err.Error(), "address already in use") || strings.Contains(err.Error(), "already allocated") {
			return text.Hint(err, "choose a free port with --publish HOSTPORT:PORT")
		}
		return err
	}
	if err := s.holder.ReapOrphans(); err != nil {
		return err
	}
	if s.spec.Pod.Spec.HostNetwork {
		s.ip = hostNetworkIP
		return nil
	}
	found, err := s.engine.ContainerInspect(ctx, id, client.ContainerInspectOptions{})
	if err != nil {
		return s.failure(err, "find the pod's address")
	}
	if settings := found.Container.NetworkSettings; settings != nil {
		for _, endpoint := range settings.Networks {
			for _, ip := range []netip.Addr{endpoint.IPAddress, endpoint.GlobalIPv6Address} {
				if ip.IsValid() {
					s.ip = ip.String()
					return nil
				}
			}
		}
	}
	return text.Hint(errors.New("the engine gave the pod no address"), "create a network with `docker network create`, and name it with --network")
}

// reaches reports whether the prober gets through to the pod, where nothing listens yet.
func (s *Sandbox) reaches(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, reachLimit)
	defer cancel()
	conn, err := s.Dial(ctx, "tcp", net.JoinHostPort(s.ip, "1"))
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// IP implements [pod.Runtime].
func (s *Sandbox) IP() string { return s.ip }

// Dial implements [pod.Runtime]. It goes through the prober even where this
// machine has a route: with a remote engine, the pod's address can be someone
// else's here. Other hosts are the user's, and are dialled from this machine.
func (s *Sandbox) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(strings.Replace(address, "localhost:", "127.0.0.1:", 1))
	if err != nil || (to.Addr().String() != s.ip && !to.Addr().IsLoopback()) {
		return probe.DialFunc(nil).DialContext(ctx, network, address)
	}
	return s.prober.Dial(ctx, to)
}

// Listeners implements [node.Sandbox].
func (s *Sandbox) Listeners(context.Context) ([]netip.AddrPort, error) {
	if s.spec.Pod.Spec.HostNetwork {
		return nil, errors.ErrUnsupported // the host's cannot be told from the pod's
	}
	v4, err := s.holder.ReadFile("/proc/net/tcp")
	if err != nil {
		return nil, err
	}
	v6, _ := s.holder.ReadFile("/proc/net/tcp6") // absent without IPv6
	var addrs []netip.AddrPort
	for _, l := range proc.ParseListeners(string(v4) + string(v6)) {
		if l.Addr.Addr().String() != engineDNS {
			addrs = append(addrs, l.Addr)
		}
	}
	return addrs, nil
}
