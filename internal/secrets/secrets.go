// Package secrets finds the values in a pod's input that Sonde must not print.
package secrets

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// minOverride is the length of the shortest --env value that is hidden. Such values
// may stand in for Secrets, but short ones are mostly settings such as "true".
const minOverride = 8

// Redactor returns a redactor for the values of the input's Secrets, of --env and
// --env-file, and of the headers of the pods' probes and hooks. It also cuts the
// command of a probe or hook where an argument may be a password.
//
// Port numbers and the names of workloads, Services and containers are never hidden.
// Charts often keep such values in Secrets, and Sonde must print them.
func Redactor(specs ...*podspec.Spec) *redact.Redactor {
	var rules redact.Rules
	seen := map[*manifest.Set]bool{nil: true}
	for _, spec := range specs {
		if !seen[spec.Set] { // thousands of pods may share one input
			seen[spec.Set] = true
			addInput(&rules, spec.Set)
		}
		for _, variable := range spec.Overrides {
			if len(variable.Value) >= minOverride {
				rules.Values = append(rules.Values, variable.Value)
			}
		}
		rules.Values = append(rules.Values, HeaderValues(&spec.Pod.Spec)...)
		rules.Commands = append(rules.Commands, commandLines(&spec.Pod.Spec)...)
		rules.Public = append(rules.Public, publicNames(spec.Pod)...)
	}
	for _, list := range []*[]string{&rules.Values, &rules.Commands, &rules.Public} {
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	return rules.Redactor()
}

func addInput(rules *redact.Rules, set *manifest.Set) {
	for _, secret := range set.Secrets {
		for _, value := range secret.Data {
			rules.Values = append(rules.Values, string(value))
		}
	}
	for _, w := range set.Workloads {
		rules.Public = append(rules.Public, w.Name)
	}
	for _, service := range set.Services {
		rules.Public = append(rules.Public, service.Name)
	}
}

// commandLines returns the commands of the pod's probes and hooks, as the kubelet's
// messages quote them. It expands $(NAME) in a probe's command, and not in a hook's.
func commandLines(spec *corev1.PodSpec) (lines []string) {
	for _, c := range podspec.Containers(spec) {
		for _, h := range podspec.Handlers(c) {
			if h.Exec == nil {
				continue
			}
			lines = append(lines, strings.Join(h.Exec.Command, " "))
			if expanded, ok := manifest.Prober(c, h.ProbeHandler, manifest.Target{}).(*probe.Exec); ok {
				lines = append(lines, strings.Join(expanded.Command, " "))
			}
		}
	}
	return lines
}

// HeaderValues returns the header values of the pod's probes and hooks that may be secret.
func HeaderValues(spec *corev1.PodSpec) (values []string) {
	for _, c := range podspec.Containers(spec) {
		for _, h := range podspec.Handlers(c) {
			if h.HTTPGet == nil {
				continue
			}
			for _, header := range h.HTTPGet.HTTPHeaders {
				if !redact.IsPublicHeader(header.Name, header.Value) {
					values = append(values, header.Value)
				}
			}
		}
	}
	return values
}

func publicNames(pod *corev1.Pod) []string {
	names := []string{pod.Name}
	for _, c := range podspec.Containers(&pod.Spec) {
		names = append(names, c.Name)
		for _, port := range podspec.DeclaredPorts(c) {
			names = append(names, strconv.Itoa(port))
		}
		for _, h := range podspec.Handlers(c) {
			names = append(names, strconv.Itoa(h.Port(c)))
		}
	}
	return names
}
