package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/text"
)

// storedFile is a file as users store it. Add to it, but never change a line.
const storedFile = "testdata/v1/sonde.yaml"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), 0o644))
}

// describe writes what the file means, one line for each value.
func describe(t *testing.T, f *File) string {
	var out strings.Builder
	inputs, err := f.Inputs()
	must(t, err)
	fmt.Fprintf(&out, "inputs %q\n", inputs)
	for _, w := range append([]Workload{{"every workload", f.Settings}}, f.Workloads...) {
		fmt.Fprintf(&out, "%s: command %q\n", w.Name, w.Command)
		for _, flag := range w.Flags {
			arguments, err := f.Arguments(flag)
			must(t, err)
			fmt.Fprintf(&out, "  --%s %q\n", flag.Name, arguments)
		}
	}
	var rules []string
	for rule, severity := range f.Policy.Severities {
		rules = append(rules, fmt.Sprint(rule.Name, "=", severity))
	}
	slices.Sort(rules)
	fmt.Fprintln(&out, "rules", rules, "forbid ignoring errors", f.Policy.ForbidIgnoringErrors)
	for _, e := range f.Policy.Exceptions {
		fmt.Fprintln(&out, "exception", e.Rules[0].Name, e.Path, e.Namespace, e.Workload, e.Container, e.Reason, e.Expires)
	}
	return out.String()
}

func TestVersion1KeepsItsMeaning(t *testing.T) {
	t.Chdir(filepath.Dir(storedFile))
	f, err := Read(FileName)
	must(t, err)
	want, err := os.ReadFile("meaning.txt")
	must(t, err)
	if got := describe(t, f); got != string(want) {
		t.Errorf("the file now means:\n%s", got)
	}
}

var mistakes = []struct{ content, message, hint string }{
	{"inputs: [a]", "1:1: the file has no version", "version: 1"},
	{"version: 2\nnew: 1", "1:10: the file has version 2, and this Sonde reads version 1", "upgrade"},
	{"version: one", `1:10: version cannot be "one"`, "1"},
	{"- a", "1:1: the file must be a mapping", "KEY: VALUE"},
	{"version: 1\ninput: a", `2:1: unknown key "input"`, "did you mean inputs?"},
	{"version: 1\nenvFile: a", `2:1: unknown key "envFile"`, "did you mean env-file?"},
	{"version: 1\nstarts: 1", `2:1: unknown key "starts"`, "starts belongs under test"},
	{"version: 1\nfailOn: note", `2:1: unknown key "failOn"`, "fail-on belongs under lint"},
	{"version: 1\ntest:\n  image: a", `3:3: unknown key "image"`, "image belongs at the top level"},
	{"version: 1\nworkloads:\n  web: {load: a}", `3:9: unknown key "load"`, "under this workload's test"},
	{"version: 1\nworkloads:\n  web: {test: {junit: a}}", `3:16: unknown key "junit"`, "under test, at the top level"},
	{"version: 1\nlint: {colour: 1}", `2:8: unknown key "colour"`, "the keys here are fail-on"},
	{"version: 1\nworkloads: [web]", "2:12: workloads must be a mapping", "KEY: VALUE"},
	{"version: 1\nallow-privileged: true", "2:1: this file cannot set allow-privileged", "--allow-privileged on the command line"},
	{"version: 1\nworkloads: {web: {allow-privileged: true}}", "2:19: this file cannot set allow-privileged", "command line"},
	{"version: 1\ntest: {<<: {fix: true}}", "2:13: this file cannot set fix", "command line"},
	{"version: 1\nenv: [AWS_SECRET_ACCESS_KEY]", "2:7: an item of env must be NAME=VALUE", "--env on the command line"},
	{"version: 1\nenv: {AWS_SECRET_ACCESS_KEY: }", `the value of "AWS_SECRET_ACCESS_KEY" is missing`, `""`},
	{"version: 1\ncommand: ./server -v", "2:10: command must be a list", "[sh, -c, LINE]"},
	{"version: 1\nrelease: '{{ now }}'", `2:10: release cannot be "{{ now }}"`, "lower-case"},
	{"version: 1\nlocal: 'true'", `2:8: local cannot be "true"`, "true or false"},
	{"version: 1\ntest: {starts: 0}", `2:16: starts cannot be "0"`, "above zero"},
	{"version: 1\ntest: {hang-for: 30}", `2:18: hang-for cannot be "30"`, "30s"},
	{"version: 1\ntest: {build: [make]}", "2:15: build must be a single value", "quotes"},
	{"version: 1\nlint: {fail-on: warn}", `2:17: fail-on cannot be "warn"`, "error, warning"},
	{"version: 1\nlint: {exceptions: [{path: a}]}", "2:21: the exception has no reason", "reason"},
}

func TestMistakes(t *testing.T) {
	t.Chdir(t.TempDir())
	// JSON cannot hold these, so the schema does not see them.
	onlyYAML := []struct{ content, message, hint string }{
		{"", "the file is empty", "version: 1"},
		{"version: 1\nlocal: true\nlocal: false", `3:1: the key "local" is written twice`, "remove"},
		{"version: 1\n---\nlocal: true", "3:1: the file has a second document", "---"},
		{"version: 1\ntest:\n\tstarts: 1", "sonde.yaml:3:", "spaces"},
	}
	for _, test := range slices.Concat(mistakes, onlyYAML) {
		write(t, FileName, test.content)
		if _, err := Read(FileName); err == nil || !strings.Contains(err.Error(), test.message) || !strings.Contains(text.HintOf(err), test.hint) {
			t.Errorf("%q gives %v with the hint %q; want %q and %q", test.content, err, text.HintOf(err), test.message, test.hint)
		}
	}
	write(t, FileName, "apiVersion: v1\nkind: Pod")
	if _, err := Read(FileName); !errors.Is(err, ErrManifest) {
		t.Errorf("a manifest gives %v", err)
	}
}

func TestPathsStayInTheRepository(t *testing.T) {
	top := t.TempDir()
	write(t, top+"/private/key", "")
	write(t, top+"/repo/.git/config", "")
	must(t, os.Mkdir(top+"/repo/app", 0o755))
	must(t, os.Symlink(top+"/private", top+"/repo/app/out"))
	must(t, os.Symlink(top+"/private/new", top+"/repo/app/dangling"))
	must(t, os.Symlink(top+"/repo/app", top+"/shortcut"))
	t.Chdir(top + "/shortcut")
	for written, want := range map[string]string{
		"new/report.xml": "new/report.xml", "../chart": "../chart", "-": "./-", "--allow-privileged": "./--allow-privileged",
		"../../private/key": "", top + "/private/key": "", "out/key": "", "out/new": "", "dangling": "", "../.git/config": "",
	} {
		write(t, FileName, fmt.Sprintf("version: 1\nvolume: {data: %q}", written))
		f, err := Read(FileName)
		must(t, err)
		if got, err := f.Arguments(f.Flags[0]); (err == nil) != (want != "") || (err == nil && got[0] != "data="+want) {
			t.Errorf("%s gives %q and %v, want %q", written, got, err, want)
		}
	}
}

func TestFindStopsAtTheRepository(t *testing.T) {
	top := t.TempDir()
	for _, file := range []string{"sonde.yaml", "a/.git", "a/b/c/x", "d/.git", "d/sonde.yaml", "d/e/f/x", "g/x"} {
		write(t, filepath.Join(top, file), "")
	}
	for dir, want := range map[string]string{".": "sonde.yaml", "a/b/c": "", "d/e/f": "../../sonde.yaml", "g": ""} {
		t.Chdir(filepath.Join(top, dir))
		if got := Find(); got != want {
			t.Errorf("in %s, Find() = %q, want %q", dir, got, want)
		}
	}
}
