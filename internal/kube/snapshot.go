package kube

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sonde/sonde/internal/text"
)

// A Scope says which pods are meant.
type Scope struct {
	// Namespace is empty for all namespaces.
	Namespace string
	// Selector is nil for all pods.
	Selector labels.Selector
	// Targets are empty for all workloads.
	Targets []Target
}

func (s Scope) selects(namespace string, podLabels map[string]string) bool {
	return (s.Namespace == "" || s.Namespace == namespace) && (s.Selector == nil || s.Selector.Matches(labels.Set(podLabels)))
}

func (s Scope) names(chain []Ref) bool {
	return len(s.Targets) == 0 || slices.ContainsFunc(s.Targets, func(t Target) bool { return slices.ContainsFunc(chain, t.matches) })
}

// String returns, for example, `in namespace "shop" with labels app=web`.
func (s Scope) String() string {
	words := "in any namespace"
	if s.Namespace != "" {
		words = fmt.Sprintf("in namespace %q", s.Namespace)
	}
	if s.Selector != nil {
		words += " with labels " + s.Selector.String()
	}
	return words
}

// A Controller is a Deployment, a Job or another built-in owner of pods.
type Controller struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas *int32
		Selector *metav1.LabelSelector
		Template struct{ Metadata metav1.ObjectMeta }
	}
	Status struct {
		Replicas, Active                               int32
		DesiredNumberScheduled, CurrentNumberScheduled int32
		LastSuccessfulTime                             metav1.Time
		Conditions                                     []struct{ Type, Status string }
	}
	// JSON is the whole object.
	JSON []byte `json:"-"`
}

func decodeController(data []byte) (*Controller, error) {
	c := &Controller{JSON: data}
	return c, json.Unmarshal(data, c)
}

// Has reports whether the condition of that type is true.
func (c *Controller) Has(condition string) bool {
	for _, each := range c.Status.Conditions {
		if each.Type == condition {
			return each.Status == string(metav1.ConditionTrue)
		}
	}
	return false
}

// A Snapshot is a cluster's pods, their events and their owners at one time.
type Snapshot struct {
	// Time is the API server's, so the user's clock does not matter. For a saved
	// list it is the latest time in the list.
	Time time.Time
	Pods []*corev1.Pod
	// EventsErr says why the events are missing, or is nil.
	EventsErr error

	scope       Scope
	events      map[Ref][]Event
	controllers map[Ref]*Controller // nil for one that could not be read
}

func newSnapshot(scope Scope) *Snapshot {
	return &Snapshot{scope: scope, events: map[Ref][]Event{}, controllers: map[Ref]*Controller{}}
}

// addPod drops what can make up most of a pod's size, and is never used.
func (s *Snapshot) addPod(pod *corev1.Pod) {
	pod.ManagedFields = nil
	delete(pod.Annotations, corev1.LastAppliedConfigAnnotation)
	s.Pods = append(s.Pods, pod)
}

// Controller returns a built-in controller, or nil if it has not been read.
func (s *Snapshot) Controller(ref Ref) *Controller { return s.controllers[ref] }

// Owners returns the pod, its controller, the controller of that, and so on up
// to the top owner, as far as they are known.
func (s *Snapshot) Owners(pod *corev1.Pod) []Ref {
	owner, ok := controllerOf(pod)
	if !ok {
		return []Ref{PodRef(pod)}
	}
	chain := append([]Ref{PodRef(pod)}, s.ControllerOwners(owner)...)
	// A Deployment names each ReplicaSet after itself and the hash of its template.
	name, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"])
	if hashed && s.controllers[owner] == nil && owner == replicaSets.ref(pod.Namespace, owner.Name) {
		chain = append(chain, s.ControllerOwners(deployments.ref(pod.Namespace, name))...)
	}
	return chain
}

// ControllerOwners is [Snapshot.Owners] for a controller.
func (s *Snapshot) ControllerOwners(ref Ref) []Ref {
	chain := []Ref{ref}
	for s.controllers[ref] != nil {
		owner, ok := controllerOf(s.controllers[ref])
		if !ok || slices.Contains(chain, owner) {
			break
		}
		chain, ref = append(chain, owner), owner
	}
	return chain
}

// Blocked returns the controllers in the scope that have failed to create a pod.
func (s *Snapshot) Blocked() (refs []Ref) {
	for _, ref := range s.failedToCreate() {
		if c := s.controllers[ref]; c != nil && s.scope.selects(ref.Namespace, c.Spec.Template.Metadata.Labels) && s.scope.names(s.ControllerOwners(ref)) {
			refs = append(refs, ref)
		}
	}
	return refs
}

func (s *Snapshot) failedToCreate() (refs []Ref) {
	for ref, all := range s.events {
		if ref.BuiltIn() && slices.ContainsFunc(all, func(e Event) bool { return e.Reason == "FailedCreate" }) {
			refs = append(refs, ref)
		}
	}
	slices.SortFunc(refs, func(a, b Ref) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return refs
}

// narrow keeps the pods that are in the scope. It fails if there are none, or
// none for some target, since "nothing is wrong" would then mislead.
func (s *Snapshot) narrow() error {
	var kept []*corev1.Pod
	var chains [][]Ref
	for _, pod := range s.Pods {
		if chain := s.Owners(pod); s.scope.selects(pod.Namespace, pod.Labels) && s.scope.names(chain) {
			kept, chains = append(kept, pod), append(chains, chain)
		}
	}
	s.Pods = kept
	for _, ref := range s.Blocked() {
		chains = append(chains, s.ControllerOwners(ref))
	}
	for _, t := range s.scope.Targets {
		if !slices.ContainsFunc(chains, Scope{Targets: []Target{t}}.names) {
			return text.Hint(fmt.Errorf("%s has no pods %s", t, s.scope), "check its name, its namespace (-n) and its number of replicas")
		}
	}
	if len(chains) == 0 {
		return text.Hint(fmt.Errorf("there are no pods %s", s.scope), "name a namespace with -n, or look in all with -A")
	}
	return nil
}
