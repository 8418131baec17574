package record

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/text"
)

// A Loss is one way of losing dependencies.
type Loss struct {
	// Dependencies is empty for an outage that the user's commands make.
	Dependencies []string
	Fault        node.Fault
	// Cold is true if the pod starts during the outage.
	Cold bool
	// Removed is true if the dependencies' own pods are deleted, and come back as new pods.
	Removed bool `json:",omitzero"`
}

// String ends a sentence: "while db is down".
func (l Loss) String() string {
	if len(l.Dependencies) == 0 {
		return "while the dependency is down"
	}
	is, hangs := "is", "hangs"
	if len(l.Dependencies) > 1 {
		is, hangs = "are", "hang"
	}
	state := is + " down"
	switch l.Fault.Kind {
	case node.FaultHang:
		state = hangs
	case node.FaultSlow:
		state = is + " slower by " + text.Seconds(l.Fault.Delay)
	default:
	}
	if l.Removed {
		state = is + " gone"
	}
	if l.Cold {
		return "in a start while " + text.QuotedList(l.Dependencies) + " " + state
	}
	return "while " + text.QuotedList(l.Dependencies) + " " + state
}

// Outages are the records of the outage drill.
type Outages struct {
	// Each has one outage for each loss, in order. It may end with the first that did harm.
	Each []*Outage
	// The rest is made only to explain that harm, and may be nil.
	// Control is a pod that was left alone for as long. Singles repeat the outage with
	// each dependency alone. Idle repeats it with no traffic and no readiness probe.
	Control *Pod
	Singles []*Outage
	Idle    *Outage
	// Later is a pod that started after the dependencies had come back as new pods.
	Later *Pod `json:",omitzero"`
	// Emptied names the dependencies that came back without their data from a removal after which the app did
	// not work. That outage is not in Each, since the one through the proxy has shown the same with the data kept.
	Emptied []string `json:",omitzero"`
}

// An Outage is one pod's way through one loss.
type Outage struct {
	Pod  *Pod
	Loss Loss
	// From is when the outage began, and To when it began to end. The user's
	// command may take a while, so the dependency is back only at Restored.
	From, To, Restored time.Time
	// Samples begin a few seconds before From. There are none for the user's commands, or a cold start.
	Samples Samples
	// Failing is a liveness probe that was failing, short of its threshold, at the end.
	Failing                  *drill.ProbeID
	BeginFailure, EndFailure *CommandFailure
}

// A Harm is what an outage did to a pod.
type Harm uint8

// The harms.
const (
	NoHarm        Harm = iota
	LivenessFails      // it has killed the container, or will
	Crash
	NoRecovery
)

// Harm tells what the outage did to the pod.
func (all *Outages) Harm(s *drill.Subject, o *Outage) Harm {
	switch end := o.Pod.Events.Since(o.From).End(); {
	case o.From.IsZero(), o.BeginFailure != nil, o.Pod.Completed:
		return NoHarm
	case !o.Loss.Cold && end != nil && end.Cause != health.Liveness:
		return Crash
	case !o.Loss.Cold && (end != nil || o.Failing != nil):
		return LivenessFails
	case o.EndFailure == nil && o.Unrecovered(s, all.Working(o)) != "":
		return NoRecovery
	}
	return NoHarm
}

// Harmed returns the first outage that did harm, or nil.
func (all *Outages) Harmed(s *drill.Subject) *Outage {
	if i := slices.IndexFunc(all.Each, func(o *Outage) bool { return all.Harm(s, o) != NoHarm }); i >= 0 {
		return all.Each[i]
	}
	return nil
}

// Working returns one record of each request that was served before the outage. A pod
// that starts during an outage has no such time, so it is held to what the others did.
func (all *Outages) Working(o *Outage) (working traffic.Records) {
	for _, other := range append([]*Outage{o}, all.Each...) {
		for _, q := range other.Pod.Requests {
			before := (other == o || o.Loss.Cold) && q.End().Before(other.From)
			if before && q.Served() && !q.IsStream() && !working.Any(q.Like) {
				working = append(working, q)
			}
		}
	}
	return working
}

// Unrecovered says what is not back to normal since the outage, or returns "".
func (o *Outage) Unrecovered(s *drill.Subject, working traffic.Records) string {
	for _, p := range slices.Backward(s.PeriodicProbes()) {
		switch made := o.Pod.Attempts.Of(p.ID).Since(o.Restored); {
		case len(made) > 0 && len(o.Pod.Failures(s, p)) > 0:
			return fmt.Sprintf("%s had not passed again (%s)", p.ID, made.Last().Message)
		case len(made) == 0 && o.Pod.Runs(p.ID):
			return fmt.Sprintf("%s had not passed again", p.ID)
		}
	}
	if !o.Pod.Events.Ready() {
		return "the pod was not Ready"
	}
	for _, before := range working {
		after := o.Pod.Requests.Where(func(q traffic.Record) bool { return q.Same(before) && q.End().After(o.Restored) })
		asBefore := func(q traffic.Record) bool { return q.Worked() || (q.Served() && !before.Worked()) }
		// The requests of a load share one name, so some may work while others go on failing.
		loadFails := before.Request.Kind == traffic.Load && len(after) > 0 &&
			after.Since(after.LastEnd().Add(-LeastCalm)).Any(traffic.Record.Failed) &&
			!o.Pod.Requests.Any(func(q traffic.Record) bool { return q.Same(before) && q.Failed() && q.End().Before(o.From) })
		if !after.Any(asBefore) || loadFails {
			return fmt.Sprintf("the pod was Ready, but %s still failed (%s)", before.Request.Label,
				cmp.Or(after.Endings(), "no answer yet"))
		}
	}
	return ""
}

// FailedLiveness returns the attempts that did not pass, of the liveness probe that did the harm.
func (o *Outage) FailedLiveness() Attempts {
	id := o.Failing
	if end := o.Pod.Events.Since(o.From).End(); end != nil {
		id = &drill.ProbeID{Container: end.Container, Kind: end.Cause}
	}
	if id == nil {
		return nil
	}
	return o.Pod.Attempts.Of(*id).Where(func(a Attempt) bool { return !a.Passed() && !a.End().Before(o.From) })
}
