// Package docker runs pods from their images on Docker, or on Podman's compatible socket.
//
// It needs only the engine's API: no shared file system, no route to the
// containers, no registry, and no tools in the images. What must happen inside
// the engine is done by helpers, which are containers that run package agent:
//
//   - The node helper stands for the Kubernetes node. Probes come from its address,
//     and it serves the Services. All pods share it.
//   - A pause helper holds the namespaces of one pod.
//   - A watcher shares the PID namespace of one instance, to see and signal its
//     processes. It is started when first needed.
//   - A copier copies the user's files into a volume, and then ends.
//
// No helper is privileged or in a namespace of the host, unless its pod is.
package docker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/text"
)

// A Node is a container engine, and what the pods of one run share in it.
type Node struct {
	group
	options Options
	run     string // tells this run's containers from those of another Sonde

	connection, startup step
	engine              *engine // set by connection
	helper              *helper // set by startup, as is ip
	ip                  netip.Addr
	subnets             []network.IPAMConfig // of the pods' network; set by startup

	// noCPULimit is set once the engine has dropped a CPU limit.
	noCPULimit atomic.Bool

	// reachable ends when the engine is found not to answer.
	reachable context.Context
	giveUp    context.CancelFunc
	pinging   sync.WaitGroup
	closeOnce func() error

	addresses  serviceAddresses
	lastSerial atomic.Int32
	// pulling lets one image be pulled at a time, so that pods that start together pull it once.
	pulling chan struct{}

	peersMu sync.Mutex // guards peers, and keeps the changes to their rules in order
	peers   map[*Sandbox]bool

	mu        sync.Mutex // guards the rest
	noted     map[string]bool
	sandboxes map[netip.Addr]*Sandbox
}

var _ node.Engine = (*Node)(nil)

// NewNode returns the engine that the environment names. It connects on first
// use, so that a missing engine is reported together with the faults of the pod.
func NewNode(ctx context.Context, options Options) (*Node, error) {
	if value := os.Getenv(platformVariable); value != "" && options.Platform == nil {
		var err error
		if options.Platform, err = ParsePlatform(value); err != nil {
			return nil, text.Hint(fmt.Errorf("%s=%q: %w", platformVariable, value, err), "correct or unset the variable")
		}
	}
	n := &Node{
		options: options, run: strings.ToLower(rand.Text()[:10]), pulling: make(chan struct{}, 1),
		noted: map[string]bool{}, sandboxes: map[netip.Addr]*Sandbox{}, peers: map[*Sandbox]bool{},
	}
	n.init(context.WithoutCancel(ctx), n, "")
	n.reachable, n.giveUp = context.WithCancel(context.WithoutCancel(ctx))
	n.closeOnce = sync.OnceValue(n.close)
	return n, nil
}

// Traits implements [node.Node]. Only one pod at a time can have a published port.
func (n *Node) Traits() node.Traits {
	return node.Traits{Image: true, OwnCommand: true, OwnAddress: len(n.options.Ports) == 0}
}

// A step of the node's setup runs once, for all the callers that need it.
type step struct {
	once sync.Once
	done chan struct{}
	err  error
}

// await runs the step in the background, so that a caller that gives up does not
// make it fail for the others.
func (n *Node) await(ctx context.Context, s *step, run func(context.Context) error) error {
	s.once.Do(func() {
		s.done = make(chan struct{})
		if !n.spawn(func() { s.err = run(n.alive); close(s.done) }) {
			s.err = context.Cause(n.alive)
			close(s.done)
		}
	})
	select {
	case <-s.done:
		return s.err
	case <-ctx.Done():
		return interrupted{ctx.Err()}
	}
}

// interrupted is the error for a setup whose context has ended.
type interrupted struct{ cause error }

func (interrupted) Error() string   { return "interrupted before the pod started" }
func (i interrupted) Unwrap() error { return i.cause }

// connect returns once n.engine can be used.
func (n *Node) connect(ctx context.Context) error {
	return n.await(ctx, &n.connection, func(ctx context.Context) (err error) {
		if n.engine, err = connect(ctx); err != nil {
			return err
		}
		n.pinging.Go(n.pingEngine)
		return n.checkNetwork(ctx)
	})
}

// start returns once the node helper runs.
func (n *Node) start(ctx context.Context) error {
	if err := n.connect(ctx); err != nil {
		return err
	}
	return n.await(ctx, &n.startup, func(ctx context.Context) error {
		if err := n.importAgent(ctx); err != nil {
			return err
		}
		var err error
		// The capabilities are for the addresses and low ports of Services, in its own network namespace.
		host := &container.HostConfig{NetworkMode: n.options.networkMode(), CapAdd: []string{"NET_ADMIN", "NET_BIND_SERVICE"}, Sysctls: quietARP}
		if n.helper, err = n.runHelper(wire.Node, &container.Config{}, host); err != nil {
			return err
		}
		n.endWith(n.helper)
		if n.ip, err = n.addressOf(ctx, n.helper.id); err != nil {
			return err
		}
		if err := n.findServiceAddresses(ctx); err != nil {
			return err
		}
		// This comes before any pod, since a dead run may hold the ports that this one publishes.
		if swept, err := n.engine.sweep(ctx, n.run); err != nil && ctx.Err() == nil {
			n.note("cannot remove all that an earlier run left in the engine: " + engineMessage(err))
		} else if swept > 0 {
			n.note(fmt.Sprintf("removed what %s left in the engine", text.Count(swept, "earlier run")))
		}
		return nil
	})
}

// serial returns a number that this node has not used.
func (n *Node) serial() int { return int(n.lastSerial.Add(1)) }

func (n *Node) note(message string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.noted[message] {
		n.noted[message] = true
		n.options.Note(message)
	}
}

// Close implements [node.Node].
func (n *Node) Close() error { return n.closeOnce() }

func (n *Node) close() error {
	defer n.giveUp()
	n.stop(errors.New("the run has ended"))
	if n.engine == nil {
		return nil
	}
	err := n.removeAll(runLabel + "=" + n.run)
	// This comes last, because another Sonde sweeps a run whose node helper has exited.
	if n.helper != nil {
		n.helper.Close()
	}
	n.giveUp()
	n.pinging.Wait()
	_ = n.engine.Close()
	return err
}
