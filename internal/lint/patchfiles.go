package lint

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// PatchFiles returns a function for Options.IsPatch. It reports whether the
// kustomization in a file's folder, or in the folder above, lists the file as a
// patch. A commit hook names such a file without its kustomization.
func PatchFiles() func(file string) bool {
	listedIn := map[string][]string{}
	return func(file string) bool {
		path, err := filepath.Abs(file)
		if err != nil || file == "-" {
			return false
		}
		for _, dir := range []string{filepath.Dir(path), filepath.Dir(filepath.Dir(path))} {
			if _, read := listedIn[dir]; !read {
				listedIn[dir] = patchesIn(dir)
			}
			if slices.Contains(listedIn[dir], path) {
				return true
			}
		}
		return false
	}
}

// patchesIn returns nil if the folder has no kustomization that can be read.
func patchesIn(dir string) (paths []string) {
	data, err := os.ReadFile(kustomize.FileIn(dir))
	if err != nil {
		return nil
	}
	root, _ := onlyDocument(data)
	for _, patch := range yamldoc.Items(yamldoc.Get(root, "patches")) {
		paths = append(paths, filepath.Join(dir, yamldoc.Text(patch, "path")))
	}
	for _, patch := range yamldoc.Items(yamldoc.Get(root, "patchesStrategicMerge")) {
		paths = append(paths, filepath.Join(dir, yamldoc.Text(patch)))
	}
	return paths
}
