package kustomize

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

// A recorder is the file system that kustomize sees. It records what is read, and
// refuses a file that would make kustomize fetch something, since kustomize has
// no option for that.
type recorder struct {
	filesys.FileSystem
	root string
	// known holds content to use in place of what is on the disk.
	known map[string]File
	// allowed are the folders in which files may be read.
	allowed []string
	edit    *Edit

	read    []File
	refusal error
}

func (r *recorder) CleanedAbs(path string) (filesys.ConfirmedDir, string, error) {
	if path == r.root { // that of a post-renderer does not exist
		return filesys.ConfirmedDir(path), "", nil
	}
	if _, ok := r.known[path]; ok { // it may not exist yet
		return filesys.ConfirmedDir(filepath.Dir(path)), filepath.Base(path), nil
	}
	return r.FileSystem.CleanedAbs(path)
}

func (r *recorder) ReadFile(path string) ([]byte, error) {
	// A kustomization may be a link to a file that has another name or folder.
	dir, isKustomization := filepath.Dir(path), IsFileName(filepath.Base(path))
	path = yamlfiles.RealPath(path)
	data, err := r.content(path)
	if err != nil {
		return nil, err
	}
	if isKustomization {
		r.allowed = append(r.allowed, dir)
	}
	if !slices.ContainsFunc(r.allowed, func(dir string) bool { return yamlfiles.Within(dir, path) }) {
		return nil, r.refuse(fmt.Errorf("%s is outside the repository, and outside the kustomization's folder", path))
	}
	if !slices.ContainsFunc(r.read, func(f File) bool { return f.Path == path }) {
		r.read = append(r.read, File{path, data, r.known[path].Locate})
	}
	if !isKustomization {
		return data, nil
	}
	var k types.Kustomization
	if err := k.Unmarshal(data); err != nil {
		return nil, r.refuse(err)
	}
	if dir == r.root && r.edit != nil {
		r.edit.apply(&k)
	}
	if err := r.checkLocal(dir, &k); err != nil {
		return nil, r.refuse(err)
	}
	if dir != r.root {
		return data, nil
	}
	// This makes kustomize say which file declares each object.
	k.BuildMetadata = append(k.BuildMetadata, types.OriginAnnotations)
	return yaml.Marshal(k)
}

func (r *recorder) content(path string) ([]byte, error) {
	if file, ok := r.known[path]; ok {
		return file.Data, nil
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file", path)
	}
	data, err := yamlfiles.ReadFile(path)
	if err != nil || !bytes.Contains(data, []byte("*")) {
		return data, err
	}
	// Kustomize expands aliases without a limit.
	if err := checkLimits(data); err != nil {
		return nil, r.refuse(fmt.Errorf("%s:%w", filepath.Base(path), err))
	}
	return data, nil
}

// checkLimits ignores other faults, because a generator's file need not be YAML.
func checkLimits(data []byte) error {
	file, err := yamldoc.Open(data)
	if err == nil {
		for doc := range file.Documents() {
			if _, err = doc.Root(); isPastLimit(err) {
				break
			}
		}
	}
	if isPastLimit(err) {
		return err
	}
	return nil
}

func isPastLimit(err error) bool {
	fault, ok := errors.AsType[*yamldoc.Error](err)
	return ok && fault.PastLimit
}

func (r *recorder) refuse(err error) error {
	r.refusal = err
	return err
}

// remote matches what kustomize takes for a URL or a git repository, in
// git.NewRepoSpecFromURL and loader.IsRemoteFile. KEY= may come before a generator's file.
var remote = regexp.MustCompile(`(?i)^(\S*=)?https?:|^(git::|(ssh|file)://|github\.com[/:]|[a-z][a-z0-9-]*@)`)

// pathKeys are the keys, in a kustomization and in the configuration of a built-in
// plugin, whose values kustomize loads.
var pathKeys = []string{
	"resources", "bases", "components", "crds", "configurations", "generators", "transformers", "validators",
	"patchesstrategicmerge", "path", "paths", "files", "env", "envs", "targetfilepath",
}

func (r *recorder) checkLocal(dir string, k *types.Kustomization) error {
	if len(k.HelmCharts)+len(k.HelmChartInflationGenerator) > 0 {
		return errors.New("it has helmCharts, which kustomize would fetch")
	}
	// The check reads what kustomize understood, not the file's own text.
	understood, err := yaml.Marshal(k)
	if err != nil {
		return err
	}
	configurations := [][]byte{understood}
	for _, plugin := range slices.Concat(k.Generators, k.Transformers, k.Validators) {
		path := plugin
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, plugin)
		}
		if FileIn(path) != "" {
			return fmt.Errorf("its plugins are configured by another kustomization, %s", plugin)
		}
		data, _ := r.content(path) // the entry may be the configuration itself
		configurations = append(configurations, data, []byte(plugin))
	}
	for _, data := range configurations {
		for _, root := range yamldoc.Roots(data) {
			for path, scalar := range yamldoc.Scalars(root) {
				if isPathKey(path) && remote.MatchString(scalar.Value) {
					return fmt.Errorf("%s is remote, and Sonde does not fetch for kustomize", redact.Tail(scalar.Value))
				}
			}
		}
	}
	return nil
}

func isPathKey(path yamldoc.Path) bool {
	if len(path) > 0 && path[len(path)-1].InList {
		path = path[:len(path)-1]
	}
	return slices.Contains(pathKeys, strings.ToLower(path.LastKey()))
}
