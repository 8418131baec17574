//go:build unix

package agent

import (
	"go/parser"
	"go/token"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/text"
)

func TestSourceIsCompleteAndNeedsNoModule(t *testing.T) {
	files, err := sourceFiles()
	if err != nil {
		t.Fatal(err)
	}
	var folders []string
	for name := range files {
		folders = append(folders, path.Dir(name))
	}
	for name, content := range files {
		if path.Ext(name) != ".go" {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, content, parser.ImportsOnly)
		if err != nil {
			t.Fatal(err)
		}
		for _, spec := range file.Imports {
			imported := strings.Trim(spec.Path.Value, `"`)
			if strings.Contains(imported, ".") && !slices.Contains(folders, strings.TrimPrefix(imported, module+"/")) {
				t.Errorf("%s imports %s", name, imported)
			}
		}
		siblings, _ := filepath.Glob("../../../" + path.Dir(name) + "/*.go")
		for _, sibling := range siblings {
			if sibling = strings.TrimLeft(sibling, "./"); files[sibling] == "" && !strings.HasSuffix(sibling, "_test.go") && path.Base(sibling) != "source.go" {
				t.Errorf("%s is not embedded", sibling)
			}
		}
	}
}

// The end-to-end tests build the agent with a real Go.
func TestProgramIsBuiltOnce(t *testing.T) {
	home, bin := t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", "")
	t.Setenv("PATH", bin)
	builds := 0
	get := func(arch string) (string, error) {
		program, err := Program(t.Context(), arch, func() { builds++ })
		return string(program), err
	}
	if _, err := get("arm64"); err == nil || !strings.Contains(text.HintOf(err), "install Go") {
		t.Fatalf("without Go: %v", err)
	}
	const tooOld = `#!/bin/sh
[ "$GOTOOLCHAIN" != local ] && printf '%s' "$GOOS/$GOARCH, proxy $GOPROXY" >agent`
	if err := os.WriteFile(filepath.Join(bin, "go"), []byte(tooOld), 0o700); err != nil {
		t.Fatal(err)
	}
	want := func(arch string, wantBuilds int) {
		t.Helper()
		builds = 0
		if got, err := get(arch); got != "linux/"+arch+", proxy off" || builds != wantBuilds {
			t.Errorf("%q, %v, after %d builds; want %d", got, err, builds, wantBuilds)
		}
	}
	want("arm64", 1)
	want("arm64", 0)
	want("amd64", 1)
	files, _ := sourceFiles()
	if err := os.Truncate(cachePath(files, "arm64"), 40); err != nil {
		t.Fatal(err)
	}
	want("arm64", 1)
}
