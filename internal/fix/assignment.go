package fix

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// An assignment gives one of a chart's values its content. A nil value removes it.
type assignment struct {
	path  manifest.Path
	value json.RawMessage
}

func (a assignment) equal(b assignment) bool {
	return slices.Equal(a.path, b.path) && bytes.Equal(a.value, b.value)
}

// fieldsOf returns an assignment below root for each key of a mapping.
func fieldsOf(root manifest.Path, mapping json.RawMessage) (all []assignment) {
	for _, pair := range yamldoc.Pairs(yamldoc.FirstRoot(mapping)) {
		all = append(all, assignment{root.Key(pair.Name()), edit.JSON(pair.Value)})
	}
	return all
}

// apply returns the text of the release's editable file with the assignment made.
func (a assignment) apply(release *helm.Release) ([]byte, error) {
	editable, _ := release.Editable()
	old, fields := release.Merged().At(a.path), fieldsOf(a.path, a.value)
	switch {
	case len(fields) > 0 && old != nil && len(yamldoc.Pairs(old.Node)) > 0:
		// Helm merges mappings, so each old key is set or removed by itself. That keeps comments too.
		for _, below := range old.Below {
			if !slices.ContainsFunc(fields, func(f assignment) bool { return slices.Equal(f.path, below.Path) }) {
				fields = append(fields, assignment{path: below.Path})
			}
		}
		for _, field := range fields {
			var err error
			if editable.Data, err = field.apply(release.Edited(editable.Data)); err != nil {
				return nil, err
			}
		}
		return editable.Data, nil
	case a.value == nil && old == nil,
		old != nil && len(old.Below) == 0 && bytes.Equal(edit.JSON(old.Node), a.value):
		return editable.Data, nil
	}

	data, err := copyList(release, a.path)
	if err != nil {
		return nil, err
	}
	if a.value != nil {
		data, err = setValue(data, a.path, a.value)
		if err == nil && len(fields) > 0 && old != nil && old.Node.Tag == "!!null" {
			// The null hid the mapping of an earlier file, whose keys are now back.
			if now := release.Edited(data).Merged().At(a.path); len(now.Below) > len(fields) {
				return a.apply(release.Edited(data))
			}
		}
		return data, err
	}
	data, err = editValues(data, a.path, func(file *edit.File, doc int) error { return file.Delete(doc, a.path) })
	if err != nil || release.Edited(data).Merged().At(a.path) == nil {
		return data, err
	}
	if release.EditsDefaults() {
		// The value is a subchart's, and Helm 4 ignores a null for it in the parent's values.yaml.
		return nil, errNoValue
	}
	return setValue(data, a.path, json.RawMessage("null")) // which hides the value of an earlier file
}

// copyList returns the text of the editable file. If path leads into a list that
// the chart gives, it copies the list there, because Helm does not merge lists.
func copyList(release *helm.Release, path manifest.Path) ([]byte, error) {
	editable, _ := release.Editable()
	i := slices.IndexFunc(path, func(step manifest.Step) bool { return step.InList })
	if i < 0 || yamldoc.At(yamldoc.FirstRoot(editable.Data), path[:i]) != nil {
		return editable.Data, nil
	}
	defaults := *release
	defaults.Values = nil
	list, own := release.Merged().At(path[:i]), defaults.Merged().At(path[:i])
	// A list from another -f file is never copied, because it may hold secrets.
	if list == nil || own == nil || !bytes.Equal(edit.JSON(list.Node), edit.JSON(own.Node)) {
		return nil, errNoValue
	}
	return setValue(editable.Data, path[:i], edit.JSON(list.Node))
}

func setValue(data []byte, path manifest.Path, value json.RawMessage) ([]byte, error) {
	if lastMapping(data) < 0 {
		data = withFirstKey(data, path[0].Key)
	}
	return editValues(data, path, func(file *edit.File, doc int) error { return file.Set(doc, path, value) })
}

// lastMapping returns the index of the last document that has values, or -1.
func lastMapping(data []byte) int {
	for doc, root := range slices.Backward(yamldoc.Roots(data)) {
		if yamldoc.IsMapping(root) {
			return doc
		}
	}
	return -1
}

// withFirstKey adds a key to a file that is empty, or holds only comments.
func withFirstKey(data []byte, key string) []byte {
	newline := "\n"
	if bytes.Contains(data, []byte("\r\n")) {
		newline = "\r\n"
	}
	data = slices.Clone(data)
	if len(data) > 0 && !bytes.HasSuffix(data, []byte("\n")) {
		data = append(data, newline...)
	}
	return append(data, strings.TrimSpace(toYAML(key))+":"+newline...)
}

// editValues makes a change at path in a values file. If the way there leads
// through an alias, the alias is first replaced with its content.
func editValues(data []byte, path manifest.Path, change func(file *edit.File, doc int) error) ([]byte, error) {
	doc := lastMapping(data)
	if doc < 0 {
		return data, nil
	}
	file, err := edit.Open(data)
	if err != nil {
		return nil, err
	}
	err = change(file, doc)
	for n := 1; n < len(path); n++ {
		if _, shared := errors.AsType[*edit.SharedError](err); shared && file.WriteOut(doc, path[:n]) == nil {
			err = change(file, doc)
		}
	}
	if err != nil {
		return nil, err
	}
	return file.Bytes()
}

func toJSON(value any) json.RawMessage {
	data, _ := json.Marshal(value) // Kubernetes' types, strings and numbers cannot fail
	return data
}
