package pods

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
)

// A Diagnoser explains the probe attempts and exits of one pod. It sends nothing to
// the app until [Diagnoser.Attempt] is called. A nil Diagnoser finds nothing, which
// is how diagnosis is turned off. It is safe for concurrent use.
type Diagnoser struct {
	spec    *podspec.Spec
	sandbox node.Sandbox
	place   diagnose.Place
	machine *diagnose.Machine

	mu         sync.Mutex // guards containers, and all that they hold
	containers map[string]*containerState
}

// containerState is what a Diagnoser knows about one container.
type containerState struct {
	subject
	// output watches the latest instance. It is nil unless a port is privileged.
	output *denialWatch
	// openPorts holds the ports on which the latest instance has accepted a probe.
	openPorts map[int]bool
	// stopping is true once the latest instance was told to stop.
	stopping bool
	// latest is the latest attempt, and strays the processes that it left running.
	latest *health.Attempt
	strays []string
	// exit explains how the latest instance to end did so.
	exit diagnose.Finding
}

// NewDiagnoser returns a Diagnoser for the pod that runs in the sandbox. spec must
// have the probes that will be asked about.
func NewDiagnoser(spec *podspec.Spec, sandbox node.Sandbox) *Diagnoser {
	d := &Diagnoser{spec: spec, sandbox: sandbox, place: diagnose.OnHost, containers: map[string]*containerState{}}
	if sandbox.Traits().Image {
		d.place = diagnose.InImage
	}
	return d
}

func (d *Diagnoser) containerLocked(name string) *containerState {
	c := d.containers[name]
	if c == nil {
		c = &containerState{subject: newSubject(d.spec, name, d.sandbox, d.place, d.machine), openPorts: map[int]bool{}}
		d.containers[name] = c
	}
	return c
}

// Output returns the writer for the output of a container's new instance, which
// passes it on to w. The output can show that the app was not allowed to bind its port.
func (d *Diagnoser) Output(container string, w io.Writer) io.Writer {
	if d == nil {
		return w
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.containerLocked(container)
	if !slices.ContainsFunc(c.ports(), c.privileged) {
		return w
	}
	c.output = &denialWatch{}
	return io.MultiWriter(c.output, w)
}

// Record takes each event of the pod, from its Runner's OnEvent. It does not block.
// A caller that makes attempts of its own records them as Probed events.
func (d *Diagnoser) Record(e pod.Event) {
	if d == nil || e.Container == "" {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.containerLocked(e.Container)
	switch e.Reason {
	case pod.Started:
		c.openPorts, c.stopping = map[int]bool{}, false
	case pod.Probed:
		c.latest, c.strays = e.Attempt, d.sandbox.Strays(e.Container)
		if result := &e.Attempt.Result; result.Outcome.Passed() || result.Phases.FirstByte > 0 {
			c.openPorts[diagnose.Port(c.checks.Get(e.Attempt.Kind).Prober)] = true
		}
	case pod.Killing:
		c.stopping = true
	case pod.Exited:
		c.exit = diagnose.Finding{}
		if !c.stopping && e.Exit.Code != 0 && !e.Exit.OOMKilled {
			c.exit = cmp.Or(c.explainKill(e.Exit), c.explainCrash(c.openPorts, c.output.sawDenial()))
		}
	default:
	}
}

// Attempt explains one attempt, whether it failed or passed. It may read the pod's
// listening ports and send the app a few extra requests, so call it while the
// container still runs. It takes at most [diagnose.Limit].
func (d *Diagnoser) Attempt(ctx context.Context, container string, a *health.Attempt) diagnose.Finding {
	if d == nil {
		return diagnose.Finding{}
	}
	d.mu.Lock()
	c := d.containerLocked(container)
	strays := c.strays
	if a != c.latest {
		strays = d.sandbox.Strays(container)
	}
	attempt := c.caseOf(a, strays)
	attempt.WasOpen = c.openPorts[diagnose.Port(attempt.Prober)]
	if denied := c.output.sawDenial(); attempt.Place != diagnose.Elsewhere {
		attempt.Forbidden = func(port int) bool { return c.forbidden(port, denied) }
	}
	d.mu.Unlock()
	if f := c.explainManifest(a); f != (diagnose.Finding{}) && !a.Result.Outcome.Passed() {
		return f
	}
	return attempt.Explain(ctx)
}

// Exit explains the container's latest exit. It finds nothing if the container was
// told to stop, or exited with 0.
func (d *Diagnoser) Exit(container string) diagnose.Finding {
	if d == nil {
		return diagnose.Finding{}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.containerLocked(container).exit
}

// Hook explains why the container's latest exec hook is slow to end, or was cut short.
func (d *Diagnoser) Hook(container string) diagnose.Finding {
	if d == nil {
		return diagnose.Finding{}
	}
	return diagnose.HeldHook(d.sandbox.HookHolders(container))
}
