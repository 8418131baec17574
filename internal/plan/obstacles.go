package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// Block records why one of the plan's Specs cannot run. It does nothing for a nil error.
func (p *Plan) Block(spec *podspec.Spec, err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, each := range joined.Unwrap() {
			p.Block(spec, each)
		}
	} else if err != nil {
		p.obstacles[spec.Workload] = append(p.obstacles[spec.Workload], err)
	}
}

// Obstacles returns all that is known to keep one of the plan's Specs from running.
func (p *Plan) Obstacles(spec *podspec.Spec) []error { return p.obstacles[spec.Workload] }

// Needed returns the dependencies of the pods that have no obstacle.
func (p *Plan) Needed() []*Dependency {
	if len(p.obstacles) == 0 {
		return p.Dependencies
	}
	needed := map[*Dependency]bool{}
	var add func(*podspec.Spec)
	add = func(spec *podspec.Spec) {
		for _, d := range p.Links(spec).Dependencies {
			if known := needed[d]; !known {
				if needed[d] = true; d.Spec != nil {
					add(d.Spec)
				}
			}
		}
	}
	for _, spec := range p.Specs {
		if p.Obstacles(spec) == nil {
			add(spec)
		}
	}
	return slices.DeleteFunc(slices.Clone(p.Dependencies), func(d *Dependency) bool { return !needed[d] })
}

// Settings returns the lines of sonde.yaml, below the workload's name, that clear its obstacles
// and give its dependencies the variables that they lack. The file cannot clear a privilege.
func (p *Plan) Settings(spec *podspec.Spec) (lines []string) {
	variables, volumes, images := lackingVariables(spec), map[string]string{}, map[string]string{}
	for _, d := range p.Links(spec).Dependencies {
		if d.Spec != nil {
			for name, source := range lackingVariables(d.Spec) {
				if _, ok := variables[name]; !ok && name != anyVariable {
					variables[name] = fmt.Sprintf("%s, for %q", source, d.Name)
				}
			}
		}
	}
	pod := &spec.Workload.Pod.Spec
	for _, obstacle := range p.Obstacles(spec) {
		e, ok := errors.AsType[*manifest.Error](obstacle)
		switch {
		case !ok || len(e.Field) < 2 || len(spec.Workload.Problems) > 0:
		case e.Field[0].Key == "volumes":
			volumes[pod.Volumes[e.Field[1].Index].Name] = "empty, or the path of its content"
		case containerAt(pod, e.Field) != nil && (len(e.Field) == 2 || e.Field[2].Key == "image"):
			images[containerAt(pod, e.Field).Name] = "an image that the engine has or can pull"
		}
	}
	section := func(key, value string, comments map[string]string) {
		if len(comments) > 0 {
			lines = append(lines, key+":")
		}
		for _, name := range slices.Sorted(maps.Keys(comments)) {
			lines = append(lines, fmt.Sprintf("  %s: %s  # %s", yamlKey(name), value, comments[name]))
		}
	}
	section("image", placeholder, images)
	section("env", placeholder, variables)
	section("volume", `""`, volumes)
	return lines
}

const (
	placeholder = "change-me"
	// anyVariable stands for the keys of an envFrom source that nothing lists.
	anyVariable = "NAME"
)

// WorkloadsSection returns the lines of sonde.yaml that list the plans' workloads, each with
// its Settings, and reports whether any has some. A workload that is not listed is not tested.
func WorkloadsSection(plans ...*Plan) (lines []string, hasSettings bool) {
	var all []*manifest.Workload
	for _, p := range plans {
		all = append(all, p.all...)
	}
	lines = []string{"workloads:"}
	for _, p := range plans {
		for _, spec := range p.Specs {
			lines = append(lines, "  "+yamlKey(uniqueName(spec.Workload, all))+":")
			for _, line := range p.Settings(spec) {
				lines, hasSettings = append(lines, "    "+line), true
			}
		}
	}
	return lines, hasSettings
}

// uniqueName returns the shortest value of --workload that chooses only w, if there is one.
func uniqueName(w *manifest.Workload, all []*manifest.Workload) string {
	for _, name := range []string{w.Name, w.Kind + "/" + w.Name, w.Namespace + "/" + w.Name} {
		if !slices.ContainsFunc(all, func(o *manifest.Workload) bool {
			return hasName(o, name) && (o.Kind != w.Kind || o.Namespace != w.Namespace)
		}) {
			return name
		}
	}
	return w.Name
}

// yamlKey returns the name as a key of a YAML mapping.
func yamlKey(name string) string {
	special := func(r rune) bool { return r > 'z' || r < '-' || strings.ContainsRune(":;<=>?@[\\]^`", r) }
	if name == "" || name[0] == '-' || strings.ContainsFunc(name, special) {
		return strconv.Quote(name)
	}
	return name
}

// containerAt returns the container that a path in the pod spec leads into, or nil.
func containerAt(pod *corev1.PodSpec, at manifest.Path) *corev1.Container {
	list := map[string][]corev1.Container{"containers": pod.Containers, "initContainers": pod.InitContainers}[at[0].Key]
	if i := at[1].Index; i >= 0 && i < len(list) {
		return &list[i]
	}
	return nil
}

// lackingVariables returns the variables whose source is not in the input, and says what that source is.
func lackingVariables(spec *podspec.Spec) map[string]string {
	lacking := map[string]string{}
	for _, c := range podspec.Containers(&spec.Pod.Spec) {
		_, unresolved := spec.Invocation(c, "0.0.0.0")
		for _, e := range unresolved {
			switch {
			case len(e.Field) < 4:
			case e.Field[2].Key == "env":
				v := c.Env[e.Field[3].Index]
				lacking[v.Name] = describeSource(v.ValueFrom)
			case e.Field[2].Key == "envFrom":
				maps.Copy(lacking, variablesFrom(spec, c.EnvFrom[e.Field[3].Index]))
			}
		}
	}
	return lacking
}

func describeSource(from *corev1.EnvVarSource) string {
	switch {
	case from != nil && from.SecretKeyRef != nil:
		return fmt.Sprintf("from Secret %q", from.SecretKeyRef.Name)
	case from != nil && from.ConfigMapKeyRef != nil:
		return fmt.Sprintf("from ConfigMap %q", from.ConfigMapKeyRef.Name)
	}
	return "its value is not known here"
}

func variablesFrom(spec *podspec.Spec, from corev1.EnvFromSource) map[string]string {
	if from.ConfigMapRef != nil {
		return map[string]string{anyVariable: fmt.Sprintf("a line for each key of ConfigMap %q", from.ConfigMapRef.Name)}
	}
	variables := map[string]string{}
	for _, key := range spec.Set.ManagedKeys(spec.Pod.Namespace, from.SecretRef.Name) {
		variables[from.Prefix+key] = fmt.Sprintf("from Secret %q", from.SecretRef.Name)
	}
	if len(variables) == 0 {
		variables[anyVariable] = fmt.Sprintf("a line for each key of Secret %q", from.SecretRef.Name)
	}
	return variables
}
