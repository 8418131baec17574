package helm

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

// editableIndex returns the index in Values of the Editable file, or -1 for the chart's own.
func (r *Release) editableIndex() int { return len(r.Values) - 1 - r.afterEditable }

// EditsDefaults reports whether the Editable file is the chart's own values.yaml.
func (r *Release) EditsDefaults() bool { return r.editableIndex() < 0 }

// Editable returns the file that a change of values belongs in: the last values file, or else
// the chart's own, unless EditingIn chose another. A packaged chart has none of its own.
func (r *Release) Editable() (file File, ok bool) {
	if !r.EditsDefaults() {
		return r.Values[r.editableIndex()], true
	}
	return File{Path: r.chart.path(valuesFile), Data: r.ownValues()}, !r.chart.packed
}

// EditingIn returns the release with that file as the Editable one, if it is rendered with the file.
func (r *Release) EditingIn(path string) (_ *Release, ok bool) {
	other := *r
	for other.afterEditable = 0; other.afterEditable <= len(r.Values); other.afterEditable++ {
		if file, ok := other.Editable(); ok && yamlfiles.RealPath(file.Path) == yamlfiles.RealPath(path) {
			return &other, true
		}
	}
	return r, false
}

// Edited returns the release as it would be if the Editable file held data.
func (r *Release) Edited(data []byte) *Release {
	edited := *r
	if i := r.editableIndex(); i >= 0 {
		edited.Values = slices.Clone(r.Values)
		edited.Values[i] = File{Path: r.Values[i].Path, Data: data}
	} else {
		edited.defaults = data
	}
	return &edited
}

// WithValues returns the release with other values files. The last is the Editable one.
func (r *Release) WithValues(files []File) *Release {
	other := *r
	other.Values, other.afterEditable = files, 0
	return &other
}

// WithTemplate returns the release as it would be if one of the chart's own templates held other text.
func (r *Release) WithTemplate(template File) *Release {
	edited, c := *r, *r.chart
	name, _ := filepath.Rel(c.dir, template.Path) // the path was made from the folder
	c.files = maps.Clone(c.files)
	c.files[filepath.ToSlash(name)] = template.Data
	edited.chart, edited.editsTemplates = &c, true
	return &edited
}

// Templates returns the chart's own templates. A packaged chart has none.
func (r *Release) Templates() (all []File) {
	for _, name := range slices.Sorted(maps.Keys(r.chart.files)) {
		if strings.HasPrefix(name, "templates/") && !r.chart.packed {
			all = append(all, File{Path: r.chart.path(name), Data: r.chart.files[name]})
		}
	}
	return all
}

// Reloaded returns the release with its values files and the chart's own files as read gives them.
func (r *Release) Reloaded(read func(File) []byte) *Release {
	now, c := *r, *r.chart
	now.chart, now.defaults, now.editsTemplates, now.Values = &c, nil, false, slices.Clone(r.Values)
	for i, file := range now.Values {
		now.Values[i].Data = read(file)
	}
	if !c.packed {
		c.files = maps.Clone(c.files)
		c.files[valuesFile] = read(File{Path: c.path(valuesFile), Data: r.ownValues()})
		for name, data := range c.files {
			if strings.HasPrefix(name, "templates/") {
				c.files[name] = read(File{Path: c.path(name), Data: data})
			}
		}
	}
	return &now
}

// stageTemplates replaces the link to the templates, in the staged chart at dir, with the edited ones.
func (r *Release) stageTemplates(dir string) error {
	if !r.editsTemplates {
		return nil
	}
	if err := os.Remove(filepath.Join(dir, "templates")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for name, data := range r.chart.files {
		if path := filepath.Join(dir, name); strings.HasPrefix(name, "templates/") {
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, data, 0o600)); err != nil {
				return err
			}
		}
	}
	return nil
}
