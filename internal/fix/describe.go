package fix

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// describe says in one line what the setting changes in the workload.
func (s setting) describe(w *manifest.Workload) string {
	c := containerAt(&w.Pod.Spec, s.path)
	if c == nil {
		return fmt.Sprintf("set %s to %d", s.path, s.value)
	}
	var what string
	switch value := s.value.(type) {
	case addedProbe:
		what = value.describe(s.path.LastKey())
	case *corev1.LifecycleHandler:
		what = fmt.Sprintf("set lifecycle.preStop to a sleep of %s s", sleepSeconds(value))
	default:
		what = fmt.Sprintf("set %s to %d", s.path[2:], value)
	}
	return fmt.Sprintf("container %q: %s", c.Name, what)
}

func sleepSeconds(hook *corev1.LifecycleHandler) string {
	if hook.Exec != nil {
		return hook.Exec.Command[1]
	}
	return fmt.Sprint(hook.Sleep.Seconds)
}

func (p addedProbe) describe(probe string) string {
	what, fields := "add a "+probe, []string{}
	switch {
	case p.replaces != "" && p.copyOf != nil:
		return fmt.Sprintf("give the %s the %s of the %s", probe, actionKey(p.handler), p.copyOf[2].Key)
	case p.replaces != "":
		return fmt.Sprintf("give the %s another handler, %s", probe, actionKey(p.handler))
	case p.copyOf != nil:
		what += " like the " + p.copyOf[2].Key
	default:
		fields = append(fields, "the handler "+actionKey(p.handler))
	}
	for _, field := range p.fields {
		fields = append(fields, fmt.Sprint(field.key, " ", field.value))
	}
	if len(fields) > 0 {
		what += ", with " + text.List(fields)
	}
	return what
}
