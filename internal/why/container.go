package why

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// A container is one container of one pod, with its status and its events.
type container struct {
	pod    *corev1.Pod
	spec   *corev1.Container
	status *corev1.ContainerStatus
	// runsOnce is true for an init container that is not a sidecar.
	runsOnce, sidecar bool
	events            []kube.Event
	// podWarnings is how many warnings the kubelet has sent about the whole pod.
	podWarnings int
	// eventsSince is the time from which no event has expired.
	eventsSince, now time.Time
}

// containersOf returns those that have a status.
func containersOf(s *kube.Snapshot, pod *corev1.Pod) (all []*container) {
	events := s.Events(kube.PodRef(pod), pod)
	for i, spec := range podspec.Containers(&pod.Spec) {
		isInit, statuses := i < len(pod.Spec.InitContainers), pod.Status.ContainerStatuses
		if isInit {
			statuses = pod.Status.InitContainerStatuses
		}
		at := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == spec.Name })
		if at < 0 {
			continue
		}
		c := &container{pod: pod, spec: spec, status: &statuses[at], sidecar: isInit && manifest.IsSidecar(spec)}
		c.eventsSince, c.now = s.EventsSince(pod.Namespace), s.Time
		c.runsOnce = isInit && !c.sidecar
		for _, e := range events {
			if !e.Normal && e.Reason != "Killing" {
				c.podWarnings += e.Count
			}
			if e.Container == spec.Name {
				c.events = append(c.events, e)
			}
		}
		all = append(all, c)
	}
	return all
}

func (c *container) probe(kind health.Kind) *corev1.Probe { return manifest.ProbeOf(c.spec, kind) }

func (c *container) handler(kind health.Kind) podspec.Handler {
	return podspec.Handler{ProbeHandler: c.probe(kind).ProbeHandler}
}

// port returns the port that the probe dials, or 0.
func (c *container) port(kind health.Kind) int {
	if c.probe(kind) == nil {
		return 0
	}
	return c.handler(kind).Port(c.spec)
}

// hasUnknownPort reports whether the probe names a port that the container does not declare.
func (c *container) hasUnknownPort(kind health.Kind) bool {
	return c.probe(kind).Exec == nil && c.port(kind) == 0
}

// checks returns the probes' settings, with their defaults.
func (c *container) checks() health.Checks { return manifest.Checks(c.spec, manifest.Target{}) }

func (c *container) check(kind health.Kind) *health.Check {
	checks := c.checks()
	return checks.Get(kind)
}

func (c *container) running() bool { return c.status.State.Running != nil }

// startedAt is when the running instance started.
func (c *container) startedAt() time.Time { return c.status.State.Running.StartedAt.Time }

func (c *container) runningFor() time.Duration { return c.now.Sub(c.startedAt()) }

// inStartup reports whether the startup probe has yet to pass.
func (c *container) inStartup() bool {
	return c.spec.StartupProbe != nil && (c.status.Started == nil || !*c.status.Started)
}

// lastEnd returns the latest instance that has ended, or nil.
func (c *container) lastEnd() *corev1.ContainerStateTerminated {
	if c.status.State.Terminated != nil {
		return c.status.State.Terminated
	}
	return c.status.LastTerminationState.Terminated
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

// clockSlack allows for timestamps in whole seconds, and for the time that the
// kubelet takes to report.
const clockSlack = 2 * time.Second

// wasReadyAfter reports whether the pod, which is not ready now, has been ready at
// some time after start.
func (c *container) wasReadyAfter(start time.Time) bool {
	// The condition is first set when the node takes the pod, before any container starts.
	ready := condition(c.pod, corev1.ContainersReady)
	return ready.Status == corev1.ConditionFalse && ready.LastTransitionTime.After(start.Add(clockSlack))
}

// A record is a failure and the event that reports it.
type record struct {
	failure
	event kube.Event
}

// failures returns the probe's failures that may have happened between from and
// to, with the latest last. An event gives only its first and last time.
func (c *container) failures(kind health.Kind, from, to time.Time) (records []record) {
	for _, e := range c.events {
		if e.Reason != "Unhealthy" || e.Last.Before(from) || e.First.After(to) {
			continue
		}
		if f, ok := parseFailure(e.Message, c.probe); ok && f.kind == kind && f.symptom != unrelated {
			records = append(records, record{f, e})
		}
	}
	return records
}

// eventsDropped reports whether the kubelet is likely to drop the pod's warnings.
// After 25, it sends one every eventInterval: see EventSourceObjectSpamFilter in
// client-go's tools/record.
func (c *container) eventsDropped() bool {
	const nearlyAll = 20 // merged events are counted less than they cost
	return c.podWarnings >= nearlyAll
}

const (
	eventInterval = 5 * time.Minute
	eventsAreLost = "events expire after an hour, and the kubelet drops most once a pod has had 25"
)

func attempts(records []record, match func(record) bool) (n int) {
	for _, r := range records {
		if match(r) {
			n += r.event.Count
		}
	}
	return n
}

// lastEvent returns the latest event that matches, or nil.
func lastEvent(events []kube.Event, match func(kube.Event) bool) *kube.Event {
	for i, e := range slices.Backward(events) {
		if match(e) {
			return &events[i]
		}
	}
	return nil
}

func withReason(reasons ...string) func(kube.Event) bool {
	return func(e kube.Event) bool { return slices.Contains(reasons, e.Reason) }
}
