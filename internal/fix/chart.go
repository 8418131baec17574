package fix

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// writeValues writes the parts of the fix that the chart's values, or lines in its own templates, can express.
func (e *Editor) writeValues(ctx context.Context, r *source.Rendering, f *Fix) (Written, error) {
	editable, ok := e.editing(r.Chart.Release).Editable()
	if !ok {
		return Written{}, text.Hint(fmt.Errorf("%s is a packaged chart, which cannot be edited", r.Chart.Release.Path),
			"pass a values file with -f, and the fix is written there; the file may be empty")
	}
	file := e.file(editable.Path, editable.Data)
	if err := file.check(); err != nil {
		return Written{}, err
	}
	output, err := e.currentOutput(ctx, r, file)
	if err != nil {
		return Written{}, err
	}
	s := &search{workload: f.spec.Workload, output: output}
	reached, notes, missed := s.reachAll(ctx, f)
	if err := ctx.Err(); err != nil {
		return Written{}, err
	}
	edited, _ := s.output.Release.Editable()
	if err := e.checkOtherCharts(ctx, r, file, edited.Data); err != nil {
		return Written{}, err
	}
	changes, old := []fileChange{{file, edited.Data}}, output.Release.Templates()
	for i, template := range s.output.Release.Templates() {
		if !bytes.Equal(template.Data, old[i].Data) {
			changes = append(changes, fileChange{e.file(template.Path, old[i].Data), template.Data})
		}
	}
	files, err := e.save(f, changes)
	if err != nil {
		return Written{}, err
	}
	e.charts[r], e.written[f.spec.Workload] = s.output, reached
	written := Written{Files: files, Note: strings.Join(notes, "; "), Spec: reached.Spec(), missed: missed}
	if len(missed) > 0 {
		return written, s.refusal(missed)
	}
	return written, nil
}

// currentOutput returns the chart's output for what the values file holds now.
// A fix for another chart may have changed the file.
func (e *Editor) currentOutput(ctx context.Context, r *source.Rendering, file *userFile) (*helm.Output, error) {
	output := cmp.Or(e.charts[r], r.Chart)
	release, _ := output.Release.EditingIn(file.name)
	editable, _ := output.Release.Editable()
	if editable.Path == file.name && bytes.Equal(editable.Data, file.content) {
		return output, nil
	}
	return release.Edited(file.content).Render(ctx)
}

// checkOtherCharts refuses an edit of a -f file that would change another chart
// of the input, since they are all rendered with it.
func (e *Editor) checkOtherCharts(ctx context.Context, own *source.Rendering, file *userFile, edited []byte) error {
	for _, r := range e.input.Renderings {
		if r == own || r.Chart == nil || bytes.Equal(edited, file.content) {
			continue
		}
		if _, reads := r.Chart.Release.EditingIn(file.name); !reads {
			continue
		}
		before, err := e.currentOutput(ctx, r, file)
		if err != nil {
			return err
		}
		after, err := before.Release.Edited(edited).Render(ctx)
		if err != nil || len((&search{output: before}).withoutRandom(ctx, differences(before.Text, after.Text))) > 0 {
			return text.Hint(fmt.Errorf("the fix in %s would also change the chart %s", file.name, r.Chart.Release.Path),
				"test one chart at a time, each with its own values file")
		}
	}
	return nil
}

// A miss is a setting that no edit of the values gives.
type miss struct {
	setting
	// why, if not nil, tells of an edit that came close, or of a rejected setting.
	why error
	// computed is true if the setting has a value that belongs to this release.
	computed bool
}

// reachAll edits the values for each of the fix's settings. It returns the fix
// with any equivalents that it used, and a note for each of those.
func (s *search) reachAll(ctx context.Context, f *Fix) (reached *Fix, notes []string, missed []miss) {
	reached = f
	for _, wanted := range graceFirst(f.settings()) {
		err := s.reachOrExtend(ctx, wanted)
		if err == nil {
			continue
		}
		computed := len(s.computed) > 0
		if other, delay, ok := reached.withLivenessDelay(wanted); ok && s.reachOrExtend(ctx, delay) == nil {
			reached = other
			why := "no value of the chart gives container %q that startupProbe"
			if errors.Is(err, errNotLiteral) || errors.Is(err, errParts) {
				why = "a startupProbe for container %q would freeze what the chart computes for each release"
			}
			notes = append(notes, delayNote(fmt.Sprintf(why, containerAt(&s.workload.Pod.Spec, wanted.path).Name), delay))
			continue
		}
		if errors.Is(err, errNoValue) {
			err = nil
		}
		missed = append(missed, miss{wanted, err, computed})
	}
	return reached, notes, missed
}

func (s *search) reachOrExtend(ctx context.Context, wanted setting) error {
	err := s.reach(ctx, wanted)
	if err == nil {
		return nil
	}
	extendErr := s.extend(ctx, wanted)
	if extendErr == nil || errors.Is(err, errNoValue) {
		return extendErr
	}
	return err
}

func delayNote(why string, delay setting) string {
	return fmt.Sprintf("%s, so its livenessProbe waits %d s instead; a hang in that time is noticed later",
		why, delay.value)
}

// withLivenessDelay returns the equivalent of a setting that adds a startup probe:
// a liveness probe that waits as long as the startup probe would allow.
func (f *Fix) withLivenessDelay(s setting) (other *Fix, delay setting, ok bool) {
	if s.path.LastKey() != probeKey(health.Startup) {
		return nil, delay, false
	}
	c := podspec.Container(&f.Spec().Pod.Spec, containerAt(&f.spec.Workload.Pod.Spec, s.path).Name)
	if c.LivenessProbe == nil {
		return nil, delay, false
	}
	startup := c.StartupProbe
	seconds := max(startup.InitialDelaySeconds+(startup.FailureThreshold-1)*startup.PeriodSeconds, c.LivenessProbe.InitialDelaySeconds)

	other = &Fix{spec: f.spec, podGrace: f.podGrace, rolling: f.rolling, containers: slices.Clone(f.containers)}
	i := slices.IndexFunc(f.containers, func(cf *containerFix) bool { return cf.name == c.Name })
	changed := *f.containers[i]
	changed.newProbes = maps.Clone(changed.newProbes)
	delete(changed.newProbes, health.Startup)
	changed.changes = slices.DeleteFunc(slices.Clone(changed.changes), func(c Change) bool { return c.Probe == health.Startup })
	changed.set(Change{Probe: health.Liveness, Field: InitialDelay, To: seconds})
	other.containers[i] = &changed
	return other, setting{s.path[:2].Key(probeKey(health.Liveness), string(InitialDelay)), seconds}, true
}

// refusal names the template, and gives the lines to add to it.
func (s *search) refusal(missed []miss) *Refusal {
	w := s.workload
	var (
		template        string
		fields, reasons []string
		owners          []string // "the pod spec", or a container
		lines           = map[string]map[string]any{}
	)
	for _, m := range missed {
		owner, at, path := "the pod spec", manifest.Path{}, m.path
		if inStrategy(m.path) {
			owner, at = "the "+w.Kind+"'s spec", m.path[:1]
		} else if c := containerAt(&w.Pod.Spec, m.path); c != nil {
			owner, at, path = fmt.Sprintf("container %q", c.Name), m.path[:2], m.path[2:]
		}
		position := s.output.TemplatePosition(w.Document, locate(w, at))
		if file, line, ok := s.output.Origin(w.Document, locate(w, at)); ok && file.Path != position.File {
			position = manifest.Position{File: file.Path, Line: line + 1, Column: parseTemplate(file.Data).column(line) + 1}
		}
		owner, template = owner+" at "+position.String(), position.File
		if lines[owner] == nil {
			owners, lines[owner] = append(owners, owner), map[string]any{}
		}
		if p, ok := m.shown().(json.Marshaler); ok { // a later setting may be for a field of this probe
			var fields map[string]any
			_ = json.Unmarshal(toJSON(p), &fields) // a probe is a mapping
			maps.Copy(mappingAt(lines[owner], path), fields)
		} else {
			mappingAt(lines[owner], path[:len(path)-1])[path.LastKey()] = m.shown()
		}
		fields = append(fields, path.String())
		if m.why != nil {
			reasons = append(reasons, m.why.Error())
		}
	}
	var all strings.Builder
	for _, owner := range owners {
		fmt.Fprintf(&all, "# in %s\n%s", text.Clean(owner), toYAML(lines[owner]))
	}
	message := "no value of the chart sets " + text.List(fields) + " as needed"
	if len(s.output.Release.Set) > 0 {
		reasons = append(reasons, "--set wins over any values file")
	}
	if len(reasons) > 0 {
		message += " (" + strings.Join(reasons, "; ") + ")"
	}
	return &Refusal{Template: template, Lines: all.String(), reason: text.Hint(errors.New(message), "put the printed lines in %s", template)}
}

// shown returns the setting's value for people to read, with no secret and nothing of this release in it.
func (m miss) shown() any {
	if p, ok := m.value.(addedProbe); ok && (m.copiesSecret() || m.computed && p.copyOf != nil) {
		return p.with(p.copyOf.LastKey(), "the same as in "+p.copyOf[2].Key)
	}
	return m.value
}
