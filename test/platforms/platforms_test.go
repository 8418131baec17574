//go:build e2e

// Package platforms_test checks that the programs build for macOS and Windows.
package platforms_test

import (
	"os"
	"testing"

	"golang.org/x/tools/go/packages"
)

// The programs are pure Go, so type checking finds what a build would, in a
// fraction of the time that compiling every dependency takes.
func TestTheProgramsTypeCheck(t *testing.T) {
	for system, arch := range map[string]string{"darwin": "arm64", "windows": "amd64"} {
		t.Run(system, func(t *testing.T) {
			env := append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+arch)
			programs, err := packages.Load(&packages.Config{Mode: packages.LoadAllSyntax &^ packages.NeedTypesInfo, Dir: "../..", Env: env}, "./cmd/...")
			if err != nil || len(programs) == 0 {
				t.Fatalf("found %d programs: %v", len(programs), err)
			}
			for p := range packages.Postorder(programs) {
				for _, err := range p.Errors {
					t.Error(err)
				}
			}
		})
	}
}
