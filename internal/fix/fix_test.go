package fix_test

import (
	"os"
	"strings"
	"testing"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/fix"
)

const head = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n"

var (
	startup = &fix.Suggestion{
		Container:  "app",
		NewStartup: true, Changes: []fix.Change{{Probe: health.Startup, Field: fix.FailureThreshold, To: 9}},
	}
	timeout = &fix.Suggestion{
		Container: "app",
		Changes:   []fix.Change{{Probe: health.Liveness, Field: fix.Timeout, From: 1, To: 3}},
	}
)

func fixOf(t *testing.T, content string, suggestions ...*fix.Suggestion) (f *fix.Fix, editor *fix.Editor, name string) {
	t.Helper()
	name = save(t, content)
	in := load(t, name)
	return newFix(in, 0, suggestions...), fix.NewEditor(in), name
}

func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestWriteChangesOnlyThoseLines(t *testing.T) {
	const before = head + `  - name: app # ours

    livenessProbe:
      tcpSocket:
        port: 80
      timeoutSeconds: 1 # the default
`
	const after = head + `  - name: app # ours
    startupProbe:
      tcpSocket:
        port: 80
      failureThreshold: 9
      timeoutSeconds: 3

    livenessProbe:
      tcpSocket:
        port: 80
      timeoutSeconds: 3 # the default
`
	for _, eol := range []string{"\n", "\r\n"} {
		f, editor, name := fixOf(t, strings.ReplaceAll(before, "\n", eol), startup)
		for range 2 { // a second round builds on the first
			if _, err := editor.Write(t.Context(), f); err != nil {
				t.Fatal(err)
			}
			f.Add(timeout)
		}
		if got := read(t, name); got != strings.ReplaceAll(after, "\n", eol) {
			t.Errorf("got\n%s", got)
		}
	}
}

func TestWriteRefusesAndLeavesTheFile(t *testing.T) {
	const shared = head + "  - {name: app, livenessProbe: &p {tcpSocket: {port: 80}}, readinessProbe: *p}\n"
	f, editor, name := fixOf(t, shared, startup, timeout)
	if _, err := editor.Write(t.Context(), f); err == nil || !strings.Contains(err.Error(), "anchor &p") || read(t, name) != shared {
		t.Errorf("a shared probe: %v\n%s", err, read(t, name))
	}

	f, editor, name = fixOf(t, shared, startup)
	if err := os.WriteFile(name, []byte(shared+"# meanwhile\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := editor.Write(t.Context(), f); err == nil || read(t, name) != shared+"# meanwhile\n" {
		t.Errorf("a file that was edited meanwhile: %v\n%s", err, read(t, name))
	}
}

func TestPatchShowsNoSecret(t *testing.T) {
	for _, handler := range []string{
		"httpGet: {port: 80, httpHeaders: [{name: X-Key, value: hunter2}]}",
		"httpGet: {port: 80, path: '/?token=hunter2'}",
		"exec: {command: [redis-cli, -a, hunter2, ping]}",
	} {
		f, _, _ := fixOf(t, head+"  - {name: app, livenessProbe: {"+handler+"}}\n", startup)
		if patch := f.Patch(); patch.Type != fix.JSON || strings.Contains(patch.Text, "hunter2") || !strings.Contains(patch.Text, "op: copy") {
			t.Errorf("%s gives %v", handler, patch)
		}
	}
}
