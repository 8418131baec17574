package lint

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/manifest"
)

const patchHint = "lint the merged result: the kustomization, or the workload that the operator makes"

// isPartial reports whether kustomize or an operator merges the container into
// another. What such a container leaves out may come from the other one.
func (p *pod) isPartial(c *corev1.Container) bool {
	// These are the containers that prometheus-operator makes itself.
	prometheus := []string{"prometheus", "alertmanager", "thanos-ruler", "thanos-sidecar", "config-reloader", "init-config-reloader"}
	return p.patch || (c.Image == "" && p.Kind != "Pod") ||
		(p.apiGroup() == "monitoring.coreos.com" && slices.Contains(prometheus, c.Name))
}

// isPatchDirective reports whether a warning is about $patch or a key like it.
func isPatchDirective(e *manifest.Error) bool {
	return e.Cause == manifest.UnknownField && len(e.Field) > 0 && strings.HasPrefix(e.Field[len(e.Field)-1].Key, "$")
}

// operated reports whether an operator makes the pod, and so may add to its containers.
func (p *pod) operated() bool {
	// The controllers of these groups run the pod template as it is written.
	return !slices.Contains([]string{"", "v1", "apps", "batch", "extensions", "argoproj.io", "apps.openshift.io", "apps.kruise.io", "serving.knative.dev"}, p.apiGroup())
}

// selfContained are the rules whose findings hold whatever a patch is merged into.
var selfContained = []*Rule{
	invalidValue, wrongType, unknownField, unfilledVariable, strayField, duplicateKey, partialPatch,
	unsendableRequest, foreignHost, misreadPath, literalVariable, swappedEndpoints, relativePath,
	shellLine, emptyVariable, sondeletUsage, noShell, brokenScript, maskedFailure, unreachableCommand, heldHook, curlWithoutFail, scriptTooLarge,
	unsupportedField, podSecurity, droppedField,
}

// softenForPatches deals with the findings that the rest of a partial container
// could prove wrong. It turns errors and warnings into notes, and drops notes.
func (p *pod) softenForPatches() {
	kept := p.findings[:0]
	for _, f := range p.findings {
		if c := p.containerAt(f.Field); c != nil && c.partial && !slices.Contains(selfContained, f.Rule) {
			if f.Severity == Note {
				continue
			}
			f.asPartial()
		}
		kept = append(kept, f)
	}
	p.findings = kept
}

func (f *Finding) asPartial() {
	f.Message = "this is merged into another object, so it is not judged; by itself, " + f.Message
	f.Rule, f.Severity, f.Hint, f.fix = partialPatch, Note, patchHint, nil
}

// mergeMayMend reports whether a validation error is about something that a
// patch leaves out. The phrases are the API server's.
func (p *pod) mergeMayMend(e *manifest.Error) bool {
	says := func(phrase string) bool { return strings.Contains(e.Message, phrase) }
	if c := p.containerAt(e.Field); c != nil {
		return c.partial && slices.ContainsFunc([]string{
			"Required value", "port: Invalid value: 0:", "may not be set for", "less than terminationGracePeriodSeconds",
		}, says)
	}
	if p.patch {
		return says("Required value")
	}
	// An overlay that only adds an init container.
	return e.Field.String() == "containers" && p.Kind != "Pod" && p.spec.Containers == nil && len(p.spec.InitContainers) > 0 && len(p.Warnings) == 0
}
