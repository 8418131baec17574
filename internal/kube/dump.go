package kube

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

const dumpHint = "save one with: kubectl get pods,events,deploy,rs,sts,ds,jobs,cronjobs -o yaml"

// A Dump is the saved output of kubectl get, as YAML or JSON.
type Dump struct {
	Name    string
	Content io.Reader
}

// ReadDumps returns the scope's part of the dumps.
func ReadDumps(dumps []Dump, scope Scope) (*Snapshot, error) {
	s := newSnapshot(scope)
	for _, dump := range dumps {
		if err := s.addDump(dump.Content); err != nil {
			return nil, text.Hint(fmt.Errorf("%s: %w", dump.Name, err), "%s", cmp.Or(text.HintOf(err), dumpHint))
		}
	}
	// If two dumps hold the same pod, the later one counts.
	seen := map[Ref]bool{}
	slices.Reverse(s.Pods)
	s.Pods = slices.DeleteFunc(s.Pods, func(pod *corev1.Pod) bool {
		defer func() { seen[PodRef(pod)] = true }()
		return seen[PodRef(pod)] || pod.Status.Phase == ""
	})
	slices.Reverse(s.Pods)
	if len(s.Pods) == 0 && len(s.Blocked()) == 0 {
		return nil, text.Hint(errors.New("the input holds no pod with a status, so it is not from a cluster"), "%s; for manifests, use sonde lint or sonde test", dumpHint)
	}
	if len(s.events) == 0 {
		s.EventsErr = text.Hint(errors.New("the input holds no events"), dumpHint)
	}
	s.Time = s.latestTime()
	return s, s.narrow()
}

func (s *Snapshot) addDump(content io.Reader) error {
	data, err := io.ReadAll(io.LimitReader(content, yamldoc.MaxBytes+1))
	if err != nil {
		return err
	}
	file, err := yamldoc.Open(data)
	if err != nil {
		return err
	}
	const lookAhead = 4096 // to tell JSON from YAML
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(file.Text), lookAhead)
	for {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := s.addObject(document, header{}); err != nil {
			return err
		}
	}
}

type header struct {
	APIVersion, Kind string
	Metadata         struct{ Namespace, Name string }
	Items            []json.RawMessage
}

// addObject takes the kind of the list for an item that has none, as in the API
// server's own PodList.
func (s *Snapshot) addObject(data []byte, list header) error {
	if len(data) == 0 {
		return nil
	}
	h := header{APIVersion: list.APIVersion, Kind: strings.TrimSuffix(list.Kind, "List")}
	if json.Unmarshal(data, &h) != nil {
		return errors.New("it holds something that is not a Kubernetes object")
	}
	if strings.HasSuffix(h.Kind, "List") {
		for _, item := range h.Items {
			if err := s.addObject(item, h); err != nil {
				return err
			}
		}
		return nil
	}
	var err error
	switch ref := refOf(h.APIVersion, h.Kind, h.Metadata.Namespace, h.Metadata.Name); {
	case ref.Kind == events.kind:
		err = decodeAndAdd(data, s.addEvent)
	case ref == pods.ref(ref.Namespace, ref.Name):
		err = decodeAndAdd(data, s.addPod)
	case ref.BuiltIn():
		s.controllers[ref], err = decodeController(data)
	}
	if err != nil {
		return fmt.Errorf("%s %q: %w", h.Kind, h.Metadata.Name, err)
	}
	return nil
}

func decodeAndAdd[T any](data []byte, add func(*T)) error {
	object := new(T)
	if err := json.Unmarshal(data, object); err != nil {
		return err
	}
	add(object)
	return nil
}

// latestTime is the closest that a dump comes to saying when it was made.
func (s *Snapshot) latestTime() (latest time.Time) {
	see := func(t time.Time) {
		if t.After(latest) {
			latest = t
		}
	}
	for _, all := range s.events {
		for _, e := range all {
			see(e.Last)
		}
	}
	for _, pod := range s.Pods {
		see(pod.CreationTimestamp.Time)
		for _, condition := range pod.Status.Conditions {
			see(condition.LastTransitionTime.Time)
		}
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			for _, state := range []corev1.ContainerState{status.State, status.LastTerminationState} {
				if state.Running != nil {
					see(state.Running.StartedAt.Time)
				}
				if state.Terminated != nil {
					see(state.Terminated.FinishedAt.Time)
				}
			}
		}
	}
	return latest
}
