// Package node says where pods run. Packages host and docker implement it.
package node

import (
	"context"

	"github.com/sonde/sonde/internal/podspec"
)

// A Node is a place that runs pods, each in a sandbox of its own.
type Node interface {
	Traits() Traits
	// NewSandbox checks that the pod can run here, and creates its network and
	// volumes. It starts no container. It is safe for concurrent use.
	NewSandbox(ctx context.Context, spec *podspec.Spec) (Sandbox, error)
	// Close removes what the node created. Close the sandboxes first.
	Close() error
}
