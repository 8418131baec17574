// Package secrets finds the values in a pod's input that Sonde must not print.
package secrets

import (
	"os"
	"path/filepath"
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
// --env-file, and for the secrets in ConfigMaps, in the pods' own specs and in Sonde's
// environment. It also cuts the command of a probe or hook where an argument may be
// a password.
//
// Port numbers, and the names of workloads, Services, containers and files, are never hidden.
// Charts often keep such values in Secrets, and Sonde must print them.
func Redactor(specs ...*podspec.Spec) *redact.Redactor {
	rules := redact.Rules{Values: inEnvironment()}
	seen := map[*manifest.Set]bool{nil: true}
	for _, spec := range specs {
		if !seen[spec.Set] { // thousands of pods may share one input
			seen[spec.Set] = true
			addInput(&rules, spec.Set)
		}
		for _, variable := range spec.Overrides {
			if len(variable.Value) >= minOverride || redact.IsSecret(variable.Name, variable.Value) {
				rules.Values = append(rules.Values, variable.Value)
			}
		}
		rules.Values = append(rules.Values, inSpec(&spec.Pod.Spec)...)
		rules.Commands = append(rules.Commands, commandLines(&spec.Pod.Spec)...)
		rules.Public = append(rules.Public, publicNames(spec.Pod)...)
	}
	for _, list := range []*[]string{&rules.Values, &rules.Commands, &rules.Public} {
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	return rules.Redactor()
}

// inEnvironment returns the secrets in Sonde's own environment, such as a CI job's token.
// A command on the host inherits them. PWD and SSH_AUTH_SOCK hold paths, which are no secrets.
func inEnvironment() (values []string) {
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); len(value) >= minOverride && !filepath.IsAbs(value) {
			values = append(values, inVariable(name, value)...)
		}
	}
	return values
}

func addInput(rules *redact.Rules, set *manifest.Set) {
	for _, secret := range set.Secrets {
		for _, value := range secret.Data {
			rules.Values = append(rules.Values, string(value))
		}
	}
	for _, configMap := range set.ConfigMaps {
		for key, value := range configMap.Data {
			rules.Values = append(rules.Values, inVariable(key, value)...)
		}
	}
	for _, w := range set.Workloads {
		rules.Public = append(rules.Public, w.Name, w.File)
		// A chart's other files, such as values.yaml, are in a folder above the template.
		for dir := filepath.Dir(w.File); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			rules.Public = append(rules.Public, dir+string(filepath.Separator))
		}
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

// inVariable returns the value if its name says that it is secret, or else the credentials inside it.
func inVariable(name, value string) []string {
	isFile := strings.Contains(strings.TrimSpace(value), "\n") // such as auth.conf
	if redact.IsSecret(name, value) && !isFile {
		return []string{value}
	}
	return redact.Credentials(value)
}

// inSpec returns the secrets in the pod's variables and arguments, and in the requests of its probes and hooks.
func inSpec(spec *corev1.PodSpec) (values []string) {
	for _, c := range podspec.Containers(spec) {
		for _, variable := range c.Env {
			values = append(values, inVariable(variable.Name, variable.Value)...)
		}
		values = append(values, redact.Credentials(strings.Join(slices.Concat(c.Command, c.Args), " "))...)
		for _, h := range podspec.Handlers(c) {
			if h.HTTPGet == nil {
				continue
			}
			values = append(values, redact.Credentials(h.HTTPGet.Path)...)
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
