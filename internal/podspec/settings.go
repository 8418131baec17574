package podspec

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// A Setting is a piece of text that configures a container.
type Setting struct {
	// Where names its place for a message, such as "DATABASE_URL". It holds no value.
	Where string
	// Key is the variable or the flag whose value Text is, if there is one.
	Key string
	// Text may be secret.
	Text string
}

// Settings returns the pod's variables, arguments, the commands of its probes and
// hooks, and the files that it mounts from ConfigMaps and Secrets.
func (s *Spec) Settings() (all []Setting) {
	for _, c := range Containers(&s.Pod.Spec) {
		inv, _ := s.Invocation(c, "0.0.0.0") // what does not resolve has no text
		all = append(all, VariableSettings(inv.Env)...)
		// The program is left out, because it often has the name of a Service.
		args := slices.Concat(inv.Command[min(1, len(inv.Command)):], inv.Args)
		all = append(all, ArgumentSettings(fmt.Sprintf("an argument of container %q", c.Name), args)...)
		for _, h := range Handlers(c) {
			if h.Exec != nil && len(h.Exec.Command) > 0 {
				all = append(all, ArgumentSettings(fmt.Sprintf("the %s of container %q", h.Name(), c.Name), h.Exec.Command[1:])...)
			}
		}
	}
	for _, v := range s.Pod.Spec.Volumes {
		if s.Mounts(v.Name) {
			all = append(all, s.fileSettings(v.VolumeSource)...)
		}
	}
	return all
}

// VariableSettings returns one Setting for each NAME=VALUE.
func VariableSettings(env []string) (all []Setting) {
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		all = append(all, Setting{Where: name, Key: name, Text: value})
	}
	return all
}

// ArgumentSettings returns one Setting for each argument.
func ArgumentSettings(where string, args []string) (all []Setting) {
	for i, arg := range args {
		setting := Setting{Where: where, Text: arg}
		if i > 0 && strings.HasPrefix(args[i-1], "-") {
			setting.Key = args[i-1]
		}
		all = append(all, setting)
	}
	return all
}

// Mounts reports whether a container of the pod mounts the volume.
func (s *Spec) Mounts(volume string) bool {
	return slices.ContainsFunc(Containers(&s.Pod.Spec), func(c *corev1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume })
	})
}

func (s *Spec) fileSettings(source corev1.VolumeSource) (all []Setting) {
	add := func(kind, name string, items []corev1.KeyToPath, data map[string]string) {
		for _, key := range slices.Sorted(maps.Keys(data)) {
			if len(items) == 0 || slices.ContainsFunc(items, func(item corev1.KeyToPath) bool { return item.Key == key }) {
				all = append(all, Setting{Where: fmt.Sprintf("%s in %s %q", key, kind, name), Key: key, Text: withoutComments(data[key])})
			}
		}
	}
	for _, p := range cmp.Or(AsProjected(source), &corev1.ProjectedVolumeSource{}).Sources {
		switch {
		case p.ConfigMap != nil:
			found, _ := s.Set.ConfigMapFor(s.Workload, p.ConfigMap.Name) // a missing one has no text
			add("ConfigMap", p.ConfigMap.Name, p.ConfigMap.Items, cmp.Or(found, &corev1.ConfigMap{}).Data)
		case p.Secret != nil:
			data := map[string]string{}
			found, _ := s.Set.SecretFor(s.Workload, p.Secret.Name)
			for key, value := range cmp.Or(found, &corev1.Secret{}).Data {
				data[key] = string(value)
			}
			add("Secret", p.Secret.Name, p.Secret.Items, data)
		}
	}
	return all
}

func withoutComments(file string) string {
	return strings.TrimSpace(strings.Join(slices.DeleteFunc(slices.Collect(strings.Lines(file)), func(line string) bool {
		return strings.HasPrefix(strings.TrimSpace(line), "#")
	}), ""))
}

// AsProjected returns a ConfigMap, Secret or downward API volume as the projected
// volume that has the same files. It returns nil for other kinds of volume.
func AsProjected(s corev1.VolumeSource) *corev1.ProjectedVolumeSource {
	one := func(mode *int32, p corev1.VolumeProjection) *corev1.ProjectedVolumeSource {
		return &corev1.ProjectedVolumeSource{DefaultMode: mode, Sources: []corev1.VolumeProjection{p}}
	}
	switch {
	case s.ConfigMap != nil:
		return one(s.ConfigMap.DefaultMode, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: s.ConfigMap.LocalObjectReference, Items: s.ConfigMap.Items, Optional: s.ConfigMap.Optional,
		}})
	case s.Secret != nil:
		return one(s.Secret.DefaultMode, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: s.Secret.SecretName}, Items: s.Secret.Items, Optional: s.Secret.Optional,
		}})
	case s.DownwardAPI != nil:
		return one(s.DownwardAPI.DefaultMode, corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{Items: s.DownwardAPI.Items}})
	}
	return s.Projected
}
