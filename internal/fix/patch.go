package fix

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
)

// A PatchType is a value of kubectl patch --type.
type PatchType string

// The types of patch.
const (
	Strategic PatchType = "strategic"
	JSON      PatchType = "json"
)

// A Patch is YAML that kubectl patch and kustomize accept.
type Patch struct {
	Type PatchType
	Text string
}

// Patch returns the fix as a strategic merge patch, with two exceptions that get
// a JSON patch. A custom resource does not accept a strategic one. And a JSON
// patch can copy a handler that holds a secret without showing it.
func (f *Fix) Patch() Patch { return patchFor(f.spec.Workload, f.settings()) }

func patchFor(w *manifest.Workload, settings []setting) Patch {
	group, _, _ := strings.Cut(w.APIVersion, "/")
	builtIn := slices.Contains([]string{"v1", "apps", "batch"}, group) && w.Name != ""
	if !builtIn || slices.ContainsFunc(settings, setting.copiesSecret) {
		return Patch{JSON, toYAML(operations(w, settings))}
	}
	return Patch{Strategic, toYAML(strategicPatch(w, settings))}
}

func (s setting) copiesSecret() bool {
	p, ok := s.value.(addedProbe)
	if !ok || p.copyOf == nil {
		return false
	}
	var shown string
	switch h := p.handler; {
	case h.Exec != nil:
		shown = strings.Join(h.Exec.Command, " ")
	case h.HTTPGet != nil && len(h.HTTPGet.HTTPHeaders) > 0:
		return true
	case h.HTTPGet != nil:
		shown = h.HTTPGet.Path
	}
	return redact.Tail(shown) != shown
}

// inObject drops the steps that lead into a List, a Template or a JSON array.
func inObject(p manifest.Path) manifest.Path {
	for {
		switch {
		case len(p) > 0 && p[0].InList:
			p = p[1:]
		case len(p) > 1 && (p[0].Key == "items" || p[0].Key == "objects") && p[1].InList:
			p = p[2:]
		default:
			return p
		}
	}
}

func strategicPatch(w *manifest.Workload, settings []setting) map[string]any {
	metadata := map[string]string{"name": w.Name}
	if w.Namespace != "" && w.Namespace != corev1.NamespaceDefault {
		metadata["namespace"] = w.Namespace
	}
	root := map[string]any{"apiVersion": w.APIVersion, "kind": w.Kind, "metadata": metadata}
	for _, s := range settings {
		parent, path, value := root, inObject(locate(w, s.path)), s.value
		if c := containerAt(&w.Pod.Spec, s.path); c != nil {
			parent, path = containerPatch(mappingAt(root, inObject(w.Path)), &w.Pod.Spec, s.path), s.path[2:]
			if hook, ok := value.(*corev1.LifecycleHandler); ok {
				value = replacingHook(c, hook)
			} else if probe, ok := value.(addedProbe); ok && probe.replaces != "" {
				key, action := actionOf(probe.handler)
				mappingAt(parent, path)[probe.replaces] = nil // a merge would leave two handlers
				path, value = path.Key(key), action
			}
		}
		mappingAt(parent, path[:len(path)-1])[path.LastKey()] = value
	}
	return root
}

// mappingAt returns the mapping at a path of keys, and creates it if needed.
func mappingAt(m map[string]any, path manifest.Path) map[string]any {
	for _, step := range path {
		below, ok := m[step.Key].(map[string]any)
		if !ok {
			below = map[string]any{}
			m[step.Key] = below
		}
		m = below
	}
	return m
}

// containerAt returns the container that a path in the pod spec leads into, or nil.
func containerAt(pod *corev1.PodSpec, path manifest.Path) *corev1.Container {
	if len(path) < 2 || !path[1].InList || path[1].Index >= len(containerList(pod, path)) {
		return nil
	}
	return &containerList(pod, path)[path[1].Index]
}

func containerList(pod *corev1.PodSpec, path manifest.Path) []corev1.Container {
	if path[0].Key == "initContainers" {
		return pod.InitContainers
	}
	return pod.Containers
}

// containerPatch returns the item of the patch for the container that path leads
// into. The patch names every container of that list, because merging moves the
// named items to the front.
func containerPatch(patch map[string]any, pod *corev1.PodSpec, path manifest.Path) map[string]any {
	items, ok := patch[path[0].Key].([]map[string]any)
	if !ok {
		for _, c := range containerList(pod, path) {
			items = append(items, map[string]any{"name": c.Name})
		}
		patch[path[0].Key] = items
	}
	return items[path[1].Index]
}

// replacingHook sets the old preStop hook's action to null. A merge would
// otherwise leave a hook with two actions.
func replacingHook(c *corev1.Container, hook *corev1.LifecycleHandler) map[string]any {
	value := map[string]any{}
	for _, old := range podspec.Handlers(c) {
		if old.Name() == "preStop" && old.Action() != "" {
			value[old.Action()] = nil
		}
	}
	if hook.Exec != nil {
		value["exec"] = hook.Exec
	} else {
		value["sleep"] = hook.Sleep
	}
	return value
}

// An operation is one step of an RFC 6902 patch.
type operation struct {
	Op    string `json:"op"`
	From  string `json:"from,omitempty"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

func operations(w *manifest.Workload, settings []setting) (all []operation) {
	hasLimits := false
	at := func(p manifest.Path) string { return pointer(inObject(locate(w, p))) }
	for _, s := range settings {
		add := operation{Op: "add", Path: at(s.path), Value: s.value}
		if c := w.Controller; inStrategy(s.path) && c.MaxSurge == nil && c.MaxUnavailable == nil && !hasLimits {
			parent := operation{Op: "add", Path: at(s.path[:1]), Value: object{{s.path[1].Key, object{}}}}
			all, hasLimits = append(all, parent), true
		}
		switch value := s.value.(type) {
		case addedProbe:
			if key, action := actionOf(value.handler); value.replaces != "" {
				all = append(all, operation{Op: "remove", Path: at(s.path.Key(value.replaces))})
				if add.Path, add.Value = at(s.path.Key(key)), action; value.copyOf != nil {
					add = operation{Op: "copy", From: at(value.copyOf), Path: add.Path}
				}
			} else if value.copyOf != nil {
				add.Value = value.fields
				all = append(all, add)
				add = operation{Op: "copy", From: at(value.copyOf), Path: at(s.path.Key(value.copyOf.LastKey()))}
			}
		case *corev1.LifecycleHandler:
			if containerAt(&w.Pod.Spec, s.path).Lifecycle == nil { // "add" does not create a parent
				add.Path, add.Value = at(s.path[:len(s.path)-1]), corev1.Lifecycle{PreStop: value}
			}
		}
		all = append(all, add)
	}
	return all
}

// pointer writes a path as a JSON pointer.
func pointer(p manifest.Path) string {
	var b strings.Builder
	for _, step := range p {
		if step.InList {
			step.Key = strconv.Itoa(step.Index)
		}
		b.WriteString("/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(step.Key))
	}
	return b.String()
}

func toYAML(value any) string {
	text, _ := yaml.Marshal(value) // maps, lists, strings and numbers cannot fail
	return string(text)
}
