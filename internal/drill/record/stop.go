package record

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/podspec/shell"
	"github.com/sonde/sonde/pod"
)

// LeastCalm is how long every request must succeed before an app counts as settled.
const LeastCalm = 3 * time.Second

// eventLag is how long after a signal its event may come.
const eventLag = 100 * time.Millisecond

// A Freeze is a pod with one container that was stopped with SIGSTOP.
type Freeze struct {
	Pod  *Pod
	From time.Time
	// Attempts are those of the liveness probe that began after the freeze had taken effect.
	Attempts Attempts
	// BySonde is true if Sonde made them, because the probe's period is too long.
	BySonde bool
	// Error says why the container could not be frozen, or is "".
	Error string
}

// A Deletion is one pod's shutdown.
type Deletion struct {
	Pod  *Pod
	From time.Time
	// Hooks has, by container, a second run of each exec hook that a cluster reported as failed.
	Hooks map[string]TriedHook `json:",omitzero"`
}

// A TriedHook is a hook that Sonde ran itself, and the last line that it printed.
type TriedHook struct {
	Hook   Hook
	Output string
}

// Swallowed reports whether the main process is a shell that keeps the signal from
// its children. A script's process has the script's name.
func (s Stop) Swallowed() bool {
	if !s.Unhandled || len(s.Processes) < 2 {
		return false
	}
	name := s.Processes[0]
	return shell.Is(name) || name == "busybox" || strings.HasSuffix(name, ".sh") || strings.Contains(name, "entrypo")
}

// NeverTold reports whether nothing has told the app to stop. A preStop command may have.
func (d *Deletion) NeverTold(s *drill.Subject, c *drill.Container) bool {
	return s.IsPID1() && d.Pod.Containers[c.Name].Stop.Swallowed() && (c.PreStop() == nil || c.PreStop().Sleep != nil)
}

// A Rollout is one pod's arrival and departure, under traffic.
type Rollout struct {
	Pod   *Pod
	Start *Start
	// ReadyAt is when requests began, DeletedAt when the pod was deleted, and
	// RemovedAt when new connections stopped. Each is zero if the pod did not get that far.
	ReadyAt, DeletedAt, RemovedAt time.Time
	// DelayedFrom is when the answers of dependencies began to be delayed, or zero.
	DelayedFrom time.Time
	// Usual holds one of each bad answer that the settled app gives too.
	Usual     traffic.Records
	Listeners []netip.AddrPort
	// Unfinished is true if requests were still in flight at --shutdown-limit.
	Unfinished bool
	// Surge is the start of a second pod while this one held the claims that they share, or nil.
	Surge *Start
}

// Lost returns the requests that count as lost.
func (r *Rollout) Lost(s *drill.Subject) traffic.Records {
	var unneeded []int
	for _, port := range s.Traffic.Ports {
		if r.Pod.Dead(port.Number) && !s.Traffic.Needs(port, r.Pod.Dead) {
			unneeded = append(unneeded, port.Number)
		}
	}
	type name struct {
		port  int
		label string
	}
	served, firstWorked := map[name]bool{}, map[name]time.Time{}
	for _, q := range slices.Backward(r.Pod.Requests) {
		n := name{q.Port, q.Request.Label}
		if served[n] = served[n] || q.Served(); q.Worked() {
			firstWorked[n] = q.Began
		}
	}
	return r.Pod.Requests.Where(func(q traffic.Record) bool {
		switch n := (name{q.Port, q.Request.Label}); {
		case r.Usual.Any(q.Like), slices.Contains(unneeded, q.Port):
			return false
		case q.Outcome == traffic.BadAnswer && !served[n]: // no deploy made it fail
			return false
		case q.Outcome == traffic.Rejected: // as a 404 is, until the app has loaded its routes
			return q.Request.Kind == traffic.Work && q.Status != http.StatusTooManyRequests &&
				q.End().Before(firstWorked[n])
		case q.Request.Kind == traffic.Stream && q.Worked(): // its client opens another, however the app ends it
			return r.Pod.CutBySIGKILL(q)
		}
		return q.Failed()
	})
}

// Signalled returns the earliest time at which the container may have got its stop signal.
// If it got none, that is the end of the record.
func (r *Rollout) Signalled(c *drill.Container) time.Time {
	if e := r.Pod.Events.First(c.Name, pod.Signalled); e != nil {
		return e.Time.Add(-eventLag)
	}
	return r.Pod.Until
}

// CutBySIGKILL reports whether the request failed when a container was killed.
func (p *Pod) CutBySIGKILL(q traffic.Record) bool {
	return q.Failed() && slices.ContainsFunc(p.Events, func(e Event) bool {
		return e.Reason == pod.Killed && q.End().Add(eventLag).After(e.Time)
	})
}

// Dead reports whether the port has failed every request so far.
func (p *Pod) Dead(port int) bool {
	return !p.Requests.AnyTo(port, traffic.Record.GotAnswer) && p.Requests.AnyTo(port, traffic.Record.Failed)
}
