package kube

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sonde/sonde/internal/podspec"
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
	return (s.Namespace == "" || s.Namespace == namespace) &&
		(s.Selector == nil || s.Selector.Matches(labels.Set(podLabels)))
}

func (s Scope) names(chain []Ref) bool {
	return len(s.Targets) == 0 || slices.ContainsFunc(s.Targets, func(t Target) bool {
		return slices.ContainsFunc(chain, t.matches)
	})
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

// Named reports whether the user named the object as a target.
func (s *Snapshot) Named(ref Ref) bool { return len(s.scope.Targets) > 0 && s.scope.names([]Ref{ref}) }

// PodInScope reports whether the user asks about the pod. A Service as a target stands for its pods.
func (s *Snapshot) PodInScope(pod *corev1.Pod) bool {
	behind := func(t Target) bool {
		service := s.Services[ServiceRef(pod.Namespace, t.Name)]
		return t.Kind == services.kind && service != nil && podspec.Selects(service, pod)
	}
	return s.scope.selects(pod.Namespace, pod.Labels) &&
		(s.scope.names(s.Owners(pod)) || slices.ContainsFunc(s.scope.Targets, behind))
}

// InScope reports whether the user asks about a controller, a Service or a budget.
func (s *Snapshot) InScope(ref Ref) bool {
	var own map[string]string
	switch {
	case s.controllers[ref] != nil:
		own = s.controllers[ref].Spec.Template.Metadata.Labels
	case s.Services[ref] != nil:
		own = s.Services[ref].Spec.Selector
	}
	return s.scope.selects(ref.Namespace, own) && s.scope.names(s.ControllerOwners(ref))
}

// checkScope fails if the scope or one of its targets is empty, since "nothing is
// wrong" would then mislead.
func (s *Snapshot) checkScope() error {
	var chains [][]Ref
	for _, pod := range s.Pods {
		if s.PodInScope(pod) {
			chains = append(chains, s.Owners(pod))
		}
	}
	add := func(ref Ref, counts bool) {
		if (counts || s.Named(ref)) && s.InScope(ref) {
			chains = append(chains, s.ControllerOwners(ref))
		}
	}
	for ref := range s.controllers {
		add(ref, true)
	}
	for ref, service := range s.Services {
		add(ref, len(service.Spec.Selector) > 0)
	}
	for ref := range s.Budgets {
		add(ref, false)
	}
	for _, t := range s.scope.Targets {
		switch {
		case slices.ContainsFunc(chains, Scope{Targets: []Target{t}}.names):
		case t.Kind == services.kind || t.Kind == budgets.kind:
			return text.Hint(fmt.Errorf("found no %s %s", t, s.scope), "check its name and its namespace (-n)")
		default:
			return text.Hint(fmt.Errorf("%s has no pods %s", t, s.scope), "check its name and its namespace (-n)")
		}
	}
	if len(chains) == 0 {
		return text.Hint(fmt.Errorf("there are no pods %s", s.scope),
			"name a namespace with -n, or look in all with -A")
	}
	return nil
}
