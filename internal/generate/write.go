package generate

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// Write returns data, the file that holds w, with the additions, in UTF-8. Every
// other byte stays. It also returns the additions whose evidence it could not
// write as a comment, as in JSON.
func Write(data []byte, w *manifest.Workload, additions []Addition) (written []byte, uncommented []Addition, err error) {
	original, err := yamldoc.Open(data)
	if err != nil {
		return nil, nil, err
	}
	file, err := edit.Open(original.Text)
	if err != nil {
		return nil, nil, err
	}
	for _, a := range additions {
		if err := file.Set(w.Document, w.Locate(a.Path), a.Value); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", w.Position(a.Path), err)
		}
	}
	if written, err = file.Bytes(); err != nil {
		return nil, nil, err
	}
	for _, a := range additions {
		var ok bool
		if written, ok = comment(written, w.Document, w.Locate(a.Path), a.Evidence); !ok {
			uncommented = append(uncommented, a)
		}
	}
	return written, uncommented, nil
}

// comment puts lines above the key at path, if that key starts a line of YAML.
func comment(data []byte, document int, path manifest.Path, lines []string) (commented []byte, ok bool) {
	file, err := yamldoc.Open(data)
	if err != nil {
		return data, false
	}
	doc := slices.Collect(file.Documents())[document]
	root, err := doc.Root()
	found, steps := yamldoc.Find(root, path)
	if err != nil || doc.JSON || steps < len(path) {
		return data, false
	}
	start, key := file.Offset(found.Key.Line, 1), file.Offset(found.Key.Line, found.Key.Column)
	indent, lineEnd := data[start:key], "\n"
	if len(bytes.TrimSpace(indent)) > 0 {
		return data, false
	}
	if bytes.HasSuffix(data[:start], []byte("\r\n")) {
		lineEnd = "\r\n"
	}
	commented = slices.Clone(data[:start])
	for _, line := range lines {
		commented = fmt.Appendf(commented, "%s# %s%s", indent, text.Clean(line), lineEnd)
	}
	return append(commented, data[start:]...), true
}
