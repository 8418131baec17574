package lint

import (
	"slices"

	"github.com/sonde/sonde/manifest"
)

const patchHint = "if this is a patch, lint the merged result: kustomize build | sonde lint -"

// checkProblems passes on what the reader found.
func (p *pod) checkProblems() {
	for _, e := range p.Problems {
		rule, message, hint := invalidValue, e.Message, e.Hint
		switch e.Cause {
		case manifest.WrongType:
			rule = wrongType
		case manifest.UnknownField:
			rule, message = unknownField, message+": kubectl rejects it, and laxer tools drop it in silence"
		case manifest.Placeholder:
			rule = unfilledVariable
		case manifest.NoHandler:
			rule = noHandler
		default:
		}
		if p.isPatch(e) {
			rule, message, hint = partialPatch, message+", unless it comes from the object that this one is merged into", patchHint
		}
		severity := rule.Severity
		if rule == unfilledVariable && slices.Contains(p.Path, manifest.Step{Key: "objects"}) {
			severity, hint = Note, "the Template's parameter has no default, so this probe is not judged: oc process -f FILE -p NAME=VALUE | sonde lint -"
		}
		p.record(Finding{Position: e.Position, Field: e.Field, Rule: rule, Severity: severity, Message: message, Hint: hint})
	}
	for _, e := range p.Warnings {
		rule, effect := strayField, ": kubectl rejects it, unless the cluster is newer than Sonde"
		if e.Cause == manifest.DuplicateKey {
			rule, effect = duplicateKey, ": the earlier value is lost in silence"
		}
		p.record(Finding{Position: e.Position, Field: e.Field, Rule: rule, Severity: rule.Severity, Message: e.Message + effect, Hint: e.Hint})
	}
}

// isPatch reports whether a problem is only what an overlay or an operator's
// override leaves out: the handler of a probe whose container has no image
// either, or the containers beside an added init container.
func (p *pod) isPatch(missing *manifest.Error) bool {
	switch {
	case p.Kind == "Pod":
		return false
	case missing.Cause == manifest.NoHandler:
		return p.containerAt(missing.Field).Image == "" &&
			!slices.ContainsFunc(p.Problems, func(e *manifest.Error) bool { return e != missing && e.Field.HasPrefix(missing.Field) })
	}
	return missing.Cause == manifest.Invalid && missing.Field.String() == "containers" &&
		p.spec.Containers == nil && len(p.spec.InitContainers) > 0 && len(p.Warnings) == 0
}

// rejected reports whether the API server objects to something at or below a
// path. What was read there is not what was meant, so no other rule judges it.
func (p *pod) rejected(at manifest.Path) bool {
	return slices.ContainsFunc(p.Problems, func(e *manifest.Error) bool { return e.Field.HasPrefix(at) })
}
