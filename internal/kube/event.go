package kube

import (
	"cmp"
	"iter"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// An Event is something that happened to an object, once or several times.
type Event struct {
	// Container is empty for an event about the whole object.
	Container       string
	Reason, Message string
	// Normal is false for a warning.
	Normal      bool
	Count       int
	First, Last time.Time
	// Merged is true if the kubelet has merged different messages into this event,
	// and kept only the last.
	Merged bool

	uid types.UID
}

// An apiEvent is an Event of core/v1 or of events.k8s.io/v1.
type apiEvent struct {
	InvolvedObject, Regarding   corev1.ObjectReference
	Type, Reason, Message, Note string
	Count, DeprecatedCount      int

	FirstTimestamp, DeprecatedFirstTimestamp metav1.Time
	LastTimestamp, DeprecatedLastTimestamp   metav1.Time
	EventTime                                metav1.MicroTime
	Series                                   struct {
		Count            int
		LastObservedTime metav1.MicroTime
	}
}

func (s *Snapshot) addEvent(in *apiEvent) {
	about := cmp.Or(in.InvolvedObject, in.Regarding)
	e := Event{Reason: in.Reason, Normal: in.Type == corev1.EventTypeNormal, uid: about.UID}
	e.Count = max(in.Count, in.DeprecatedCount, in.Series.Count, 1)
	e.First = cmp.Or(in.FirstTimestamp.Time, in.DeprecatedFirstTimestamp.Time, in.EventTime.Time)
	e.Last = cmp.Or(in.Series.LastObservedTime.Time, in.LastTimestamp.Time, in.DeprecatedLastTimestamp.Time, e.First)
	// This is the prefix of EventAggregatorByReasonMessageFunc in client-go's tools/record.
	e.Message, e.Merged = strings.CutPrefix(cmp.Or(in.Message, in.Note), "(combined from similar events): ")
	if _, name, ok := strings.Cut(about.FieldPath, "{"); ok { // spec.containers{NAME}
		e.Container = strings.TrimSuffix(name, "}")
	}
	ref := refOf(about.APIVersion, about.Kind, about.Namespace, about.Name)
	s.events[ref] = append(s.events[ref], e)
	if oldest, ok := s.oldestEvent[ref.Namespace]; !e.Last.IsZero() && (!ok || e.Last.Before(oldest)) {
		s.oldestEvent[ref.Namespace] = e.Last
	}
}

// EventsSince returns a time from which the namespace's events have not expired.
// An event expires some time after it last happened, so the oldest that is left shows this.
func (s *Snapshot) EventsSince(namespace string) time.Time {
	return cmp.Or(s.oldestEvent[namespace], s.Time)
}

// PodEvents yields the events of all pods, also of those that are gone, in no order.
func (s *Snapshot) PodEvents() iter.Seq2[Ref, Event] {
	return func(yield func(Ref, Event) bool) {
		for ref, all := range s.events {
			for _, e := range all {
				if ref.Kind == pods.kind && !yield(ref, e) {
					return
				}
			}
		}
	}
}

// Events returns an object's events, with the one that last happened at the end.
// Those of an earlier object with the same name, as in a StatefulSet, are left out.
func (s *Snapshot) Events(ref Ref, object metav1.Object) []Event {
	// The kubelet knows a static pod by another UID than the API server does.
	staticUID := types.UID(object.GetAnnotations()[corev1.MirrorPodAnnotationKey])
	own := slices.DeleteFunc(slices.Clone(s.events[ref]), func(e Event) bool {
		return e.uid != "" && object.GetUID() != "" && e.uid != object.GetUID() && e.uid != staticUID
	})
	slices.SortStableFunc(own, func(a, b Event) int { return cmp.Or(a.Last.Compare(b.Last), cmp.Compare(a.Count, b.Count)) })
	return own
}
