package source

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/sonde/sonde/internal/source/gitops"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// Coverage counts the deployable things: files with containers, charts with each of
// their values files, kustomizations, and deployers.
type Coverage struct {
	// Judged has the File of each thing that was judged.
	Judged   []string
	Unjudged []Unjudged
}

// Total returns the number of deployable things.
func (c Coverage) Total() int { return len(c.Judged) + len(c.Unjudged) }

// Unjudged is a deployable thing that could not be read or rendered, or only in part.
type Unjudged struct {
	// File declares it. Name is "file", "chart", "kustomization" or a deployer's KIND/NAME.
	File, Name string
	// Errors say why. They are also in the Errors of the input.
	Errors []*manifest.Error
	// Local is true if the cause is in the command line or this machine, and not in the repository.
	Local bool
}

// An inputError is a cause that is Local.
type inputError struct{ error }

func (e inputError) Unwrap() error { return e.error }

// count adds a unit to the coverage.
func (r *reader) count(u *unit) {
	entry := Unjudged{File: u.environment, Name: u.name()}
	if u.deployer != nil {
		entry.File = u.deployer.File
	}
	if u.err != nil {
		var e *manifest.Error
		e, entry.Local = r.describe(u)
		entry.Errors = append(entry.Errors, e)
	}
	deployable := u.file == nil
	for _, o := range u.outputs {
		entry.Errors = append(entry.Errors, o.Errors...)
		deployable = deployable || len(o.Workloads) > 0
		if len(o.Skipped) == 1 && o.Skipped[0].Reason == libraryChart {
			deployable = false
		}
	}
	switch {
	case entry.Errors != nil && !needsValues(u):
		r.Unjudged = append(r.Unjudged, entry)
		for _, e := range entry.Errors {
			if !r.reported[e.Error()] { // a missing helm fails every chart
				r.Errors, r.reported[e.Error()] = append(r.Errors, e), true
			}
		}
	case entry.Errors == nil && deployable:
		r.Judged = append(r.Judged, entry.File)
	}
}

// needsValues reports whether the unit is a chart that does not render with its
// defaults alone, but does with a values file that lies beside it.
func needsValues(u *unit) bool {
	rendered := func(other *unit) bool { return len(other.outputs) > 0 && other.outputs[0].chart != nil }
	return u == u.root.units[0] && !rendered(u) && slices.ContainsFunc(u.root.units[1:], rendered)
}

// describe words a unit's error, and reports whether its cause is Local.
func (r *reader) describe(u *unit) (e *manifest.Error, local bool) {
	_, local = errors.AsType[inputError](u.err)
	switch broken, inValues := errors.AsType[*helm.ValuesError](u.err); {
	case errors.Is(u.err, helm.ErrNoHelm):
		r.needsHelm = cmp.Or(r.needsHelm, u.environment)
		return unreadable(r.needsHelm, text.Hint(errors.New("rendering a chart needs helm, which is not on the PATH"),
			"install Helm 3 or 4, as with: go install helm.sh/helm/v4/cmd/helm@latest "+
				"(or see https://helm.sh/docs/intro/install)")), true
	case inValues && broken.Path != "":
		return unreadable(broken.Path, broken.Err), slices.Contains(r.options.Values, broken.Path)
	case u.source != nil && u.source.Tool == gitops.Kustomize:
		return unreadable(kustomize.FileIn(u.root.path), u.err), false
	case u.deployer == nil:
		return unreadable(u.environment, u.err), local
	}
	what := u.deployer.Kind + " " + u.deployer.Name
	if u.environment != u.deployer.File {
		what += " in " + u.environment
	}
	return &manifest.Error{
		Position: u.deployer.Position(), Cause: manifest.Unresolved,
		Message: fmt.Sprintf("%s was not judged: %v", what, u.err),
		Hint:    cmp.Or(text.HintOf(u.err), "mend it, or leave it out with --exclude"),
	}, false
}

func unreadable(path string, err error) *manifest.Error {
	e := yamlfiles.Unreadable(err)
	return &manifest.Error{
		Position: manifest.Position{File: path, Line: e.Line, Column: e.Column},
		Message:  e.Message, Hint: cmp.Or(text.HintOf(err), e.Hint), Cause: manifest.Unreadable,
	}
}

// DropUnrelated takes the deployers and templates that were not judged out of Errors,
// and returns how many there were. It is for a command that runs only chosen workloads.
func (in *Input) DropUnrelated() int {
	before := len(in.Errors)
	in.Errors = slices.DeleteFunc(in.Errors, func(e *manifest.Error) bool {
		return e.Cause == manifest.Unresolved || e.Cause == manifest.Placeholder
	})
	return before - len(in.Errors)
}
