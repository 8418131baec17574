package fix

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// extend gives the output a setting that no value reaches, with lines in one of the chart's own templates.
func (s *search) extend(ctx context.Context, wanted setting) error {
	g, err := newGoal(s.output.Text, s.workload, wanted)
	if err != nil {
		return err
	}
	s.computed = s.computedFor(ctx, g)
	return s.tryEach(ctx, g, s.templateCandidates(ctx, g))
}

// templateCandidates follows the template's style. A new probe, hook, grace period or strategy
// comes from a new value. In a part that the template spells out, the field is spelled out too.
func (s *search) templateCandidates(ctx context.Context, g *goal) []candidate {
	w, path := g.workload, locate(g.workload, g.path)
	before := yamldoc.FirstRoot(documentsOf(g.before)[w.Document])
	after := yamldoc.FirstRoot(documentsOf(g.after)[w.Document])
	old := path
	if probe, ok := g.value.(addedProbe); ok && probe.replaces != "" {
		old, path = path.Key(probe.replaces), path.Key(actionKey(probe.handler))
	}
	if yamldoc.At(before, old) != nil {
		return s.rewriting(old, path.LastKey(), edit.JSON(yamldoc.At(after, path)))
	}
	_, steps := yamldoc.Find(before, path)
	parent, key := path[:steps], path[steps].Key
	value := edit.JSON(yamldoc.At(after, parent.Key(key)))
	file, section := s.sectionOf(parent, yamldoc.Pairs(yamldoc.At(before, parent)))
	t := parseTemplate(file.Data)
	at, ok := section.lineFor(nextInTemplate[key])
	// If the template writes the key under other values, it would then be there twice.
	written := regexp.MustCompile(fmt.Sprintf(`(?m)^ {%d}%s:|"%[2]s"`, section.column, key))
	if !ok || !file.Own || written.MatchString(section.text) {
		return nil
	}
	inserting := func(lines string) *helm.File {
		return &helm.File{Path: file.Path, Data: t.replace(at, at, section.column, lines)}
	}
	if _, isPart := nextInTemplate[key]; !isPart || key == string(Grace) && len(g.path) > 1 {
		return []candidate{{root: g.path, template: inserting(toYAML(object{{key, value}}))}}
	}
	var all []candidate
	for _, v := range s.newValues(ctx, g, key, section) {
		lines := fmt.Sprintf("%s:\n  {{- toYaml . | nindent %d }}", key, section.column+2)
		if key == string(Grace) {
			lines = key + ": {{ . }}"
		}
		lines = fmt.Sprintf("{{- with %s }}\n%s\n{{- end }}\n", v.expression, lines)
		all = append(all, candidate{root: v.path, assignments: []assignment{{v.path, value}}, template: inserting(lines)})
	}
	return all
}

// sectionOf returns the lines of a template that write the mapping at path. One line can look
// like another, as the names of two containers do, so it goes by where most of the keys are.
func (s *search) sectionOf(path manifest.Path, pairs []yamldoc.Pair) (file helm.TemplateFile, found section) {
	votes, most := map[manifest.Position]int{}, 0
	for _, pair := range pairs {
		in, line, ok := s.output.Origin(s.workload.Document, path.Key(pair.Name()))
		if !ok {
			continue
		}
		t := parseTemplate(in.Data)
		at := manifest.Position{File: in.Path, Line: t.opening(line), Column: t.column(line)}
		if votes[at]++; votes[at] > most && at.Line >= 0 {
			file, found, most = in, t.section(at.Line, at.Column), votes[at]
		}
	}
	return file, found
}

// nextInTemplate holds the keys that get a value of their own, each with the key above which it reads best.
var nextInTemplate = map[string]string{
	"startupProbe": "livenessProbe", "readinessProbe": "resources", "lifecycle": "resources",
	string(Grace): "containers", deploymentStrategy: "selector", updateStrategy: "selector",
}

var lineComment = regexp.MustCompile(`\s+#[^'"\r\n]*`)

// rewriting returns the candidate that puts a key and its value in place of the literal text at path.
func (s *search) rewriting(path manifest.Path, key string, value []byte) []candidate {
	file, line, ok := s.output.Origin(s.workload.Document, path)
	if !ok || !file.Own || repeatsAny(s.computed, key, yamldoc.FirstRoot(value)) {
		return nil
	}
	t := parseTemplate(file.Data)
	end, ok := t.literalEnd(line)
	if !ok || !strings.HasPrefix(strings.TrimSpace(t[line]), path.LastKey()+":") {
		return nil
	}
	first, rest, _ := strings.Cut(toYAML(object{{key, json.RawMessage(value)}}), "\n")
	lines := first + lineComment.FindString(t[line]) + "\n" + rest
	edited := &helm.File{Path: file.Path, Data: t.replace(line, end, t.column(line), lines)}
	return []candidate{{root: path, template: edited}}
}

// A newValue is a value that the chart does not use yet, and how a template reads it.
type newValue struct {
	path       manifest.Path
	expression string
}

// neighbour matches the way in which a template reads a value that belongs to one container.
var neighbour = regexp.MustCompile(`[\s(]((?:\$\w*)?(?:\.\w+)*)\.(?:(?:live|readi)nessProbe|resources|image)\b`)

// newValues returns places for a key beside the container's other values, the likeliest first.
func (s *search) newValues(ctx context.Context, g *goal, key string, section section) (all []newValue) {
	// The mapping must be in the chart's defaults, or the template would fail without this -f file.
	defaults := *s.output.Release
	defaults.Values = nil
	own, merged := defaults.Merged(), s.output.Release.Merged()
	add := func(parent manifest.Path, expression, name string) {
		v := merged.At(parent.Key(name))
		unused := v == nil || len(v.Below) == 0 && slices.Contains([]string{"", "null", "~"}, v.Node.Value)
		same := func(other newValue) bool {
			return other.expression == expression+"."+name && slices.Equal(other.path, parent.Key(name))
		}
		if p := own.At(parent); p != nil && yamldoc.IsMapping(p.Node) && unused && !slices.ContainsFunc(all, same) {
			all = append(all, newValue{parent.Key(name), expression + "." + name})
		}
	}
	var parents []manifest.Path
	for _, anchor := range s.anchors(ctx, g) {
		parents = append(parents, anchor[:len(anchor)-1])
	}
	matches := neighbour.FindAllStringSubmatch(section.text, -1)
	// One image often serves several workloads, so it says least about where this one's values are.
	slices.SortStableFunc(matches, func(a, b []string) int {
		return strings.Count(a[0], ".image") - strings.Count(b[0], ".image")
	})
	for _, m := range matches {
		if _, keys, ok := strings.Cut(m[1], ".Values"); ok {
			add(manifest.Path{}.Key(strings.FieldsFunc(keys, func(r rune) bool { return r == '.' })...), m[1], key)
			continue
		}
		for _, parent := range parents { // a variable, or the dot of a range
			add(parent, m[1], key)
		}
	}
	// The template may read those with index, or through a definition.
	owner := containerAt(&g.workload.Pod.Spec, g.path)
	name := simplified(cmp.Or(owner, &g.workload.Pod.Spec.Containers[0]).Name)
	for _, v := range own.Below {
		if simplified(v.Path.LastKey()) == name {
			parents = append(parents, v.Path)
		}
	}
	for _, parent := range parents {
		add(parent, strings.TrimSuffix(".Values."+parent.String(), "."), key)
	}
	// Among several workloads, a name such as lifecycle would seem to be for them all.
	if len(manifest.Parse("", g.before).Workloads) == 1 {
		add(nil, ".Values", key)
		add(nil, "$.Values", key)
	}
	add(nil, "$.Values", name+strings.ToUpper(key[:1])+key[1:])
	return all
}
