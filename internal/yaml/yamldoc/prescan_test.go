package yamldoc

import (
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// prescanned are documents whose depth and aliases a prescan counts exactly.
var prescanned = []string{
	"a:\n  b:\n  - c: [d, {e: f}]\n    g: h\n  - - - i\nj: k",
	`{"a":[[1,{"b":"]]\"[[[["}]],"c":'it''s [[['}`,
	"a: |\n  [[[[ 'x\n\n  - - - - *b\nb: >-\n  {{{{\nc: [d]",
	"a: b [[[[\n  - - - - 'c\n# [[[[\nd: {e: f # [[[[\n }",
	"a: \"[[[\n  [[[\"\r\nb:\r\n- [it's, a\n  'b]",
	"a: &a [x, x]\nb: &b\n- *a\n- *a\nc: &c\n  k: *b\n  l: {m: *b}\nd: [*c, *c]",
	"a: &a [x, x, x]\nb: &a y\nc: [*a]",
	"a: &a [x, &a y]\nb: [*a]",
	"- &a\n- [x, x]\n- &k k: !!str v\n  l: [*a, *k]",
	"a: &a {b: c}\nd:\n  <<: *a\n  e: http://f/#g",
}

// counted parses a text, and returns its depth and the nodes that aliases add.
func counted(text string) (f *File, depth, added int, ok bool) {
	f, err := Open([]byte(text))
	if err != nil {
		return nil, 0, 0, false
	}
	var measure func(*yaml.Node) int
	measure = func(n *yaml.Node) (depth int) {
		if n == nil || n.Kind == yaml.ScalarNode || n.Kind == yaml.AliasNode {
			return 0
		}
		for _, child := range n.Content {
			depth = max(depth, measure(child))
		}
		return depth + 1
	}
	for d := range f.Documents() {
		root, err := d.Root()
		if err != nil {
			return nil, 0, 0, false
		}
		depth = max(depth, measure(root))
	}
	return f, depth, f.aliasNodes, true
}

func TestPrescanFindsEachBreach(t *testing.T) {
	for _, text := range prescanned {
		f, depth, added, ok := counted(text)
		if !ok {
			t.Fatalf("%q does not parse", text)
		}
		if f.prescan(depth-1, added) == nil || (added > 0 && f.prescan(depth, added-1) == nil) {
			t.Errorf("%q: the prescan counts less than depth %d with %d added", text, depth, added)
		}
	}
}

func FuzzPrescanRefusesNothingWithinTheLimits(f *testing.F) {
	for _, text := range prescanned {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if file, depth, added, ok := counted(text); ok {
			if err := file.prescan(depth, added); err != nil {
				t.Errorf("%q has depth %d with %d added, and the prescan says: %v", text, depth, added, err)
			}
		} else if file, err := Open([]byte(text)); err == nil {
			_ = file.prescan(MaxDepth, MaxAliasNodes) // it must end, and not panic
		}
	})
}

func TestABreachAtTheEndOfALongFileNeedsNoParse(t *testing.T) {
	long := strings.Repeat("- a\n", prescanFrom/4)
	bomb := "- &a [x, x]\n" + strings.Repeat("- &b [*a, *a]\n- &a [*b, *b]\n", 15)
	for breach, want := range map[string]string{
		"- " + strings.Repeat("[", MaxDepth): "65537:202: nested deeper than the limit of 200 levels",
		bomb:                                 "aliases add more than the limit",
	} {
		if _, err := Open([]byte(long + breach)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
