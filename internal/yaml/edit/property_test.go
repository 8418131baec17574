package edit

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
	kyaml "sigs.k8s.io/yaml"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "1500")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

var awkward = []string{"x", "two words", "on", "8080", "", "a: b", "it's", `"q"\`, "# no", "/p?q=[1,2]", "é名🙂", "1:30", "null", "l1\nl2", "- x", "\u2028\x7f", "<<", "2020-01-01"}

func drawValue(t *rapid.T, depth int) any {
	switch kind := rapid.IntRange(0, 3+3*min(depth, 1)).Draw(t, "kind"); kind {
	case 0, 1:
		return rapid.SampledFrom(awkward).Draw(t, "string")
	case 2:
		return float64(rapid.IntRange(-1, 99).Draw(t, "number"))
	case 3:
		return rapid.SampledFrom([]any{nil, true}).Draw(t, "word")
	case 4:
		list := []any{}
		for range rapid.IntRange(0, 3).Draw(t, "items") {
			list = append(list, drawValue(t, depth-1))
		}
		return list
	}
	return drawMapping(t, depth, 0)
}

func drawMapping(t *rapid.T, depth, least int) map[string]any {
	mapping := map[string]any{}
	for i := range rapid.IntRange(least, 3).Draw(t, "keys") {
		mapping[fmt.Sprint("k", i)] = drawValue(t, depth-1)
	}
	return mapping
}

// An author writes a value in one of the many ways that people do.
type author struct {
	t        *rapid.T
	step     string
	comments int
}

func (a *author) one(of ...string) string { return rapid.SampledFrom(of).Draw(a.t, "choice") }

// lineEnd may add a comment, and lines of comments or of nothing.
func (a *author) lineEnd(indent string) string {
	a.comments++
	return strings.ReplaceAll(a.one("", "", "  # side@", "\n", "\n"+indent+"# own@"), "@", fmt.Sprint(a.comments, ";")) + "\n" + indent
}

func (a *author) scalar(v any) string {
	text, isString := v.(string)
	switch {
	case isString && slices.Contains([]string{"x", "two words", "é名🙂"}, text):
		return a.one(text, singleQuoted(text), doubleQuoted(text), "!!str "+text)
	case isString:
		return a.one(singleQuoted(text), doubleQuoted(text))
	}
	literal, _ := json.Marshal(v)
	return string(literal)
}

func (a *author) flow(v any, indent string) string {
	var entries []string
	open, closer, inner := "{", "}", indent+a.step
	switch v := v.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			entries = append(entries, a.one(key, `"`+key+`"`)+": "+a.flow(v[key], inner))
		}
	case []any:
		open, closer = "[", "]"
		for _, item := range v {
			entries = append(entries, a.flow(item, inner))
		}
	default:
		return a.scalar(v)
	}
	if len(entries) == 0 || a.one("inline", "lines") == "inline" {
		pad := a.one("", " ")
		return open + pad + strings.Join(entries, a.one(", ", ",", " , ")) + pad + closer
	}
	for i, entry := range entries {
		open += ","[:min(i, 1)] + a.lineEnd(inner) + entry
	}
	return open + a.one("", ",") + a.one(a.lineEnd(inner), "") + closer
}

// block writes what follows a colon or dash at indent.
func (a *author) block(v any, indent string, afterDash bool) string {
	inner := indent + a.step
	if afterDash {
		inner = indent + "  "
	}
	var entries []string
	switch v := v.(type) {
	case nil:
		return a.one("", " ~", " null")
	case string:
		if v == "l1\nl2" {
			return " |-\n" + inner + "  l1\n" + inner + "  l2\n"
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(v)) {
			entries = append(entries, key+":"+a.block(v[key], inner, false))
		}
	case []any:
		if !afterDash {
			inner = a.one(inner, indent)
		}
		for _, item := range v {
			entries = append(entries, "-"+a.block(item, inner, true))
		}
	}
	if len(entries) == 0 || a.one("block", "block", "flow") == "flow" {
		return " " + a.flow(v, inner)
	}
	text := " "
	if !afterDash {
		text = a.one("", " &unused") + a.lineEnd(inner)
	}
	text += entries[0]
	for _, entry := range entries[1:] {
		text += a.lineEnd(inner) + entry
	}
	return text
}

func drawText(t *rapid.T, root map[string]any) string {
	a := &author{t: t}
	a.step = a.one("  ", "    ", " ")
	var text string
	switch a.one("block", "block", "flow", "json") {
	case "block":
		text = "root:" + a.block(root["root"], "", false)
	case "flow":
		text = "---\n" + a.flow(root, "")
	default:
		indented, _ := json.MarshalIndent(root, "", a.one("\t", "  "))
		compact, _ := json.Marshal(root)
		text = strings.ReplaceAll(a.one(string(indented), string(compact)), "\x7f", `\u007f`)
	}
	return strings.ReplaceAll(text+a.one("\n", ""), "\n", a.one("\n", "\r\n"))
}

// drawPlace returns a path that exists, and its value.
func drawPlace(t *rapid.T, root map[string]any) (Path, any) {
	at, v := path("root"), root["root"]
	for rapid.IntRange(0, 3).Draw(t, "deeper") > 0 {
		if n := len(asMapping(v)); n > 0 {
			key := fmt.Sprint("k", rapid.IntRange(0, n-1).Draw(t, "key"))
			at, v = at.Key(key), asMapping(v)[key]
		} else if n := len(asList(v)); n > 0 {
			i := rapid.IntRange(0, n-1).Draw(t, "index")
			at, v = at.Index(i), asList(v)[i]
		}
	}
	return at, v
}

var comments = regexp.MustCompile(`# (side|own)\d+;`)

// kubectl's own library is the judge of what an edited text means.
func TestEditsChangeOneValueAndKeepTheRest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		root := map[string]any{"root": drawMapping(t, 3, 1)}
		text := drawText(t, root)
		at, old := drawPlace(t, root)
		value := drawValue(t, 2)
		f, err := Open([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		spelling := f.Spelling(0, at)
		var want any
		var added Path
		switch op := rapid.SampledFrom([]string{"set", "add", "delete"}).Draw(t, "op"); {
		case op == "add" && asMapping(old) != nil:
			added = at.Key("new")
			err = f.SetBefore(0, added, value, rapid.SampledFrom([]string{"", "k0", "k1"}).Draw(t, "next"))
			want = changed(root, at, func(v any) any { return withKey(maps.Clone(asMapping(v)), "new", value) })
		case op == "add" && asList(old) != nil:
			i := rapid.IntRange(0, len(asList(old))).Draw(t, "position")
			added = at.Index(i)
			err = f.Insert(0, added, value)
			want = changed(root, at, func(v any) any { return slices.Insert(slices.Clone(asList(v)), i, value) })
		case op == "delete" && len(at) > 1:
			err = f.Delete(0, at)
			want = changed(root, at[:len(at)-1], func(v any) any { return without(v, at[len(at)-1]) })
			spelling = ""
		default:
			err = f.Set(0, at, value)
			want = changed(root, at, func(any) any { return value })
		}
		out, _ := f.Bytes()
		var got any
		if readErr := kyaml.Unmarshal(out, &got); err != nil || readErr != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%v, %v at %s:\n%s\nbecame\n%s\nwant %v", err, readErr, at, text, out, want)
		}
		if json.Valid([]byte(text)) && !json.Valid(out) {
			t.Fatalf("no longer JSON:\n%s", out)
		}
		if strings.Contains(text, "\r\n") && strings.Count(string(out), "\n") != strings.Count(string(out), "\r\n") {
			t.Fatalf("mixed line ends: %q", out)
		}
		for _, comment := range comments.FindAllString(text, -1) {
			mayGo := spelling == "" || strings.Contains(spelling, comment)
			if !mayGo && !strings.Contains(string(out), comment) {
				t.Fatalf("lost %q at %s:\n%s\nbecame\n%s", comment, at, text, out)
			}
		}
		if added != nil && len(asMapping(old))+len(asList(old)) > 0 {
			err = f.Delete(0, added)
			if back, _ := f.Bytes(); err != nil || string(back) != text {
				t.Fatalf("%v at %s:\n%s\nbecame\n%s\nand then\n%s", err, added, text, out, back)
			}
		}
	})
}

func TestGetKeepsOrderAndResolvesAliases(t *testing.T) {
	f, err := Open([]byte("x: &x {z: 010, a: on}\nb: {<<: *x, c: [~, '1']}\n"))
	if err != nil {
		t.Fatal(err)
	}
	if got, want := string(f.Get(0, yamldoc.Path{}.Key("b"))), `{"z":8,"a":true,"c":[null,"1"]}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
