package manifest

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	corev1 "k8s.io/api/core/v1"
)

var (
	probeType = reflect.TypeFor[corev1.Probe]()
	handlers  = []struct {
		key string
		typ reflect.Type
	}{
		{"httpGet", reflect.TypeFor[corev1.HTTPGetAction]()},
		{"exec", reflect.TypeFor[corev1.ExecAction]()},
		{"tcpSocket", reflect.TypeFor[corev1.TCPSocketAction]()},
		{"grpc", reflect.TypeFor[corev1.GRPCAction]()},
	}

	// What Compose, other tools and habit call a field, in folded spelling.
	synonyms = map[string]string{
		"interval": "periodSeconds", "intervalseconds": "periodSeconds", "period": "periodSeconds",
		"timeout": "timeoutSeconds", "retries": "failureThreshold",
		"initialdelay": "initialDelaySeconds", "delay": "initialDelaySeconds", "startperiod": "initialDelaySeconds",
		"http": "httpGet", "tcp": "tcpSocket", "headers": "httpHeaders", "cmd": "command", "url": "path",
		"liveness": keyLiveness, "healthcheck": keyLiveness, "readiness": keyReadiness, "startup": keyStartup,
	}
)

// fold makes livenessProbe, liveness_probe and LivenessProbe the same, and so
// exec and the Python client's _exec.
func fold(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' || r == '\u00A0' {
			return -1
		}
		return r
	}, strings.ToLower(key))
}

// closest returns the one of names that key was most likely meant as, or "".
func closest(key string, names []string) string {
	key = fold(key)
	if slices.Contains(names, synonyms[key]) {
		return synonyms[key]
	}
	best, limit := "", min(len(key)/4, 3)+1
	for _, name := range names {
		if len(key) > len(name)+limit {
			continue
		}
		if d := levenshtein.ComputeDistance(key, fold(name)); d < limit {
			best, limit = name, d
		}
	}
	return best
}

func keysOf(t reflect.Type) []string { return slices.Sorted(maps.Keys(fieldsOf(t))) }

// aboutProbes reports whether a key outside any probe was meant as one or as
// part of one.
func aboutProbes(key string) bool {
	_, probeField := fieldsOf(probeType)[key]
	return closest(key, probeKeys) != "" || (probeField && key != "terminationGracePeriodSeconds")
}

func belongsInContainer(key string) string {
	return key + " belongs in a container, indented like its name and image"
}

// suggest returns the hint for a key that the struct type in does not have.
func suggest(key string, in reflect.Type) string {
	if fold(key) == "initializationfailurethreshold" {
		return "this proposal became startupProbe: add one with the same handler, and give it this number as its failureThreshold"
	}
	if name := closest(key, keysOf(in)); name != "" {
		if strings.Contains(key, "_") {
			return fmt.Sprintf("write %s; with the Python client, serialise through ApiClient.sanitize_for_serialization, not to_dict", name)
		}
		return fmt.Sprintf("did you mean %s?", name)
	}
	if name := closest(key, probeKeys); name != "" {
		return belongsInContainer(name)
	}
	if name := closest(key, keysOf(probeType)); name != "" {
		return name + " belongs directly under livenessProbe, readinessProbe or startupProbe; check its indentation"
	}
	if in == probeType {
		var homes []string
		for _, h := range handlers {
			if _, ok := fieldsOf(h.typ)[key]; ok {
				homes = append(homes, h.key)
			}
		}
		if homes != nil {
			return fmt.Sprintf("%s belongs under %s; indent it further", key, strings.Join(homes, " or "))
		}
	}
	if key == "enabled" {
		return "enabled is a chart's switch, not a field: leave it out when rendering, as with omit"
	}
	if _, ok := fieldsOf(reflect.TypeFor[corev1.Container]())[key]; ok && key != "name" {
		return belongsInContainer(key)
	}
	if keys := keysOf(in); len(keys) <= len(fieldsOf(probeType)) {
		return "the fields here are " + strings.Join(keys, ", ")
	}
	return "remove it, or check its indentation"
}
