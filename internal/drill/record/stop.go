package record

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/podspec/shell"
)

// LeastCalm is how long every request must succeed before an app counts as settled.
const LeastCalm = 3 * time.Second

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
	// Usual holds one of each 5xx that the settled app gives too.
	Usual     traffic.Records
	Listeners []netip.AddrPort
	// Unfinished is true if requests were still in flight at --shutdown-limit.
	Unfinished bool
}

// Lost returns the requests that count as lost.
func (r *Rollout) Lost() traffic.Records {
	return r.Pod.Requests.Where(func(q traffic.Record) bool {
		return q.Failed() &&
			!slices.ContainsFunc(r.Usual, q.Like)
	})
}

// Dead reports whether the port has failed every request so far.
func (r *Rollout) Dead(port int) bool {
	to := r.Pod.Requests.To(port)
	return !slices.ContainsFunc(to, traffic.Record.GotAnswer) && slices.ContainsFunc(to, traffic.Record.Failed)
}
