package fix

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

// A userFile is a file that a fix may change.
type userFile struct {
	name string
	// content is what the file should hold, unless someone else has changed it.
	// It is nil for a file that does not exist yet.
	content []byte
}

// readUserFile remembers the file's content. check reports any trouble with it.
func readUserFile(name string) *userFile {
	f := &userFile{name: name}
	if info, err := os.Stat(name); name != yamlfiles.Stdin && err == nil && info.Mode().IsRegular() {
		f.content, _ = os.ReadFile(name) // check reads it again
	}
	return f
}

// check returns an error if the file may not be written.
func (f *userFile) check() error {
	if f.name == yamlfiles.Stdin {
		return errors.New("standard input cannot be edited")
	}
	info, err := os.Stat(f.name)
	switch {
	case errors.Is(err, fs.ErrNotExist) && f.content == nil:
		return nil
	case err != nil || !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a file that can be edited", f.name)
	case info.Mode().Perm()&0o200 == 0: // replacing the file would succeed, and so would any write by root
		return text.Hint(fmt.Errorf("%s is read-only", f.name), "make it writable, or apply the patch")
	}
	if now, err := os.ReadFile(f.name); err != nil || !bytes.Equal(now, f.content) {
		return fmt.Errorf("%s changed while the drills ran", f.name)
	}
	return nil
}

func (f *userFile) replace(content []byte) error {
	err := f.check()
	switch {
	case err != nil || bytes.Equal(content, f.content):
		return err
	case f.content == nil:
		if err = os.WriteFile(f.name, content, 0o644); err != nil { //nolint:gosec // a manifest is for others to read
			_ = os.Remove(f.name) // it may not have been created
		}
	default:
		err = edit.ReplaceFile(f.name, content)
	}
	if err == nil {
		f.content = content
	}
	return err
}

// A fileChange is new content for a file.
type fileChange struct {
	file    *userFile
	content []byte
}

// replaceAll makes all the changes, or else undoes those that it made.
func replaceAll(changes []fileChange) error {
	for _, c := range changes {
		if err := c.file.check(); err != nil {
			return err
		}
	}
	var undo []fileChange
	for _, c := range changes {
		old := c.file.content
		if err := c.file.replace(c.content); err != nil {
			for _, u := range undo { // a new file comes first, and its removal frees space
				err = errors.Join(err, u.file.restore(u.content))
			}
			return err
		}
		undo = append(undo, fileChange{c.file, old})
	}
	return nil
}

func (f *userFile) restore(old []byte) error {
	if old != nil {
		return f.replace(old)
	}
	f.content = nil
	return os.Remove(f.name)
}
