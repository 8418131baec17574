// Package app runs several pods on one node.
package app

import (
	"context"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
)

// An App is the pods of one run.
type App struct {
	node node.Node
}

// Start takes over the node. The caller closes the App.
func Start(_ context.Context, n node.Node) (*App, error) { return &App{n}, nil }

// Traits returns those of the node.
func (a *App) Traits() node.Traits { return a.node.Traits() }

// A Pod is the sandbox of one pod under test.
type Pod struct {
	node.Sandbox
}

// NewPod creates a sandbox for the pod. The caller runs the pod, and closes it.
func (a *App) NewPod(ctx context.Context, spec *podspec.Spec) (*Pod, error) {
	sandbox, err := a.node.NewSandbox(ctx, spec)
	if err != nil {
		return nil, err
	}
	return &Pod{sandbox}, nil
}

// Close removes what the App created. Close its pods first.
func (a *App) Close() error { return a.node.Close() }
