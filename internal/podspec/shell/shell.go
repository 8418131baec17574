// Package shell knows the shells that probes and hooks run. It imports nothing
// from k8s.io, because sondelet uses it too.
package shell

import (
	"path"
	"slices"
)

// Is reports whether the program, given by name or by path, is a POSIX-like shell.
func Is(program string) bool {
	return slices.Contains([]string{"sh", "bash", "ash", "dash", "ksh", "mksh", "zsh"}, path.Base(program))
}
