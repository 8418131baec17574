// Package kustomize builds kustomizations, and finds the file that set a field.
// It runs no plugin and fetches nothing.
package kustomize

import (
	"errors"
	"io"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

// IsFileName reports whether a file of that name is a kustomization.
func IsFileName(name string) bool {
	return slices.Contains(konfig.RecognizedKustomizationFileNames(), name)
}

// FileIn returns the path of the folder's kustomization file, or "".
func FileIn(dir string) string {
	for _, name := range konfig.RecognizedKustomizationFileNames() {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() {
			return filepath.Join(dir, name)
		}
	}
	return ""
}

// IsComponent reports whether the folder holds a component, which only has a
// meaning inside another kustomization.
func IsComponent(dir string) bool {
	data, _ := yamlfiles.ReadFile(FileIn(dir)) // Run reports the error
	return yamldoc.Text(yamldoc.FirstRoot(data), "kind") == types.ComponentKind
}

// A File is one that a build read.
type File struct {
	Path string // as yamlfiles.RealPath gives it
	Data []byte
	// Locate is set for a file that is not on the disk.
	Locate Locator
}

// A Build is the output of a kustomization. It is safe for concurrent use.
type Build struct {
	// Dir is the kustomization's folder, as the user named it.
	Dir  string
	Text []byte
	// Files are in the order in which they were read. Apart from the kustomization
	// files, that is the order in which they apply.
	Files []File

	options   Options
	realDir   string
	resources []string // for each document of Text, the file that declares it

	mu      sync.Mutex
	outputs []*yaml.Node
	inputs  []tree
	origins map[field]Place // nil until the first trace
}

// Options change a build.
type Options struct {
	// Checkout is a folder in which every file may be read, as under Flux. Elsewhere
	// kustomize's own rule holds: a file must be in or below a kustomization's folder.
	Checkout string
	// Edit may be nil.
	Edit *Edit
}

// Run builds the kustomization in dir. With an error, the Build has only the Files read so far.
func Run(dir string, options Options) (*Build, error) { return run(dir, options, nil) }

// Beside builds another kustomization with the same options.
func (b *Build) Beside(dir string) (*Build, error) { return Run(dir, b.options) }

// With builds the kustomization again, with some of its files replaced or added.
func (b *Build) With(changed ...File) (*Build, error) {
	return run(b.Dir, b.options, slices.Concat(b.Files, changed))
}

func run(dir string, options Options, known []File) (*Build, error) {
	b := &Build{Dir: dir, options: options, realDir: yamlfiles.RealPath(dir)}
	files := &recorder{FileSystem: filesys.MakeFsOnDisk(), root: b.realDir, edit: options.Edit, known: map[string]File{}}
	if files.allowed = []string{b.realDir}; options.Checkout != "" {
		files.allowed = append(files.allowed, yamlfiles.RealPath(options.Checkout))
	}
	if options.Edit != nil {
		known = append(options.Edit.files(b.realDir), known...)
	}
	for _, file := range known {
		files.known[file.Path] = file
	}
	resources, err := build(files)
	if b.Files = files.read; files.refusal != nil {
		return b, files.refusal // kustomize would report a missing file
	} else if err != nil {
		return b, errors.New(b.shorten(err))
	}
	for _, r := range resources.Resources() {
		file := b.Files[0].Path
		if origin, _ := r.GetOrigin(); origin != nil && origin.Path != "" { // a generated object has no path
			file = yamlfiles.RealPath(filepath.Join(b.realDir, origin.Path))
		}
		b.resources = append(b.resources, file)
	}
	if err := resources.RemoveOriginAnnotations(); err != nil {
		return b, err
	}
	b.Text, err = resources.AsYaml()
	return b, err
}

// building makes builds run one at a time. Kustomize keeps its schema in a global.
var building sync.Mutex

func build(files *recorder) (resources resmap.ResMap, err error) {
	building.Lock()
	defer building.Unlock()
	defer discardWarnings()()
	defer func() {
		// Kustomize panics on some malformed patches, and one folder must not stop the rest.
		if recover() != nil {
			err = errors.New("kustomize crashed on it")
		}
	}()
	// The default options allow only the built-in plugins, and no Helm.
	options := krusty.MakeDefaultOptions()
	options.LoadRestrictions = types.LoadRestrictionsNone // the recorder has its own
	return krusty.MakeKustomizer(options).Run(files, files.root)
}

// discardWarnings hides kustomize's warnings about deprecated fields until the
// result is called. Kustomize has no option for that.
func discardWarnings() (restore func()) {
	stderr, logged := os.Stderr, log.Writer()
	os.Stderr = nil // writing to a nil file returns an error
	log.SetOutput(io.Discard)
	return func() {
		os.Stderr = stderr
		log.SetOutput(logged)
	}
}

var (
	quotedConfig = regexp.MustCompile("(?s) with config: `.*`")
	missingFile  = regexp.MustCompile(`stat (\S+): no such file or directory`)
)

// shorten keeps the last cause of an error. Kustomize repeats it for each level
// of bases, and may quote a whole patch.
func (b *Build) shorten(err error) string {
	message := strings.ReplaceAll(quotedConfig.ReplaceAllString(err.Error(), ""), b.realDir, b.Dir)
	message = strings.ReplaceAll(message, yamlfiles.RealPath(".")+string(filepath.Separator), "")
	if m := missingFile.FindStringSubmatch(message); m != nil {
		return m[1] + " does not exist"
	}
	if i := strings.LastIndex(message, "accumulating "); i > 0 {
		message = message[i:]
	}
	message, _, _ = strings.Cut(message, "\n")
	message, _, _ = strings.Cut(message, `[patch: "`)
	return text.Shorten(redact.ToolError(strings.TrimSpace(message)), 300)
}

// Name returns a file's path as the user would write it.
func (b *Build) Name(realPath string) string {
	if rel, err := filepath.Rel(b.realDir, realPath); err == nil {
		// Below a linked folder, ".." leads elsewhere than its text suggests.
		if name := filepath.Join(b.Dir, rel); filepath.IsLocal(rel) || yamlfiles.RealPath(name) == realPath {
			return name
		}
	}
	return realPath
}

// Resource returns the path of the file that declares a document of Text.
func (b *Build) Resource(doc int) string { return b.Name(b.resources[doc]) }

// Content returns the text of a file that the build read, or nil.
func (b *Build) Content(path string) []byte {
	path = yamlfiles.RealPath(path)
	if i := slices.IndexFunc(b.Files, func(f File) bool { return f.Path == path }); i >= 0 {
		return b.Files[i].Data
	}
	return nil
}

// FileWith returns the path of a file that the build read and that has exactly this text, or "".
func (b *Build) FileWith(text string) string {
	if i := slices.IndexFunc(b.Files, func(f File) bool { return string(f.Data) == text }); i >= 0 {
		return b.Name(b.Files[i].Path)
	}
	return ""
}
