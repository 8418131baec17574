// Package podspec says what a pod spec means: its containers, their handlers and
// ports, and the Services that select the pod.
package podspec

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/manifest"
)

// A Spec is a pod to run, and the input that has its ConfigMaps, Secrets and Services.
type Spec struct {
	// Pod is the workload's pod as the flags changed it, with a UID. It may lack
	// containers that the workload has, so match the two by name.
	Pod *corev1.Pod
	// Workload gives positions for errors.
	Workload *manifest.Workload
	Set      *manifest.Set
	// FixedController, if not nil, is the Workload's Controller after a fix.
	FixedController *manifest.Controller
	// Versions are those of Kubernetes that the pod is for.
	Versions kubeversion.Range
	// Gates are the feature gates that the user turned on or off.
	Gates map[string]bool
	// Overrides are the variables from --env and --env-file.
	Overrides []manifest.Variable
	// ServiceVariables tell the pod where its Services are, such as DB_SERVICE_HOST.
	ServiceVariables []manifest.Variable
	// Dependency is true for a pod that runs only because another pod needs it.
	// The flags that change the pod under test do not apply to it.
	Dependency bool
	// Beside is the address of a running pod of the same workload, or empty. This pod
	// then has the same claims as that one, and publishes no port.
	Beside string
}

// ClaimVolumes names the volumes that all pods of the workload share, and can write to.
func (s *Spec) ClaimVolumes() (names []string) {
	for _, v := range s.Workload.Pod.Spec.Volumes {
		if claim := v.PersistentVolumeClaim; claim != nil && !claim.ReadOnly {
			names = append(names, v.Name)
		}
	}
	return names
}

// Exclusive says what may keep two of the workload's pods from running together, or returns "".
func (s *Spec) Exclusive() string {
	spec := &s.Workload.Pod.Spec
	hasHostPort := func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.HostPort != 0 })
	}
	switch a := spec.Affinity; {
	case spec.HostNetwork || slices.ContainsFunc(spec.Containers, hasHostPort):
		return "it uses a port of the node"
	case slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil }):
		return "they share a claim"
	case a != nil && a.PodAntiAffinity != nil &&
		len(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0:
		return "it has a required anti-affinity"
	}
	return ""
}

// Controller returns the settings of the workload's controller, with any fix.
func (s *Spec) Controller() manifest.Controller {
	if s.FixedController != nil {
		return *s.FixedController
	}
	return s.Workload.Controller
}

// PodAt returns a copy of the pod as the downward API sees it at that address.
func (s *Spec) PodAt(ip string) *corev1.Pod {
	pod := *s.Pod
	if name, ok := pod.Labels[StatefulPodLabel]; ok {
		pod.Name = name
	}
	pod.Status = corev1.PodStatus{PodIP: ip, PodIPs: []corev1.PodIP{{IP: ip}}, HostIP: nodeIP, HostIPs: []corev1.HostIP{{IP: nodeIP}}}
	return &pod
}

// StatefulPodLabel holds the name of a StatefulSet's pod, such as db-0.
const StatefulPodLabel = "statefulset.kubernetes.io/pod-name"

// nodeIP is the value of status.hostIP. No node agent runs here, so a connection
// to it is refused.
const nodeIP = "127.0.0.1"

// An Invocation is a container's command line and environment, with every
// reference filled in.
type Invocation struct {
	// Command and Args are empty where the manifest leaves them to the image.
	Command, Args []string
	// Env holds NAME=VALUE.
	Env []string
}

// Invocation resolves one container of the pod at ip. The errors are the
// references that do not resolve.
func (s *Spec) Invocation(c *corev1.Container, ip string) (Invocation, []*manifest.Error) {
	// The manifest's own lists give errors their positions, and hold the
	// resources of containers that are skipped.
	pod := s.PodAt(ip)
	pod.Spec.InitContainers, pod.Spec.Containers = s.Workload.Pod.Spec.InitContainers, s.Workload.Pod.Spec.Containers
	variables, errs := s.Set.Environment(s.Workload, pod, c.Name, s.Overrides)
	if len(s.ServiceVariables) > 0 {
		variables = s.withServiceVariables(pod, c.Name, variables)
	}
	var inv Invocation
	values := make(map[string]string, len(variables))
	for _, v := range variables {
		values[v.Name] = v.Value
		inv.Env = append(inv.Env, v.String())
	}
	expand := func(words []string) []string {
		words = slices.Clone(words)
		for i, word := range words {
			words[i] = manifest.Expand(word, func(name string) (string, bool) {
				value, ok := values[name]
				return value, ok
			})
		}
		return words
	}
	inv.Command, inv.Args = expand(c.Command), expand(c.Args)
	return inv, errs
}

// Variable returns a variable of the first container that has it.
func (s *Spec) Variable(name string) (value string, ok bool) {
	for _, c := range slices.Concat(s.Pod.Spec.Containers, s.Pod.Spec.InitContainers) {
		inv, _ := s.Invocation(&c, "") // the plan has reported the references that do not resolve
		for _, variable := range slices.Backward(inv.Env) {
			if value, ok := strings.CutPrefix(variable, name+"="); ok {
				return value, true
			}
		}
	}
	return "", false
}

// withServiceVariables resolves the environment again, with the Service variables
// first. As in the kubelet's makeEnvironmentVariables, $(NAME) can refer to them,
// and the container's own variables win over them.
func (s *Spec) withServiceVariables(pod *corev1.Pod, container string, own []manifest.Variable) []manifest.Variable {
	var first []corev1.EnvVar
	for _, v := range s.ServiceVariables {
		if !slices.ContainsFunc(own, func(o manifest.Variable) bool { return o.Name == v.Name }) {
			first = append(first, corev1.EnvVar{Name: v.Name, Value: v.Value})
		}
	}
	pod = pod.DeepCopy()
	c := Container(&pod.Spec, container)
	c.Env = append(first, c.Env...)
	variables, _ := s.Set.Environment(s.Workload, pod, container, s.Overrides) // the caller has the errors, at their right places
	return variables
}

// Containers returns the pod's init containers and then the others.
func Containers(spec *corev1.PodSpec) []*corev1.Container {
	var all []*corev1.Container
	for _, list := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

// Path returns the place of a container in the workload's pod spec.
func (s *Spec) Path(container string) manifest.Path {
	named := func(c corev1.Container) bool { return c.Name == container }
	if i := slices.IndexFunc(s.Workload.Pod.Spec.InitContainers, named); i >= 0 {
		return manifest.Path{}.Key("initContainers").Index(i)
	}
	return manifest.Path{}.Key("containers").Index(slices.IndexFunc(s.Workload.Pod.Spec.Containers, named))
}

// Errorf returns an error at a place in the workload's pod spec.
func (s *Spec) Errorf(at manifest.Path, hint, format string, args ...any) *manifest.Error {
	return &manifest.Error{Position: s.Workload.Position(at), Message: fmt.Sprintf(format, args...), Hint: hint, Field: at}
}
