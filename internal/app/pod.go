//go:build unix

package app

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// A Pod is the sandbox of one pod, and its own Services, which lead to its
// dependencies.
type Pod struct {
	node.Sandbox

	app  *App
	node node.Node
	spec *podspec.Spec
	// services is nil for a pod that connects to nothing.
	services node.Services
	// routes are those that services has.
	routes       []*plan.Route
	dependencies []*dependency
	// peer is set if other pods connect to this one.
	peer      *dependency
	closeOnce sync.Once
	closeErr  error
}

// NewPod creates a sandbox for a pod under test. spec is one of the plan's Specs,
// or a changed copy of one. The caller runs the pod, and closes it.
func (a *App) NewPod(ctx context.Context, spec *podspec.Spec) (*Pod, error) {
	p, err := a.newPod(ctx, a.node, spec)
	if err != nil {
		return nil, err
	}
	for _, d := range a.dependencies {
		if d.Kind == plan.Peer && d.Spec.Workload == spec.Workload {
			p.peer = d
			d.update(func() { d.location = p.location() })
		}
	}
	return p, nil
}

func (a *App) newPod(ctx context.Context, n node.Node, spec *podspec.Spec) (*Pod, error) {
	p := &Pod{app: a, node: n, spec: spec, dependencies: a.reachable(spec)}
	var own []*plan.Route
	if n.Traits().Image {
		own = a.options.Plan.Links(spec).Own
	}
	err := p.open(ctx, own)
	if errors.Is(err, errors.ErrUnsupported) && len(p.dependencies) == 0 {
		// It has only its own Services, so it may well run without them.
		p.routes = nil
		p.Sandbox, err = n.NewSandbox(ctx, p.withServiceVariables())
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	a.watchIsolation(p)
	return p, nil
}

// open creates the pod's Services and its sandbox, and connects the Services.
func (p *Pod) open(ctx context.Context, own []*plan.Route) (err error) {
	services := p.describeServices(own)
	if len(services) == 0 {
		p.Sandbox, err = p.node.NewSandbox(ctx, p.withServiceVariables())
		return err
	}
	n, ok := p.node.(node.ServiceNode)
	if !ok {
		return fmt.Errorf("%s cannot reach Services here: %w", p.spec.Workload.Name, errors.ErrUnsupported)
	}
	if p.services, err = n.NewServices(ctx, services); err != nil {
		return err
	}
	if p.Sandbox, err = p.services.NewSandbox(ctx, p.withServiceVariables()); err != nil {
		return err
	}
	for _, d := range p.dependencies {
		if err := d.addClient(ctx, p); err != nil {
			return err
		}
	}
	// In a cluster, the pod's own Service leads to other replicas while this pod is
	// not ready. Here it always leads to this pod.
	for _, r := range own {
		if err := p.connect(ctx, r, p.location()); err != nil {
			return err
		}
	}
	return nil
}

// describeServices chooses the pod's routes, and returns them in the node's terms.
func (p *Pod) describeServices(own []*plan.Route) (services []node.Service) {
	add := func(r *plan.Route, hosts []string) {
		if len(r.Ports) > 0 {
			p.routes = append(p.routes, r)
			services = append(services, node.Service{
				Name: r.ID(), Hosts: hosts, Ports: slices.Sorted(maps.Keys(r.Ports)), Headless: r.Direct(),
			})
		}
	}
	planned := p.app.options.Plan
	for _, d := range p.dependencies {
		for _, r := range d.Routes {
			add(r, planned.Hosts(p.spec, r))
		}
	}
	for _, r := range own {
		add(r, slices.DeleteFunc(planned.Hosts(p.spec, r), p.spec.IsOwnName))
	}
	return services
}

// noServiceIP is the address of a Service that does not run here. It is reserved
// for documentation, so nothing answers at it.
var noServiceIP = netip.MustParseAddr("192.0.2.1")

// withServiceVariables returns a copy of the spec that has DB_SERVICE_HOST and the like,
// for every Service of the namespace, as in the kubelet's getServiceEnvVarMap.
func (p *Pod) withServiceVariables() *podspec.Spec {
	spec := *p.spec
	if links := spec.Pod.Spec.EnableServiceLinks; links != nil && !*links {
		return &spec
	}
	spec.ServiceVariables = nil
	for _, service := range spec.Set.Services {
		if spec.Set.Service(spec.Pod.Namespace, service.Name) == service {
			spec.ServiceVariables = append(spec.ServiceVariables, p.variablesOf(service)...)
		}
	}
	return &spec
}

func (p *Pod) variablesOf(service *corev1.Service) []manifest.Variable {
	i := slices.IndexFunc(p.routes, func(r *plan.Route) bool { return r.Service == service })
	variables := podspec.ServiceVariables(service, func(port int) netip.AddrPort {
		if i < 0 {
			return netip.AddrPortFrom(noServiceIP, uint16(port))
		}
		r := p.routes[i]
		if _, carried := r.Ports[port]; carried {
			return p.services.Address(r.ID(), port)
		}
		ip := p.services.Address(r.ID(), slices.Min(slices.Collect(maps.Keys(r.Ports)))).Addr()
		return netip.AddrPortFrom(ip, uint16(port))
	})
	if i >= 0 || p.node.Traits().Image {
		return variables
	}
	// A command on the host may get DB_PORT from the user's shell, for a database that the user runs.
	return slices.DeleteFunc(variables, func(v manifest.Variable) bool { return os.Getenv(v.Name) != "" })
}

func (p *Pod) location() location {
	at := location{node: p.node, ip: p.IP(), dial: p.Dial}
	if engine, ok := p.node.(node.Engine); ok {
		at.dial = engine.Dial // Sandbox.Dial is made for probes
	}
	return at
}

// connect sends the route's connections to a location. The zero location refuses them.
func (p *Pod) connect(ctx context.Context, r *plan.Route, to location) error {
	for port, target := range r.Ports {
		if err := p.services.SetBackend(ctx, r.ID(), port, to.backend(p.node, target)); err != nil {
			return err
		}
	}
	return nil
}

// SetFault breaks or repairs this pod's connections to one of [App.Dependencies].
// It touches no other pod, and works before the pod's containers start.
func (p *Pod) SetFault(ctx context.Context, dependencyName string, fault node.Fault) error {
	i := slices.IndexFunc(p.dependencies, func(d *dependency) bool { return d.Name == dependencyName })
	if i < 0 {
		return fmt.Errorf("%s has no dependency named %q", p.spec.Workload.Name, dependencyName)
	}
	for _, r := range p.dependencies[i].Routes {
		if slices.Contains(p.routes, r) {
			if err := p.services.SetFault(ctx, r.ID(), fault); err != nil {
				return err
			}
		}
	}
	return nil
}

// Uses returns what this pod has done with each of [App.Dependencies].
func (p *Pod) Uses(ctx context.Context) (map[string]node.Use, error) {
	uses := map[string]node.Use{}
	for _, d := range p.dependencies {
		for _, r := range d.Routes {
			if !slices.Contains(p.routes, r) {
				continue
			}
			use, err := p.services.Use(ctx, r.ID())
			if err != nil {
				return nil, err
			}
			uses[d.Name] = uses[d.Name].Add(use)
		}
	}
	return uses, nil
}

// Observe takes each event of a pod that runs together with others. Its Services
// lead to it only while it is Ready.
func (p *Pod) Observe(e pod.Event) {
	if p.peer == nil {
		return
	}
	p.peer.observe(e)
	if p.peer.startIsOver(e) {
		p.peer.settle()
	}
}

// WaitForDependencies waits until the other pods under test that this one needs
// are Ready. It returns early for one that keeps crashing or is past its start
// limit, and when ctx ends.
func (p *Pod) WaitForDependencies(ctx context.Context) {
	for _, planned := range p.app.options.Plan.Links(p.spec).After {
		if planned.Kind == plan.Peer {
			p.app.awaitPeer(ctx, p.app.dependencies[planned])
		}
	}
}

// Close removes the sandbox and the pod's Services.
func (p *Pod) Close() error {
	p.closeOnce.Do(func() {
		for _, d := range p.dependencies {
			d.removeClient(p)
		}
		if p.Sandbox != nil {
			p.closeErr = p.Sandbox.Close()
		}
		if p.services != nil {
			p.closeErr = errors.Join(p.closeErr, p.services.Close())
		}
	})
	return p.closeErr
}
