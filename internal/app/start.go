//go:build unix

package app

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/pod"
)

const (
	// listenLimit is how long a dependency may take to open its port once it counts
	// as ready. One that has no readiness probe is ready as soon as it starts.
	listenLimit = time.Minute
	dialLimit   = 5 * time.Second
	dialPause   = 100 * time.Millisecond
)

var errInterrupted = errors.New("interrupted before the dependencies were ready")

// StartDependencies starts the plan's dependencies, and returns when they are
// ready. Each starts as soon as those that it needs are ready. One that cannot run
// is left out with a warning, or is an error if the user named it. Call it once,
// before NewPod.
func (a *App) StartDependencies(ctx context.Context, options Options) error {
	a.options, a.dependencies = options, map[*plan.Dependency]*dependency{}
	var composed []*dependency
	needed := options.Plan.Needed()
	for _, planned := range needed {
		d := newDependency(planned)
		a.dependencies[planned] = d
		switch {
		case d.Err != nil, d.Kind == plan.Peer, d.Kind == plan.External:
		case d.Kind == plan.Composed:
			composed = append(composed, d)
			fallthrough
		default:
			options.Note(fmt.Sprintf("starting dependency %s (%s): %s", d.Name, d.Title(), d.Reason))
		}
	}
	// Compose services come first, because their images tell which ports they have.
	if err := a.startComposed(ctx, composed); err != nil {
		return interruptedOr(ctx, err)
	}
	var pods runningPods
	a.OnClose(pods.close)
	group, groupCtx := errgroup.WithContext(ctx)
	for _, planned := range needed {
		if d := a.dependencies[planned]; d.Kind != plan.Peer && d.Kind != plan.Composed {
			group.Go(func() error { return a.start(groupCtx, d, &pods) })
		}
	}
	return interruptedOr(ctx, group.Wait())
}

func interruptedOr(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return errInterrupted
	}
	return err
}

// start returns an error only if the run must end.
func (a *App) start(ctx context.Context, d *dependency, pods *runningPods) error {
	defer d.settle()
	for _, earlier := range d.After {
		// The plan leaves a Peer here only for one that cannot run. A Job may be for a pod that does not run.
		if earlier.Kind == plan.Peer || a.dependencies[earlier] == nil {
			continue
		}
		select {
		case <-a.dependencies[earlier].settled:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	err := d.Err
	switch {
	case err != nil:
	case d.Kind == plan.External:
		return a.connectExternal(ctx, d)
	default:
		if err = a.checkServices(ctx, d); err == nil {
			err = a.startPod(ctx, d, pods)
		}
	}
	if err == nil || ctx.Err() != nil || errors.Is(err, pod.ErrRuntimeLost) {
		return err
	}
	err = d.CannotRun(err)
	if d.Spec != nil && d.Err == nil {
		if outside := a.outside(d.Spec); outside != nil && outside.Tried {
			err = text.Hint(fmt.Errorf("%w; %w", err, outside), "%s", outside.Advice())
		}
	}
	if d.Asked {
		return err
	}
	d.update(func() { d.err = err })
	a.options.Warn(err)
	return nil
}

// checkServices returns an error if pods in this engine cannot reach Services at
// all. The app must then run without the dependency, and not fail to start. Only a
// sandbox can show this, so one is made for the first dependency, and never started.
func (a *App) checkServices(ctx context.Context, d *dependency) error {
	n, ok := a.node.(node.ServiceNode)
	if !ok || !a.node.Traits().Image || d.Spec.Pod.Spec.HostNetwork {
		return nil
	}
	a.servicesChecked.Do(func() {
		services, err := n.NewServices(ctx, []node.Service{{Name: "check", Ports: []int{80}}})
		if err == nil {
			defer services.Close()
			var sandbox node.Sandbox
			if sandbox, err = services.NewSandbox(ctx, d.Spec); err == nil {
				_ = sandbox.Close() // closing the node removes what is left
			}
		}
		if errors.Is(err, errors.ErrUnsupported) { // startPod reports any other error
			a.noServices = err
		}
	})
	return a.noServices
}

// connectExternal checks that a dependency that the user runs can be reached.
func (a *App) connectExternal(ctx context.Context, d *dependency) error {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: dialLimit}).DialContext(ctx, network, address)
		if err != nil && ctx.Err() == nil {
			d.mu.Lock()
			defer d.mu.Unlock()
			d.troubleLocked("could not be reached at " + address)
		}
		return conn, err
	}
	at := location{dial: dial}
	for _, address := range d.addresses(at) {
		conn, err := dial(ctx, "tcp", address)
		if err != nil {
			return text.Hint(fmt.Errorf("--dependency %s: %w", d.Name, err), "start it first, and give an address that this machine can reach")
		}
		_ = conn.Close()
	}
	d.update(func() { d.location, d.ready = at, true })
	return nil
}

// addresses returns where the dependency's routes lead.
func (d *dependency) addresses(at location) (addresses []string) {
	for _, r := range d.Routes {
		for _, target := range r.Ports {
			if d.Kind == plan.External || len(d.UsedPorts) == 0 || slices.Contains(d.UsedPorts, target.Port) {
				addresses = append(addresses, at.address(target))
			}
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// awaitListening waits until one of the dependency's ports accepts a connection.
func (d *dependency) awaitListening(ctx context.Context, at location) error {
	addresses := d.addresses(at)
	if len(addresses) == 0 {
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, listenLimit)
	defer cancel()
	for limited.Err() == nil {
		for _, address := range addresses {
			attempt, cancel := context.WithTimeout(limited, dialLimit)
			conn, err := at.dial(attempt, "tcp", address)
			cancel()
			if err == nil {
				_ = conn.Close()
				return nil
			}
		}
		wait.For(limited, dialPause)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var ports []string
	for _, address := range addresses {
		_, port, _ := net.SplitHostPort(address)
		ports = append(ports, port)
	}
	return fmt.Errorf("the dependency runs, but after %s nothing listens on its port %s", text.Seconds(listenLimit), text.List(ports))
}

// runningPods are the pods of the dependencies.
type runningPods struct {
	mu    sync.Mutex
	stops []func() error
}

func (r *runningPods) add(stop func() error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stops = append(r.stops, stop)
}

// close removes them all at the same time.
func (r *runningPods) close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var group errgroup.Group
	for _, stop := range r.stops {
		group.Go(stop)
	}
	return group.Wait()
}
