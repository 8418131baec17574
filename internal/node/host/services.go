//go:build unix

package host

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/proxy"
	"github.com/sonde/sonde/internal/podspec"
)

// services are the Services of one pod, as listeners of this process.
type services struct {
	node *Node
	all  []*service
}

type service struct {
	node.Service
	ip    netip.Addr
	ports map[int]*proxy.Port
}

// NewServices implements [node.ServiceNode]. A Service keeps its port numbers where
// it can, because apps often leave out a well-known port.
func (n *Node) NewServices(_ context.Context, wanted []node.Service) (node.Services, error) {
	s := &services{node: n}
	for _, w := range wanted {
		svc := &service{Service: w, ip: n.takeServiceIP(), ports: map[int]*proxy.Port{}}
		s.all = append(s.all, svc)
		for _, number := range w.Ports {
			port, err := n.newServicePort(netip.AddrPortFrom(svc.ip, uint16(number)))
			if err != nil {
				return nil, errors.Join(fmt.Errorf("cannot listen for Service %s: %w", w.Name, err), s.Close())
			}
			svc.ports[number] = port
		}
	}
	return s, nil
}

// takeServiceIP returns the lowest free address, so that pods that run one after
// another get the same addresses. Only Linux answers at all of 127/8.
func (n *Node) takeServiceIP() netip.Addr {
	if runtime.GOOS != "linux" {
		return localhost
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	ip := n.firstServiceIP
	for n.serviceIPs[ip] {
		ip = ip.Next()
	}
	n.serviceIPs[ip] = true
	return ip
}

// newServicePort listens at the wanted address, or else at another port of it.
func (n *Node) newServicePort(wanted netip.AddrPort) (*proxy.Port, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	// On Linux a pod that binds 0.0.0.0 needs its port on every address. On other
	// systems all Services share one address, and so each needs ports of its own.
	if runtime.GOOS == "linux" && !slices.Contains(n.options.PodPorts, int(wanted.Port())) {
		if port, err := proxy.NewPort(wanted); err == nil {
			return port, nil
		}
	}
	if earlier, ok := n.movedPorts[wanted]; ok && runtime.GOOS == "linux" {
		if port, err := proxy.NewPort(earlier); err == nil {
			return port, nil
		}
	}
	port, err := proxy.NewPort(netip.AddrPortFrom(wanted.Addr(), 0))
	if err == nil {
		n.movedPorts[wanted] = port.Address()
	}
	return port, err
}

func (s *services) named(name string) *service {
	return s.all[slices.IndexFunc(s.all, func(svc *service) bool { return svc.Name == name })]
}

func (s *services) Address(name string, port int) netip.AddrPort {
	return s.named(name).ports[port].Address()
}

func (s *services) SetBackend(_ context.Context, name string, port int, backend node.Backend) error {
	var dial proxy.DialFunc
	if backend.Address != "" {
		if backend.Dial == nil {
			backend.Dial = (&net.Dialer{}).DialContext
		}
		dial = func(ctx context.Context) (net.Conn, error) { return backend.Dial(ctx, "tcp", backend.Address) }
	}
	return s.named(name).ports[port].SetBackend(dial)
}

func (s *services) SetFault(_ context.Context, name string, fault node.Fault) error {
	var errs []error
	for _, port := range s.named(name).ports {
		errs = append(errs, port.SetFault(fault))
	}
	return errors.Join(errs...)
}

func (s *services) Use(_ context.Context, name string) (use node.Use, _ error) {
	for _, port := range s.named(name).ports {
		use = use.Add(port.Use())
	}
	return use, nil
}

func (s *services) NewSandbox(ctx context.Context, spec *podspec.Spec) (node.Sandbox, error) {
	return s.node.newSandbox(ctx, spec, s.all)
}

func (s *services) Close() error {
	var errs []error
	for _, svc := range s.all {
		for _, port := range svc.ports {
			errs = append(errs, port.Close())
		}
		s.node.mu.Lock()
		delete(s.node.serviceIPs, svc.ip)
		s.node.mu.Unlock()
	}
	return errors.Join(errs...)
}
