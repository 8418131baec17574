package record

import (
	"slices"
	"time"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/pod"
)

// A Replica is one pod of a workload in a cluster. Its Attempts are the failures that the kubelet reported.
type Replica struct {
	// UID tells apart the pods of a StatefulSet that have the same Name.
	Name, UID string
	Pod       *Pod
	// DeletedAt is zero until the pod is deleted. Pod.Ended is true once it is gone.
	DeletedAt time.Time
}

// Ready reports whether the pod gets new requests.
func (r *Replica) Ready() bool { return r.DeletedAt.IsZero() && r.Pod.Events.Ready() }

// Replicas are the pods of one workload at one time.
type Replicas struct {
	Wanted int
	// Pods has the oldest first, and includes those that are gone.
	Pods []*Replica
	// Obstacle is what keeps the cluster from running one of them, or nil.
	Obstacle *Missing
}

// Where returns the pods for which keep is true.
func (rs Replicas) Where(keep func(*Replica) bool) []*Replica {
	return slices.DeleteFunc(slices.Clone(rs.Pods), func(r *Replica) bool { return !keep(r) })
}

// Current returns the pods that have not been deleted.
func (rs Replicas) Current() []*Replica {
	return rs.Where(func(r *Replica) bool { return r.DeletedAt.IsZero() })
}

// AllReady reports whether the workload has the pods that it wants, and each is Ready.
func (rs Replicas) AllReady() bool {
	ready := len(rs.Where((*Replica).Ready))
	return ready > 0 && ready >= rs.Wanted && ready == len(rs.Current())
}

// Remain reports whether any of these pods is not gone yet.
func (rs Replicas) Remain(old ...*Replica) bool {
	return slices.ContainsFunc(rs.Pods, func(r *Replica) bool {
		return !r.Pod.Ended && slices.ContainsFunc(old, func(o *Replica) bool { return o.UID == r.UID })
	})
}

// Events returns those of all pods since t, in order.
func (rs Replicas) Events(t time.Time) (all Events) {
	for _, r := range rs.Pods {
		all = append(all, r.Pod.Events.Since(t)...)
	}
	slices.SortStableFunc(all, func(a, b Event) int { return a.Time.Compare(b.Time) })
	return all
}

// Ends returns the unplanned ends of the pod's containers.
func (es Events) Ends() Events {
	return slices.DeleteFunc(slices.Clone(es), func(e Event) bool { return !e.Unplanned })
}

// From returns the record without the trouble that was over by that time.
func (p *Pod) From(t time.Time) *Pod {
	later := *p
	before := p.Events[:len(p.Events)-len(p.Events.Since(t))]
	later.Attempts, later.Events = p.Attempts.Where(func(a Attempt) bool { return a.End().After(t) }), nil
	for i, e := range before {
		// Of the earlier events, only those that give the state at that time stay.
		if (e.Reason == pod.Started || e.Reason == pod.Ready) &&
			before.Last(e.Container, pod.Started, pod.Exited, pod.Ready, pod.NotReady) == &before[i] {
			later.Events = append(later.Events, e)
		}
	}
	later.Events = append(later.Events, p.Events.Since(t)...)
	return &later
}

// StuckStart says how far a replica got that will not turn Ready, as far as waiting can
// show. It returns nil for one that is Ready, or may yet be.
func (r *Replica) StuckStart(s *drill.Subject) *Start {
	p := r.Pod
	if r.Ready() || !r.DeletedAt.IsZero() {
		return nil
	}
	start := &Start{Pod: p, From: p.Began, Took: p.Until.Sub(p.Began)}
	late := slices.IndexFunc(s.Containers, func(c *drill.Container) bool { return r.pastLimit(s, c) })
	// Members of a quorum often exit until they find each other.
	const crashes = 2
	if ends := p.Events.Ends(); len(ends) > 0 {
		last := &ends[len(ends)-1]
		if last.Cause == 0 && late < 0 && (len(ends) < crashes || s.HasPeers()) {
			return nil
		}
		if last.Cause != 0 || !p.Events.Running(last.Container) || len(ends) >= crashes {
			start.End = last
			return start
		}
	}
	if late < 0 {
		return nil
	}
	for _, probe := range s.Probes() {
		if p.Containers[probe.ID.Container].Unready && p.Attempts.Of(probe.ID).Last().Message != "" {
			poll := &Poll{Probe: probe.ID, State: Failing, Attempts: p.Attempts.Of(probe.ID)}
			poll.Started = p.Events.First(probe.ID.Container, pod.Started).Time
			if poll.Waited = p.Until.Sub(poll.Started); poll.Attempts.Last().Errored() {
				poll.State = Erroring
			}
			start.Polls = append(start.Polls, poll)
		}
	}
	// Of a container's probes, the one that failed last is the one that holds it up.
	slices.SortStableFunc(start.Polls, func(a, b *Poll) int {
		return b.Attempts.Last().End().Compare(a.Attempts.Last().End())
	})
	if start.Polls = start.Polls[:min(len(start.Polls), 1)]; start.Polls == nil {
		start.Stuck = s.Containers[late].Name
	}
	return start
}

// pastLimit reports whether the container has had its time to start. The time to pull its image does not count.
func (r *Replica) pastLimit(s *drill.Subject, c *drill.Container) bool {
	events, limit := r.Pod.Events, s.StartLimit(c)
	from := events.Last("", pod.NotReady)
	if from == nil {
		from = events.First(c.Name, pod.Started)
	}
	if exit := events.Last(c.Name, pod.Exited); from == nil || (c.Role == drill.Init && exit != nil && !exit.Unplanned) {
		return false
	}
	for _, p := range c.Probes { // the kubelet notices a start only at its next attempts
		limit += time.Duration(p.Check.SuccessThreshold) * p.Check.Period
	}
	// A pod is as late as its slowest container allows, so one that is ready does not count.
	return r.Pod.Until.Sub(from.Time) > limit && (r.Pod.Containers[c.Name].Unready || r.onlyGatesRemain())
}

// onlyGatesRemain reports whether all containers are ready, so that only a readiness gate can hold the pod up.
func (r *Replica) onlyGatesRemain() bool {
	for _, c := range r.Pod.Containers {
		if c.Unready {
			return false
		}
	}
	return true
}
