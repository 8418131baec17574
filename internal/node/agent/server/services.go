//go:build linux

package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"

	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/node/proxy"
)

func (s *server) openPort(address netip.AddrPort) error {
	if s.role == wire.Node && !address.Addr().IsLoopback() { // a Guest listens on its pod's own address
		if err := addRoute(address.Addr(), netip.Addr{}); err != nil {
			return err
		}
	}
	port, err := proxy.NewPort(address)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ports[address] = port
	return nil
}

func (s *server) use(address netip.AddrPort) (use proxy.Use) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if port := s.ports[address]; port != nil {
		use = port.Use()
	}
	return use
}

func (s *server) changePort(r wire.Request) error {
	s.mu.Lock()
	port, session := s.ports[r.Address], s.session
	if r.Op == wire.ClosePort {
		delete(s.ports, r.Address)
	}
	s.mu.Unlock()
	switch {
	case port == nil:
		return fmt.Errorf("no Service port is open at %s", r.Address)
	case r.Op == wire.ClosePort:
		return port.Close()
	case r.Op == wire.SetFault:
		return port.SetFault(r.Fault)
	case r.ThroughSonde:
		return port.SetBackend(func(ctx context.Context) (net.Conn, error) { return dialThroughSonde(ctx, session, r.Address) })
	case r.Backend != "":
		return port.SetBackend(func(ctx context.Context) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", r.Backend)
		})
	default:
		return port.SetBackend(nil)
	}
}

func dialThroughSonde(ctx context.Context, session *wire.Session, port netip.AddrPort) (net.Conn, error) {
	stream := session.Open(wire.Request{Op: wire.DialBackend, Address: port})
	reply, err := stream.AwaitReply(ctx)
	if err = cmp.Or(err, reply.Error.Err()); err != nil {
		_ = stream.Close()
		return nil, err
	}
	return stream, nil
}
