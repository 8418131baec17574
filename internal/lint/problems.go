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
			if rule = noHandler; p.isPatch(e) {
				rule, message, hint = partialProbe, message+", unless it comes from the container that this one is merged into", patchHint
			}
		default:
		}
		p.record(Finding{Position: e.Position, Field: e.Field, Rule: rule, Severity: rule.Severity, Message: message, Hint: hint})
	}
	for _, e := range p.Warnings {
		rule, effect := strayField, ": kubectl rejects it, unless the cluster is newer than Sonde"
		if e.Cause == manifest.DuplicateKey {
			rule, effect = duplicateKey, ": the earlier value is lost in silence"
		}
		p.record(Finding{Position: e.Position, Field: e.Field, Rule: rule, Severity: rule.Severity, Message: e.Message + effect, Hint: e.Hint})
	}
}

// isPatch reports whether a missing handler is all that is wrong with a probe
// whose container has no image either. Overlays and operators tune probes so.
func (p *pod) isPatch(missing *manifest.Error) bool {
	return p.Kind != "Pod" && p.containerAt(missing.Field).Image == "" &&
		!slices.ContainsFunc(p.Problems, func(e *manifest.Error) bool { return e != missing && e.Field.HasPrefix(missing.Field) })
}

// rejected reports whether the API server objects to something at or below a
// path. What was read there is not what was meant, so no other rule judges it.
func (p *pod) rejected(at manifest.Path) bool {
	return slices.ContainsFunc(p.Problems, func(e *manifest.Error) bool { return e.Field.HasPrefix(at) })
}
