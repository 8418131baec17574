package manifest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	hookAnnotation   = "helm.sh/hook"
	deleteAnnotation = "helm.sh/hook-delete-policy"
)

// hookAnnotations are the annotations of an object that say when Helm creates and deletes it.
type hookAnnotations map[string]string

func (a hookAnnotations) list(key string) []string {
	return strings.FieldsFunc(strings.ToLower(a[key]), func(r rune) bool { return r == ',' || r == ' ' })
}

func (a hookAnnotations) events() []string { return a.list(hookAnnotation) }

// temporary reports whether the object is a hook that is not there once helm install has ended.
func (a hookAnnotations) temporary() bool {
	onInstall := slices.Contains(a.events(), "pre-install") || slices.Contains(a.events(), "post-install")
	return len(a.events()) > 0 && (!onInstall || slices.Contains(a.list(deleteAnnotation), "hook-succeeded"))
}

// HookEvents returns the events at which Helm creates the workload, such as
// pre-install. It is empty for a workload that is no hook.
func (w *Workload) HookEvents() []string { return hookAnnotations(w.Annotations).events() }

// helm template starts each document with the path of its template.
var subchartSource = regexp.MustCompile(`(?m)^# Source: [^/\n]+/charts/`)

// FromSubchart reports whether Helm rendered the workload from a dependency of the chart.
func (w *Workload) FromSubchart() bool {
	if w.source == nil {
		return false
	}
	start, end := w.piece.doc.Span()
	return subchartSource.Match(w.source.file.Text[start:end])
}

// ConfigMapFor returns the ConfigMap that the workload's pods find, or an error that says
// why there is none. Unlike [Set.ConfigMap], it lets a Helm hook find the other hooks of its event.
func (s *Set) ConfigMapFor(w *Workload, name string) (*corev1.ConfigMap, *Error) {
	return seenBy(w, s.ConfigMaps, "ConfigMap", name)
}

// SecretFor is like [Set.ConfigMapFor].
func (s *Set) SecretFor(w *Workload, name string) (*corev1.Secret, *Error) {
	secret, missing := seenBy(w, s.Secrets, "Secret", name)
	if keys := s.ManagedKeys(w.Pod.Namespace, name); missing != nil && keys != nil {
		missing.Hint = "a controller makes it, with the keys " + strings.Join(keys, ", ") +
			": pass a Secret with test values"
	}
	return secret, missing
}

// seenBy follows Helm's execHook, which deletes a hook only when all hooks of its event have run.
func seenBy[T named](w *Workload, objects []T, kind, name string) (found T, missing *Error) {
	missing = &Error{
		Message: fmt.Sprintf("%s %q, which is not in the input for namespace %q", kind, name, w.Pod.Namespace),
		Hint:    fmt.Sprintf("pass the %s's file too", kind), Cause: Unresolved,
	}
	for _, o := range objects {
		if o.GetName() != name || o.GetNamespace() != w.Pod.Namespace {
			continue
		}
		a := hookAnnotations(o.GetAnnotations())
		runsWithPod := func(event string) bool { return slices.Contains(w.HookEvents(), event) }
		if !a.temporary() || slices.ContainsFunc(a.events(), runsWithPod) {
			found, missing = o, nil
		} else if missing != nil {
			missing.Message = fmt.Sprintf("%s %q, which is a Helm hook that does not exist after helm install", kind, name)
			missing.Hint = "make it a regular object or a pre-install hook without hook-succeeded"
		}
	}
	return found, missing
}
