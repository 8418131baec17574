// Package source turns what the user names into manifests.
package source

import (
	"io"

	"github.com/sonde/sonde/manifest"
)

// An Input is the manifests that a command works on.
type Input struct {
	*manifest.Set

	scopes map[*manifest.Workload]*manifest.Set
}

// Load reads files and folders, or stdin for "-". What cannot be read is in Errors.
func Load(paths []string, stdin io.Reader) *Input {
	return &Input{Set: manifest.Load(paths, stdin)}
}

// Scope returns the part of the input that the workload is deployed with.
func (in *Input) Scope(w *manifest.Workload) *manifest.Set {
	if scope := in.scopes[w]; scope != nil {
		return scope
	}
	return in.Set
}

// Generated reports whether the workload's text was made by Helm or kustomize.
func (in *Input) Generated(w *manifest.Workload) bool { return in.scopes[w] != nil }
