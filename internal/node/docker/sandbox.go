package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// A Sandbox is one pod in an engine.
type Sandbox struct {
	group
	spec     *podspec.Spec
	options  Options
	engine   *engine
	services *services // nil if the pod has none

	images  map[string]image // by container
	volumes []*volume
	loader  string
	pause   *helper
	// prober opens the connections to this pod: the node helper, or else the pause helper.
	prober       *helper
	ip           netip.Addr
	closeOnce    func() error
	triedOutside atomic.Bool

	mu        sync.Mutex
	instances map[string]*instance // the latest, by container
}

var (
	_ node.Sandbox     = (*Sandbox)(nil)
	_ node.Meter       = (*Sandbox)(nil)
	_ node.Inspector   = (*Sandbox)(nil)
	_ node.ImageReader = (*Sandbox)(nil)
)

// NewSandbox implements [node.Node].
func (n *Node) NewSandbox(ctx context.Context, spec *podspec.Spec) (node.Sandbox, error) {
	return n.newSandbox(ctx, spec, nil)
}

func (n *Node) newSandbox(ctx context.Context, spec *podspec.Spec, services *services) (node.Sandbox, error) {
	options := n.options
	if spec.Dependency {
		options.Ports, options.Volumes = nil, nil
	} else {
		spec = withAPIVariables(spec)
	}
	if spec.Beside != "" {
		options.Ports = nil // the other pod has them
	}
	r := newReview(spec, options)
	if err := errors.Join(append(r.errors, n.connect(ctx))...); err != nil {
		return nil, err
	}
	s := &Sandbox{
		spec: spec, options: options, engine: n.engine, services: services, volumes: r.volumes,
		images: map[string]image{}, instances: map[string]*instance{},
	}
	s.init(n.alive, n, fmt.Sprint(n.run, "-", n.serial()))
	s.closeOnce = sync.OnceValue(s.close)
	if len(r.ignored) > 0 {
		s.note("ignored: " + text.List(r.ignored))
	}
	if err := s.build(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// withAPIVariables adds those that the kubelet gives every pod (getServiceEnvVarMap). Some
// frameworks serve their probes only then. The host is a name, so that a call shows in Lookups.
func withAPIVariables(of *podspec.Spec) *podspec.Spec {
	spec := *of
	spec.ServiceVariables = slices.Concat(spec.ServiceVariables, []manifest.Variable{
		{Name: node.APIHostVariable, Value: "kubernetes.default.svc"}, {Name: "KUBERNETES_SERVICE_PORT", Value: "443"},
	})
	return &spec
}

func (s *Sandbox) build(ctx context.Context) error {
	building, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.alive, cancel)()
	for _, step := range []func(context.Context) error{s.findImages, s.node.start, s.findAccounts, s.startNetwork, s.createVolumes, s.fillVolumes} {
		if err := step(building); ctx.Err() != nil {
			return interrupted{ctx.Err()}
		} else if err != nil {
			return cmp.Or(context.Cause(s.alive), err)
		}
	}
	return nil
}

// note tells the user something about this pod.
func (s *Sandbox) note(message string) {
	if s.spec.Dependency {
		message = s.spec.Pod.Name + ": " + message
	}
	s.node.note(message)
}

// Traits implements [node.Sandbox].
func (s *Sandbox) Traits() node.Traits {
	return node.Traits{
		Image: true, OwnCommand: true, NoCPULimit: s.node.noCPULimit.Load(),
		OwnAddress: !s.spec.Pod.Spec.HostNetwork && len(s.options.Ports) == 0,
	}
}

// Close implements [node.Sandbox].
func (s *Sandbox) Close() error { return s.closeOnce() }

func (s *Sandbox) close() error {
	s.node.forget(s)
	s.node.removePeer(s)
	s.TriedOutside() // while the pause helper can still tell
	s.stop(errors.New("the pod has been removed"))
	if s.pause != nil {
		defer s.pause.Close()
	}
	return s.removeAll(podLabel + "=" + s.podID)
}
