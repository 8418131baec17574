package fix

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/yaml/edit"
)

// A File is a manifest as it was before the drills.
type File struct {
	name     string
	original []byte
	// current is what the file should hold, unless someone else has changed it.
	current []byte
	err     error // why it cannot be written
}

// Remember reads the file. Any trouble with it is told by Write.
func Remember(name string) *File {
	f := &File{name: name}
	if name == "-" {
		f.err = errors.New("standard input cannot be edited")
	} else if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		f.err = fmt.Errorf("%s is not a file that can be edited", name)
	} else {
		f.original, f.err = os.ReadFile(name)
		f.current = f.original
	}
	return f
}

// Write gives the file the whole of the fix, or leaves it as it is.
func (f *File) Write(fix *Fix) error {
	if f.err != nil {
		return f.err
	}
	edited, err := fix.edit(f.original)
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

func (f *Fix) edit(original []byte) ([]byte, error) {
	file, err := edit.Open(original)
	if err != nil {
		return nil, err
	}
	doc := f.spec.Workload.Document
	for _, m := range f.containers {
		if m.newStartup {
			// The handler is copied as the user wrote it, with no field that a default filled in.
			key := handlerKey(f.startup(m))
			handler := object{{key, file.Get(doc, f.probePath(m, health.Liveness).Key(key))}}
			if err := file.SetBefore(doc, f.probePath(m, health.Startup), m.withNewFields(handler), probeKey(health.Liveness)); err != nil {
				return nil, err
			}
		}
		for _, change := range m.changes {
			if m.isNew(change) {
				continue
			}
			if err := file.Set(doc, f.probePath(m, change.Probe).Key(string(change.Field)), change.To); err != nil {
				return nil, err
			}
		}
	}
	return file.Bytes()
}

// withNewFields adds the settings of the new startup probe to o.
func (m *mend) withNewFields(o object) object {
	for _, change := range m.changes {
		if m.isNew(change) {
			o = append(o, member{string(change.Field), change.To})
		}
	}
	return o
}
