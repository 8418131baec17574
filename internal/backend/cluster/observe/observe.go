// Package observe turns the changes of a namespace's pods, and their events, into records.
// The API's times have whole seconds and other clocks, so each change gets the time of its arrival.
package observe

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sonde/sonde/internal/drill/record"
)

// GroupLabel is on each pod that Sonde follows. Its value is new each time that a workload is created.
const GroupLabel = "sonde/group"

// An Observer is safe for concurrent use.
type Observer struct {
	mu    sync.Mutex
	pods  []*history
	byUID map[types.UID]*history
	// counts holds how often each event had happened when it was last seen.
	counts map[types.UID]int32
	// refusals holds the controllers' failures to create a pod, oldest first.
	refusals  []refusal
	listeners map[*func()]bool
}

type refusal struct {
	at                  time.Time
	controller, message string
}

// New returns an observer that has seen nothing.
func New() *Observer {
	return &Observer{byUID: map[types.UID]*history{}, counts: map[types.UID]int32{}, listeners: map[*func()]bool{}}
}

// Listen calls changed after each change, until stop is called. changed must not block.
func (o *Observer) Listen(changed func()) (stop func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.listeners[&changed] = true
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.listeners, &changed)
	}
}

func (o *Observer) update(change func()) {
	var listeners []func()
	o.mu.Lock()
	change()
	for listener := range o.listeners {
		listeners = append(listeners, *listener)
	}
	o.mu.Unlock()
	for _, changed := range listeners {
		changed()
	}
}

// SeePod takes in the pod's latest state.
func (o *Observer) SeePod(pod *corev1.Pod, gone bool) {
	o.update(func() {
		h := o.byUID[pod.UID]
		if h == nil {
			h = newHistory()
			o.pods, o.byUID[pod.UID] = append(o.pods, h), h
		}
		h.seePod(pod, gone)
	})
}

// SeeEvent takes in an event that is new, or has happened again.
func (o *Observer) SeeEvent(e *corev1.Event) {
	o.update(func() {
		count := max(e.Count, cmp.Or(e.Series, &corev1.EventSeries{}).Count, 1)
		times := int(count - o.counts[e.UID])
		o.counts[e.UID] = count
		// This is the prefix of EventAggregatorByReasonMessageFunc in client-go's tools/record.
		message := strings.TrimPrefix(e.Message, "(combined from similar events): ")
		_, container, _ := strings.Cut(strings.TrimSuffix(e.InvolvedObject.FieldPath, "}"), "{")
		switch h := o.byUID[e.InvolvedObject.UID]; {
		case times <= 0:
		case h != nil:
			h.seeEvent(e.Reason, container, message, times)
		case e.Reason == "FailedCreate":
			o.refusals = append(o.refusals, refusal{time.Now(), e.InvolvedObject.Name, message})
		}
	})
}

// A Group is the pods of a workload since it was last created.
type Group struct {
	// Label is the value of GroupLabel, and Name is that of the workload.
	Label, Name string
	Created     time.Time
}

func (o *Observer) members(g Group) []*history {
	return slices.DeleteFunc(slices.Clone(o.pods), func(h *history) bool { return h.pod.Labels[GroupLabel] != g.Label })
}

// Pods returns the group's pods that are not gone. The caller must not change them.
func (o *Observer) Pods(g Group) (pods []*corev1.Pod) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, h := range o.members(g) {
		if !h.gone {
			pods = append(pods, h.pod)
		}
	}
	return pods
}

// Replicas returns the records of the group's pods. hide takes the secrets out of a text.
func (o *Observer) Replicas(g Group, hide func(string) string) (all record.Replicas) {
	o.mu.Lock()
	defer o.mu.Unlock()
	progress, freed := g.Created, o.lastFreed()
	for _, h := range o.members(g) {
		all.Pods, progress = append(all.Pods, h.replica(hide)), h.began
		all.Obstacle = cmp.Or(all.Obstacle, h.obstacle(freed))
	}
	for _, r := range o.refusals {
		// A Deployment names each ReplicaSet after itself and the hash of its template.
		own := r.controller == g.Name || r.controller[:max(strings.LastIndexByte(r.controller, '-'), 0)] == g.Name
		if own && r.at.After(progress) && min(time.Since(r.at), time.Since(freed)) > refusalPatience {
			all.Obstacle = cmp.Or(all.Obstacle, Refused(r.message))
		}
	}
	if all.Obstacle != nil {
		all.Obstacle.Cause = hide(all.Obstacle.Cause)
	}
	return all
}

// lastFreed returns when a pod last left the namespace. While one is leaving, that is now.
func (o *Observer) lastFreed() (last time.Time) {
	for _, h := range o.pods {
		if !h.deletedAt.IsZero() && !h.gone {
			return time.Now()
		} else if h.gone && h.changed.After(last) {
			last = h.changed
		}
	}
	return last
}
