package docker

import (
	"context"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
)

// A Node is a container engine.
type Node struct{ options Options }

var _ node.Node = (*Node)(nil)

// NewNode returns the engine that the environment names.
func NewNode(_ context.Context, options Options) (*Node, error) { return &Node{options}, nil }

// Traits implements [node.Node].
func (*Node) Traits() node.Traits {
	return node.Traits{Image: true, OwnCommand: true, OwnAddress: true}
}

// NewSandbox implements [node.Node].
func (n *Node) NewSandbox(ctx context.Context, spec *podspec.Spec) (node.Sandbox, error) {
	sandbox, err := Open(ctx, spec, n.options)
	if err != nil {
		return nil, err
	}
	return sandbox, nil
}

// Close implements [node.Node].
func (*Node) Close() error { return nil }
