package manifest

import (
	"io"

	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

// Load reads files, folders, and stdin for "-". In a folder and below it, it
// reads the files named *.yaml, *.yml, *.kyaml and *.json, and skips hidden
// folders. A file that cannot be read goes to Errors, and the others are still read.
func Load(paths []string, stdin io.Reader) *Set {
	var finder yamlfiles.Finder
	for _, path := range paths {
		finder.Find(path)
	}
	s := &Set{}
	for _, folder := range finder.Empty {
		s.Skipped = append(s.Skipped, Skipped{Position: Position{File: folder}, Reason: yamlfiles.EmptyFolder})
	}
	for file := range yamlfiles.Read(finder.Files, stdin) {
		if file.Err != nil {
			s.Errors = append(s.Errors, unreadable(file.Path, file.Err))
		} else {
			s.Add(file.Path, file.Data)
		}
	}
	return s
}

// Parse reads the content of one file, which it keeps.
func Parse(name string, data []byte) *Set {
	s := &Set{}
	s.Add(name, data)
	return s
}

// Add reads the content of one more file into the set, and keeps it.
func (s *Set) Add(name string, data []byte) { s.parse(name, data) }

func unreadable(file string, err error) *Error {
	e := yamlfiles.Unreadable(err)
	return &Error{Position: Position{file, e.Line, e.Column}, Message: e.Message, Hint: e.Hint, Cause: Unreadable}
}
