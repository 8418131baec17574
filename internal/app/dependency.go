//go:build unix

package app

import (
	"context"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// A dependency is the state of one of the plan's dependencies. It keeps the
// Services of the pods that connect to it up to date.
type dependency struct {
	*plan.Dependency
	// settled is closed when it is first ready, or is left out.
	settled chan struct{}
	settle  func()
	// listening makes the pods that need a Peer share one wait for its port.
	listening sync.Once
	// inspect, if set, asks for trouble that no event reports. It is set before settled is closed.
	inspect func(since time.Time) string

	mu        sync.Mutex // guards the rest, and keeps updates of clients in order
	err       error      // why it is left out
	location  location
	ready     bool
	trouble   string // the latest, such as "restarted"
	troubleAt time.Time
	// crashes and succeeded count the exits of a Peer's containers.
	crashes, succeeded int
	clients            map[*Pod]bool
}

// A location is where a dependency runs.
type location struct {
	// node is nil for a dependency that Sonde does not run.
	node node.Node
	// ip is empty until the dependency has an address.
	ip string
	// dial connects to it from Sonde's own process.
	dial node.DialFunc
}

func newDependency(planned *plan.Dependency) *dependency {
	d := &dependency{Dependency: planned, settled: make(chan struct{}), clients: map[*Pod]bool{}}
	d.settle = sync.OnceFunc(func() { close(d.settled) })
	return d
}

func (d *dependency) leftOut() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.err
}

// update changes the state, and then tells every client.
func (d *dependency) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	for client := range d.clients {
		if err := d.connectLocked(context.Background(), client); err != nil {
			d.troubleLocked("lost its route (" + err.Error() + ")")
		}
	}
}

func (d *dependency) troubleLocked(what string) { d.trouble, d.troubleAt = what, time.Now() }

func (d *dependency) addClient(ctx context.Context, client *Pod) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.clients[client] = true
	return d.connectLocked(ctx, client)
}

func (d *dependency) removeClient(client *Pod) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.clients, client)
}

// connectLocked points the client's Services at the dependency, or at nothing
// while it is not ready.
func (d *dependency) connectLocked(ctx context.Context, client *Pod) error {
	for _, r := range d.Routes {
		at := d.location
		if d.err != nil || !d.ready && !r.AlwaysOpen {
			at = location{}
		}
		if err := client.connect(ctx, r, at); err != nil {
			return err
		}
	}
	return nil
}

// backend returns how a pod on the node from reaches the target.
func (l location) backend(from node.Node, target plan.Target) node.Backend {
	if l.dial == nil {
		return node.Backend{}
	}
	backend := node.Backend{Address: l.address(target), Dial: l.dial}
	if l.node == from && from.Traits().Image {
		backend.Dial = nil // the bytes stay inside the engine
	}
	return backend
}

func (l location) address(target plan.Target) string {
	if target.Host == "" {
		target.Host = l.ip
	}
	return net.JoinHostPort(target.Host, strconv.Itoa(target.Port))
}

// observe takes an event of the dependency's pod.
func (d *dependency) observe(e pod.Event) {
	switch e.Reason {
	case pod.Ready:
		d.update(func() {
			if d.ready = true; d.trouble != "" {
				d.troubleAt = time.Now() // the trouble lasted until now
			}
		})
	case pod.NotReady:
		d.update(func() {
			d.ready = false
			if d.troubleAt.Before(e.Time.Add(-time.Second)) { // otherwise an exit caused it, which says more
				d.troubleLocked("was not ready")
			}
		})
	case pod.Exited:
		d.mu.Lock()
		defer d.mu.Unlock()
		if e.Exit.OOMKilled {
			d.troubleLocked("ran out of memory")
		} else {
			d.troubleLocked("exited with code " + strconv.Itoa(e.Exit.Code))
		}
	default:
	}
}

// troubleSince returns what went wrong with the dependency since then, or "".
func (d *dependency) troubleSince(since time.Time) string {
	d.mu.Lock()
	trouble, current := d.trouble, !d.ready || d.troubleAt.After(since)
	d.mu.Unlock()
	switch {
	case current && trouble != "":
		return text.Clean(trouble)
	case d.inspect != nil:
		return d.inspect(since)
	}
	return ""
}

func (d *dependency) troubleHint() string {
	switch d.Kind {
	case plan.External:
		return "check that it runs, and run again"
	case plan.Composed:
		return "to see why, run it alone: docker compose up " + d.ComposeService
	default:
		return "run again; if it happens again, run it alone to see why: sonde run FILE --workload " + d.Title()
	}
}
