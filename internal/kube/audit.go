package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// Manifests reads the scope's workloads, and the Services and Namespaces around
// them. An object is left out if its controller is there, so that each pod spec
// comes once.
//
// Each object is a file named NAMESPACE/KIND/NAME, whose lines are those of kubectl
// get -o yaml. A kind that the user may not list is in the set's Errors, and the
// others are still read. The warnings are about what matters less.
func (c *Client) Manifests(ctx context.Context, scope Scope) (set *manifest.Set, warnings []error, err error) {
	a := &audit{scope: scope, set: &manifest.Set{}, covered: map[Ref]bool{}, siblings: map[string]bool{}, found: map[Target]bool{}}
	for _, r := range append(slices.Clone(workloads), services) {
		if !scope.needs(r) {
			continue
		}
		var failed error
		_, err := list(ctx, c, request{resource: r, namespace: scope.Namespace}, func(data *json.RawMessage) {
			failed = errors.Join(failed, a.add(r, *data))
		})
		if _, forbidden := errors.AsType[*ForbiddenError](err); forbidden {
			a.set.Errors = append(a.set.Errors, &manifest.Error{Message: err.Error(), Hint: text.HintOf(err), Cause: manifest.Unreadable})
		} else if err := errors.Join(err, failed); err != nil {
			return nil, nil, err
		}
	}
	if err := a.missing(); err != nil && len(a.set.Errors) == 0 {
		return nil, nil, err
	}
	if err := c.addNamespaces(ctx, a.set, scope.Namespace); err != nil {
		warnings = append(warnings, text.Hint(err, "without the namespace's labels, Sonde cannot tell whether a service mesh is on"))
	}
	return a.set, warnings, nil
}

// needs reports whether an object of that kind can be, or belong to, a target.
func (s Scope) needs(r resource) bool {
	return len(s.Targets) == 0 || r == services || slices.ContainsFunc(s.Targets, func(t Target) bool {
		own, builtIn := t.resource()
		return !builtIn || own == r
	})
}

type audit struct {
	scope Scope
	set   *manifest.Set
	// covered holds the objects that are in the set, or whose top owner is.
	covered map[Ref]bool
	// siblings holds a key for each owner and list of containers among the pods in the set.
	siblings map[string]bool
	found    map[Target]bool
}

// An outline is what decides whether an object goes into the set.
type outline struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		Replicas    *int32
		Containers  []struct{ Name string }
		Template    struct{ Metadata metav1.ObjectMeta }
		JobTemplate struct {
			Spec struct {
				Template struct{ Metadata metav1.ObjectMeta }
			}
		}
	}
}

func (a *audit) add(r resource, data []byte) error {
	var o outline
	if err := json.Unmarshal(data, &o); err != nil {
		return fmt.Errorf("the server sent a broken %s: %w", r.kind, err)
	}
	ref := r.ref(o.Metadata.Namespace, o.Metadata.Name)
	if r != services && !a.wants(ref, &o) {
		return nil
	}
	var object unstructured.Unstructured
	if err := json.Unmarshal(data, &object.Object); err != nil {
		return err
	}
	// The items of a list have no kind, and kubectl hides the managed fields.
	object.SetAPIVersion(r.apiVersion())
	object.SetKind(r.kind)
	object.SetManagedFields(nil)
	delete(object.Object, "status")
	content, err := yaml.Marshal(object.Object)
	if err != nil {
		return err
	}
	a.set.Add(path.Join(ref.Namespace, strings.ToLower(ref.Kind), ref.Name), content)
	return nil
}

// wants must see each owner before what it owns.
func (a *audit) wants(ref Ref, o *outline) bool {
	chain := []Ref{ref}
	owner, owned := controllerOf(&o.Metadata)
	if owned {
		chain = append(chain, owner)
	}
	selected := slices.ContainsFunc([]metav1.ObjectMeta{o.Metadata, o.Spec.Template.Metadata, o.Spec.JobTemplate.Spec.Template.Metadata},
		func(meta metav1.ObjectMeta) bool {
			return meta.Labels != nil && a.scope.selects(ref.Namespace, meta.Labels)
		})
	if (!selected && a.scope.Selector != nil) || (!a.scope.names(chain) && !a.covered[owner]) {
		return false
	}
	for _, t := range a.scope.Targets {
		a.found[t] = a.found[t] || slices.ContainsFunc(chain, t.matches)
	}
	oldRevision := ref.Kind == replicaSets.kind && o.Spec.Replicas != nil && *o.Spec.Replicas == 0
	switch {
	case ref.Kind != pods.kind:
		a.covered[ref] = true
		return !owned || (!a.covered[owner] && !oldRevision)
	case !owned:
		return true
	}
	// An operator may own pods of several roles, so one of each is kept.
	key := fmt.Sprint(owner, o.Spec.Containers)
	defer func() { a.siblings[key] = true }()
	return !a.covered[owner] && !a.siblings[key]
}

func (a *audit) missing() error {
	for _, t := range a.scope.Targets {
		if !a.found[t] {
			return text.Hint(fmt.Errorf("there is no %s %s", t, a.scope), "check its name and its namespace (-n)")
		}
	}
	if len(a.set.Workloads) == 0 {
		return text.Hint(fmt.Errorf("there are no workloads %s", a.scope), "name a namespace with -n, or look in all with -A")
	}
	return nil
}

// addNamespaces adds the namespace with that name, or all of them.
func (c *Client) addNamespaces(ctx context.Context, set *manifest.Set, name string) (err error) {
	add := func(n *corev1.Namespace) { set.Namespaces = append(set.Namespaces, n) }
	if name == "" {
		_, err = list(ctx, c, request{resource: namespaces}, add)
		return err
	}
	var one corev1.Namespace
	if _, err = c.get(ctx, request{resource: namespaces, name: name}, &one); err == nil {
		add(&one)
	}
	return err
}
