package edit

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// path reads "a.0.b".
func path(dotted string) (p Path) {
	for step := range strings.SplitSeq(dotted, ".") {
		if i, err := strconv.Atoi(step); err == nil {
			p = p.Index(i)
		} else {
			p = p.Key(step)
		}
	}
	return p
}

type change func(*File) error

func set(at, value string) change {
	return func(f *File) error { return f.Set(0, path(at), json.RawMessage(value)) }
}

func insert(at, value string) change {
	return func(f *File) error { return f.Insert(0, path(at), json.RawMessage(value)) }
}

func remove(at string) change { return func(f *File) error { return f.Delete(0, path(at)) } }

func run(t *testing.T, text string, changes ...change) (string, error) {
	t.Helper()
	f, err := Open([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range changes {
		err = errors.Join(err, c(f))
	}
	out, encodeErr := f.Bytes()
	if encodeErr != nil {
		t.Fatal(encodeErr)
	}
	return string(out), err
}

func TestEdits(t *testing.T) {
	tests := []struct {
		name, in string
		change   change
		want     string
	}{
		{"scalar keeps its comment", "a:   1   # one\nb: 2\n", set("a", `30`), "a:   30   # one\nb: 2\n"},
		{"comment in empty braces", "a: { # none\n  }\n", set("a.b", `1`), "# none\na:\n  b: 1\n"},
		{"comment in replaced braces", "x:\n  a: {b: ' # c', # why\n    d: 1}\n", set("x.a", `2`), "x:\n  # why\n  a: 2\n"},
		{"comment in nested braces", "x: {a: {b: 1 # why\n  }}\n", set("x.a", `2`), "x: { # why\n    a: 2}\n"},
		{"string keeps its quotes", "a: 'x'\n", set("a", `"it's"`), "a: 'it''s'\n"},
		{"equal value keeps its spelling", "a: 0x10\n", set("a", `16`), "a: 0x10\n"},
		{"YAML 1.1 boolean is quoted", "a: x\n", set("a", `"on"`), "a: \"on\"\n"},
		{"null is filled", "a: # none\nb: 2\n", set("a", `1`), "a: 1 # none\nb: 2\n"},
		{"folded plain scalar", "a: one\n  two\nb: 2\n", set("a", `1`), "a: 1\nb: 2\n"},
		{"block scalar", "a: |\n  x\n  # y\nb: 2\n", set("a", `1`), "a: 1\nb: 2\n"},
		{"tag goes with its value", "a: !!str 5\n", set("a", `6`), "a: 6\n"},
		{"unused anchor stays", "a: &x\n  b: 1\n", set("a.b", `2`), "a: &x\n  b: 2\n"},
		{"alias is written out", "a: &x 1\nb: *x # same\n", set("b", `{"c":1}`), "a: &x 1\nb: # same\n  c: 1\n"},
		{"key beside a merge", "a: &x {b: 1}\nc:\n  <<: *x\n", set("c.d", `2`), "a: &x {b: 1}\nc:\n  <<: *x\n  d: 2\n"},
		{
			"merge is written out", "a: &x {b: &y [1], e: *y}\nc: &z\n  <<: *x\n  d: 2\n", func(f *File) error { return f.WriteOut(0, path("c")) },
			"a: &x {b: &y [1], e: *y}\nc: &z\n  b:\n  - 1\n  e:\n  - 1\n  d: 2\n",
		},
		{"last of a repeated key", "a: 1\na: 2\n", set("a", `3`), "a: 1\na: 3\n"},
		{"after wide characters", "{é: 名, a: 1}", set("a", `2`), "{é: 名, a: 2}"},
		{"stray Latin-1", "# caf\xe9\na: 1\n", set("a", `2`), "# caf\xe9\na: 2\n"},
		{
			"new key follows the indentation", "a:\n    b:\n      - 1\n      # - 2\n\n# c\nc: 1\n", set("a.d.e", `[{"f":1,"g":2}]`),
			"a:\n    b:\n      - 1\n      # - 2\n    d:\n        e:\n          - f: 1\n            g: 2\n\n# c\nc: 1\n",
		},
		{"no final newline", "a: 1 # x", set("b", `2`), "a: 1 # x\nb: 2"},
		{"block scalar without final newline", "a: |\n  x", set("b", `2`), "b: 2\na: |\n  x"},
		{"kept blank lines", "a: |+\n  x\n\n", set("b", `2`), "a: |+\n  x\n\nb: 2\n"},
		{"CRLF and BOM", "\ufeffa:\r\n  b: 1\r\n", set("a.c", `{"d":1}`), "\ufeffa:\r\n  b: 1\r\n  c:\r\n    d: 1\r\n"},
		{"empty mapping becomes a block", "a: {} # x\n", set("a.b", `1`), "a: # x\n  b: 1\n"},
		{"flow mapping", "a: { b: 1 }\n", set("a.c", `{"d":["x:y"]}`), "a: { b: 1, c: {d: [\"x:y\"]} }\n"},
		{"compact JSON", `{"a":1}`, set("b", `{"c":"d"}`), `{"a":1,"b":{"c":"d"}}`},
		{"JSON with tabs", "{\n\t\"a\": 1\n}\n", set("b", `["c"]`), "{\n\t\"a\": 1,\n\t\"b\": [\n\t\t\"c\"\n\t]\n}\n"},
		{
			"KYAML", "---\n{\n  a: 1, # x\n}\n", set("b", `[{"c":"d"}]`),
			"---\n{\n  a: 1, # x\n  b: [{\n    c: \"d\",\n  }],\n}\n",
		},
		{
			"KYAML item", "{\n  b: [{\n    c: 1,\n  }],\n}\n", insert("b.0", `{"c":0}`),
			"{\n  b: [{\n    c: 0,\n  }, {\n    c: 1,\n  }],\n}\n",
		},
		{"item above a comment", "a:\n# one\n- 1\n", insert("a.0", `0`), "a:\n- 0\n# one\n- 1\n"},
		{"item makes its list", "a:\nb: 1\n", insert("a.0", `0`), "a:\n- 0\nb: 1\n"},
		{"delete a line", "a: 1\n# b\nb: 2 # two\n\nc: 3\n", remove("b"), "a: 1\n# b\n\nc: 3\n"},
		{"delete beside a dash", "- a: 1\n  b: 2\n", remove("0.a"), "- b: 2\n"},
		{"delete the only key", "a: # x\n  b: 1\nc: 2\n", remove("a.b"), "a: {} # x\nc: 2\n"},
		{"delete the last of JSON", "{\n \"a\": 1,\n \"b\": 2\n}", remove("b"), "{\n \"a\": 1\n}"},
		{"delete nothing", "a: 1\n", remove("b.c"), "a: 1\n"},
		{"rename", "'a': # x\n  b: 1\n", func(f *File) error { return f.Rename(0, path("a"), "c") }, "'c': # x\n  b: 1\n"},
		{"set before", "a: 1\n# c\nc: 3\n", func(f *File) error { return f.SetBefore(0, path("b"), 2, "c") }, "a: 1\nb: 2\n# c\nc: 3\n"},
		{"later document", "a: 1\n---\n--- # x\na: 1\n---\n: [", func(f *File) error { return f.Set(2, path("a"), 2) }, "a: 1\n---\n--- # x\na: 2\n---\n: ["},
		{"JSON stream", `{"a":1} {"a":1}`, func(f *File) error { return f.Set(1, path("a"), 2) }, `{"a":1} {"a":2}`},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			if got, err := run(t, tt.in, tt.change); err != nil || got != tt.want {
				t.Errorf("got %q, %v\nwant %q", got, err, tt.want)
			}
		})
	}
}

func TestItemsOfAList(t *testing.T) {
	for in, want := range map[string]string{
		"items:\n- a: 1\n- a: 2 # x\nkind: List\n":  "items:\n- a: 3\n- a: 2 # x\n  b: 4\nkind: PodList\n",
		`{"items":[{"a":1},{"a":2}],"kind":"List"}`: `{"items":[{"a":3},{"a":2,"b":4}],"kind":"PodList"}`,
	} {
		if got, err := run(t, in, set("items.1.b", `4`), set("kind", `"PodList"`), set("items.0.a", `3`)); err != nil || got != want {
			t.Errorf("got %q, %v\nwant %q", got, err, want)
		}
	}
}

func TestAnchorsInAList(t *testing.T) {
	const text = "kind: List\nitems:\n- a: &x 1\n- a: *x\n"
	got, err := run(t, text, set("items.0.a", `2`))
	if _, shared := errors.AsType[*SharedError](err); !shared || got != text {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestDryRun(t *testing.T) {
	got, err := run(t, "a: {b: 1}\n", func(f *File) (err error) {
		f.DryRun(0, path("a"), func() { err = f.Set(0, path("a.b"), 100) })
		return err
	}, set("a.c", `2`))
	if err != nil || got != "a: {b: 1, c: 2}\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestUTF16(t *testing.T) {
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		encoder := unicode.UTF16(order, unicode.UseBOM).NewEncoder()
		in, _ := encoder.String("# 🙂\r\na: 1\r\n")
		want, _ := encoder.String("# 🙂\r\na: 1\r\nb: 2\r\n")
		if got, err := run(t, in, set("b", `2`)); err != nil || got != want {
			t.Errorf("got %q, %v\nwant %q", got, err, want)
		}
	}
}

func TestSharedPlaces(t *testing.T) {
	const text = "a: &x\n  k: 1\n  l: [1]\nb: *x\nc:\n  <<: *x\nd:\n  <<: *x\n  k: 2\n"
	for name, c := range map[string]change{
		"below the anchor":       set("a.k", `2`),
		"new key in the anchor":  set("a.z", `2`),
		"the anchor":             set("a", `2`),
		"delete the anchor":      remove("a"),
		"through the alias":      set("b.k", `2`),
		"new key through alias":  set("b.z", `2`),
		"item through the alias": insert("b.l.0", `2`),
		"merged key":             set("c.k", `2`),
		"delete a merged key":    remove("c.k"),
		"uncover a merged key":   remove("d.k"),
	} {
		got, err := run(t, text, c)
		if shared, ok := errors.AsType[*SharedError](err); !ok || shared.Anchor != "x" || got != text {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	const text = "a: 1\nl: [1]\nr: 1\nr: 2\n"
	for want, c := range map[string]change{
		"a.b cannot be set: a is not a mapping": set("a.b", `1`),
		"l[1] does not exist":                   set("l.1", `1`),
		"l[2] is not a place in a list":         insert("l.2", `1`),
		"r " + ErrLayout.Error():                remove("r"),
		"there is no document 2":                func(f *File) error { return f.Delete(1, path("a")) },
	} {
		if got, err := run(t, text, c); err == nil || err.Error() != want || got != text {
			t.Errorf("got %q, %v; want %s", got, err, want)
		}
	}
}

func TestRespell(t *testing.T) {
	respell := func(spelling string) change {
		return func(f *File) error { return f.Respell(0, path("b"), spelling) }
	}
	if got, err := run(t, "a: &x {k: 1}\r\nb:\r\n  k: 1\r\n", respell("b:\n  <<: *x # same")); err != nil || got != "a: &x {k: 1}\r\nb:\r\n  <<: *x # same\r\n" {
		t.Errorf("got %q, %v", got, err)
	}
	for _, spelling := range []string{"b: 2 # mine", "b: 1", "b: 1 # mine\nc: 1", "b: [ # mine"} {
		if got, err := run(t, "b: 1 # mine\n", respell(spelling)); !errors.Is(err, ErrLayout) || got != "b: 1 # mine\n" {
			t.Errorf("%q: got %q, %v", spelling, got, err)
		}
	}
}

func TestReplaceFile(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("modes and links are Unix's")
	}
	dir := t.TempDir()
	target, link := filepath.Join(dir, "target"), filepath.Join(dir, "link")
	if err := errors.Join(os.WriteFile(target, []byte("old"), 0o600), os.Chmod(target, 0o664), os.Symlink("target", link), ReplaceFile(link, []byte("new"))); err != nil {
		t.Fatal(err)
	}
	data, _ := os.ReadFile(target)
	info, _ := os.Stat(target)
	linked, _ := os.Readlink(link)
	files, _ := os.ReadDir(dir)
	if string(data) != "new" || info.Mode() != 0o664 || linked != "target" || len(files) != 2 {
		t.Errorf("content %q, mode %v, link to %q, files %v", data, info.Mode(), linked, files)
	}
	for _, name := range []string{dir, filepath.Join(dir, "absent")} {
		if err := ReplaceFile(name, nil); err == nil || !strings.HasPrefix(err.Error(), "cannot write "+name) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
