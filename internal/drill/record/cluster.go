package record

import (
	"net/http"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/fix"
)

// An Install is the first start of a workload's replicas in a cluster. It adds to [Set.Starts] and [Set.Watch].
type Install struct {
	// Replicas are as they were at the end of the watch, or when one of them was stuck.
	Replicas Replicas
	// ReadyAt is zero unless all were Ready together.
	ReadyAt time.Time
	Causes  []Cause
	// Killed is the start of a replica that a probe killed before it was Ready, or nil. The pods then got
	// time to start, and Needed is how long the slowest took to pass that probe, or 0 if none did.
	Killed *Start
	Needed time.Duration
	// KilledOnce is the kill in an earlier install, which did not come again. It is nil if there was none.
	KilledOnce *Event
}

// KilledInTime reports whether the killed container then started within the budget of the probe that had killed it.
func (i *Install) KilledInTime(s *drill.Subject) bool {
	c := s.Container(i.Killed.End.Container)
	pastStartup := i.Killed.End.Cause == health.Liveness && c.Probe(health.Startup) != nil
	return i.Needed <= c.Forecast.StartBudget.Min && !pastStartup
}

// LastAttempt returns the attempt that led to the kill.
func (i *Install) LastAttempt() Attempt {
	return i.Killed.Pod.Attempts.Of(drill.ProbeID{Container: i.Killed.End.Container, Kind: i.Killed.End.Cause}).Last()
}

// A Cause is a finding of the code behind sonde why.
type Cause struct {
	// Container is empty if the trouble is not one container's.
	Container     string
	Message, Hint string
	Log           []string
	// Misconfigured is true for a probe that can never pass as it is written.
	Misconfigured bool
	Suggestion    *fix.Suggestion
}

// A HookFailure is a Helm hook that did not succeed, so that helm would have stopped there.
type HookFailure struct {
	Message string
	Output  []string
}

// A Replacement is one rollout or one drain in a cluster.
type Replacement struct {
	// Traffic has the requests through the Services, and the events of all replicas.
	Traffic *Rollout
	// From is zero if the workload was not well enough to begin.
	From, To time.Time
	// Replaced counts the old pods that are gone, out of Pods.
	Pods, Replaced int
	// Done is true if all were replaced. If not, at most one of the next fields says why.
	Done     bool
	Obstacle *Missing
	Stuck    *Start
	Hook     *HookFailure
	// Refusal is the API server's answer to an eviction or an upgrade that it did not allow.
	Refusal string
	// Unready names another workload whose pods were not Ready during that refusal, or is "".
	Unready string
	Causes  []Cause
}

// Lost returns the requests that count as lost.
func (r *Replacement) Lost(s *drill.Subject) traffic.Records {
	all := r.Traffic.Pod.Requests
	before := all.Where(func(q traffic.Record) bool { return q.End().Before(r.From) })
	// The old pods hide from Rollout.Lost that a new one answers 404 until it has loaded its routes.
	rejected := all.With(traffic.Rejected).Where(func(q traffic.Record) bool {
		return q.Request.Kind == traffic.Work && q.Status != http.StatusTooManyRequests &&
			before.Where(q.Same).Any(traffic.Record.Worked) && !before.Any(q.Like)
	})
	return slices.Concat(r.Traffic.Lost(s), rejected).Where(func(q traffic.Record) bool { return !q.End().Before(r.From) })
}

// Replacements are the samples of one drill, in order.
type Replacements []*Replacement

// Lost returns the requests that were lost in all samples.
func (rs Replacements) Lost(s *drill.Subject) (lost traffic.Records) {
	for _, r := range rs {
		lost = append(lost, r.Lost(s)...)
	}
	return lost
}

// OnlyRaced reports whether one request was lost, and may have met the close of an idle connection. No server
// can avoid that, and on a busy node it takes far longer than [traffic.CloseRace].
func (rs Replacements) OnlyRaced(s *drill.Subject) bool {
	lost := rs.Lost(s)
	return lost.Count() == 1 && lost[0].Reused && lost[0].Outcome == traffic.CutOff && lost[0].Status == 0 &&
		lost[0].Elapsed < time.Second/2
}

// Requests returns those of all samples. It leaves out those that still had no answer at the end.
func (rs Replacements) Requests() (all traffic.Records) {
	for _, r := range rs {
		all = append(all, r.Traffic.Pod.Requests.Where(func(q traffic.Record) bool {
			return !q.End().Before(r.From) && q.Outcome != traffic.Resent && (q.Outcome != traffic.InFlight || q.Worked())
		})...)
	}
	return all
}

// Last returns the last sample.
func (rs Replacements) Last() *Replacement { return rs[len(rs)-1] }
