package docker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
)

// services gives each Service an IP address that no other pod uses. The node
// helper listens on that address, and the pod has a route to it through the node
// helper. A listener in the pod's own network namespace would clash with an app
// that binds the same port number on 0.0.0.0.
type services struct {
	node *Node
	list []*clusterService
	// pause is the helper of the pod, once that has its routes.
	pause     *helper
	closeOnce func() error
}

type clusterService struct {
	node.Service
	// ips has two addresses for a headless Service, and else one.
	ips []netip.Addr

	mu      sync.Mutex // guards the rest
	current int
	down    bool
}

// ip returns the address that the Service's names have now.
func (c *clusterService) ip() netip.Addr {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ips[c.current]
}

// addresses returns each port at each of the addresses.
func (c *clusterService) addresses(ips ...netip.Addr) (all []netip.AddrPort) {
	for _, ip := range ips {
		for _, port := range c.Ports {
			all = append(all, netip.AddrPortFrom(ip, uint16(port)))
		}
	}
	return all
}

// NewServices implements [node.ServiceNode].
func (n *Node) NewServices(ctx context.Context, list []node.Service) (node.Services, error) {
	s := &services{node: n}
	s.closeOnce = sync.OnceValue(s.close)
	for _, service := range list {
		if err := n.start(ctx); err != nil {
			return nil, err
		}
		c := &clusterService{Service: service}
		s.list = append(s.list, c)
		for len(c.ips) == 0 || (service.Headless && len(c.ips) == 1) {
			ip, err := n.addresses.take()
			if err != nil {
				return nil, errors.Join(err, s.Close())
			}
			c.ips = append(c.ips, ip)
		}
		for _, address := range c.addresses(c.ips...) {
			if err := n.helper.OpenPort(address); err != nil {
				_ = s.Close() // the first error is the one to report
				return nil, n.failure(err, "open port %d of Service %q", address.Port(), service.Name)
			}
		}
	}
	return s, nil
}

func (s *services) find(name string) (*clusterService, error) {
	for _, service := range s.list {
		if service.Name == name {
			return service, nil
		}
	}
	return nil, fmt.Errorf("the pod has no Service %q", name)
}

func (s *services) has(ip netip.Addr) bool {
	return slices.ContainsFunc(s.list, func(service *clusterService) bool { return slices.Contains(service.ips, ip) })
}

// Address implements [node.Services].
func (s *services) Address(name string, port int) netip.AddrPort {
	service, err := s.find(name)
	if err != nil {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(service.ip(), uint16(port))
}

// SetBackend implements [node.Services].
func (s *services) SetBackend(_ context.Context, name string, port int, backend node.Backend) error {
	service, err := s.find(name)
	if err != nil {
		return err
	}
	n, dial := s.node, backend.Dial
	if to, err := netip.ParseAddrPort(backend.Address); dial == nil && err == nil && n.proberOf(to.Addr()) != n.helper {
		dial = n.Dial // the node helper has no way to that pod
	}
	here := func(ctx context.Context) (net.Conn, error) { return dial(ctx, "tcp", backend.Address) }
	for _, ip := range service.ips {
		if address := netip.AddrPortFrom(ip, uint16(port)); dial == nil || backend.Address == "" {
			err = errors.Join(err, n.helper.SetBackend(address, backend.Address))
		} else {
			err = errors.Join(err, n.helper.SetBackendHere(address, here))
		}
	}
	return n.failure(err, "set the backend of Service %q", name)
}

// SetFault implements [node.Services].
func (s *services) SetFault(_ context.Context, name string, fault node.Fault) error {
	service, err := s.find(name)
	if err != nil {
		return err
	}
	service.mu.Lock()
	defer service.mu.Unlock()
	old := service.ips[service.current]
	if service.down && fault.Kind != node.FaultDown { // the old address stays down
		service.current = (service.current + 1) % len(service.ips)
	}
	ip := service.ips[service.current]
	for _, address := range service.addresses(ip) {
		err = errors.Join(err, s.node.helper.SetFault(address, fault))
	}
	if service.down = fault.Kind == node.FaultDown; ip != old && s.pause != nil {
		err = errors.Join(err, s.pause.MoveHost(old, ip))
	}
	return s.node.failure(err, "set the fault of Service %q", name)
}

// Use implements [node.Services].
func (s *services) Use(_ context.Context, name string) (use node.Use, err error) {
	service, err := s.find(name)
	if err != nil {
		return use, err
	}
	for _, address := range service.addresses(service.ips...) {
		more, portErr := s.node.helper.Use(address)
		use, err = use.Add(more), errors.Join(err, portErr)
	}
	return use, s.node.failure(err, "count the use of Service %q", name)
}

// NewSandbox implements [node.Services].
func (s *services) NewSandbox(ctx context.Context, spec *podspec.Spec) (node.Sandbox, error) {
	switch {
	case len(s.list) == 0:
		return s.node.NewSandbox(ctx, spec)
	case spec.Pod.Spec.HostNetwork:
		return nil, noServices("the pod has hostNetwork, and Sonde adds no route to the engine's host")
	}
	return s.node.newSandbox(ctx, spec, s)
}

// noServices is the reason why a pod cannot reach Services.
type noServices string

func (reason noServices) Error() string { return "Services cannot be reached: " + string(reason) }
func (noServices) Unwrap() error        { return errors.ErrUnsupported }

// hosts returns the lines for the pod's /etc/hosts.
func (s *services) hosts() (hosts []Host) {
	for _, service := range s.list {
		for _, name := range service.Hosts {
			hosts = append(hosts, Host{name, service.ip().String()})
		}
	}
	return hosts
}

// route makes the Services reachable from the pod whose namespaces pause holds.
func (s *services) route(ctx context.Context, pause *helper) error {
	s.pause = pause
	var checked bool
	for _, service := range s.list {
		for _, ip := range service.ips {
			if err := pause.AddRoute(ip, s.node.ip); err != nil {
				return s.node.failure(err, "add the route to Service %q", service.Name)
			}
		}
		// A firewall that drops these packets would look like a dependency that hangs.
		if !checked && len(service.Ports) > 0 {
			if checked = true; !reaches(ctx, pause, service.ip()) {
				return noServices("the engine's network drops the packets from the pod to Sonde's proxy")
			}
		}
	}
	return nil
}

// Close implements [node.Services].
func (s *services) Close() error { return s.closeOnce() }

func (s *services) close() (err error) {
	for _, service := range s.list {
		for _, address := range service.addresses(service.ips...) {
			err = errors.Join(err, s.node.helper.ClosePort(address))
		}
		for _, ip := range service.ips {
			s.node.addresses.release(ip)
		}
	}
	// A helper that has ended has no ports left to close.
	if err != nil && s.node.helper.Ping() == nil {
		return fmt.Errorf("cannot close the ports of the pod's Services: %w", err)
	}
	return nil
}
