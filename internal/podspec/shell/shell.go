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

// The exit codes of a shell that cannot run a program.
const (
	NotExecutable = 126
	NotFound      = 127
)

// CannotRun reports whether the exit code is one of those.
func CannotRun(code int) bool { return code == NotExecutable || code == NotFound }
