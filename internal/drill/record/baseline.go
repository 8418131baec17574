package record

import (
	"net/netip"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/pod"
)

// A Set holds the records of one workload. A record that was not made is nil.
type Set struct {
	// Starts come first, and every scenario builds on them.
	Starts   Starts
	Watch    *Watch
	Retiming *Retiming
	// Freezes are by container.
	Freezes  map[string]*Freeze
	Outages  *Outages
	Deletion *Deletion
	Rollout  *Rollout
	// These are made only in a cluster. Rollout is then made only to explain a loss.
	Install  *Install
	Rollouts Replacements
	Drain    *Replacement
}

// Missing returns what the undisturbed pods lacked, or nil. Of several, it is the surest.
func (s *Set) Missing() (surest *Missing) {
	var pods []*Pod
	if s.Starts != nil {
		pods = append(pods, s.Starts.Last().Pod)
	}
	if s.Watch != nil {
		pods = append(pods, s.Watch.Pod)
	}
	for _, p := range pods {
		if p.Missing != nil && (surest == nil || p.Missing.Need >= surest.Need) {
			surest = p.Missing
		}
	}
	return surest
}

// A Start is one timed start of the pod, in which Sonde polled the probes itself.
type Start struct {
	Pod  *Pod
	From time.Time
	// Took runs from From to the last first pass.
	Took time.Duration
	// AfterKill is true for a start that follows a SIGKILL, on the same volumes.
	AfterKill bool
	// Paced is true if each probe ran at its own period, from the end of its initial delay.
	Paced bool
	Polls []*Poll
	// End is the unplanned end of a container, or nil. Stuck names a container
	// that was still in its init work or its postStart hook at the limit.
	End   *Event
	Stuck string
	// Hook is the Helm hook that ended an install, or nil. Stuck is set too.
	Hook *HookFailure `json:",omitzero"`
}

// A PollState is how far a probe got while its container started.
type PollState uint8

// The states.
const (
	NotTried PollState = iota
	Failing            // until Sonde gave up
	Erroring           // its attempts are errors, which the kubelet discards
	Holding            // it exits with 0, and a child holds its output
	TooSlow            // it passes, but not within its timeout
	Passed
)

// A Poll is a probe's attempts from its container's start to its first pass.
type Poll struct {
	Probe    drill.ProbeID
	State    PollState
	Attempts Attempts
	// Started is when the container did. After is the container's age at the first
	// pass, and Waited its age when the polling ended.
	Started       time.Time
	After, Waited time.Duration
	// Takes is how long a TooSlow probe took.
	Takes time.Duration
	Cause diagnose.Finding
}

// Late reports whether the app was not yet up for the first attempt. If it was, the
// kubelet had no failure to count, and After is only an upper bound.
func (p *Poll) Late() bool {
	return len(p.Attempts) > 1 || p.After > p.Attempts.Last().Began.Sub(p.Started)+time.Second/4
}

// Poll returns the poll of a probe. That of a probe that was not polled is empty.
func (s *Start) Poll(id drill.ProbeID) *Poll {
	if i := slices.IndexFunc(s.Polls, func(p *Poll) bool { return p.Probe == id }); i >= 0 {
		return s.Polls[i]
	}
	return &Poll{Probe: id}
}

// Culprit names the container that kept the pod from starting, other than by a probe.
func (s *Start) Culprit() string {
	if s.End != nil {
		return s.End.Container
	}
	return s.Stuck
}

// Passed reports whether the pod started, and each probe that was polled passed.
func (s *Start) Passed() bool {
	return s.Culprit() == "" && !slices.ContainsFunc(s.Polls, func(p *Poll) bool { return p.State != Passed })
}

// Overran reports whether the kubelet, in the worst phase of its timers, would have
// killed the container before it had started.
func (s *Start) Overran(c *drill.Container) bool {
	p := c.BudgetProbe()
	if p == nil {
		return false
	}
	poll := s.Poll(p.ID)
	if s.Paced {
		return len(poll.Attempts.Where(Attempt.Failed)) >= p.Check.FailureThreshold
	}
	return poll.Late() && poll.After > c.Forecast.StartBudget.Min
}

// EarlyStartup reports whether the startup probe passed so long before the liveness
// probe that the kubelet could have killed the container in between.
func (s *Start) EarlyStartup(c *drill.Container) bool {
	startup, liveness := c.Probe(health.Startup), c.Probe(health.Liveness)
	if startup == nil || liveness == nil {
		return false
	}
	poll := s.Poll(liveness.ID)
	if s.Paced {
		return len(poll.Attempts.Where(Attempt.Failed)) >= liveness.Check.FailureThreshold
	}
	firstAttempt := max(s.Poll(startup.ID).After, c.Forecast.FirstProbe[health.Liveness].Min)
	return len(poll.Attempts) > 1 && poll.After-firstAttempt > c.Forecast.KillAfter.Min
}

// Killable reports whether a probe could have killed a container during this start.
func (s *Start) Killable(subject *drill.Subject) bool {
	return slices.ContainsFunc(subject.Containers,
		func(c *drill.Container) bool { return s.Overran(c) || s.EarlyStartup(c) })
}

// Starts are the timed starts. They end with the first that did not pass.
type Starts []*Start

// Last returns the last start.
func (ss Starts) Last() *Start { return ss[len(ss)-1] }

// Slowest returns the latest first pass of the probe in any start.
func (ss Starts) Slowest(id drill.ProbeID) (slowest time.Duration) {
	for _, s := range ss {
		slowest = max(slowest, s.Poll(id).After)
	}
	return slowest
}

// Settled returns the probe's passes and timeouts in the pod, without the attempts
// that met an app that was still starting.
func (ss Starts) Settled(p *Pod, id drill.ProbeID) Attempts {
	started := p.Events.First(id.Container, pod.Started)
	if started == nil {
		return nil
	}
	all, from := p.Attempts.Of(id), started.Time.Add(ss.Slowest(id))
	if passes := all.Where(Attempt.Passed); len(passes) > 0 && passes[0].Began.Before(from) {
		from = passes[0].Began
	}
	return all.Since(from).Where(func(a Attempt) bool { return a.Passed() || a.TimedOut() })
}

// A Watch is a run of the pod under its own probes, with nothing done to it.
type Watch struct {
	Pod *Pod
	// ReadyAt is zero if the pod never became Ready.
	ReadyAt time.Time
	// Failing is a probe that was still failing, short of its threshold, at the end.
	Failing *drill.ProbeID
	// Listeners is nil if they could not be seen.
	Listeners []netip.AddrPort
	// These are by container. Zombies counts those that are new since ReadyAt.
	Zombies map[string]int
	Hints   map[string][]string
	// TooSlowForKnative is true if the readiness probe never passed within the time that queue-proxy allows.
	TooSlowForKnative map[string]bool
}

// Unready returns the pod's turn to unready, unless a container had completed its work by then.
func (w *Watch) Unready() *Event {
	unready := w.Pod.Events.First("", pod.NotReady)
	if unready == nil || slices.ContainsFunc(w.Pod.Events.Since(w.ReadyAt), func(e Event) bool {
		return e.Reason == pod.Exited && e.Code == 0 && !e.Unplanned && !e.Time.After(unready.Time)
	}) {
		return nil
	}
	return unready
}

// Failed reports whether the pod did anything but turn Ready and stay so.
func (w *Watch) Failed() bool {
	return !w.Pod.Completed && (w.ReadyAt.IsZero() || w.Pod.Events.End() != nil || w.Unready() != nil || w.Failing != nil)
}

// A Retiming is a second run of the pod, alone on the machine, in which the probes
// that were slow in the watch may outlast their timeouts.
type Retiming struct {
	Pod *Pod
	// Hints has the diagnosis of each probe's slow attempts, by ProbeID.String.
	Hints map[string]string
}

// A CommandFailure is a command of the user's that did not succeed.
type CommandFailure struct {
	Flag, What string
	Output     []string
	At         time.Time
	// CannotRun is true if the shell found no program to run.
	CannotRun bool
}

func (f *CommandFailure) Error() string { return f.Flag + " " + f.What }
