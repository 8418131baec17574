//go:build e2e

// Package compat_test checks that programs written against the latest release still
// work, and that its files still open. The baselines in testdata describe that release,
// commit 1c5eb92, so the checks need no git history.
package compat_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sonde/sonde/manifest"
)

const apidiff = "golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5"

// TestGoAPI compares the public packages with files that "apidiff -w" wrote.
func TestGoAPI(t *testing.T) {
	t.Parallel()
	var broken []string
	for _, pkg := range []string{"probe", "health", "manifest", "pod"} {
		cmd := exec.Command("go", "run", apidiff, "-incompatible", filepath.Join("testdata", "api", pkg+".export"), "../../"+pkg)
		for change := range strings.Lines(output(t, cmd)) {
			broken = append(broken, "api "+pkg+" "+strings.TrimSpace(change))
		}
	}
	checkBreaks(t, broken, "api")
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
