//go:build unix

package host

import (
	"context"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
)

// A Node is this machine.
type Node struct{ options Options }

var _ node.Node = (*Node)(nil)

// NewNode returns this machine as a node.
func NewNode(options Options) *Node { return &Node{options} }

// Traits implements [node.Node].
func (n *Node) Traits() node.Traits { return node.Traits{OwnCommand: n.options.Command == nil} }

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
