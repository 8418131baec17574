package gitops

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// A Checkout is what a deployer can refer to.
type Checkout struct {
	// Tops are the folders that may be the top of the repository, the likeliest first.
	Tops []string
	// Find returns an object that is deployed with the deployer. Its Node is nil if there is none.
	Find func(kind, namespace, name string) Object
}

// locate returns a source for a path in a repository. A path that exists in the
// checkout means this repository, whatever the URL is.
func (c Checkout) locate(url, name string) (Source, error) {
	for _, top := range c.Tops {
		// Every repository has a top, so there the URL decides.
		if path.Clean("/"+name) == "/" && !isOrigin(top, url) {
			break
		}
		if found, err := inside(top, filepath.Join(top, name)); err == nil {
			return Source{Path: found, Checkout: top}, nil
		}
	}
	return Source{}, text.Hint(fmt.Errorf("its path, %s, is not in this checkout", path.Clean(name)),
		"correct the path; if it is in another repository, lint that one, and leave this out")
}

// isOrigin reports whether the checkout may be a clone of the URL.
func isOrigin(top, url string) bool {
	config, err := os.ReadFile(filepath.Join(top, ".git", "config"))
	name := strings.TrimSuffix(path.Base(strings.ToLower(url)), ".git")
	return err != nil || url == "" || bytes.Contains(bytes.ToLower(config), []byte(name))
}

var errAbsent = errors.New("not in this checkout")

// inside returns the path if it exists and does not lead out of the repository.
func inside(top, path string) (string, error) {
	if _, err := os.Stat(path); err != nil || !yamlfiles.Within(yamlfiles.RealPath(top), yamlfiles.RealPath(path)) {
		return "", text.Hint(fmt.Errorf("%s is %w", path, errAbsent), "correct the path, or add the file")
	}
	return path, nil
}

func readValues(top, path string) (helm.File, error) {
	if _, err := inside(top, path); err != nil {
		return helm.File{}, err
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return helm.File{}, fmt.Errorf("the values file %s is not a file", path)
	}
	data, err := yamlfiles.ReadFile(path)
	return helm.File{Path: path, Data: data}, err
}

// walk calls visit with the slash-separated name of each file and folder below dir.
// visit reports whether to go into a folder.
func walk(dir string, visit func(name string, isDir bool) bool) {
	// A folder that cannot be read is reported by the walk of the input.
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return fs.SkipDir
		case name == ".":
		case entry.IsDir() && (yamlfiles.IsForTools(entry.Name()) || !visit(name, true)):
			return fs.SkipDir
		case !entry.IsDir() && !strings.HasPrefix(entry.Name(), "."):
			visit(name, false)
		}
		return nil
	})
}

// toolFor returns the tool that a folder's files call for.
func toolFor(dir string) Tool {
	switch {
	case helm.IsChart(dir) || helm.IsPackageName(dir):
		return Helm
	case kustomize.FileIn(dir) != "":
		return Kustomize
	}
	return Plain
}

// readPatches adds the patches and components of an object to an edit. Flux and
// Argo CD write them as kustomize does.
func readPatches(o Object, edit *kustomize.Edit) error {
	edit.Locate = func(i int, path manifest.Path) manifest.Position {
		return o.Items("patches")[i].at("patch").locateInText(path)
	}
	if decode(o.at("patches"), &edit.Patches) != nil || decode(o.at("components"), &edit.Components) != nil {
		return text.Hint(errors.New("its patches or components are not valid"), "write them as in a kustomization")
	}
	return nil
}
