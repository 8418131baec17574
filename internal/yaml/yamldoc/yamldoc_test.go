package yamldoc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"
	kyaml "sigs.k8s.io/yaml"
)

func open(t testing.TB, text string) *File {
	t.Helper()
	f, err := Open([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func roots(t testing.TB, f *File) (all []*yaml.Node) {
	t.Helper()
	for doc := range f.Documents() {
		root, err := doc.Root()
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, root)
	}
	return all
}

// plain returns a tree as encoding/json would decode it.
func plain(n *yaml.Node) any {
	switch typ, text := Value(n); typ {
	case Mapping:
		m := map[string]any{}
		for _, pair := range Pairs(n) {
			m[pair.Name()] = plain(pair.Value)
		}
		return m
	case List:
		list := []any{}
		for _, item := range Items(n) {
			list = append(list, plain(item))
		}
		return list
	case String:
		return text
	default:
		var v any
		if err := json.Unmarshal([]byte(text), &v); err != nil {
			panic(err)
		}
		return v
	}
}

func asUTF16(text string, bigEndian bool) string {
	var out []byte
	for _, u := range utf16.Encode([]rune(bom + text)) {
		if out = append(out, byte(u), byte(u>>8)); bigEndian {
			slices.Reverse(out[len(out)-2:])
		}
	}
	return string(out)
}

func TestValuesAreKubectls(t *testing.T) {
	var inputs []string
	for _, scalar := range strings.Fields(`y Y yes Yes YES yEs n No on ON oN off OFF true True TRUE tRue false ~ null Null NULL nULL
		0 -0 +1 010 08 0o17 0x1F 0b11 -0b11 1_000 1.0 1.5 .5 1. 1e3 1e 12:30 2001-01-01 2001-01-01T10:00:00Z
		9223372036854775808 1.2.3 10s 100m "1" 'yes' net = << - ?x`) {
		inputs = append(inputs, "a: ["+scalar+" ]", "a:\n  b: "+scalar+"\n")
	}
	inputs = append(inputs,
		"a: !!str 10", "a: !!int '10'", "a: !!float 1", "a: !!binary aGk=", "a: !Ref x", "a: !!null ''", "a: |\n  10\n", "a:",
		"a: 1\na: 2",
		"b: &b {x: 1, z: 1}\na: {<<: *b, x: 2}",
		"b: &b {x: 1, z: 1}\na: {x: 2, <<: *b}",
		"b: &b {x: 1}\nc: &c {x: 2, z: 2}\na: {<<: [*b, *c]}",
		"b: &b {x: 1}\nc: &c {<<: *b, z: 2}\na: {<<: *c, '<<': 3}",
		"b: &b key\n*b : 1",
	)
	for _, input := range inputs {
		var want any
		kubectlErr := kyaml.Unmarshal([]byte(input), &want)
		root, err := slices.Collect(open(t, input).Documents())[0].Root()
		if (err == nil) != (kubectlErr == nil) {
			t.Errorf("%q: error %v, kubectl's %v", input, err, kubectlErr)
		} else if got := plain(root); !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %#v, kubectl reads %#v", input, got, want)
		}
	}
}

func TestDocuments(t *testing.T) {
	for text, want := range map[string]string{
		"":                                    `null`,
		"# only a comment\n":                  `null`,
		"a: 1":                                `[{"a":1}]`,
		"# licence\n---\na: 1\n":              `[{"a":1}]`,
		"%YAML 1.1\n---\na: 1\n...\n":         `[{"a":1}]`,
		"---\n---\n# empty\n--- # x\na: 1\n":  `[null,null,{"a":1}]`,
		"a: 1\r\n---\r\na: 2\r\n---":          `[{"a":1},{"a":2},null]`,
		"--- {a: 1}\n--- [2]":                 `[{"a":1},[2]]`,
		"a: |\n  ---\n  b\n":                  `[{"a":"---\nb\n"}]`,
		"a: 1\n---\n\uFEFFa: 2\n\uFEFF---\n3": `[{"a":1},{"a":2},3]`,
		"a: 1 # caf\xe9\n":                    `[{"a":1}]`,
		`{"a":1}{"a":2}` + "\n[{}]":           `[{"a":1},{"a":2},[{}]]`,
		"{\"a\":1}\n---\na: 2":                `[{"a":1},{"a":2}]`,
		"{\n\t\"a\": \"\\ud83d\\ude00\\/\"}":  `[{"a":"😀/"}]`,
		"---\n{\n  # KYAML\n  a: \"b\",\n}\n": `[{"a":"b"}]`,
	} {
		var values []any
		for _, root := range roots(t, open(t, text)) {
			values = append(values, plain(root))
		}
		if got, _ := json.Marshal(values); string(got) != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func TestEncodingsComeBack(t *testing.T) {
	const text = "a: \"é😀\"\r\n"
	for _, saved := range []string{text, bom + text, asUTF16(text, false), asUTF16(text, true)} {
		f := open(t, saved)
		if string(f.Text) != text {
			t.Errorf("%q: text is %q", saved, f.Text)
		}
		if back, err := f.Encode(f.Text); err != nil || string(back) != saved {
			t.Errorf("%q: came back as %q, %v", saved, back, err)
		}
	}
}

func TestOffset(t *testing.T) {
	for _, text := range []string{
		"é: [ü, target]",
		strings.Repeat("# line\r\n", markEvery) + "---\r\né: [ü, target]\r\n",
		"a: \"\u2028\u0085\"\n--- {é: [ü, target]}",
		"a: 1\n---\n\uFEFFé: [ü, target]",
		"é: [" + strings.Repeat("ü", 3*markEvery) + ", target]",
		"é: [\"\xe9\", target]",
		`{"é": 1} {"é": ["` + "\u2028" + `", "target"]}`,
		"{\r\n\t\"é\": [\r\n\t\t1,\r\n\t\t\"target\"]}",
	} {
		f := open(t, text)
		all := roots(t, f)
		found, steps := Find(all[len(all)-1], Path{}.Key("é").Index(1).Key("absent"))
		rest := bytes.TrimPrefix(f.Text[f.Offset(found.Value.Line, found.Value.Column):], []byte(`"`))
		if steps != 2 || !bytes.HasPrefix(rest, []byte("target")) {
			t.Errorf("%q: %d steps led to %q", text, steps, rest)
		}
	}
}

func firstError(text string) *Error {
	f, err := Open([]byte(text))
	if err == nil {
		for doc := range f.Documents() {
			if _, err = doc.Root(); err != nil {
				break
			}
		}
	}
	e, _ := errors.AsType[*Error](err)
	return e
}

func laughs(levels int) string {
	text := "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < levels; i++ {
		text += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 10))
	}
	return text
}

func nested(levels int) string { return strings.Repeat("[", levels) + strings.Repeat("]", levels) }

func TestErrors(t *testing.T) {
	for _, test := range []struct{ text, want, hint string }{
		{"a:\n  b: 1\n\tc: 2\n", "3:1: not valid YAML: a tab in the indentation", "spaces"},
		{"a: 1\n---\na:\n  \tb: 1\n", "4:3: not valid YAML: a tab", "spaces"},
		{"a:\n  b: x\n\tc: 2\n", "3:1: not valid YAML: a tab", "spaces"},
		{"a:\n  b:\n    c: 1\n    d: 1\n   e: 2\n", "5:4: not valid YAML: did not find expected key", "indentation"},
		{"\n\n\na:\n  b:\n    c: 1\n   e: 2\n", "7:4: not valid YAML: did not find expected key", "indentation"},
		{"a:\n  - b\n  c: 1\n", "3:3: not valid YAML: did not find expected '-'", "indentation"},
		{"a: 1\nb: \"open\nc: 2\nd: 3\n", "2:1: not valid YAML: found unexpected end", "close the quote"},
		{"a: 1\nb: c: d\n", "2:1: not valid YAML: mapping values", "quote"},
		{"a: 1\nb\nc: 1\n", "2:1: not valid YAML: could not find expected ':'", "indentation"},
		{"  a: 1\nb: 2\n", "2:1: not valid YAML: text after the end", "---"},
		{"a: 1\nb: *hunter2\n", "2:4: not valid YAML: an alias with no anchor", "&anchor"},
		{"a: &a 1\n---\nb: *a\n", "3:4: not valid YAML: an alias with no anchor", "same document"},
		{"a: &a [*a]\n", "1:8: the alias *a is inside its own anchor", "itself"},
		{"a: {<<: 1}\n", "1:9: not valid YAML: only mappings", "*anchor"},
		{"? [a]\n: 1\n", "1:3: not valid YAML: a key must be text", "quotes"},
		{"a: 1\nb: \x1b[0m\n", "2:4: not valid YAML: control character U+001B", "colour"},
		{"a: 1\n<<<<<<< HEAD\nb: 1\n=======\n", "2:1: not valid YAML: an unresolved merge conflict", "one side"},
		{"```yaml\na: 1\n```\n", "1:1: not valid YAML: a Markdown code fence", "delete"},
		{"// a pod\n{\n\"a\": 1}\n", "1:1: not valid YAML: a comment", "JSON has none"},
		{"a:\u00a01\nb: 1\n", "1:1: not valid YAML: a no-break space", "ordinary space"},
		{"a:\n  b: 1\n\u00a0 c\nd: 1", "3:1: not valid YAML: a no-break space", "ordinary space"},
		{"a\n\x00", "2:1: not text", "UTF-16"},
		{"{\n  \"a\": 1\n  \"b\": 2\n}", "3:3: not valid JSON", "comma"},
		{"{\"a\": 1}\n{\"a\": [1,\n", "2:10: not valid JSON: it ends too early", "cut short"},

		{"a: 1\nb: {{ .Values.b }}\n", "2:4: an unrendered Helm template", "helm template"},
		{"{{- if .Values.on }}\na: 1\n{{- end }}\n", "1:1: an unrendered Helm template", "output of helm template"},
		{"a:\n  - {{ include \"x\" . }}\n", "2:5: an unrendered Helm template", "helm template"},
		{"a: 1\nb: \"{{ default \"x\" .Values.b }}\"\n", "2:", "helm template"},
		{"a: 1\n{% if b %}\nb: 1\n{% endif %}\n", "2:1: an unrendered Jinja template", "pass the output"},
		{"a: {{ port }}\n", "1:4: an unrendered Jinja template", "render"},
		{"a: |\n  {{ .Labels.x }}\nb: \"{{ .Name }}\"\nc:\n\td: 1\n", "5:1: not valid YAML: a tab", "spaces"},

		{nested(MaxDepth + 1), "1:201: nested deeper than the limit of 200", "brackets"},
		{"a: " + nested(MaxDepth), "1:203: nested deeper", "brackets"},
		{"a: " + strings.Repeat("[", 20000), "1:1: nested deeper", "brackets"},
		{nested(20000), "1:1: nested deeper", "brackets"},
		{strings.Repeat("- ", MaxDepth+1) + "a", "1:401: nested deeper", "brackets"},
		{"a: &a " + nested(150) + "\nb: " + strings.Repeat("[", 50) + "*a" + strings.Repeat("]", 50), "2:54: nested deeper", "brackets"},
		{laughs(30), "6:42: aliases add more than the limit of 1,000,000 nodes", "multiplies"},
		{strings.Repeat("---\n"+laughs(5), 9), "54:42: aliases add more", "multiplies"},
	} {
		err := firstError(test.text)
		if err == nil || !strings.HasPrefix(err.Error(), test.want) || !strings.Contains(err.Hint, test.hint) {
			t.Errorf("%.60q:\n got %#v\nwant %s, with a hint about %q", test.text, err, test.want, test.hint)
		}
	}
}

func TestAtTheLimits(t *testing.T) {
	for _, text := range []string{nested(MaxDepth), "a: " + nested(MaxDepth-1), laughs(5)} {
		f := open(t, text)
		for range 20 { // parsing again must not use up the aliases' allowance
			roots(t, f)
		}
	}
}

func TestSplit(t *testing.T) {
	for text, want := range map[string]int{
		"items:\n- a: 1\n  b: |\n    - x\n\n# c\n- a: 2\nkind: List\n":                      2,
		"kind: List\r\nitems:\r\n  - a: 1\r\n  -\r\n    a: 2\r\n  - a: [\r\n     3]\r\n":    3,
		`{"metadata": {"items": [{}]}, "items": [{"a": "]}\""}, {"a": 2}], "kind": "List"}`: 2,
		"---\n{\n  kind: \"List\",\n  items: [{\n    a: 1,\n  }, {\n    a: 2,\n  }],\n}\n":  2,
		"{kind: List, items: [{a: 1}, {a: 2},]}":                                            2,
		"kind: List\nitems: []\n":                                                           0,
		"items:\n- a: 1\nitems:\n":                                                          0,
		"text: \"\nitems:\n- a: 1\n\"\n":                                                    0,
		"items:\n- a: 1\n<<: {items: []}\n":                                                 0,
		"{subitems: [{a: 1}], items: []}":                                                   0,
	} {
		f := open(t, text)
		_, items := slices.Collect(f.Documents())[0].Split()
		if len(items) != want {
			t.Errorf("%q: %d items, want %d", text, len(items), want)
			continue
		}
		for i, item := range items {
			got, err := item.Root()
			if whole := Items(Get(roots(t, f)[0], "items"))[i]; err != nil || outline(got) != outline(whole) {
				t.Errorf("%q: item %d is %s, %v; the whole tree has %s", text, i, outline(got), err, outline(whole))
			}
		}
	}
}

func outline(n *yaml.Node) string {
	s := fmt.Sprintf("%q@%d:%d", n.Value, n.Line, n.Column)
	for _, child := range n.Content {
		s += "(" + outline(child) + ")"
	}
	return s
}

func TestPath(t *testing.T) {
	base := append(make(Path, 0, 10), Step{Key: "containers"})
	first, second := base.Index(0).Key("a", "b"), base.Index(1)
	if first.String() != "containers[0].a.b" || second.String() != "containers[1]" {
		t.Errorf("got %s and %s", first, second)
	}
	if !first.HasPrefix(base) || first.HasPrefix(second) || base.HasPrefix(first) {
		t.Error("HasPrefix is wrong")
	}
}
