package manifest

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// Load reads files, folders, and stdin for "-". In a folder and below it, it
// reads the files named *.yaml, *.yml, *.kyaml and *.json, and passes over
// hidden folders. A file that cannot be read goes to Errors, and the others are
// still read.
func Load(paths []string, stdin io.Reader) *Set {
	l := loader{set: &Set{}, left: yamldoc.MaxBytes, seen: map[string]bool{}}
	for _, path := range paths {
		l.find(path)
	}
	// Sizes are known before anything is parsed, so too much is refused at once.
	var total int64
	for _, in := range l.inputs {
		if total += in.size; total > yamldoc.MaxBytes {
			l.fail(in.path, yamldoc.TooLarge())
			return l.set
		}
	}
	for _, in := range l.inputs {
		data, err := l.read(in, stdin)
		if err != nil {
			l.fail(in.path, err)
			continue
		}
		l.left -= int64(len(data))
		l.set.parse(in.path, data)
	}
	return l.set
}

// Parse reads the content of one file, which it keeps.
func Parse(name string, data []byte) *Set {
	s := &Set{}
	s.parse(name, data)
	return s
}

type input struct {
	path string
	size int64
	err  error
}

type loader struct {
	set    *Set
	inputs []input
	seen   map[string]bool
	left   int64 // of the limit on size
}

func (l *loader) find(path string) {
	if path == "-" {
		l.add(input{path: path})
		return
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		l.add(input{path: path, err: err})
	case info.IsDir():
		l.walk(path)
	default:
		l.add(input{path: path, size: info.Size()})
	}
}

func (l *loader) walk(root string) {
	found := false
	// The separator makes WalkDir follow a root that is a symbolic link.
	start := root + string(filepath.Separator)
	_ = filepath.WalkDir(start, func(path string, entry fs.DirEntry, err error) error { // errors go to l.add
		switch {
		case err != nil:
			found = true
			l.add(input{path: path, err: err})
		case path != start && entry.IsDir() && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules"):
			return filepath.SkipDir
		case !entry.IsDir() && isManifestName(entry.Name()):
			// Opening a pipe that happens to lie here would block.
			if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
				found = true
				l.find(path)
			}
		case !entry.IsDir() && isManifestName(strings.TrimSuffix(entry.Name(), filepath.Ext(path))) && isTemplateName(path):
			found = true
			l.find(path)
		}
		return nil
	})
	if !found {
		l.set.Skipped = append(l.set.Skipped, Skipped{Position: Position{File: root}, Reason: "a folder with no .yaml, .yml or .json file"})
	}
}

func isManifestName(name string) bool {
	switch strings.ToLower(filepath.Ext(name)) {
	case ".yaml", ".yml", ".kyaml", ".json":
		// Editors' lock files and macOS's resource forks borrow the name.
		return !strings.HasPrefix(name, ".#") && !strings.HasPrefix(name, "._")
	}
	return false
}

// isTemplateName picks out files such as app.yaml.j2. Passing over them in
// silence would look as if their probes had been read.
func isTemplateName(name string) bool {
	switch filepath.Ext(name) {
	case ".j2", ".jinja", ".jinja2":
		return true
	}
	return false
}

func (l *loader) add(in input) {
	key := in.path
	if abs, err := filepath.Abs(in.path); err == nil && in.path != "-" {
		key = abs
	}
	if !l.seen[key] {
		l.seen[key] = true
		l.inputs = append(l.inputs, in)
	}
}

func (l *loader) read(in input, stdin io.Reader) ([]byte, error) {
	switch {
	case in.err != nil:
		return nil, in.err
	case in.path == "-" && stdin == nil:
		return nil, nil
	case in.path == "-":
		return readStream(stdin, l.left)
	case in.size > l.left:
		return nil, yamldoc.TooLarge()
	case in.size > 0:
		return os.ReadFile(in.path)
	}
	f, err := os.Open(in.path) // a pipe, as from <(helm template), has no size
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readStream(f, l.left)
}

// readStream reads at most limit bytes. A long stream waits in a temporary file
// until its size is known, so that refusing it takes little memory.
func readStream(r io.Reader, limit int64) ([]byte, error) {
	const inMemory = 32 << 20
	r = io.LimitReader(r, limit+1)
	data, err := io.ReadAll(io.LimitReader(r, inMemory))
	if err == nil && len(data) == inMemory {
		data, err = spool(io.MultiReader(bytes.NewReader(data), r), limit)
	}
	if int64(len(data)) > limit {
		return nil, yamldoc.TooLarge()
	}
	return data, err
}

func spool(r io.Reader, limit int64) ([]byte, error) {
	f, err := os.CreateTemp("", "sonde-input-")
	if err != nil {
		return io.ReadAll(r) // a read-only file system
	}
	// The input may hold Secrets, so the name goes at once where that is possible.
	if os.Remove(f.Name()) != nil {
		defer os.Remove(f.Name())
	}
	defer f.Close()
	size, err := io.Copy(f, r)
	if err != nil {
		return nil, err
	}
	if size > limit {
		return nil, yamldoc.TooLarge()
	}
	data := make([]byte, size)
	_, err = f.ReadAt(data, 0)
	return data, err
}

func (l *loader) fail(path string, err error) {
	l.set.Errors = append(l.set.Errors, unreadable(path, err))
}

func unreadable(file string, err error) *Error {
	e := &Error{Position: Position{File: file}, Message: err.Error(), Cause: Unreadable}
	if text, ok := errors.AsType[*yamldoc.Error](err); ok {
		e.Line, e.Column, e.Message, e.Hint = text.Line, text.Column, text.Message, text.Hint
	} else if path, ok := errors.AsType[*fs.PathError](err); ok {
		e.Message = path.Err.Error()
		e.Hint = "name a file or a folder that you can read, or - for standard input"
	}
	return e
}
