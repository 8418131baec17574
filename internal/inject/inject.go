// Package inject adds the relay to the pods of a manifest and points their
// probes at it, or undoes that. It keeps every other byte of the text.
package inject

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/manifest"
)

// Options say what to inject.
type Options struct {
	// Image has sondelet, or sonde, as its entry point.
	Image string
	// Port is the relay's; 0 keeps that of a relay already there, and else means the default.
	Port int
	// All rewrites every network probe, and not only those for h2c and gRPC over TLS.
	All bool
	// Hooks rewrites HTTP and TCP lifecycle hooks too.
	Hooks bool
}

// A Result is a manifest after the change.
type Result struct {
	Text []byte
	// Relays counts the pods that have a relay, or that had one before an undo.
	Relays   int
	Warnings []*manifest.Error
}

// Inject returns data with a relay in each pod that needs one. A pod that has one
// is brought up to date. Each error that it joins is a *manifest.Error.
func Inject(name string, data []byte, o Options) (*Result, error) {
	return rewrite(name, data, func(pods []*pod) {
		// An anchor stands above its aliases, and can be edited once they are written out.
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
		return nil, join(set.Errors)
	}
	file, err := edit.Open(data)
	if err != nil {
		return nil, err
	}
	pods := make([]*pod, len(set.Workloads))
	for i, w := range set.Workloads {
		pods[i] = &pod{Workload: w, file: file}
	}
	change(pods)

	var result Result
	var faults []*manifest.Error
	for _, p := range pods {
		faults, result.Warnings = append(faults, p.faults...), append(result.Warnings, p.warnings...)
		if p.relayed {
			result.Relays++
		}
	}
	if len(faults) > 0 {
		return nil, join(faults)
	}
	result.Text, err = file.Bytes()
	return &result, err
}

func join(faults []*manifest.Error) error {
	errs := make([]error, len(faults))
	for i, fault := range faults {
		fault.Hint = strings.Replace(fault.Hint, "| sonde lint -", "| sonde inject -", 1)
		errs[i] = fault
	}
	return errors.Join(errs...)
}

// A pod is one workload under edit. Its paths are in the pod's spec as it was
// read, so the list of init containers is the last thing to change.
type pod struct {
	*manifest.Workload
	file *edit.File

	relayed          bool
	faults, warnings []*manifest.Error
}

func (p *pod) remark(at manifest.Path, hint, format string, args ...any) *manifest.Error {
	return &manifest.Error{Position: p.Position(at), Message: fmt.Sprintf(format, args...), Hint: hint, Field: at}
}

func (p *pod) refuse(at manifest.Path, hint, format string, args ...any) {
	p.faults = append(p.faults, p.remark(at, hint, format, args...))
}

func (p *pod) warn(at manifest.Path, hint, format string, args ...any) {
	p.warnings = append(p.warnings, p.remark(at, hint, format, args...))
}

// edit makes a change at a path, unless the pod is already refused.
func (p *pod) edit(at manifest.Path, change func(doc int, path edit.Path) error) {
	if len(p.faults) > 0 {
		return
	}
	if err := change(p.Document, p.Locate(at)); err != nil {
		p.refuse(at, "write it out in plain YAML, as kubectl create --dry-run=client -o yaml does", "%v", err)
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

func (p *pod) inTextOrder(sites []*site) {
	slices.SortStableFunc(sites, func(a, b *site) int {
		at, bt := p.Position(a.path), p.Position(b.path)
		return cmp.Or(at.Line-bt.Line, at.Column-bt.Column)
	})
}
