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

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

const dumpHint = "save one with: kubectl get pods,events,deploy,rs,sts,ds,jobs,cronjobs,svc,pdb,cm -o yaml"

// ReadDumps returns the scope's part of the saved output of kubectl get, as YAML or JSON.
// The path "-" is stdin. A dump that is damaged is an error, because a pod may be lost in it.
func ReadDumps(paths []string, stdin io.Reader, scope Scope) (*Snapshot, error) {
	s := newSnapshot(scope)
	var finder yamlfiles.Finder
	for _, path := range paths {
		finder.Find(path)
	}
	for file := range yamlfiles.Read(finder.Files, stdin) {
		if file.Err != nil {
			return nil, inDump(file.Path, file.Err)
		}
		if err := s.addDump(file.Data); err != nil {
			return nil, inDump(file.Path, yamlfiles.Unreadable(err))
		}
	}
	// If two dumps hold the same pod, the later one counts.
	seen := map[Ref]bool{}
	slices.Reverse(s.Pods)
	s.Pods = slices.DeleteFunc(s.Pods, func(pod *corev1.Pod) bool {
		defer func() { seen[PodRef(pod)] = true }()
		return seen[PodRef(pod)]
	})
	slices.Reverse(s.Pods)
	if len(s.Pods) == 0 && len(s.events) == 0 {
		return nil, text.Hint(errors.New("the input holds no pod with a status, so it is not from a cluster"),
			"%s; for manifests, use sonde lint or sonde test", dumpHint)
	}
	if len(s.events) == 0 {
		s.EventsErr = text.Hint(errors.New("the input holds no events"), dumpHint)
	}
	s.Time = s.latestTime()
	return s, s.checkScope()
}

func inDump(path string, err *yamldoc.Error) error {
	if path == yamlfiles.Stdin {
		path = "standard input"
	}
	if err.Line > 0 {
		path += fmt.Sprint(", line ", err.Line)
	}
	return text.Hint(fmt.Errorf("%s: %s", path, err.Message), "%s", cmp.Or(err.Hint, dumpHint))
}

func damaged(at *yaml.Node, format string, args ...any) *yamldoc.Error {
	return &yamldoc.Error{Line: at.Line, Message: fmt.Sprintf(format, args...)}
}

// addDump parses a list one item at a time, since a tree takes twenty times the memory of its text.
func (s *Snapshot) addDump(data []byte) error {
	file, err := yamldoc.Open(data)
	if err != nil {
		return err
	}
	for doc := range file.Documents() {
		head, items := doc.Split()
		switch {
		case head == nil:
			items = []yamldoc.Document{doc}
		case !strings.HasSuffix(yamldoc.Text(head, "kind"), "List"): // kubectl writes it after the items
			return errors.New("the list has no kind, so the file is cut short")
		}
		for _, item := range items {
			root, err := item.Root()
			if err == nil && root != nil {
				err = s.addObject(root, head)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// addObject takes the kind of the list for an item that has none, as in the API
// server's own PodList.
func (s *Snapshot) addObject(object, list *yaml.Node) error {
	apiVersion := cmp.Or(yamldoc.Text(object, "apiVersion"), yamldoc.Text(list, "apiVersion"))
	kind := cmp.Or(yamldoc.Text(object, "kind"), strings.TrimSuffix(yamldoc.Text(list, "kind"), "List"))
	meta := yamldoc.Get(object, "metadata")
	ref := refOf(apiVersion, kind, yamldoc.Text(meta, "namespace"), yamldoc.Text(meta, "name"))
	isPod, isCustom := ref == pods.ref(ref.Namespace, ref.Name), strings.Contains(ref.Group, ".")
	isLikePod := yamldoc.Get(object, "spec", "containers") != nil && yamldoc.Get(object, "status") != nil
	switch repeated := yamldoc.Repeated(object); {
	case kind == "":
		return damaged(object, "this is not a Kubernetes object: it has no kind")
	case repeated != nil:
		return damaged(repeated[0], "%q comes twice, so two objects have run together", repeated[0].Value)
	case isLikePod && !isPod && !isCustom:
		return damaged(object, "this is a pod, but its kind is %q of %q", kind, apiVersion)
	case strings.HasSuffix(kind, "List"):
		for _, item := range yamldoc.Items(yamldoc.Get(object, "items")) {
			if err := s.addObject(item, object); err != nil {
				return err
			}
		}
		return nil
	}
	var err error
	switch {
	case kind == events.kind:
		err = decodeAndAdd(object, s.addEvent)
	case isPod:
		if err = decodeAndAdd(object, s.addPod); err == nil {
			err = checkWhole(s.Pods[len(s.Pods)-1])
		}
	case ref.BuiltIn():
		s.controllers[ref], err = decodeController(appendJSON(nil, object))
	case ref == ServiceRef(ref.Namespace, ref.Name):
		err = decodeAndAdd(object, s.addService)
	case ref == budgets.ref(ref.Namespace, ref.Name):
		err = decodeAndAdd(object, s.addBudget)
	case ref == configMaps.ref(ref.Namespace, ref.Name):
		err = decodeAndAdd(object, s.addConfigMap)
	}
	if err != nil {
		fault := damaged(object, "%s %q: %v", kind, ref.Name, err)
		fault.Hint = text.HintOf(err)
		return fault
	}
	return nil
}

// checkWhole fails for a pod that has lost a part without which it would look healthy.
func checkWhole(pod *corev1.Pod) error {
	phases := []corev1.PodPhase{
		corev1.PodPending, corev1.PodRunning, corev1.PodSucceeded, corev1.PodFailed, corev1.PodUnknown,
	}
	switch {
	case !slices.Contains(phases, pod.Status.Phase):
		return text.Hint(errors.New("it has no status with a phase, so it is damaged or not from a cluster"),
			"%s; for manifests, use sonde lint or sonde test", dumpHint)
	case pod.Name == "" || len(pod.Spec.Containers) == 0:
		return errors.New("it has no name or no containers")
	}
	for _, c := range pod.Spec.Containers {
		hasStatus := slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
			return s.Name == c.Name
		})
		if pod.Status.Phase == corev1.PodRunning && !hasStatus {
			return fmt.Errorf("it runs, and has no status of its container %q", c.Name)
		}
	}
	return nil
}

func decodeAndAdd[T any](node *yaml.Node, add func(*T)) error {
	object := new(T)
	if err := json.Unmarshal(appendJSON(nil, node), object); err != nil {
		return err
	}
	add(object)
	return nil
}

// appendJSON writes the node as kubectl reads it, without the managed fields.
func appendJSON(out []byte, n *yaml.Node) []byte {
	switch kind, value := yamldoc.Value(n); kind {
	case yamldoc.Mapping:
		out = append(out, '{')
		for _, pair := range yamldoc.Pairs(n) {
			if pair.Name() != "managedFields" {
				out = append(appendJSON(append(appendString(out, pair.Name()), ':'), pair.Value), ',')
			}
		}
		return append(bytes.TrimSuffix(out, []byte(",")), '}')
	case yamldoc.List:
		out = append(out, '[')
		for _, item := range yamldoc.Items(n) {
			out = append(appendJSON(out, item), ',')
		}
		return append(bytes.TrimSuffix(out, []byte(",")), ']')
	case yamldoc.String:
		return appendString(out, value)
	case yamldoc.Null:
		return append(out, "null"...)
	default:
		return append(out, value...)
	}
}

func appendString(out []byte, s string) []byte {
	quoted, _ := json.Marshal(s) // a string always encodes
	return append(out, quoted...)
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
	for _, c := range s.controllers {
		for _, condition := range c.Status.Conditions {
			see(condition.LastTransitionTime.Time)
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
