package agent

import (
	"errors"
	"net/netip"

	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/node/proxy"
)

// AddRoute sends the packets for one address through a gateway.
func (a *Agent) AddRoute(to, gateway netip.Addr) error {
	return a.do(wire.Request{Op: wire.AddRoute, Address: netip.AddrPortFrom(to, 0), Gateway: gateway})
}

// OpenPort makes the agent serve a Service port, at first with no backend.
func (a *Agent) OpenPort(port netip.AddrPort) error {
	return a.do(wire.Request{Op: wire.OpenPort, Address: port})
}

// SetBackend makes the agent connect the port to HOST:PORT. With "" the port refuses.
func (a *Agent) SetBackend(port netip.AddrPort, backend string) error {
	return a.do(wire.Request{Op: wire.SetBackend, Address: port, Backend: backend})
}

// SetBackendHere connects the port to what dial opens in this process.
func (a *Agent) SetBackendHere(port netip.AddrPort, dial proxy.DialFunc) error {
	a.mu.Lock()
	a.backends[port] = dial
	a.mu.Unlock()
	return a.do(wire.Request{Op: wire.SetBackend, Address: port, ThroughSonde: true})
}

// SetFault applies a fault to the port.
func (a *Agent) SetFault(port netip.AddrPort, fault proxy.Fault) error {
	return a.do(wire.Request{Op: wire.SetFault, Address: port, Fault: fault})
}

// Use returns what clients have done at the port.
func (a *Agent) Use(port netip.AddrPort) (proxy.Use, error) {
	reply, err := a.call(wire.Request{Op: wire.Use, Address: port})
	return reply.Use, err
}

// ClosePort removes the port, and resets its connections.
func (a *Agent) ClosePort(port netip.AddrPort) error {
	a.mu.Lock()
	delete(a.backends, port)
	a.mu.Unlock()
	return a.do(wire.Request{Op: wire.ClosePort, Address: port})
}

// dialBackend serves the agent's requests. The agent names a port and never an
// address to dial, so it reaches only what SetBackendHere gave that port.
func (a *Agent) dialBackend(request wire.Request, stream *wire.Stream) {
	a.mu.Lock()
	dial := a.backends[request.Address]
	a.mu.Unlock()
	if request.Op != wire.DialBackend || dial == nil {
		stream.Reply(wire.Reply{Error: wire.NewError(errors.New("the port has no backend in Sonde"))})
		return
	}
	conn, err := dial(stream.Context())
	if stream.Reply(wire.Reply{Error: wire.NewError(err)}); err == nil {
		stream.Carry(conn)
	}
}

// MoveHost gives the names of one address in the pod's /etc/hosts to another.
func (a *Agent) MoveHost(from, to netip.Addr) error {
	return a.do(wire.Request{Op: wire.MoveHost, Address: netip.AddrPortFrom(from, 0), Gateway: to})
}
