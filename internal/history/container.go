package history

import (
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// A Container is the history of one container, across its instances.
type Container struct {
	Name   string
	Starts int
	// StartedAt, Running, Stopping and KilledByProbe describe the latest instance.
	StartedAt     time.Time
	Running       bool
	Stopping      bool
	KilledByProbe bool
	BackOffUntil  time.Time
	// NeededSIGKILL is true if the pod's deletion had to kill the container.
	NeededSIGKILL bool
	// Probes is indexed by health.Kind.
	Probes       [health.Readiness + 1]Probe
	Terminations []Termination
	// HookFinding explains the latest hook that did not end.
	HookFinding diagnose.Finding
}

// A Probe is the history of one of a container's probes.
type Probe struct {
	// Outcome, Streak and Threshold are those of the latest attempt.
	Outcome           probe.Outcome
	Streak, Threshold int
	// Ran is true once the probe has run against the latest instance. Connected is true
	// once such an attempt was not refused, and Answered once one passed or got a reply.
	Ran, Connected, Answered bool
	// OutputHeld is true once a command has passed while a child held its output open.
	// A cluster would have waited for that child.
	OutputHeld bool
	Errors     int
	// LastFailure is the latest attempt that was not a success, and LastError the
	// latest that was an error.
	LastFailure, LastError Failure
	// PassFinding says what is wrong with the probe although it passed.
	PassFinding diagnose.Finding
}

// A Failure is what an attempt said, and why.
type Failure struct {
	Message string
	Refused bool
	Finding diagnose.Finding

	key string
}

// A Termination is one way in which a container's instances ended.
type Termination struct {
	// Reason is Killing, Exited, Failed or FailedPostStartHook.
	Reason pod.Reason
	// Probe is set for Killing, and Exit for Exited.
	Probe health.Kind
	Exit  pod.Exit
	Count int
	// The rest describes the latest time. After is how long the instance ran.
	After time.Duration
	// Failure is the probe's last attempt for Killing, and the error for Failed and
	// FailedPostStartHook. For Exited it has at most a finding.
	Failure Failure
	// Connected is as in [Probe].
	Connected bool
}

var sourcePort = regexp.MustCompile(`:\d+->`)

// MessageKey is the same for messages that differ only in a connection's source port.
func MessageKey(message string) string { return sourcePort.ReplaceAllLiteralString(message, "->") }

func (p *Probe) record(a *health.Attempt) (notable bool) {
	result := &a.Result
	refused := diagnose.Refused(result.Err)
	notable = result.Outcome == probe.Success && (p.Outcome != probe.Success || a.Streak <= a.Threshold)
	p.Outcome, p.Streak, p.Threshold = result.Outcome, a.Streak, a.Threshold
	p.Ran = true
	p.Connected = p.Connected || !refused
	p.Answered = p.Answered || result.Outcome.Passed() || result.Phases.FirstByte > 0
	if result.Outcome == probe.Success {
		p.OutputHeld = p.OutputHeld || errors.Is(result.Err, probe.ErrOutputHeld)
		return notable
	}
	if key := MessageKey(result.Message); key != p.LastFailure.key {
		p.LastFailure = Failure{Message: result.Message, key: key}
	}
	p.LastFailure.Refused = refused
	if result.Outcome == probe.Error {
		p.Errors++
		p.LastError = p.LastFailure
	}
	return false // an Unhealthy or ProbeWarning event follows, and says more
}

func (c *Container) record(e pod.Event, attached bool) {
	switch e.Reason {
	case pod.Started:
		c.start(e.Time)
	case pod.BackOff:
		c.BackOffUntil = e.Time.Add(e.Delay)
	case pod.Failed, pod.FailedPostStartHook:
		c.addTermination(e, Termination{Failure: Failure{Message: e.Err.Error()}})
	case pod.Killing:
		c.Stopping = true
		if e.Cause != 0 {
			p := &c.Probes[e.Cause]
			c.addTermination(e, Termination{Probe: e.Cause, Failure: p.LastFailure, Connected: p.Connected})
			c.KilledByProbe = true
		}
		if attached { // the kill and the restart are only reported
			c.Starts = max(c.Starts, 1)
			c.start(e.Time)
			c.KilledByProbe = true
		}
	case pod.Exited:
		if !c.Stopping {
			c.addTermination(e, Termination{Exit: *e.Exit})
		}
		c.Running = false
	default:
	}
}

// recordDeletion records an event that comes after the pod was judged.
func (c *Container) recordDeletion(e pod.Event) {
	c.NeededSIGKILL = c.NeededSIGKILL || e.Reason == pod.Killed
	c.Running = c.Running && e.Reason != pod.Exited
	c.Stopping = c.Stopping || e.Reason == pod.Killing
}

func (c *Container) start(at time.Time) {
	c.StartedAt, c.Running, c.Stopping, c.KilledByProbe = at, true, false, false
	c.Starts++
	for i := range c.Probes {
		p := &c.Probes[i]
		p.Outcome, p.Ran, p.Connected, p.Answered = probe.Error, false, false, false
	}
}

func (c *Container) addTermination(e pod.Event, next Termination) {
	next.Reason, next.Count, next.After = e.Reason, 1, e.Time.Sub(c.StartedAt)
	i := slices.IndexFunc(c.Terminations, func(t Termination) bool {
		return t.Reason == next.Reason && t.Probe == next.Probe && t.Exit == next.Exit
	})
	if i < 0 {
		c.Terminations = append(c.Terminations, next)
		return
	}
	next.Count += c.Terminations[i].Count
	c.Terminations[i] = next
}

func (c *Container) addFinding(e pod.Event, f diagnose.Finding) {
	switch a := e.Attempt; {
	case e.Exit != nil:
		for i := range c.Terminations {
			if t := &c.Terminations[i]; t.Reason == pod.Exited && t.Exit == *e.Exit {
				t.Failure.Finding = f
			}
		}
	case a == nil:
		c.HookFinding = f
	case a.Result.Outcome == probe.Success:
		c.Probes[a.Kind].PassFinding = f
	default:
		// The finding may come after the kill that the attempt caused.
		failures := []*Failure{&c.Probes[a.Kind].LastFailure, &c.Probes[a.Kind].LastError}
		for i := range c.Terminations {
			if t := &c.Terminations[i]; t.Probe == a.Kind {
				failures = append(failures, &t.Failure)
			}
		}
		key := MessageKey(a.Result.Message)
		for _, failure := range failures {
			if failure.key == key {
				failure.Finding = f
			}
		}
	}
}
