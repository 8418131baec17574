package manifest

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/apifield"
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

	// synonyms are the names that Compose and other tools give a field, after apifield.Fold.
	synonyms = map[string]string{
		"interval": "periodSeconds", "intervalseconds": "periodSeconds", "period": "periodSeconds",
		"timeout": "timeoutSeconds", "retries": "failureThreshold",
		"initialdelay": "initialDelaySeconds", "delay": "initialDelaySeconds", "startperiod": "initialDelaySeconds",
		"http": "httpGet", "tcp": "tcpSocket", "headers": "httpHeaders", "cmd": "command", "url": "path",
		"liveness": keyLiveness, "healthcheck": keyLiveness, "readiness": keyReadiness, "startup": keyStartup,
	}
)

// closest returns the name that key most likely stands for, or "".
func closest(key string, names []string) string {
	key = apifield.Fold(key)
	if slices.Contains(names, synonyms[key]) {
		return synonyms[key]
	}
	if near := apifield.Near(key, names, min(len(key)/4, 3)); near != nil {
		return near[0]
	}
	return ""
}

// aboutProbes reports whether an unknown key outside any probe looks like a probe,
// or like one of a probe's keys.
func aboutProbes(key string) bool {
	_, probeField := apifield.Indexes(probeType)[key]
	return closest(key, probeKeys) != "" || (probeField && key != "terminationGracePeriodSeconds")
}

func belongsInContainer(key string) string {
	return key + " belongs in a container, indented like its name and image"
}

// suggest returns the hint for a key that the struct type in does not have.
func suggest(key string, in reflect.Type) string {
	if apifield.Fold(key) == "initializationfailurethreshold" {
		return "this proposal became startupProbe: add one with the same handler, and give it this number as its failureThreshold"
	}
	if name := closest(key, apifield.Keys(in)); name != "" {
		if strings.Contains(key, "_") {
			return fmt.Sprintf("write %s; with the Python client, serialise through ApiClient.sanitize_for_serialization, not to_dict", name)
		}
		return fmt.Sprintf("did you mean %s?", name)
	}
	if name := closest(key, probeKeys); name != "" {
		return belongsInContainer(name)
	}
	if name := closest(key, apifield.Keys(probeType)); name != "" {
		return name + " belongs directly under livenessProbe, readinessProbe or startupProbe; check its indentation"
	}
	if in == probeType {
		var homes []string
		for _, h := range handlers {
			if _, ok := apifield.Indexes(h.typ)[key]; ok {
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
	if _, ok := apifield.Indexes(reflect.TypeFor[corev1.Container]())[key]; ok && key != "name" {
		return belongsInContainer(key)
	}
	if keys := apifield.Keys(in); len(keys) <= len(apifield.Indexes(probeType)) {
		return "the fields here are " + strings.Join(keys, ", ")
	}
	return "remove it, or check its indentation"
}
