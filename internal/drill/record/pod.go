// Package record holds what the scenarios saw. A record is plain data that survives
// JSON, with its secrets already hidden. Its methods state facts that both a scenario
// and a judge need. They read no clock: the present is [Pod.Until].
package record

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// ShownLines is how many lines of an output a record keeps.
const ShownLines = 10

// A Pod is what was seen of one pod.
type Pod struct {
	Began, Until time.Time
	// Probes are those that the kubelet was given.
	Probes     []drill.ProbeID
	Events     Events
	Attempts   Attempts
	Requests   traffic.Records
	Idle       []traffic.Idle
	Containers map[string]Container
	// LoadFailure is nil unless --load failed.
	LoadFailure *CommandFailure
	// Load has a sample for about each second, where the back end can take them.
	Load []Load
	// NoCPULimit is true if the engine dropped a CPU limit.
	NoCPULimit bool `json:",omitzero"`

	// Completed is true if each regular container has done its work, as in a Job.
	// Ended is true if no container will run again.
	Completed, Ended bool
	// Unsteady says what the pod lacked for its drill to begin, or is "".
	Unsteady string
	// DependencyTrouble says how a dependency was itself unwell meanwhile, or is "".
	DependencyTrouble string
	// Missing is something that the app names and cannot reach here, or nil.
	Missing *Missing
	// Obstacle is what kept a cluster from running the pod, or nil.
	Obstacle *Missing `json:",omitzero"`
	// Doubts are those that repeating the scenario did not remove.
	Doubts Doubts
}

// Missing says what an app lacks, and how to supply it.
type Missing struct {
	Reason      drill.Reason
	Cause, Hint string
	Need        Need
	// Settings are for [drill.Result.Settings].
	Settings []string `json:",omitzero"`
}

// A Need says how sure it is that an app needs what it lacks.
type Need uint8

// The needs, from the weakest.
const (
	// Possible explains only a pod that never starts.
	Possible Need = iota
	// Likely explains a failure.
	Likely
	// Certain means that a part of the app does not work, whatever its probes say.
	Certain
)

// OfCluster reports whether only a cluster has what the app lacks.
func (m *Missing) OfCluster() bool {
	return m != nil && (m.Reason == drill.NeedsAPI || m.Reason == drill.NeedsPeers || m.Reason == drill.NeedsDNS)
}

// A Container is what was seen of one container, beyond its events.
type Container struct {
	InPostStart bool
	// Only a cluster gives these. StartupTook is its age when its startup probe passed.
	Unready     bool          `json:",omitzero"`
	StartupTook time.Duration `json:",omitzero"`
	// Hook is its latest exec hook, and Stop is what its stop signal met.
	Hook Hook
	Stop Stop
	// The rest is filled in when the pod is closed.
	Output             []string
	ExitHint, HookHint string
}

// A Hook is how an exec hook went.
type Hook struct {
	NotStarted bool
	Code       int
	// CutOff is true if the hook still ran when its time was up.
	CutOff bool
}

// A Stop is the stop signal on its way to a container's processes.
type Stop struct {
	// Signal is a name such as SIGTERM, or "" if it is not known.
	Signal string
	// Processes names those at that moment, the main one first. It is nil if they were not seen.
	Processes []string
	// Unhandled is true if the main process neither caught nor blocked the signal. That
	// explains a failure, and is no proof of one: it may be in sigwait.
	// HandledLater is true if the process had a handler by the time of SIGKILL.
	Unhandled, HandledLater bool
	// Listeners are those of the pod at the time of SIGKILL, or nil.
	Listeners []netip.AddrPort
	// Died is true if the signal itself killed the main process, which cannot happen to a PID 1.
	Died bool
	// Held is true if the servers below PID 1 were held with SIGSTOP. Abandoned names
	// one that still ran when PID 1 exited. Forwarded is true if it got the signal.
	Held, Forwarded bool
	Abandoned       string
}

// Doubts are the reasons why a failure may not be the app's own.
type Doubts uint16

// The doubts. A scenario can avoid all but the last two when it is repeated.
const (
	ShortDelays Doubts = 1 << iota // long initial delays were cut short
	Crowded                        // other pods of the workload ran beside this one
	Polled                         // probes ran faster than their periods
	Held                           // the servers were held with SIGSTOP
	Young                          // the app was stopped before it had a signal handler
	Delayed                        // the answers of dependencies were delayed
	Raced                          // a request met the close of an idle connection, which seldom happens twice
	Busy                           // other programs took the machine's processors
	NoMemory                       // the machine had less memory than the container may use
)

// Has reports whether one of the others is among the doubts.
func (d Doubts) Has(others Doubts) bool { return d&others != 0 }

// If returns the doubts if the condition holds, and otherwise none.
func (d Doubts) If(condition bool) Doubts {
	if condition {
		return d
	}
	return 0
}

// A Load is the use of the machine's processors for a short time.
type Load struct {
	From, To time.Time
	// Pod, Others and Idle are in cores. Others leaves out processes of low priority.
	Pod, Others, Idle float64
	// FreeMemory is in bytes.
	FreeMemory int64
}

// Cores is a use of the processors.
type Cores float64

// The least use with which a pod is slowed by a busy machine. One that only waits loses nothing.
const (
	// AnyUse is for work that is not counted as the pod's: the engine does most of an exec probe.
	AnyUse Cores = 0
	// Exiting is low, since one process that exits gets a small share on a very busy machine.
	Exiting   Cores = 0.015
	Computing Cores = 0.05
)

// Starved reports whether the pod had to compete for the processors during most of that time.
func (p *Pod) Starved(from, to time.Time, least Cores) bool {
	const othersShare, idleShare = 0.4, 0.1
	samples, starved := 0, 0
	for _, l := range p.Load {
		// The sample that covers the end of a record may not have been taken.
		if l.To.Add(time.Second).After(from) && l.From.Before(to) {
			cores := l.Pod + l.Others + l.Idle
			if samples++; l.Others >= othersShare*cores && l.Idle <= idleShare*cores && Cores(l.Pod) >= least {
				starved++
			}
		}
	}
	return 2*starved > samples
}

// An Event is one thing that happened to a pod. The container "" is the pod.
type Event struct {
	Time      time.Time
	Container string
	Reason    pod.Reason
	// Unplanned is true for a crash, a failed start, or a kill by a probe. Age is
	// how long the container had run by then.
	Unplanned bool          `json:",omitzero"`
	Age       time.Duration `json:",omitzero"`
	// Cause is the probe behind a Killing.
	Cause health.Kind `json:",omitzero"`
	// Code and OOMKilled belong to Exited.
	Code      int  `json:",omitzero"`
	OOMKilled bool `json:",omitzero"`
	// Delay is what is left of the grace period, for Signalled.
	Delay time.Duration `json:",omitzero"`
	// Error is why a start or a hook failed. Refused is true if that was a closed port.
	Error   string `json:",omitzero"`
	Refused bool   `json:",omitzero"`
}

// String describes an unplanned end: container "app" exited with code 1 after 6 s.
func (e *Event) String() string { return e.Describe(e.Age) }

// Describe is String with another time than the container's age.
func (e *Event) Describe(after time.Duration) string {
	what := fmt.Sprintf("exited with code %d", e.Code)
	switch {
	case e.Reason == pod.Failed:
		return fmt.Sprintf("container %q could not be started: %s", e.Container, e.Error)
	case e.Reason == pod.FailedPostStartHook:
		return fmt.Sprintf("container %q was killed because its postStart hook failed: %s", e.Container, e.Error)
	case e.Reason == pod.Killing:
		what = fmt.Sprintf("was killed by its %s probe", e.Cause)
	case e.OOMKilled:
		what = "ran out of memory and was killed"
	}
	if after < time.Millisecond { // a cluster gives whole seconds
		return fmt.Sprintf("container %q %s at once", e.Container, what)
	}
	return fmt.Sprintf("container %q %s after %s", e.Container, what, text.Seconds(after))
}

// Events are in order. A method that looks for one returns nil if there is none.
type Events []Event

// Since returns the events at or after t.
func (es Events) Since(t time.Time) Events {
	i, _ := slices.BinarySearchFunc(es, t, func(e Event, t time.Time) int { return e.Time.Compare(t) })
	return es[i:]
}

// First returns the first event of the container with that reason.
func (es Events) First(container string, reason pod.Reason) *Event {
	return es.find(func(e Event) bool { return e.Container == container && e.Reason == reason })
}

// Last returns the last event of the container with one of the reasons.
func (es Events) Last(container string, reasons ...pod.Reason) *Event {
	for i, e := range slices.Backward(es) {
		if e.Container == container && slices.Contains(reasons, e.Reason) {
			return &es[i]
		}
	}
	return nil
}

// End returns the first unplanned end of a container.
func (es Events) End() *Event { return es.find(func(e Event) bool { return e.Unplanned }) }

func (es Events) find(matches func(Event) bool) *Event {
	if i := slices.IndexFunc(es, matches); i >= 0 {
		return &es[i]
	}
	return nil
}

// Ready reports whether the pod is Ready after the last event.
func (es Events) Ready() bool {
	last := es.Last("", pod.Ready, pod.NotReady)
	return last != nil && last.Reason == pod.Ready
}

// Running reports whether the container runs after the last event.
func (es Events) Running(container string) bool {
	last := es.Last(container, pod.Started, pod.Exited)
	return last != nil && last.Reason == pod.Started
}

// Runs reports whether the kubelet was given the probe.
func (p *Pod) Runs(id drill.ProbeID) bool { return slices.Contains(p.Probes, id) }

// Failures returns the probe's latest attempts that did not pass, with no pass between them or since.
// Where passes cannot be seen, a period in which the kubelet reported no failure stands for one.
func (p *Pod) Failures(s *drill.Subject, probe *drill.Probe) Attempts {
	const reportLag = 2 * time.Second
	next := p.Until
	return p.Attempts.Of(probe.ID).Streak(func(a Attempt) bool {
		gap := next.Sub(a.End())
		next = a.End()
		return !a.Passed() && (s.Env.Attempts || gap <= max(probe.Check.Period, probe.Check.Timeout)+reportLag)
	})
}

// AnswersSince reports whether each port has answered a request that began after t,
// with any status.
func (p *Pod) AnswersSince(t time.Time, ports []traffic.Port) bool {
	answers := p.Requests.Since(t).Where(traffic.Record.GotAnswer)
	return !slices.ContainsFunc(ports, func(port traffic.Port) bool { return len(answers.To(port.Number)) == 0 })
}
