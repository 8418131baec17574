package why

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
)

// This file tells a container that stays unready from one that is only starting.
// Readiness has no budget, so the limits here are Sonde's own.

const (
	// leastStartTime is how long any container may take to become ready.
	leastStartTime = 30 * time.Second
	// leastRolloutTime is the same while older pods of the workload are ready, or
	// while no event says that the probe fails.
	leastRolloutTime = 2 * time.Minute
	// longestStartTime is the default progressDeadlineSeconds of a Deployment.
	longestStartTime = 10 * time.Minute
)

// unready explains a container that runs, and is not ready.
func (c *container) unready() *trouble {
	if !c.running() || c.status.Ready || c.runsOnce {
		return nil
	}
	p := &failingProbe{failure: failure{kind: health.Readiness}, effect: neverReady, lasted: c.runningFor(), neverPassed: true}
	t := &trouble{container: c, probe: p, logged: currentInstance, began: c.startedAt()}
	switch {
	case c.inStartup():
		// The manifest says how long this may take, and the kubelet then kills it.
		p.kind = health.Startup
		t.young = p.lasted-killDelay <= c.budget(health.Startup).Max
	case c.spec.ReadinessProbe == nil:
		t = newTrouble(c.pod, Unknown, "it runs and has no readiness probe, but the kubelet does not report it as ready", "look at the node: kubectl describe node "+c.pod.Spec.NodeName)
		t.young = c.runningFor() < stuckAfter
		return t
	case c.wasReadyAfter(c.startedAt()):
		p.effect, p.neverPassed = becameUnready, false
		changed := condition(c.pod, corev1.ContainersReady).LastTransitionTime.Time
		p.lasted, t.began = c.now.Sub(changed), changed.Add(-c.timeToFail(health.Readiness))
	default:
		t.young = p.lasted < c.timeToReady()
	}
	records := c.failures(p.kind, c.startedAt(), c.now)
	if len(records) == 0 {
		// A busy kubelet may not have made the first attempt yet.
		t.young = t.young || (p.effect == neverReady && p.lasted < leastRolloutTime)
		return t
	}
	t.blame(records[len(records)-1])
	// An app that has answered in another protocol will not change to this one.
	t.young = t.young && p.symptom != wrongProtocol
	if silence := c.now.Sub(p.lastFailed); silence > 3*c.check(p.kind).Period+time.Minute {
		t.addCaveat("the kubelet has dropped the events of the last %s, so the probe may now fail in another way", age(silence))
	}
	return t
}

// timeToFail is the time from a probe's first failure to its verdict.
func (c *container) timeToFail(kind health.Kind) time.Duration {
	return time.Duration(c.check(kind).FailureThreshold-1) * c.check(kind).Period
}

// timeToReady is how long the container's own settings allow it to take.
func (c *container) timeToReady() time.Duration {
	readiness := c.check(health.Readiness)
	attempts := min(max(readiness.FailureThreshold, readiness.SuccessThreshold+1), 100)
	wait := min(time.Duration(attempts)*readiness.Period, longestStartTime)
	// Its startup probe has passed, but nothing records when. It is after the last failure.
	lead := readiness.InitialDelay
	if c.spec.StartupProbe != nil {
		lead = max(lead, c.check(health.Startup).InitialDelay)
		if records := c.failures(health.Startup, c.startedAt(), c.now); len(records) > 0 && !c.eventsDropped() {
			lead = max(lead, records[len(records)-1].event.Last.Sub(c.startedAt()))
		} else if len(records) > 0 {
			lead = max(lead, min(c.budget(health.Startup).Max, longestStartTime))
		}
	}
	return lead + max(wait, leastStartTime)
}

// startTime returns how long a ready container took to become so, if that is known.
func (c *container) startTime() (time.Duration, bool) {
	if !c.running() || (c.spec.ReadinessProbe == nil && c.spec.StartupProbe == nil) {
		return 0, false
	}
	ready := condition(c.pod, corev1.ContainersReady)
	took := ready.LastTransitionTime.Sub(c.startedAt())
	// A later time is that of a return to readiness, and not of the start.
	return took, ready.Status == corev1.ConditionTrue && took >= 0 && took <= longestStartTime
}

// peers are the containers with one name in a workload's pods.
type peers []*container

// slowestStart returns the longest time that a peer took to become ready, or 0.
func (all peers) slowestStart() (slowest time.Duration) {
	for _, c := range all {
		if took, ok := c.startTime(); ok {
			slowest = max(slowest, took)
		}
	}
	return slowest
}

// timeToReady is how long the workload's other pods suggest that a container may take.
func (all peers) timeToReady(c *container) time.Duration {
	allowed := min(2*all.slowestStart(), longestStartTime)
	for _, peer := range all {
		if peer.status.Ready && revision(peer.pod) != revision(c.pod) {
			allowed = max(allowed, leastRolloutTime)
		}
	}
	return allowed
}

// passing returns a peer with the same spec as c whose probe passes, or nil.
func (all peers) passing(c *container, kind health.Kind) *container {
	for _, peer := range all {
		if revision(peer.pod) != revision(c.pod) || !peer.running() || !peer.status.Ready || peer.probe(kind) == nil {
			continue
		}
		// Liveness has no status, but would have killed the instance by now.
		if _, kill := peer.killInProgress(); kind != health.Liveness || (kill == nil && peer.runningFor()-peer.stopTime(kind)-killDelay > peer.budget(kind).Max) {
			return peer
		}
	}
	return nil
}

// revision is equal for pods of a workload that have the same template.
func revision(pod *corev1.Pod) string {
	name := pod.Labels["controller-revision-hash"]
	for _, owner := range pod.OwnerReferences {
		name += "/" + owner.Name
	}
	return name
}
