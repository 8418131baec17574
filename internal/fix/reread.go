package fix

import (
	"context"
	"fmt"

	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// Reread returns the workload as its files give it now, after any fixes, also those for
// other workloads. It renders or builds them again. Later writes start from this state.
func (e *Editor) Reread(ctx context.Context, w *manifest.Workload) (*manifest.Workload, error) {
	var text []byte
	var err error
	switch r := e.input.RenderingOf(w); {
	case r == nil:
		if text = e.reload(w.File, nil); text == nil {
			return w, nil
		}
	case r.Chart != nil:
		text, err = e.renderAgain(ctx, r)
	default:
		text, err = e.buildAgain(r)
	}
	if err != nil {
		return nil, fmt.Errorf("%s cannot be read after the fix: %w", w.File, err)
	}
	// A chart may give an object a random name.
	if now := reread(text, w); now != nil && now.Kind == w.Kind && (now.Name == w.Name || e.input.Generated(w)) {
		return now, nil
	}
	return nil, fmt.Errorf("after the fix, %s no longer has %s %s in the same place", w.File, w.Kind, w.Name)
}

// reload returns what the file holds now. For what cannot be read twice, such as a pipe, it returns old.
func (e *Editor) reload(name string, old []byte) []byte {
	file := readUserFile(name)
	if file.content == nil {
		return old
	}
	e.files[yamlfiles.RealPath(name)] = file
	return file.content
}

func (e *Editor) renderAgain(ctx context.Context, r *source.Rendering) ([]byte, error) {
	current := e.editing(r.Chart.Release).Reloaded(func(file helm.File) []byte { return e.reload(file.Path, file.Data) })
	output, err := current.Render(ctx)
	if err != nil {
		return nil, err
	}
	e.charts[r] = output
	return output.Text, nil
}

func (e *Editor) buildAgain(r *source.Rendering) ([]byte, error) {
	known := e.currentBuild(r)
	var files []kustomize.File
	for _, file := range known.Files {
		file.Data = e.reload(known.Name(file.Path), file.Data)
		files = append(files, file)
	}
	build, err := known.With(files...)
	if err != nil {
		return nil, err
	}
	e.builds[r] = build
	return build.Text, nil
}
