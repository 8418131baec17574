package manifest

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// A Variable is one entry of a container's environment.
type Variable struct{ Name, Value string }

// String returns NAME=VALUE.
func (v Variable) String() string { return v.Name + "=" + v.Value }

// Environment resolves the envFrom and env of one of w's containers, in the
// order of the kubelet's makeEnvironmentVariables. Each name appears once.
//
// The downward API reads pod, which is w.Pod with the UID, node name and status
// that the caller knows. overrides win over the manifest, and a variable that
// they name needs no source. A missing envFrom source could hold any name, so
// it is no error if overrides has a name that the container's env does not list.
//
// Every reference that does not resolve is returned. No error holds a value.
func (s *Set) Environment(w *Workload, pod *corev1.Pod, container string, overrides []Variable) ([]Variable, []*Error) {
	c, at := containerNamed(pod, container)
	if c == nil {
		return nil, []*Error{{Position: w.Position(nil), Message: fmt.Sprintf("no container named %q", container), Cause: Unresolved}}
	}
	e := environment{set: s, workload: w, pod: pod, container: c, index: map[string]int{}, overrides: map[string]string{}}
	for _, v := range overrides {
		e.overrides[v.Name] = v.Value
	}
	for i, from := range c.EnvFrom {
		e.addAll(at.Key("envFrom").Index(i), from)
	}
	for i, v := range c.Env {
		e.add(at.Key("env").Index(i), v)
	}
	for _, v := range overrides {
		e.put(v.Name, v.Value)
	}
	return e.variables, e.errors
}

func containerNamed(pod *corev1.Pod, name string) (*corev1.Container, Path) {
	named := func(c corev1.Container) bool { return c.Name == name }
	if i := slices.IndexFunc(pod.Spec.Containers, named); i >= 0 {
		return &pod.Spec.Containers[i], Path{}.Key(keyContainers).Index(i)
	}
	if i := slices.IndexFunc(pod.Spec.InitContainers, named); i >= 0 {
		return &pod.Spec.InitContainers[i], Path{}.Key(keyInitContainers).Index(i)
	}
	return nil, nil
}

type environment struct {
	set       *Set
	workload  *Workload
	pod       *corev1.Pod
	container *corev1.Container
	overrides map[string]string

	variables []Variable
	index     map[string]int
	errors    []*Error
}

func (e *environment) put(name, value string) {
	if override, ok := e.overrides[name]; ok {
		value = override
	}
	if i, ok := e.index[name]; ok {
		e.variables[i].Value = value
		return
	}
	e.index[name] = len(e.variables)
	e.variables = append(e.variables, Variable{name, value})
}

func (e *environment) lookup(name string) (string, bool) {
	if i, ok := e.index[name]; ok {
		return e.variables[i].Value, true
	}
	value, ok := e.overrides[name]
	return value, ok
}

func (e *environment) fail(at Path, message, hint string) {
	e.errors = append(e.errors, &Error{Position: e.workload.Position(at), Message: message, Hint: hint, Cause: Unresolved, Field: at})
}

// A store is a ConfigMap or a Secret, as a reference names it.
type store struct {
	kind, name string
	syntax     string // how its values must be written
	optional   bool
	missing    *Error // nil if it was found
	data       map[string]string
}

func (e *environment) configMap(name string, optional *bool) store {
	s := store{kind: "ConfigMap", name: name, syntax: "quote numbers and booleans", optional: optional != nil && *optional}
	c, missing := e.set.ConfigMapFor(e.workload, name)
	if s.missing = missing; c != nil {
		s.data = c.Data
	}
	return s
}

func (e *environment) secret(name string, optional *bool) store {
	s := store{kind: "Secret", name: name, syntax: "base64 under data, text under stringData", optional: optional != nil && *optional}
	secret, missing := e.set.SecretFor(e.workload, name)
	if s.missing = missing; secret != nil {
		s.data = map[string]string{}
		for key, value := range secret.Data {
			s.data[key] = string(value)
		}
	}
	return s
}

func (e *environment) addAll(at Path, from corev1.EnvFromSource) {
	var s store
	switch {
	case from.ConfigMapRef != nil:
		s = e.configMap(from.ConfigMapRef.Name, from.ConfigMapRef.Optional)
	case from.SecretRef != nil:
		s = e.secret(from.SecretRef.Name, from.SecretRef.Optional)
	default:
		return
	}
	if s.missing != nil && !s.optional && !e.suppliesMore() {
		e.fail(at, fmt.Sprintf("container %q takes its environment from %s", e.container.Name, s.missing.Message),
			s.missing.Hint+", or give its variables with --env-file FILE or --env NAME=VALUE")
	}
	for _, key := range slices.Sorted(maps.Keys(s.data)) {
		e.put(from.Prefix+key, s.data[key])
	}
}

// suppliesMore reports whether an override names a variable that env does not.
func (e *environment) suppliesMore() bool {
	for name := range e.overrides {
		if !slices.ContainsFunc(e.container.Env, func(v corev1.EnvVar) bool { return v.Name == name }) {
			return true
		}
	}
	return false
}

func (e *environment) add(at Path, v corev1.EnvVar) {
	from := v.ValueFrom
	_, overridden := e.overrides[v.Name]
	if overridden || v.Value != "" || from == nil {
		e.addLiteral(at, v)
		return
	}
	at = at.Key("valueFrom")
	var value string
	var err error
	switch {
	case from.ConfigMapKeyRef != nil:
		e.addKey(at, v.Name, e.configMap(from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional), from.ConfigMapKeyRef.Key)
		return
	case from.SecretKeyRef != nil:
		e.addKey(at, v.Name, e.secret(from.SecretKeyRef.Name, from.SecretKeyRef.Optional), from.SecretKeyRef.Key)
		return
	case from.FieldRef != nil:
		value, err = FieldValue(e.pod, from.FieldRef.FieldPath)
	case from.ResourceFieldRef != nil:
		value, err = ResourceValue(e.pod, e.container.Name, from.ResourceFieldRef)
	case from.FileKeyRef != nil && from.FileKeyRef.Optional != nil && *from.FileKeyRef.Optional:
		return
	case from.FileKeyRef != nil:
		err = fmt.Errorf("the file %q exists only in the pod's volume", from.FileKeyRef.Path)
	}
	if err != nil {
		e.fail(at, fmt.Sprintf("variable %s: %v", v.Name, err), fmt.Sprintf("give it with --env %s=VALUE", v.Name))
		return
	}
	e.put(v.Name, value)
}

// maxExpansion bounds what references add to one value, because each can double
// it. Linux refuses to start a process with a far shorter variable.
const maxExpansion = 1 << 20

func (e *environment) addLiteral(at Path, v corev1.EnvVar) {
	room := maxExpansion
	value := Expand(v.Value, func(name string) (string, bool) {
		value, ok := e.lookup(name)
		room -= len(value)
		return value, ok && room >= 0
	})
	if room < 0 {
		e.fail(at, fmt.Sprintf("variable %s grows by more than the limit of 1 MiB", v.Name), "look for $(NAME) references that repeat each other")
		return
	}
	e.put(v.Name, value)
}

func (e *environment) addKey(at Path, name string, s store, key string) {
	value, ok := s.data[key]
	switch {
	case ok:
		e.put(name, value)
	case s.optional:
	case s.missing == nil:
		e.fail(at, fmt.Sprintf("variable %s needs key %q, for which %s %q has no valid value", name, key, s.kind, s.name),
			fmt.Sprintf("add the key (%s), or give it with --env %s=VALUE", s.syntax, name))
	default:
		e.fail(at, fmt.Sprintf("variable %s needs %s", name, s.missing.Message),
			fmt.Sprintf("%s, or give it with --env %s=VALUE or --env-file FILE", s.missing.Hint, name))
	}
}
