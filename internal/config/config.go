// Package config reads sonde.yaml, which holds a project's inputs, flags and
// lint policy. It runs nothing.
//
// The file is a stored format: whatever a release accepted, every later release
// must accept, with the same meaning.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/lint"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// FileName is the name under which [Find] looks for the file.
const FileName = "sonde.yaml"

// version is the newest version of the format.
const version = 1

// ErrManifest means that the file holds Kubernetes objects, and no settings.
var ErrManifest = errors.New("this is a Kubernetes manifest, and not a file of Sonde's settings")

// A File is a sonde.yaml that matches the format.
type File struct {
	// Path is the file's own. Dir is its folder, where its relative paths start.
	Path, Dir string
	// Settings apply to every workload.
	Settings
	Workloads []Workload
	Policy    lint.Policy

	inputs []Value
}

// A Workload is an entry under workloads.
type Workload struct {
	Name string
	Settings
}

// Settings stand for a part of a command line.
type Settings struct {
	// Command stands for the words after "--".
	Command []string
	Flags   []Flag
}

// A Flag is a key that stands for a flag, with one value for each time that the
// flag would be given.
type Flag struct {
	*Key
	Values []Value
}

// A Value is text as the file has it. [File.Arguments] makes it fit for a command line.
type Value struct {
	manifest.Position
	Text string
}

// Find returns the path of the sonde.yaml in the current folder, or else of the
// nearest one above it in the same Git repository. It returns "" if there is none.
// It also finds a broken link, and settings under a similar name, so that the
// caller can refuse them.
func Find() string {
	top := yamlfiles.RepositoryRoot(".")
	for dir := "."; ; dir = filepath.Join(dir, "..") {
		for _, name := range []string{FileName, "sonde.yml", ".sonde.yaml", ".sonde.yml"} {
			path := filepath.Join(dir, name)
			if info, err := os.Lstat(path); err != nil || info.IsDir() {
				continue
			}
			if _, err := parse(path); name == FileName || !errors.Is(err, ErrManifest) {
				return path
			}
		}
		if dir == top {
			return ""
		}
	}
}

// Read reads and checks the file. It returns every error that it finds.
func Read(path string) (*File, error) {
	root, err := parse(path)
	if err != nil {
		return nil, err
	}
	c := checker{file: path}
	written := yamldoc.Get(root, keyVersion)
	if n, _ := strconv.Atoi(yamldoc.Text(written)); n > version {
		c.fail(written, "upgrade Sonde", "the file has version %d, and this Sonde reads version %d", n, version)
		return nil, c.errs[0] // its keys may be right for that version
	}
	if yamldoc.IsMapping(root) && yamldoc.IsNull(written) {
		c.fail(root, "add the line: version: 1", "the file has no version")
	}
	c.section(root, format, "the file")
	policy, err := lint.DecodePolicy(path, yamldoc.Get(root, "lint"))
	if err := errors.Join(append(c.errs, err)...); err != nil {
		return nil, err
	}
	f := &File{Path: path, Dir: filepath.Dir(path), Policy: policy}
	f.inputs, f.Settings = f.values(yamldoc.Get(root, keyInputs), format.find(keyInputs)), f.settings(root, format)
	for _, pair := range yamldoc.Pairs(yamldoc.Get(root, keyWorkloads)) {
		f.Workloads = append(f.Workloads, Workload{pair.Name(), f.settings(pair.Value, workloadFormat)})
	}
	return f, nil
}

// parse returns the file's only document.
func parse(path string) (root *yaml.Node, err error) {
	data, err := os.ReadFile(path)
	if target, linkErr := os.Readlink(path); linkErr == nil && errors.Is(err, fs.ErrNotExist) {
		return nil, text.Hint(fmt.Errorf("%s is a link to %s, which does not exist", path, target),
			"mend the link, or remove it")
	} else if err != nil {
		return nil, err
	}
	file, err := yamldoc.Open(data)
	if err != nil {
		return nil, withPlace(path, err)
	}
	for doc := range file.Documents() {
		switch next, err := doc.Root(); {
		case err != nil:
			return nil, withPlace(path, err)
		case yamldoc.IsNull(next):
		case yamldoc.Get(next, "apiVersion") != nil:
			return nil, text.Hint(fmt.Errorf("%s: %w", path, ErrManifest), "to read it as a manifest, name it as an argument")
		case root != nil:
			return nil, &manifest.Error{Position: position(path, next), Message: "the file has a second document", Hint: `remove the "---" above this line`}
		default:
			root = next
		}
	}
	if root == nil {
		return nil, text.Hint(fmt.Errorf("%s: the file is empty", path), "start it with the line: version: 1")
	}
	return root, nil
}

func withPlace(path string, err error) error {
	if e, ok := errors.AsType[*yamldoc.Error](err); ok {
		return &manifest.Error{Position: manifest.Position{File: path, Line: e.Line, Column: e.Column}, Message: e.Message, Hint: e.Hint}
	}
	return fmt.Errorf("%s: %w", path, err)
}

// settings collects the flags of a section, and of the sections directly in it.
func (f *File) settings(n *yaml.Node, section *Key) (s Settings) {
	flags := slices.Concat(FlagsOf("test"), FlagsOf("lint"))
	for _, pair := range yamldoc.Pairs(n) {
		switch key := section.find(pair.Name()); {
		case yamldoc.IsNull(pair.Value):
		case key == commandKey:
			for _, word := range f.values(pair.Value, key) {
				s.Command = append(s.Command, word.Text)
			}
		case key.typ == typeSection:
			s.Flags = append(s.Flags, f.settings(pair.Value, key).Flags...)
		case slices.Contains(flags, key):
			s.Flags = append(s.Flags, Flag{key, f.values(pair.Value, key)})
		}
	}
	return s
}

// values keeps text as it was written, so that the tag 1.10 does not become 1.1.
func (f *File) values(n *yaml.Node, key *Key) (values []Value) {
	if yamldoc.IsMapping(n) && key.typ != typeRequests {
		for _, pair := range yamldoc.Pairs(n) {
			values = append(values, Value{position(f.Path, pair.Key), pair.Name() + "=" + yamldoc.Text(pair.Value)})
		}
		return values
	}
	for _, item := range itemsOf(n) {
		value := Value{position(f.Path, item), yamldoc.Text(item)}
		switch key.typ {
		case typeBool:
			_, value.Text = yamldoc.Value(item)
		case typeRequests:
			value.Text = requestText(item)
		default:
		}
		values = append(values, value)
	}
	return values
}
