// Package source turns what the user names into manifests.
package source

import (
	"io"

	"github.com/sonde/sonde/manifest"
)

// An Input is the manifests that a command works on.
type Input struct {
	*manifest.Set
}

// Load reads files and folders, or stdin for "-". What cannot be read is in Errors.
func Load(paths []string, stdin io.Reader) *Input {
	return &Input{manifest.Load(paths, stdin)}
}
