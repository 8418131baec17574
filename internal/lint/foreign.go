package lint

import (
	"os"
	"regexp"
	"slices"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// kubernetesKey matches a key that a manifest or a chart's values have, and other YAML seldom has.
var kubernetesKey = regexp.MustCompile(`(?m)^(apiVersion|kind|metadata|spec)\s*:|[{,"]\s*apiVersion"?\s*:|(liveness|readiness|startup)Probe`)

// SkipOtherYAML moves the files that do not parse and are not Kubernetes
// manifests, such as Ansible playbooks, from the set's Errors to its Skipped.
func SkipOtherYAML(set *manifest.Set) {
	other := map[string]bool{}
	set.Errors = slices.DeleteFunc(set.Errors, func(e *manifest.Error) bool {
		if _, seen := other[e.File]; !seen {
			if other[e.File] = isOtherYAML(e); other[e.File] {
				set.Skipped = append(set.Skipped, manifest.Skipped{Position: e.Position, Reason: "not a Kubernetes manifest, and not valid YAML"})
			}
		}
		return other[e.File]
	})
}

func isOtherYAML(e *manifest.Error) bool {
	if info, err := os.Stat(e.File); err != nil || !info.Mode().IsRegular() || e.Line == 0 || e.File == "-" {
		return false
	}
	data, err := os.ReadFile(e.File)
	if err != nil {
		return false
	}
	file, err := yamldoc.Open(data)
	if err != nil || kubernetesKey.Match(file.Text) {
		return false
	}
	// An error from Helm or kustomize can point at such a file too, and must stay.
	return slices.ContainsFunc(manifest.Parse(e.File, data).Errors, func(own *manifest.Error) bool { return own.Message == e.Message })
}
