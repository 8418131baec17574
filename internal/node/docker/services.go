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
	node      *Node
	list      []clusterService
	closeOnce func() error
}

type clusterService struct {
	node.Service
	ip netip.Addr
}

// NewServices implements [node.ServiceNode].
func (n *Node) NewServices(ctx context.Context, list []node.Service) (node.Services, error) {
	s := &services{node: n}
	s.closeOnce = sync.OnceValue(s.close)
	for _, service := range list {
		if err := n.start(ctx); err != nil {
			return nil, err
		}
		ip, err := n.addresses.take()
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.list = append(s.list, clusterService{service, ip})
		for _, port := range service.Ports {
			if err := n.helper.OpenPort(s.Address(service.Name, port)); err != nil {
				_ = s.Close() // the first error is the one to report
				return nil, n.failure(err, "open port %d of Service %q", port, service.Name)
			}
		}
	}
	return s, nil
}

func (s *services) find(name string) (clusterService, error) {
	for _, service := range s.list {
		if service.Name == name {
			return service, nil
		}
	}
	return clusterService{}, fmt.Errorf("the pod has no Service %q", name)
}

func (s *services) has(ip netip.Addr) bool {
	return slices.ContainsFunc(s.list, func(service clusterService) bool { return service.ip == ip })
}

// Address implements [node.Services].
func (s *services) Address(name string, port int) netip.AddrPort {
	service, _ := s.find(name) // an unknown name gives an address that is not valid
	return netip.AddrPortFrom(service.ip, uint16(port))
}

// SetBackend implements [node.Services].
func (s *services) SetBackend(_ context.Context, name string, port int, backend node.Backend) error {
	if _, err := s.find(name); err != nil {
		return err
	}
	n, address, dial := s.node, s.Address(name, port), backend.Dial
	if to, err := netip.ParseAddrPort(backend.Address); dial == nil && err == nil && n.proberOf(to.Addr()) != n.helper {
		dial = n.Dial // the node helper has no way to that pod
	}
	var err error
	if dial == nil || backend.Address == "" {
		err = n.helper.SetBackend(address, backend.Address)
	} else {
		err = n.helper.SetBackendHere(address, func(ctx context.Context) (net.Conn, error) { return dial(ctx, "tcp", backend.Address) })
	}
	return n.failure(err, "set the backend of Service %q", name)
}

// SetFault implements [node.Services].
func (s *services) SetFault(_ context.Context, name string, fault node.Fault) error {
	service, err := s.find(name)
	if err != nil {
		return err
	}
	for _, port := range service.Ports {
		err = errors.Join(err, s.node.helper.SetFault(s.Address(name, port), fault))
	}
	return s.node.failure(err, "set the fault of Service %q", name)
}

// Use implements [node.Services].
func (s *services) Use(_ context.Context, name string) (use node.Use, err error) {
	service, err := s.find(name)
	if err != nil {
		return use, err
	}
	for _, port := range service.Ports {
		more, portErr := s.node.helper.Use(s.Address(name, port))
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
			hosts = append(hosts, Host{name, service.ip.String()})
		}
	}
	return hosts
}

// route makes the Services reachable from the pod whose namespaces pause holds.
func (s *services) route(ctx context.Context, pause *helper) error {
	var checked bool
	for _, service := range s.list {
		if err := pause.AddRoute(service.ip, s.node.ip); err != nil {
			return s.node.failure(err, "add the route to Service %q", service.Name)
		}
		// A firewall that drops these packets would look like a dependency that hangs.
		if !checked && len(service.Ports) > 0 {
			if checked = true; !reaches(ctx, pause, service.ip) {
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
		for _, port := range service.Ports {
			err = errors.Join(err, s.node.helper.ClosePort(s.Address(service.Name, port)))
		}
		s.node.addresses.release(service.ip)
	}
	// A helper that has ended has no ports left to close.
	if err != nil && s.node.helper.Ping() == nil {
		return fmt.Errorf("cannot close the ports of the pod's Services: %w", err)
	}
	return nil
}
