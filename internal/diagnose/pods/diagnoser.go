// Package pods applies package diagnose to running pods. A [Diagnoser] answers when it
// is asked. A [Watcher] decides by itself when to ask, and gives each hint once.
package pods

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/history"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
)

// A Diagnoser explains the probe attempts and exits of one pod. It sends nothing to
// the app until [Diagnoser.Attempt] is called. A nil Diagnoser finds nothing, which
// is how diagnosis is turned off. It is safe for concurrent use.
type Diagnoser struct {
	history *history.PodHistory
	sandbox node.Sandbox
	machine *diagnose.Machine

	mu       sync.Mutex // guards evidence, and all that it holds
	evidence map[string]*evidence
}

// evidence is what diagnosis needs to know about a container beyond its history.
type evidence struct {
	container
	// output watches the latest instance. It is nil unless a port is privileged.
	output *denialWatch
	// latest holds each probe's latest attempt, by health.Kind.
	latest [health.Readiness + 1]recordedAttempt
	exit   diagnose.Finding
}

type recordedAttempt struct {
	*health.Attempt
	// strays names the processes that the attempt left running.
	strays []string
}

// NewDiagnoser returns a Diagnoser for the pod that runs in the sandbox. spec must
// have the probes that will be asked about.
func NewDiagnoser(spec *podspec.Spec, sandbox node.Sandbox) *Diagnoser {
	return &Diagnoser{history: history.New(spec, false), sandbox: sandbox}
}

func (d *Diagnoser) evidenceLocked(name string) *evidence {
	if d.evidence[name] == nil {
		if d.evidence == nil {
			d.evidence = map[string]*evidence{}
		}
		d.evidence[name] = &evidence{container: d.container(name)}
	}
	return d.evidence[name]
}

// Output returns the writer for the output of a container's new instance, which
// passes it on to w. The output can show that the app was not allowed to bind its port.
func (d *Diagnoser) Output(container string, w io.Writer) io.Writer {
	if d == nil {
		return w
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.evidenceLocked(container)
	if !slices.ContainsFunc(c.ports(), c.privileged) {
		return w
	}
	c.output = &denialWatch{}
	return io.MultiWriter(c.output, w)
}

// Record takes each event of the pod, from its Runner's OnEvent. It does not block.
// A caller that makes attempts of its own records them as Probed events.
func (d *Diagnoser) Record(e pod.Event) {
	if d != nil {
		d.history.Record(e)
		d.collect(e)
	}
}

// collect takes an event that the history already has.
func (d *Diagnoser) collect(e pod.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch e.Reason {
	case pod.Probed:
		// The sandbox knows only the latest command's strays, so read them now.
		d.evidenceLocked(e.Container).latest[e.Attempt.Kind] = recordedAttempt{e.Attempt, d.sandbox.Strays(e.Container)}
	case pod.Exited:
		c := d.evidenceLocked(e.Container)
		c.exit = diagnose.Finding{}
		if past := d.past(e.Container); !past.Stopping && e.Exit.Code != 0 {
			c.exit = c.explainExit(e, past)
		}
	default:
	}
}

func (d *Diagnoser) past(container string) *history.Container {
	p := d.history.Snapshot()
	return p.Container(container)
}

func (c *evidence) explainExit(e pod.Event, past *history.Container) diagnose.Finding {
	if e.Exit.OOMKilled || c.probablyOutOfMemory(e.Exit.Code) {
		return c.explainOutOfMemory(e.Exit, cmp.Or(e.ExecProbe, c.probeKilledJustBefore(e)))
	}
	return c.explainCrash(c.openPorts(past), c.output.sawDenial())
}

// Attempt explains one attempt, whether it failed or passed. It may read the pod's
// listening ports and send the app a few extra requests, so call it while the
// container still runs. It takes at most [diagnose.Limit].
func (d *Diagnoser) Attempt(ctx context.Context, container string, a *health.Attempt) diagnose.Finding {
	if d == nil {
		return diagnose.Finding{}
	}
	c, attempt := d.caseOf(container, a)
	if f := c.explainFromSpec(a); f.Hint != "" {
		return f
	}
	return attempt.Explain(ctx)
}

// caseOf puts an attempt together with what is known about its container.
func (d *Diagnoser) caseOf(name string, a *health.Attempt) (*container, diagnose.Case) {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := d.evidenceLocked(name)
	attempt := c.newCase(a)
	if latest := c.latest[a.Kind]; latest.Attempt != nil && latest.Began.Equal(a.Began) {
		attempt.Strays = latest.strays
	}
	if diagnose.Refused(a.Result.Err) && attempt.Place != diagnose.Elsewhere {
		denied := c.output.sawDenial()
		attempt.Forbidden = func(port int) bool { return c.forbidden(port, denied) }
	}
	if diagnose.Refused(a.Result.Err) && !d.history.Attached {
		attempt.WasOpen = slices.Contains(c.openPorts(d.past(name)), diagnose.Port(attempt.Prober))
	}
	return &c.container, attempt
}

// Exit explains the container's latest exit. It finds nothing if the container was
// told to stop, or exited with 0.
func (d *Diagnoser) Exit(container string) diagnose.Finding {
	if d == nil {
		return diagnose.Finding{}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.evidenceLocked(container).exit
}

// Hook explains why the container's latest exec hook is slow to end, or was cut short.
func (d *Diagnoser) Hook(container string) diagnose.Finding {
	if d == nil {
		return diagnose.Finding{}
	}
	return diagnose.HeldHook(d.sandbox.HookHolders(container))
}
