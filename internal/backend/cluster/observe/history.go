package observe

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/why"
	"github.com/sonde/sonde/internal/workload"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

const (
	exitSIGKILL = 128 + 9
	// eventLag is how much later than a pod's status the event about it may come.
	eventLag = 2 * time.Second
)

// A history is all that was seen of one pod.
type history struct {
	pod                       *corev1.Pod
	began, changed, deletedAt time.Time
	gone                      bool
	// grace is that of the deletion, and deadline is its end by the cluster's clock.
	grace      time.Duration
	deadline   time.Time
	events     record.Events
	attempts   record.Attempts
	containers map[string]*container
	blocked    blocked
}

// A container holds the IDs of its instances that are on record.
type container struct {
	started, ended map[string]bool
	// stopping is true once the kubelet has begun to kill the running instance.
	stopping bool
	seen     record.Container
}

func newHistory() *history { return &history{began: time.Now(), containers: map[string]*container{}} }

func (h *history) container(name string) *container {
	if h.containers[name] == nil {
		h.containers[name] = &container{started: map[string]bool{}, ended: map[string]bool{}}
	}
	return h.containers[name]
}

func (h *history) add(e record.Event) {
	e.Time = time.Now()
	if started := h.events.Last(e.Container, pod.Started); started != nil && e.Unplanned {
		e.Age = cmp.Or(e.Age, e.Time.Sub(started.Time))
	}
	h.events = append(h.events, e)
}

func (h *history) seePod(now *corev1.Pod, gone bool) {
	h.pod, h.gone, h.changed = now, gone, time.Now()
	if (now.DeletionTimestamp != nil || gone) && h.deletedAt.IsZero() {
		h.deletedAt, h.grace = time.Now(), time.Duration(*cmp.Or(now.DeletionGracePeriodSeconds, new(int64)))*time.Second
		if now.DeletionTimestamp != nil {
			h.deadline = now.DeletionTimestamp.Time
		}
		for _, c := range podspec.Containers(&now.Spec) {
			if h.events.Running(c.Name) {
				h.add(record.Event{Container: c.Name, Reason: pod.Killing})
			}
		}
	}
	for _, status := range slices.Concat(now.Status.InitContainerStatuses, now.Status.ContainerStatuses) {
		h.seeStatus(status)
	}
	if ready := IsReady(now); ready != h.events.Ready() && h.deletedAt.IsZero() {
		h.add(record.Event{Reason: map[bool]pod.Reason{true: pod.Ready, false: pod.NotReady}[ready]})
	}
	h.blocked.seePod(now)
}

func (h *history) seeStatus(status corev1.ContainerStatus) {
	c, name := h.container(status.Name), status.Name
	start := func(id string) {
		if !c.started[id] && !h.events.Running(name) { // an event may have told of it first
			h.add(record.Event{Container: name, Reason: pod.Started})
			c.stopping = false
		}
		c.started[id] = true
	}
	for _, state := range []corev1.ContainerState{status.LastTerminationState, status.State} {
		if end := state.Terminated; end != nil && end.ContainerID != "" && !c.ended[end.ContainerID] {
			start(end.ContainerID)
			c.ended[end.ContainerID] = true
			h.seeEnd(name, end)
		}
	}
	if status.State.Running != nil {
		start(status.ContainerID)
	}
	if started := h.events.Last(name, pod.Started); started != nil && status.Started != nil && *status.Started {
		c.seen.StartupTook = cmp.Or(c.seen.StartupTook, time.Since(started.Time))
	}
	c.seen.Unready = !status.Ready
}

func (h *history) seeEnd(name string, end *corev1.ContainerStateTerminated) {
	c, spec := h.container(name), podspec.Container(&h.pod.Spec, name)
	exit := record.Event{Container: name, Reason: pod.Exited, Code: int(end.ExitCode)}
	exit.OOMKilled = end.Reason == "OOMKilled"
	completed := end.ExitCode == 0 && podspec.MayComplete(&h.pod.Spec, spec)
	exit.Unplanned = h.deletedAt.IsZero() && !c.stopping && !completed
	if end.Reason == "StartError" {
		h.add(record.Event{Container: name, Reason: pod.Failed, Unplanned: exit.Unplanned, Error: end.Message})
		exit.Unplanned = false
	} else if exit.Unplanned {
		exit.Age = end.FinishedAt.Sub(end.StartedAt.Time)
	}
	if late := !h.deletedAt.IsZero() && time.Since(h.deletedAt) >= h.grace-time.Second/2; late {
		if exit.Code == exitSIGKILL && !exit.OOMKilled {
			// The status comes a second or two after the signal, and the requests that it cut off are earlier.
			killed := record.Event{Time: h.deletedAt.Add(h.grace - time.Second/2), Container: name, Reason: pod.Killed}
			h.events = slices.Insert(h.events, len(h.events)-len(h.events.Since(killed.Time)), killed)
		} else if !end.FinishedAt.Time.Before(h.deadline) && !manifest.IsSidecar(spec) {
			c.seen.Hook.CutOff = true // only a hook delays the signal, and so SIGKILL, past the grace period
		}
	}
	h.add(exit)
}

func (h *history) seeEvent(reason, name, message string, times int) {
	h.blocked.seeEvent(reason, message)
	spec := podspec.Container(&h.pod.Spec, name)
	if spec == nil {
		return
	}
	switch c := h.container(name); pod.Reason(reason) {
	case pod.FailedPreStopHook:
		h.add(record.Event{Container: name, Reason: pod.FailedPreStopHook, Error: message})
	case pod.Started: // the status shows a container only when its postStart hook has ended
		if spec.Lifecycle != nil && spec.Lifecycle.PostStart != nil && h.events.First(name, pod.Started) == nil {
			h.add(record.Event{Container: name, Reason: pod.Started})
		}
	case pod.FailedPostStartHook:
		h.kill(c, record.Event{Container: name, Reason: pod.FailedPostStartHook, Error: message})
	case pod.Killing:
		for _, kind := range []health.Kind{health.Liveness, health.Startup} {
			if strings.Contains(message, " failed "+kind.String()+" probe") {
				h.kill(c, record.Event{Container: name, Reason: pod.Killing, Cause: kind})
			}
		}
	case pod.Unhealthy:
		if a, ok := why.ReadAttempt(message, spec); ok && h.deletedAt.IsZero() {
			h.attempts = append(h.attempts, slices.Repeat([]record.Attempt{attemptOf(spec, a)}, times)...)
		}
	default:
	}
}

// kill records that the kubelet ends an instance. If its exit is on record already, that was no crash.
func (h *history) kill(c *container, e record.Event) {
	if e.Unplanned = true; !h.deletedAt.IsZero() {
		return
	}
	exit := h.events.Last(e.Container, pod.Exited)
	if exit == nil || !exit.Unplanned || time.Since(exit.Time) > eventLag {
		c.stopping = true
		h.add(e)
		return
	}
	e.Time, e.Age, exit.Unplanned, exit.Age = exit.Time, exit.Age, false, 0
	h.events = slices.Insert(h.events, slices.Index(h.events, *exit), e)
}

func attemptOf(spec *corev1.Container, a why.Attempt) record.Attempt {
	attempt := record.Attempt{
		Probe: drill.ProbeID{Container: spec.Name, Kind: a.Kind}, Began: time.Now(), Outcome: probe.Failure,
		Code: a.Status, Message: cmp.Or(a.Output, "the command failed, and printed nothing"),
	}
	switch {
	case a.Errored:
		attempt.Outcome = probe.Error
	case a.Refused:
		attempt.Fault = record.Refused
	case a.TimedOut:
		attempt.Fault = record.TimedOut
		attempt.Elapsed = time.Duration(manifest.ProbeOf(spec, a.Kind).TimeoutSeconds) * time.Second
		attempt.Began = attempt.Began.Add(-attempt.Elapsed)
	}
	return attempt
}

func (h *history) replica(hide func(string) string) *record.Replica {
	quote := func(s string) string {
		if s == "" {
			return ""
		}
		return text.Shorten(strings.TrimSpace(hide(s)), 200)
	}
	p := &record.Pod{
		Began: h.began, Until: time.Now(), Events: slices.Concat(h.events, h.signals()), Attempts: slices.Clone(h.attempts),
		Containers: map[string]record.Container{},
		Completed:  h.pod.Status.Phase == corev1.PodSucceeded && h.deletedAt.IsZero(),
	}
	p.Ended = h.gone || p.Completed
	slices.SortStableFunc(p.Events, func(a, b record.Event) int { return a.Time.Compare(b.Time) })
	for i := range p.Events {
		p.Events[i].Error = quote(p.Events[i].Error)
	}
	for i := range p.Attempts {
		p.Attempts[i].Message = quote(p.Attempts[i].Message)
	}
	for name, c := range h.containers {
		p.Containers[name] = c.seen
	}
	return &record.Replica{Name: h.pod.Name, UID: string(h.pod.UID), Pod: p, DeletedAt: h.deletedAt}
}

// signals returns the stop signals whose time follows from the deletion. Nothing reports them.
func (h *history) signals() (all record.Events) {
	if h.deletedAt.IsZero() {
		return nil
	}
	for _, c := range h.pod.Spec.Containers {
		sleep := min(workload.PreStopSleep(&c), h.grace)
		unknown := sleep == 0 && c.Lifecycle != nil && c.Lifecycle.PreStop != nil
		at := h.deletedAt.Add(sleep)
		if failed := h.events.Since(h.deletedAt).First(c.Name, pod.FailedPreStopHook); failed != nil {
			at, unknown = failed.Time, false
		}
		if !unknown && at.Before(time.Now()) {
			all = append(all, record.Event{
				Time: at, Container: c.Name, Reason: pod.Signalled, Delay: max(h.grace-at.Sub(h.deletedAt), health.MinGrace),
			})
		}
	}
	return all
}
