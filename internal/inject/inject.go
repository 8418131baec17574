// Package inject adds the relay to the pods of a manifest and points their
// probes at it, or undoes that. It keeps every other byte of the text.
package inject

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/manifest"
)

// Options say what to inject.
type Options struct {
	// Image has sondelet, or sonde, as its entry point.
	Image string
	// Port is the relay's port. 0 keeps the port of a relay that is already there,
	// and gives a new relay the default.
	Port int
	// All rewrites every network probe, and not only those for h2c and gRPC over TLS.
	All bool
	// Hooks rewrites HTTP and TCP lifecycle hooks too.
	Hooks bool
	// Resources replace the relay's requests and limits. Nil keeps those of a relay
	// that is already there, and gives a new relay the defaults.
	Resources *corev1.ResourceRequirements
}

// A Result is a manifest after the change.
type Result struct {
	Text []byte
	// Relays counts the pods that have a relay, or that had one before an undo.
	Relays   int
	Warnings []*manifest.Error
}

// Inject returns data with a relay in each pod that needs one. A pod that has one
// is brought up to date. The error joins one *manifest.Error for each refusal.
func Inject(name string, data []byte, o Options) (*Result, error) {
	return rewrite(name, data, func(pods []*pod) {
		// Go backwards: an anchor can be edited only after its aliases, which come
		// later in the text, have been written out.
		for _, p := range slices.Backward(pods) {
			p.inject(o)
		}
	})
}

// Undo returns data without its relays, and with the probes that they stood for.
func Undo(name string, data []byte) (*Result, error) {
	return rewrite(name, data, func(pods []*pod) {
		for _, p := range pods {
			p.undo()
		}
	})
}

func rewrite(name string, data []byte, change func([]*pod)) (*Result, error) {
	set := manifest.Parse(name, data)
	if len(set.Errors) > 0 {
		return nil, text.Join(set.Errors)
	}
	file, err := edit.Open(data)
	if err != nil {
		return nil, err
	}
	limitRanges := readLimitRanges(set, file)
	pods := make([]*pod, len(set.Workloads))
	for i, w := range set.Workloads {
		pods[i] = &pod{Workload: w, file: file, limitRanges: limitRanges[w.Namespace]}
		pods[i].existing, pods[i].errs = findSidecar(&w.Pod.Spec)
		for _, err := range pods[i].errs {
			err.Position = w.Position(err.Field)
		}
	}
	change(pods)

	var result Result
	var errs []*manifest.Error
	for _, p := range pods {
		errs, result.Warnings = append(errs, p.errs...), append(result.Warnings, p.warnings...)
		if p.hasRelay {
			result.Relays++
		}
	}
	if len(errs) > 0 {
		return nil, text.Join(errs)
	}
	result.Text, err = file.Bytes()
	return &result, err
}

// A pod is one workload that is being edited. Paths refer to the pod's spec as it
// was read, so the list of init containers must be changed last.
type pod struct {
	*manifest.Workload
	file        *edit.File
	existing    *sidecar // the relay that the input has, or nil
	limitRanges []corev1.LimitRange

	hasRelay       bool
	errs, warnings []*manifest.Error
}

func (p *pod) errorAt(at manifest.Path, hint, format string, args ...any) *manifest.Error {
	return &manifest.Error{Position: p.Position(at), Message: fmt.Sprintf(format, args...), Hint: hint, Field: at}
}

func (p *pod) refuse(at manifest.Path, hint, format string, args ...any) {
	p.errs = append(p.errs, p.errorAt(at, hint, format, args...))
}

func (p *pod) warn(at manifest.Path, hint, format string, args ...any) {
	p.warnings = append(p.warnings, p.errorAt(at, hint, format, args...))
}

// edit makes a change at a path, unless the pod is already refused.
func (p *pod) edit(at manifest.Path, change func(doc int, path edit.Path) error) {
	if len(p.errs) > 0 {
		return
	}
	if err := change(p.Document, p.Locate(at)); err != nil {
		p.refuse(at, "write the pod in plain YAML, as kubectl create --dry-run=client -o yaml does", "%v", err)
	}
}

func (p *pod) set(at manifest.Path, value any, before string) {
	p.edit(at, func(doc int, path edit.Path) error { return p.file.SetBefore(doc, path, value, before) })
}

func (p *pod) insert(at manifest.Path, value any) {
	p.edit(at, func(doc int, path edit.Path) error { return p.file.Insert(doc, path, value) })
}

func (p *pod) get(at manifest.Path) []byte { return p.file.Get(p.Document, p.Locate(at)) }

func (p *pod) spelling(at manifest.Path) string { return p.file.Spelling(p.Document, p.Locate(at)) }
