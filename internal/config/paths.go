package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// Inputs returns the paths under inputs, from the current folder.
func (f *File) Inputs() ([]string, error) {
	return f.Arguments(Flag{format.find(keyInputs), f.inputs})
}

// Arguments returns a flag's values as they would be typed in the current folder.
// It refuses a path that leaves the repository.
func (f *File) Arguments(flag Flag) ([]string, error) {
	arguments, errs := make([]string, len(flag.Values)), make([]error, len(flag.Values))
	for i, value := range flag.Values {
		arguments[i] = value.Text
		switch name, path, _ := strings.Cut(value.Text, "="); {
		case flag.path == wholePath:
			arguments[i], errs[i] = f.resolve(value.Position, value.Text)
		case flag.path == pathPattern:
			arguments[i], errs[i] = f.pattern(value.Text)
		case flag.path == pathValue && path != "":
			path, errs[i] = f.resolve(value.Position, path)
			arguments[i] = name + "=" + path
		case flag.path == shellInDir:
			arguments[i] = f.inDir(value.Text)
		}
	}
	return arguments, errors.Join(errs...)
}

// pattern makes a pattern absolute, so that it matches a file however that is named.
func (f *File) pattern(written string) (string, error) {
	if f.Dir == "." {
		return written, nil
	}
	dir, err := filepath.Abs(f.Dir)
	literal := strings.NewReplacer("[", "[[]", "{", "[{]", "}", "[}]", "*", "[*]", "?", "[?]")
	return filepath.Join(literal.Replace(dir), written), err
}

// CommandInDir returns a command that runs argv in the file's folder.
func (f *File) CommandInDir(argv []string) []string {
	if f.Dir == "." || argv == nil {
		return argv
	}
	return append([]string{"/bin/sh", "-c", f.inDir(`exec "$@"`), "sh"}, argv...)
}

func (f *File) inDir(script string) string {
	if f.Dir == "." {
		return script
	}
	return fmt.Sprintf("CDPATH= cd -- '%s' || exit; %s", strings.ReplaceAll(f.Dir, "'", `'\''`), script)
}

// resolve keeps a repository from reading or overwriting the user's other files.
func (f *File) resolve(at manifest.Position, written string) (string, error) {
	path := filepath.Join(f.Dir, filepath.FromSlash(written))
	if filepath.IsAbs(written) || !contains(yamlfiles.RepositoryRoot(f.Dir), path) {
		return "", &manifest.Error{
			Position: at, Message: fmt.Sprintf("the path %q is absolute, or leads out of the repository", written),
			Hint: "write it from the folder of this file, or give it on the command line",
		}
	}
	if strings.HasPrefix(path, "-") { // which would be read as a flag, or as standard input
		path = "." + string(filepath.Separator) + path
	}
	return path, nil
}

// contains reports whether path is in dir, and not in its .git, once symbolic
// links are followed.
func contains(dir, path string) bool {
	dir, dirErr := realPath(dir)
	path, pathErr := realPath(path)
	rel, err := filepath.Rel(dir, path)
	first, _, _ := strings.Cut(rel, string(filepath.Separator))
	return errors.Join(dirErr, pathErr, err) == nil && filepath.IsLocal(rel) && !strings.EqualFold(first, ".git")
}

// realPath is filepath.EvalSymlinks for a path that may not exist yet. The result
// is absolute. A link to nothing is an error, because a write would follow it.
func realPath(path string) (string, error) {
	if _, err := os.Lstat(path); err != nil && filepath.Dir(path) != path {
		dir, err := realPath(filepath.Dir(path))
		return filepath.Join(dir, filepath.Base(path)), err
	}
	if !filepath.IsAbs(path) {
		// filepath.Abs would apply ".." to $PWD, which may itself go through a link.
		current, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = current + string(filepath.Separator) + path
	}
	return filepath.EvalSymlinks(path)
}
