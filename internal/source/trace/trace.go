// Package trace holds what charts and kustomizations share to find where a field
// was set. Each candidate value is replaced with a marker of its own, the
// manifests are generated again, and the markers show where each value went.
package trace

import (
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// firstMarker is a valid port, and unlikely to be in a probe. It is small because
// a template may loop that many times.
const firstMarker = 1201

// Marker returns the i'th marker, in the type of the scalar that it replaces. It
// returns nil for a scalar that is neither a number nor a string.
func Marker(i int, scalar *yaml.Node) *yaml.Node {
	switch typ, _ := yamldoc.Value(scalar); typ {
	case yamldoc.Number:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!int", Value: strconv.Itoa(firstMarker + i)}
	case yamldoc.String:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: "marker-" + strconv.Itoa(i)}
	default:
		return nil
	}
}

// Follows reports whether the key names a field that is traced: a probe, the
// hooks or the grace period.
func Follows(key string) bool {
	return slices.Contains([]string{"startupProbe", "livenessProbe", "readinessProbe", "lifecycle", "terminationGracePeriodSeconds"}, key)
}

// Covers reports whether the path leads to or into a field that is traced.
func Covers(path yamldoc.Path) bool {
	return slices.ContainsFunc(path, func(s yamldoc.Step) bool { return Follows(s.Key) })
}

// Passes reports whether the path leads to a number of replicas, or into the values
// that a HelmRelease or an Application passes to a chart.
func Passes(path yamldoc.Path) bool {
	for i := 1; i < len(path); i++ {
		switch path[i-1].Key + "." + path[i].Key {
		case "spec.replicas", "spec.values", "helm.values", "helm.valuesObject":
			return true
		}
	}
	return false
}
