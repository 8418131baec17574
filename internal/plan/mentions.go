package plan

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
)

// A mention is a place where a pod names a dependency.
type mention struct {
	entry
	where string
	port  int // 0 if none follows the name
}

// mentions returns the places where the pod names something of the catalog.
func (c *catalog) mentions(spec *podspec.Spec) (found []mention) {
	settings := spec.Settings()
	if !spec.Dependency {
		settings = append(settings, podspec.ArgumentSettings("your command", c.plan.options.Command[min(1, len(c.plan.options.Command)):])...)
	}
	for _, setting := range settings {
		for _, ref := range setting.HostRefs() {
			if e, ok := c.resolve(spec, ref.Host); ok && !c.plan.supplied(spec, ref.Host) {
				found = append(found, mention{e, setting.Where, ref.Port})
			}
		}
		for _, prefix := range podspec.ServiceVariableRefs(setting.Text) {
			for _, e := range c.byVariable[prefix] {
				if e.route.Namespace == spec.Pod.Namespace && e.route.visibleTo(spec) {
					found = append(found, mention{e, setting.Where, 0})
				}
			}
		}
	}
	return found
}

// resolve returns the route that has the host name.
func (c *catalog) resolve(spec *podspec.Spec, host string) (entry, bool) {
	label, _, _ := strings.Cut(host, ".")
	entries := slices.DeleteFunc(slices.Clone(c.byLabel[label]), func(e entry) bool { return !e.route.visibleTo(spec) })
	if i := slices.IndexFunc(entries, func(e entry) bool { return slices.Contains(e.route.hosts(spec.Pod.Namespace), host) }); i >= 0 {
		return entries[i], true
	}
	for _, e := range entries {
		rest, ok := strings.CutPrefix(host, e.route.Name+".")
		labels := strings.Split(rest, ".")
		full := len(labels) > 1 && labels[1] == "svc"
		if ok && (full && c.mayBeIn(e.route, labels[0]) || labels[0] == c.plan.options.Namespace && (full || len(labels) == 1)) {
			e.route.aliases = append(e.route.aliases, host) // another cluster domain, or a namespace that is given at deploy time
			return e, true
		}
	}
	return entry{}, false
}

// mayBeIn reports whether the route can be in the namespace. An object that has
// no namespace is read as in default, and can be applied to any.
func (c *catalog) mayBeIn(r *Route, namespace string) bool {
	return r.Namespace == namespace || r.Namespace == corev1.NamespaceDefault &&
		!slices.ContainsFunc(c.set.Services, func(s *corev1.Service) bool { return s.Namespace == namespace })
}

// portVariables returns the values of the pod's variables such as DB_PORT.
func portVariables(spec *podspec.Spec) (ports []int) {
	for _, s := range spec.Settings() {
		if port, err := strconv.ParseUint(s.Text, 10, 16); err == nil && port > 0 && s.IsPort() {
			ports = append(ports, int(port))
		}
	}
	return ports
}
