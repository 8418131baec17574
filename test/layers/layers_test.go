// Package layers_test holds the direction of imports that docs/architecture.md describes.
package layers_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/sonde/sonde/"

// layers lists the packages from the bottom up. A package may import its own layer
// and those before it. An entry also covers the packages below its folder, unless a
// longer entry does. Add a new package to the lowest layer that suits it.
var layers = []struct {
	name     string
	packages []string
}{
	{"attempts and schedules", []string{"probe", "health", "internal/stall"}},
	{"helpers", []string{"internal/text", "internal/wait", "internal/yaml", "internal/podspec/shell", "internal/quirk", "internal/apifield", "internal/kubeversion", "internal/node/proc", "internal/node/spawn", "internal/node/proxy"}},
	{"manifests", []string{"manifest"}},
	{"one pod", []string{"pod", "internal/podspec", "internal/secrets", "internal/owners", "internal/workload"}},
	{"inputs", []string{"internal/source", "internal/kube"}},
	{"what to run, and where", []string{"internal/plan", "internal/node"}},
	{"running pods", []string{"internal/app"}},
	{"events and causes", []string{"internal/diagnose", "internal/history"}},
	{"edits", []string{"internal/fix", "internal/inject", "internal/relay"}},
	{"verdicts", []string{"internal/drill", "internal/lint", "internal/explain", "internal/why"}},
	{"back ends", []string{"internal/backend"}},
	{"a project's set-up", []string{"internal/config", "internal/discover", "internal/generate"}},
	{"views", []string{"internal/output"}},
	{"commands", []string{"internal/cli", "cmd"}},
	{"test support", []string{"internal/puppet"}},
}

// importers names the only packages that may import a library.
var importers = map[string][]string{
	"github.com/spf13/cobra": {"internal/cli", "cmd"},
	"github.com/spf13/pflag": {"internal/cli", "cmd"},
	"k8s.io/client-go":       {"internal/kube"},
	"github.com/moby/moby":   {"internal/node/docker"},
	// So no other command can change a cluster.
	module + "internal/kube/write":      {"internal/backend/cluster"},
	module + "internal/backend/cluster": {"internal/backend/cluster", "internal/cli/test"},
}

func within(pkg, folder string) bool { return pkg == folder || strings.HasPrefix(pkg, folder+"/") }

// layerOf returns an index of layers, or -1.
func layerOf(pkg string) int {
	found, longest := -1, 0
	for i, layer := range layers {
		for _, entry := range layer.packages {
			if within(pkg, entry) && len(entry) > longest {
				found, longest = i, len(entry)
			}
		}
	}
	return found
}

// TestImportsPointDown reads the files itself, so that it sees those of every platform.
func TestImportsPointDown(t *testing.T) {
	repository := os.DirFS("../..")
	for _, root := range []string{"probe", "health", "manifest", "pod", "internal", "cmd"} {
		err := fs.WalkDir(repository, root, func(file string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.Name() == "testdata":
				return fs.SkipDir
			case !strings.HasSuffix(file, ".go") || strings.HasSuffix(file, "_test.go"):
				return nil
			}
			source, err := fs.ReadFile(repository, file)
			if err == nil {
				checkFile(t, file, source)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

func checkFile(t *testing.T, file string, source []byte) {
	pkg := path.Dir(file)
	own := layerOf(pkg)
	if own < 0 {
		t.Errorf("%s: add %s to a layer in test/layers", file, pkg)
		return
	}
	parsed, err := parser.ParseFile(token.NewFileSet(), file, source, parser.ImportsOnly)
	if err != nil {
		t.Fatal(err)
	}
	for _, spec := range parsed.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
		if local, ok := strings.CutPrefix(imported, module); ok && layerOf(local) > own {
			t.Errorf("%s (%s) imports %s from a higher layer (%s)", file, layers[own].name, local, layers[layerOf(local)].name)
		}
		for library, allowed := range importers {
			if within(imported, library) && !slices.ContainsFunc(allowed, func(folder string) bool { return within(pkg, folder) }) {
				t.Errorf("%s imports %s, which only %s may", file, imported, strings.Join(allowed, " and "))
			}
		}
	}
}
