//go:build e2e

// Package compat_test checks that programs written against the first release still
// work. The baselines in testdata describe that release, commit 63ba98c, so the
// checks need no git history.
package compat_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sonde/sonde/manifest"
)

const apidiff = "golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5"

// TestGoAPI compares the public packages with files that "apidiff -w" wrote.
//
// manifest.Path is an alias of an internal type, and apidiff compares such a type by
// its import path. So the files were written with that package at its present path.
func TestGoAPI(t *testing.T) {
	t.Parallel()
	for _, pkg := range []string{"probe", "health", "manifest", "pod"} {
		cmd := exec.Command("go", "run", apidiff, "-incompatible", filepath.Join("testdata", "api", pkg+".export"), "../../"+pkg)
		if changes := output(t, cmd); changes != "" {
			t.Errorf("package %s breaks its users:\n%s", pkg, changes)
		}
	}
}

// apidiff does not look inside the aliased types.
var (
	_ interface {
		Key(...string) manifest.Path
		Index(int) manifest.Path
		Join(manifest.Path) manifest.Path
		HasPrefix(manifest.Path) bool
		String() string
	} = manifest.Path{}
	_ = manifest.Path{manifest.Step{Key: "", Index: 0, InList: false}}
)
