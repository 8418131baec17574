// Package yamlfiles finds the manifests in files and folders, and reads them
// within the limit on size.
package yamlfiles

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// EmptyFolder is the reason to give for each of a Finder's Empty folders.
const EmptyFolder = "a folder with no .yaml, .yml or .json file"

// A File is one input.
type File struct {
	Path string
	// Piped is true for standard input and for a pipe, as from <(helm template).
	Piped bool
	// Data and Err are set by Read.
	Data []byte
	Err  *yamldoc.Error

	size int64
}

// A Finder collects files. The zero value is ready for use.
type Finder struct {
	// Skip, if not nil, is asked about each file and folder, the named ones too.
	Skip func(path string, isDir bool) bool

	Files []File
	// Empty are the named folders in which nothing was found or skipped.
	Empty []string

	seen    map[string]bool
	matches int
}

// Find adds a file, or the manifests in a folder and below it.
func (f *Finder) Find(path string) {
	if path == Stdin {
		f.add(File{Path: path, Piped: true})
		return
	}
	info, err := os.Stat(path)
	switch {
	case err == nil && info.IsDir():
		before := f.matches
		f.walk(path)
		if f.matches == before {
			f.Empty = append(f.Empty, path)
		}
	case f.skips(path, false):
	case err != nil:
		f.add(File{Path: path, Err: Unreadable(err)})
	default:
		f.add(File{Path: path, Piped: !info.Mode().IsRegular(), size: info.Size()})
	}
}

func (f *Finder) skips(path string, isDir bool) bool {
	if f.Skip == nil || !f.Skip(path, isDir) {
		return false
	}
	f.matches++
	return true
}

func (f *Finder) walk(root string) {
	// The separator makes WalkDir follow a root that is a symbolic link.
	start := root + string(filepath.Separator)
	_ = filepath.WalkDir(start, func(path string, entry fs.DirEntry, err error) error { // errors become Files
		switch {
		case err != nil:
			f.add(File{Path: path, Err: Unreadable(err)})
		case entry.IsDir():
			if (path != start && IsForTools(entry.Name())) || f.skips(filepath.Clean(path), true) {
				return filepath.SkipDir
			}
		case isManifestName(entry.Name()) || isTemplateName(entry.Name()):
			// Opening a pipe that happens to lie here would block.
			if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
				f.Find(path)
			}
		}
		return nil
	})
}

// deployFolders are the hidden folders in which people keep what they deploy.
var deployFolders = regexp.MustCompile(
	`^\.(helm|charts?|k8s|kubernetes|kustomize|manifests|deploy(ments?)?|argo(cd)?|flux|gitops|openshift)$`)

// IsForTools reports whether a folder of that name holds the files of other tools.
func IsForTools(name string) bool {
	return name == "node_modules" || (strings.HasPrefix(name, ".") && !deployFolders.MatchString(name))
}

func isManifestName(name string) bool {
	switch strings.ToLower(filepath.Ext(name)) {
	case ".yaml", ".yml", ".kyaml", ".json":
		// Editors' lock files and macOS's resource forks have the same extension.
		return !strings.HasPrefix(name, ".#") && !strings.HasPrefix(name, "._")
	}
	return false
}

// isTemplateName matches files such as app.yaml.j2. They are read because skipping
// a workload would look as if its probes had been checked.
func isTemplateName(name string) bool {
	endings := []string{".j2", ".jinja", ".jinja2", ".gotmpl", ".tmpl", ".tpl",
		".tftpl", ".template", ".erb", ".envsubst"}
	rest := strings.TrimSuffix(name, filepath.Ext(name))
	return slices.Contains(endings, filepath.Ext(name)) && (isManifestName(rest) || filepath.Ext(rest) == "")
}

func (f *Finder) add(file File) {
	f.matches++
	key := file.Path
	if key != Stdin {
		key = Abs(key)
	}
	if f.seen == nil {
		f.seen = map[string]bool{}
	}
	if !f.seen[key] {
		f.seen[key] = true
		f.Files = append(f.Files, file)
	}
}

// Abs returns the absolute form of path, or path itself if the working folder is unknown.
func Abs(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

// RealPath is Abs, with symbolic links followed if the path exists.
func RealPath(path string) string {
	// Abs would apply ".." to $PWD, which may itself go through a link.
	if dir, err := os.Getwd(); err == nil && !filepath.IsAbs(path) {
		path = dir + string(filepath.Separator) + path
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return filepath.Clean(path)
}

// Within reports whether path is dir or lies below it. It follows no link.
func Within(dir, path string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}

// Read yields each file with its Data or its Err. If the files are too large
// together, it yields only that error.
func Read(files []File, stdin io.Reader) iter.Seq[File] {
	return func(yield func(File) bool) {
		var total int64
		for _, file := range files {
			if total += file.size; total > yamldoc.MaxBytes {
				yield(File{Path: file.Path, Err: yamldoc.TooLarge()})
				return
			}
		}
		left := int64(yamldoc.MaxBytes)
		for _, file := range files {
			if file.Err == nil {
				var err error
				if file.Data, err = file.read(stdin, left); err != nil {
					file.Err = Unreadable(err)
				}
				left -= int64(len(file.Data))
			}
			if !yield(file) {
				return
			}
		}
	}
}

func (file File) read(stdin io.Reader, limit int64) ([]byte, error) {
	switch {
	case file.Path == Stdin && stdin == nil:
		return nil, nil
	case file.Path == Stdin:
		return ReadAtMost(stdin, limit)
	case file.size > limit:
		return nil, yamldoc.TooLarge()
	case file.size > 0:
		return os.ReadFile(file.Path)
	}
	pipe, err := os.Open(file.Path)
	if err != nil {
		return nil, err
	}
	defer pipe.Close()
	return ReadAtMost(pipe, limit)
}

// ReadAtMost reads all of r, or fails if it holds more than limit bytes.
func ReadAtMost(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if int64(len(data)) > limit {
		return nil, yamldoc.TooLarge()
	}
	return data, err
}

// ReadFile reads one file or pipe within the limit on size.
func ReadFile(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	return File{Path: Abs(path), size: info.Size()}.read(nil, yamldoc.MaxBytes)
}

// Unreadable words an error from reading a file, without the file's name.
func Unreadable(err error) *yamldoc.Error {
	if known, ok := errors.AsType[*yamldoc.Error](err); ok {
		return known
	}
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		return &yamldoc.Error{Message: path.Err.Error(), Hint: "name a file or a folder that you can read, or - for standard input"}
	}
	return &yamldoc.Error{Message: err.Error()}
}

// RepositoryRoot returns the path of the nearest folder at or above dir that has
// a .git, and dir itself if there is none.
func RepositoryRoot(dir string) string {
	var below fs.FileInfo
	for at := dir; ; at = filepath.Join(at, "..") {
		info, err := os.Stat(at)
		if err != nil || os.SameFile(info, below) {
			return dir
		}
		if _, err := os.Stat(filepath.Join(at, ".git")); err == nil {
			return at
		}
		below = info
	}
}
