package fix

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/health"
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

// Patch returns the fix as a strategic merge patch where it can. A custom
// resource takes none, and a JSON patch can copy a handler without showing its
// secrets.
func (f *Fix) Patch() Patch {
	group, _, _ := strings.Cut(f.spec.Workload.APIVersion, "/")
	builtIn := slices.Contains([]string{"v1", "apps", "batch"}, group) && f.spec.Workload.Name != ""
	if !builtIn || slices.ContainsFunc(f.containers, func(m *mend) bool { return m.newStartup && secretive(f.startup(m)) }) {
		return Patch{JSON, render(f.operations())}
	}
	return Patch{Strategic, render(f.merge())}
}

func secretive(p *corev1.Probe) bool {
	var shown string
	switch {
	case p.Exec != nil:
		shown = strings.Join(p.Exec.Command, " ")
	case p.HTTPGet != nil && len(p.HTTPGet.HTTPHeaders) > 0:
		return true
	case p.HTTPGet != nil:
		shown = p.HTTPGet.Path
	}
	return redact.Tail(shown) != shown
}

// inObject drops the steps that lead into a List or a Template.
func inObject(p manifest.Path) manifest.Path {
	for len(p) > 1 && (p[0].Key == "items" || p[0].Key == "objects") && p[1].InList {
		p = p[2:]
	}
	return p
}

func (f *Fix) merge() map[string]any {
	w := f.spec.Workload
	metadata := map[string]string{"name": w.Name}
	if w.Namespace != corev1.NamespaceDefault {
		metadata["namespace"] = w.Namespace
	}
	root := map[string]any{"apiVersion": w.APIVersion, "kind": w.Kind, "metadata": metadata}
	spec := root
	for _, step := range inObject(w.Path) {
		below := map[string]any{}
		spec[step.Key], spec = below, below
	}
	for _, m := range f.containers {
		c := map[string]any{"name": m.name}
		for _, change := range m.changes {
			fields, _ := c[probeKey(change.Probe)].(object)
			c[probeKey(change.Probe)] = append(fields, member{string(change.Field), change.To})
		}
		if m.newStartup {
			c[probeKey(health.Startup)] = f.startup(m)
		}
		key := f.spec.Path(m.name)[0].Key
		list, _ := spec[key].([]any)
		spec[key] = append(list, c)
	}
	f.keepOrder(spec)
	return root
}

// keepOrder names every container of a list that the patch touches, because
// merging moves the items that a patch names to the front.
func (f *Fix) keepOrder(spec map[string]any) {
	pod := &f.spec.Workload.Pod.Spec
	for key, containers := range map[string][]corev1.Container{"initContainers": pod.InitContainers, "containers": pod.Containers} {
		patched, _ := spec[key].([]any)
		if len(patched) == 0 {
			continue
		}
		all := make([]any, len(containers))
		for i, c := range containers {
			all[i] = map[string]any{"name": c.Name}
			for _, item := range patched {
				if fields, _ := item.(map[string]any); fields["name"] == c.Name {
					all[i] = item
				}
			}
		}
		spec[key] = all
	}
}

// An operation is one step of an RFC 6902 patch.
type operation struct {
	Op    string `json:"op"`
	From  string `json:"from,omitempty"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

func (f *Fix) operations() (all []operation) {
	for _, m := range f.containers {
		at := func(kind health.Kind, key ...string) string { return pointer(f.probePath(m, kind).Key(key...)) }
		if m.newStartup {
			key := handlerKey(f.startup(m))
			all = append(all,
				operation{Op: "add", Path: at(health.Startup), Value: m.withNewFields(nil)},
				operation{Op: "copy", From: at(health.Liveness, key), Path: at(health.Startup, key)})
		}
		for _, change := range m.changes {
			if !m.isNew(change) {
				all = append(all, operation{Op: "add", Path: at(change.Probe, string(change.Field)), Value: change.To})
			}
		}
	}
	return all
}

func pointer(p manifest.Path) string {
	var b strings.Builder
	for _, step := range inObject(p) {
		if step.InList {
			step.Key = strconv.Itoa(step.Index)
		}
		b.WriteString("/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(step.Key))
	}
	return b.String()
}

func render(value any) string {
	text, _ := yaml.Marshal(value) // maps, lists, strings and numbers cannot fail
	return string(text)
}

// An object is a JSON object that keeps the order of its keys.
type object []member

type member struct {
	key   string
	value any
}

func (o object) MarshalJSON() ([]byte, error) {
	members := make([][]byte, len(o))
	for i, m := range o {
		pair, err := json.Marshal(map[string]any{m.key: m.value})
		if err != nil {
			return nil, err
		}
		members[i] = pair[1 : len(pair)-1]
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}")), nil
}
