package fix

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// candidatesByUse returns the edits that follow from what the templates do with
// the values, whatever their names. Finding those takes some renders.
func (s *search) candidatesByUse(ctx context.Context, g *goal) []candidate {
	f, doc := s.finder(ctx, g), g.workload.Document
	read := s.output.Reads(doc)
	mappings := slices.DeleteFunc(slices.Clone(f.keys), func(path manifest.Path) bool {
		isRead := slices.Contains(read.Keys, path.LastKey()) ||
			slices.ContainsFunc(read.Paths, func(p manifest.Path) bool { return slices.Equal(p, path) })
		return !isRead || f.typeAt(path) != yamldoc.Mapping ||
			slices.ContainsFunc(path, func(step manifest.Step) bool { return step.InList })
	})
	for _, block := range s.output.Blocks(ctx, doc, mappings) {
		if at := g.at(); at.HasPrefix(block.Rendered) {
			root := block.Value.Join(at[len(block.Rendered):])
			f.add(candidate{root: root, assignments: s.adjustments(ctx, g, s.output, root)})
			f.add(candidate{root: root, assignments: []assignment{{root, g.wanted()}}})
		}
	}
	f.addSwitches()
	return f.all
}

var identifier = regexp.MustCompile(`\w+`)

// addSwitches tries the values that the templates read next to the part's key: a
// boolean as a switch, and any other as the part's content.
func (f *finder) addSwitches() {
	rest := f.part
	if containerAt(&f.workload.Pod.Spec, rest) != nil {
		rest = rest[2:]
	}
	for _, file := range f.output.Writers(f.workload.Document) {
		t := parseTemplate(file.Data)
		for i, line := range t {
			m := keyLine.FindStringSubmatch(line)
			if m == nil || !slices.ContainsFunc(rest, func(step manifest.Step) bool { return step.Key == m[2] }) {
				continue
			}
			below := rest[slices.Index(rest, manifest.Step{Key: m[2]})+1:]
			near := identifier.FindAllString(strings.Join(t[max(i-2, 0):min(i+4, len(t))], ""), -1)
			switches, contents := [][]assignment{nil}, []manifest.Path{}
			for _, key := range f.keys {
				if v := f.values.At(key); !slices.Contains(near, key.LastKey()) {
					continue
				} else if f.typeAt(key) == yamldoc.Bool {
					switches = append(switches, []assignment{{key, toJSON(v.Node.Value != "true")}})
				} else if f.typeAt(key) == yamldoc.Mapping {
					contents = append(contents, key.Join(below))
				} else if _, isNumber := f.value.(int32); v == nil || isNumber {
					contents = append(contents, key)
				}
			}
			for _, on := range switches {
				if on != nil {
					f.add(candidate{root: on[0].path[:len(on[0].path)-1], assignments: on, adjustable: true})
				}
				for _, root := range contents {
					f.add(candidate{root: root, assignments: append(slices.Clone(on), assignment{root, f.wanted()})})
				}
			}
		}
	}
}
