package fix

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/sonde/sonde/internal/yaml/edit"
)

// A File is a manifest as it was before the drills.
type File struct {
	name string
	// current is what the file should hold, unless someone else has changed it.
	current []byte
	err     error // why it cannot be written
}

// Remember reads the file. Write reports any trouble with it.
func Remember(name string) *File {
	f := &File{name: name}
	if name == "-" {
		f.err = errors.New("standard input cannot be edited")
	} else if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		f.err = fmt.Errorf("%s is not a file that can be edited", name)
	} else {
		f.current, f.err = os.ReadFile(name)
	}
	return f
}

// Write writes all of the fix to the file, or leaves the file as it is.
func (f *File) Write(fix *Fix) error {
	if f.err != nil {
		return f.err
	}
	file, err := edit.Open(f.current)
	if err != nil {
		return err
	}
	for _, s := range fix.settings() {
		if err := s.write(file, fix.spec.Workload); err != nil {
			return err
		}
	}
	edited, err := file.Bytes()
	if err != nil {
		return err
	}
	if now, err := os.ReadFile(f.name); err != nil || !bytes.Equal(now, f.current) {
		return fmt.Errorf("%s changed while the drills ran", f.name)
	}
	if err := edit.ReplaceFile(f.name, edited); err != nil {
		return err
	}
	f.current = edited
	return nil
}
