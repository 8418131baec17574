package docker

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"

	"github.com/sonde/sonde/internal/node"
)

// Join implements [node.Engine].
func (n *Node) Join(ctx context.Context, name string, forwards node.Forwards) (leave func() error, err error) {
	if err := n.start(ctx); err != nil {
		return nil, err
	}
	if container.NetworkMode(name) == n.options.networkMode() {
		return func() error { return nil }, nil
	}
	ctx, cancel := n.uninterrupted()
	defer cancel()
	options := client.NetworkConnectOptions{
		Container: n.helper.id, EndpointConfig: &network.EndpointSettings{Aliases: forwards.Hosts},
	}
	if _, err := n.engine.NetworkConnect(ctx, name, options); err != nil {
		return nil, n.failure(err, "join network %q", name)
	}
	leave = sync.OnceValue(func() error {
		ctx, cancel := n.uninterrupted()
		defer cancel()
		_, err := n.engine.NetworkDisconnect(ctx, name, client.NetworkDisconnectOptions{Container: n.helper.id, Force: true})
		if unlessGone(err) == nil || n.alive.Err() != nil {
			return nil
		}
		return n.failure(err, "leave network %q", name)
	})
	if err := n.forward(ctx, name, forwards.Ports); err != nil {
		return nil, errors.Join(n.failure(err, "open a port on network %q", name), leave())
	}
	return leave, nil
}

// forward opens the ports at the node helper's address on that network.
func (n *Node) forward(ctx context.Context, name string, ports map[int]node.Backend) error {
	if len(ports) == 0 {
		return nil
	}
	found, err := n.engine.ContainerInspect(ctx, n.helper.id, client.ContainerInspectOptions{})
	if err != nil {
		return err
	}
	endpoint := found.Container.NetworkSettings.Networks[name]
	if endpoint == nil {
		return errors.New("the engine gave Sonde no address there")
	}
	for port, backend := range ports {
		address := netip.AddrPortFrom(endpoint.IPAddress, uint16(port))
		dial := func(ctx context.Context) (net.Conn, error) { return backend.Dial(ctx, "tcp", backend.Address) }
		if err := errors.Join(n.helper.OpenPort(address), n.helper.SetBackendHere(address, dial)); err != nil {
			return err
		}
	}
	return nil
}
