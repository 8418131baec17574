package plan

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

func (p *Plan) inCluster() bool { return p.options.Namespace != "" }

// Installed returns a pod for each workload of the set that goes into a cluster. It takes the
// pod from tested where that has one of the same kind and name, since flags or a fix have changed it.
func (p *Plan) Installed(set *manifest.Set, tested ...*podspec.Spec) (all []*podspec.Spec) {
	for _, w := range keep(withoutOwned(set.Workloads), func(w *manifest.Workload) bool { return !p.leavesOut(w, set) }) {
		if spec := sameWorkload(tested, w); spec != nil {
			all = append(all, spec)
			continue
		}
		spec := p.newSpec(w)
		spec.Set, spec.Dependency = set, true
		p.shareVariables(spec)
		if !p.options.AllowPrivileged {
			spec.Pod.Spec.InitContainers = slices.DeleteFunc(spec.Pod.Spec.InitContainers, tunesNode)
		}
		all = append(all, spec)
	}
	return all
}

// leavesOut reports whether --without names the workload, or one of its Services.
func (p *Plan) leavesOut(w *manifest.Workload, set *manifest.Set) bool {
	return slices.ContainsFunc(p.options.Without, func(name string) bool {
		service := set.Service(w.Namespace, strings.TrimPrefix(strings.ToLower(name), "service/"))
		return hasName(w, name) || (service != nil && podspec.Selects(service, w.Pod) && !p.underTest(w)) ||
			(w.HookEvents() != nil && stem(w.Name) == strings.TrimPrefix(strings.ToLower(name), "job/"))
	})
}

// reviewInstalled returns what keeps any pod that is installed with this one out of a cluster.
func (p *Plan) reviewInstalled(spec *podspec.Spec) error {
	var errs []error
	for _, other := range p.Installed(spec.Set, p.Specs...) {
		if other != spec {
			errs = append(errs, text.Join(other.Workload.Problems))
		}
		errs = append(errs, p.ReviewPower(other))
	}
	return errors.Join(errs...)
}

// ReviewPower refuses what would let a pod change a node, or data that was there before the run.
func (p *Plan) ReviewPower(spec *podspec.Spec) error {
	var errs []error
	refuse := func(has bool, at manifest.Path, what, otherwise string) {
		if has && !p.options.AllowPrivileged {
			errs = append(errs, spec.Errorf(at, otherwise+", or if you trust it, pass --allow-privileged",
				"%s lets %s %q act outside its namespace", what, spec.Workload.Kind, spec.Workload.Name))
		}
	}
	pod, root, without := &spec.Pod.Spec, manifest.Path{}, "leave the workload out with --without "+spec.Workload.Name
	refuse(pod.HostNetwork, root.Key("hostNetwork"), "hostNetwork", without)
	refuse(pod.HostPID, root.Key("hostPID"), "hostPID", without)
	refuse(pod.HostIPC, root.Key("hostIPC"), "hostIPC", without)
	if pod.HostNetwork && !p.options.AllowNetwork {
		errs = append(errs, spec.Errorf(root.Key("hostNetwork"), "if it may reach all that a node reaches, pass --allow-network",
			"no NetworkPolicy holds a pod with hostNetwork"))
	}
	for i, v := range pod.Volumes {
		own := podspec.AsProjected(v.VolumeSource) != nil || v.EmptyDir != nil || v.PersistentVolumeClaim != nil ||
			v.Ephemeral != nil || v.CSI != nil || v.Image != nil || v.VolumeSource == corev1.VolumeSource{}
		refuse(!own && !slices.Contains(p.options.Volumes, v.Name), root.Key("volumes").Index(i), "the volume "+v.Name,
			"make it empty with --volume "+v.Name+"=")
	}
	for _, c := range podspec.Containers(pod) {
		at, security := spec.Path(c.Name), cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
		refuse(security.Privileged != nil && *security.Privileged, at.Key("securityContext", "privileged"), "privileged", without)
		for i, added := range cmp.Or(security.Capabilities, &corev1.Capabilities{}).Add {
			refuse(!slices.Contains(podspec.DefaultCapabilities, strings.ToUpper(string(added))),
				at.Key("securityContext", "capabilities", "add").Index(i), "the capability "+string(added), without)
		}
		for i, port := range c.Ports {
			refuse(port.HostPort != 0 && !pod.HostNetwork, at.Key("ports").Index(i).Key("hostPort"), "hostPort", without)
		}
	}
	return errors.Join(errs...)
}

// Names moves the names of a set's Services into the namespace of a run.
type Names struct {
	services, namespaces map[string]bool
	to                   string
}

// Names returns those of a set that is installed in a cluster.
func (p *Plan) Names(set *manifest.Set) Names {
	n := Names{services: map[string]bool{}, namespaces: map[string]bool{}, to: p.options.Namespace}
	for _, service := range set.Services {
		n.services[service.Name] = service.Spec.Type != corev1.ServiceTypeExternalName
		n.namespaces[service.Namespace] = true
	}
	return n
}

var hostWord = regexp.MustCompile(`[\w-]+(\.[\w-]+)+`)

// Rewrite changes db.shop.svc.cluster.local and db.shop to the run's namespace, if db is a Service
// of the input. Otherwise the copy would call the real db, or none.
func (n Names) Rewrite(s string) string {
	return hostWord.ReplaceAllStringFunc(s, func(host string) string {
		labels := strings.Split(host, ".")
		for i := range len(labels) - 1 {
			full, short := i+2 < len(labels) && labels[i+2] == "svc", i+2 == len(labels) && n.namespaces[labels[i+1]]
			if n.services[labels[i]] && (full || short) {
				labels[i+1] = n.to
			}
		}
		return strings.Join(labels, ".")
	})
}

// inside reports whether the host is the API server, or a name in the run's namespace.
func (n Names) inside(host string) bool {
	labels := strings.Split(n.Rewrite(host), ".")
	svc := slices.Index(labels, "svc")
	last := labels[len(labels)-1]
	return len(labels) == 1 || n.services[last] || last == n.to || (svc > 0 && labels[svc-1] == n.to) ||
		svc == 0 || strings.HasPrefix(host, "kubernetes.default") // with svc first, the rest of the name was in variables
}

// OutsideNamespace returns the hosts that the pods' settings name, and that are not in the run's namespace.
func (p *Plan) OutsideNamespace(set *manifest.Set, installed []*podspec.Spec) (hosts []OutsideHost) {
	names := p.Names(set)
	add := func(host OutsideHost) {
		known := slices.ContainsFunc(hosts, func(h OutsideHost) bool { return h.Name == host.Name })
		if !known && (host.IsAddress() || !names.inside(host.Name)) {
			hosts = append(hosts, host)
		}
	}
	for _, spec := range installed {
		for _, setting := range spec.Settings() {
			for _, ref := range setting.HostRefs() {
				if namesHost(setting, ref) {
					add(OutsideHost{ref.Host, ref.Port, setting.Where})
				}
			}
		}
		for _, alias := range spec.Pod.Spec.HostAliases {
			if !manifest.IsLoopback(alias.IP) {
				add(OutsideHost{Name: alias.IP, Where: "the hostAliases of " + spec.Workload.Name})
			}
		}
	}
	for _, service := range set.Services {
		if service.Spec.Type == corev1.ServiceTypeExternalName {
			add(OutsideHost{Name: service.Spec.ExternalName, Where: "the Service " + service.Name})
		}
	}
	return hosts
}

// EmptyVolumes names the volumes that --volume makes empty.
func (p *Plan) EmptyVolumes() []string { return p.options.Volumes }

// Earlier is Installed for the version that an upgrade starts from. Its pods keep their own
// images, and otherwise get the flags of the tested ones.
func (p *Plan) Earlier(set *manifest.Set, tested []*podspec.Spec) []*podspec.Spec {
	all := p.Installed(set)
	for _, spec := range all {
		if now := sameWorkload(tested, spec.Workload); now != nil {
			pod := &spec.Pod.Spec
			skipped := func(c corev1.Container) bool {
				return podspec.Container(&now.Workload.Pod.Spec, c.Name) != nil && podspec.Container(&now.Pod.Spec, c.Name) == nil
			}
			pod.InitContainers, pod.Containers = slices.DeleteFunc(pod.InitContainers, skipped), slices.DeleteFunc(pod.Containers, skipped)
			spec.Overrides = now.Overrides
		}
	}
	return all
}

func sameWorkload(specs []*podspec.Spec, w *manifest.Workload) *podspec.Spec {
	for _, spec := range specs {
		if spec.Workload.Kind == w.Kind && spec.Workload.Name == w.Name {
			return spec
		}
	}
	return nil
}
