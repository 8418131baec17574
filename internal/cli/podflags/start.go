//go:build unix

package podflags

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sonde/sonde/internal/app"
	"github.com/sonde/sonde/internal/app/compose"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/host"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// Start opens the node on which the plan's pods run, starts their dependencies,
// and returns when those are ready. The caller closes the App.
func (r *Run) Start(ctx context.Context) (*app.App, error) {
	notes := r.notes
	n, err := r.openNode(ctx, notes)
	if err != nil {
		return nil, err
	}
	a, err := app.Start(ctx, n)
	if err != nil {
		return nil, err
	}
	if err := r.startDependencies(ctx, a, n, notes); err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}

// FindImages pulls the images of the plan's pods, and adds each failure to that pod's
// obstacles. It returns the engine's memory in bytes. An error is the engine's own.
func (r *Run) FindImages(ctx context.Context) (memory int64, err error) {
	engine, err := r.flags.image.open(ctx, r.streams, r.notes.note)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, engine.Close()) }()
	if memory, err = engine.Memory(ctx); err != nil {
		return 0, err
	}
	for _, spec := range r.Specs {
		err := engine.FindImages(ctx, spec)
		if ctx.Err() != nil {
			return 0, errors.New("interrupted before the pod started")
		} else if errors.Is(err, pod.ErrRuntimeLost) {
			return 0, err
		}
		r.Block(spec, err)
	}
	return memory, nil
}

// SideBySide reports whether each of the plan's pods has addresses and ports of its own.
func (r *Run) SideBySide() bool {
	onHost := func(spec *podspec.Spec) bool { return spec.Pod.Spec.HostNetwork && r.Obstacles(spec) == nil }
	return r.Mode == plan.Images && len(r.flags.image.ports) == 0 && !slices.ContainsFunc(r.Specs, onHost)
}

func (r *Run) openNode(ctx context.Context, notes *notes) (node.Node, error) {
	switch r.Mode {
	case plan.Images:
		return r.openEngine(ctx, notes)
	case plan.Attached:
		return host.Attach(r.flags.attach), nil
	default:
		return host.NewNode(host.Options{Command: r.command, IP: r.flags.podIP, PodPorts: r.HostPorts(), Note: notes.note}), nil
	}
}

// openEngine also removes the Compose projects of runs that were killed.
func (r *Run) openEngine(ctx context.Context, notes *notes) (node.Node, error) {
	engine, err := r.flags.image.open(ctx, r.streams, notes.note)
	if err != nil {
		return nil, err
	}
	swept, err := compose.Sweep(ctx)
	if err != nil && ctx.Err() == nil {
		notes.note(err.Error())
	}
	if swept > 0 {
		notes.note("removed the Compose services that " + text.Count(swept, "earlier run") + " left")
	}
	return engine, nil
}

func (r *Run) startDependencies(ctx context.Context, a *app.App, n node.Node, notes *notes) error {
	options := app.Options{
		Plan: r.Plan, Node: n, Compose: r.compose, Note: notes.note, Warn: notes.warn,
		AllowPrivileged: r.flags.image.allowPrivileged, AllowNetwork: r.flags.image.allowNetwork,
	}
	engine := n
	needsEngine := slices.ContainsFunc(r.Dependencies, func(d *plan.Dependency) bool {
		return d.Kind == plan.Composed || d.Spec != nil && d.Spec.Dependency && !r.flags.local
	})
	if r.Mode != plan.Images && needsEngine {
		var err error
		if engine, err = r.openEngine(ctx, notes); err != nil {
			return err
		}
		a.OnClose(engine.Close)
		if !r.flags.local {
			options.Node = engine
		}
	}
	options.Engine, _ = engine.(node.Engine)
	return a.StartDependencies(ctx, options)
}

// notes prints each message once. Pods are created many times, and concurrently.
type notes struct {
	streams *cli.Streams
	mu      sync.Mutex
	shown   map[string]bool
}

func (n *notes) note(message string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.shown[message] {
		n.shown[message] = true
		n.streams.Note("%s", message)
	}
}

func (n *notes) warn(err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.streams.Warn(err.Error(), text.HintOf(err))
}
