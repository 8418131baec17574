package lint

import (
	"regexp"
	"slices"

	"github.com/sonde/sonde/manifest"
)

// checkProblems reports what package manifest found while it read the workload.
func (p *pod) checkProblems() {
	for _, e := range p.Problems {
		rule, message := invalidValue, e.Message
		switch e.Cause {
		case manifest.WrongType:
			rule = wrongType
		case manifest.UnknownField:
			rule, message = unknownField, message+": kubectl rejects it, and less strict tools drop it with no message"
		case manifest.Placeholder:
			rule = unfilledVariable
		case manifest.NoHandler:
			rule = noHandler
		default:
		}
		f := p.reportProblem(rule, e, message)
		switch {
		case rule == invalidValue && p.mergeMayMend(e):
			f.asPartial()
		case rule == unfilledVariable && slices.Contains(p.Path, manifest.Step{Key: "objects"}):
			f.Severity, f.Hint = Note, "the Template's parameter has no default, so this probe is not judged: oc process -f FILE -p NAME=VALUE | sonde lint -"
		}
	}
	for _, e := range p.Warnings {
		switch {
		case isPatchDirective(e):
			f := p.reportProblem(partialPatch, e, e.Field[len(e.Field)-1].Key+" makes this a patch, so what it leaves out is not judged")
			f.Hint, f.fix = patchHint, nil
		case e.Cause == manifest.DuplicateKey && losesNothing.MatchString(e.Message):
			p.reportProblem(duplicateKey, e, e.Message+": some tools, such as kustomize, refuse the file").Severity = Note
		case e.Cause == manifest.DuplicateKey:
			p.reportProblem(duplicateKey, e, e.Message+": the earlier value is lost").raiseIfHandler()
		case e.Cause == manifest.Invalid:
			p.reportProblem(knativeOverride, e, e.Message)
		default:
			p.reportProblem(strayField, e,
				e.Message+": kubectl rejects it, unless the cluster is newer than Sonde").raiseIfHandler()
		}
	}
}

var (
	losesNothing = regexp.MustCompile(`(with the same value|after an empty one)$`)
	handlerKey   = regexp.MustCompile(
		`(?i)(probes?|^health_?checks?|^liveness|^readiness|^lifecycle|^preStop|^postStart)$`)
)

// raiseIfHandler makes an error of a key whose probe or hook is lost. Helm and Argo CD
// deploy such a pod with no message.
func (f *Finding) raiseIfHandler() {
	if handlerKey.MatchString(f.Field.LastKey()) {
		f.Severity = Error
	}
}

func (p *pod) reportProblem(rule *Rule, e *manifest.Error, message string) *Finding {
	f := p.report(rule, e.Field, message, e.Hint)
	f.Position, f.fix = e.Position, p.fixFor(e)
	return f
}

// rejected reports whether the API server rejects something at or below a path.
// The value that was read there is not the intended one, so no other rule judges it.
func (p *pod) rejected(at manifest.Path) bool {
	return slices.ContainsFunc(p.Problems, func(e *manifest.Error) bool { return e.Field.HasPrefix(at) })
}
