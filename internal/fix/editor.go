package fix

import (
	"context"
	"errors"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
)

// An Editor writes fixes to the files that an input was read from.
type Editor struct {
	files map[string]*File
}

// NewEditor remembers the input's files as they are now. Call it before the
// drills, so that Write can tell if someone changed a file meanwhile.
func NewEditor(input *source.Input) *Editor {
	e := &Editor{files: map[string]*File{}}
	for _, w := range input.Workloads {
		if e.files[w.File] == nil {
			e.files[w.File] = Remember(w.File)
		}
	}
	return e
}

// Written is the result of a Write.
type Written struct {
	// Files are the files that hold the fix.
	Files []string
	// Note, if not empty, says which equivalent fix was written instead, and why.
	Note string
	// Spec is the pod to prove.
	Spec *podspec.Spec
}

// A Refusal says why a fix was not written.
type Refusal struct {
	// Template is the chart's template that no value can change as needed, or "".
	Template string
	// Lines are what to add to Template. Without a template they are the fix's patch.
	Lines string

	reason error
}

func (r *Refusal) Error() string { return r.reason.Error() }
func (r *Refusal) Unwrap() error { return r.reason }

// Advice returns the way out.
func (r *Refusal) Advice() string {
	if hint := text.HintOf(r.reason); hint != "" {
		return hint
	}
	return "apply the patch where this manifest is made"
}

// Write writes all of the fix, or nothing. It may be called for several
// workloads, and again for a fix that has grown, but not concurrently.
//
// Every error is a *Refusal. Spec is set then too, so that the fix can still be proved.
func (e *Editor) Write(_ context.Context, f *Fix) (Written, error) {
	name := f.spec.Workload.File
	file := e.files[name]
	if file == nil {
		return Written{Spec: f.Spec()}, &Refusal{Lines: f.Patch().Text, reason: errors.New("the workload is not part of the input")}
	}
	if err := file.Write(f); err != nil {
		return Written{Spec: f.Spec()}, &Refusal{Lines: f.Patch().Text, reason: err}
	}
	return Written{Files: []string{name}, Spec: f.Spec()}, nil
}
