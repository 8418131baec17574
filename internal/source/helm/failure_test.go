package helm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFailureShowsNoValue(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "Chart.yaml"), []byte("name: shop\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	release, err := new(Charts).Open(t.Context(), dir, Settings{
		Values: []File{{Path: "a.yaml",
			Data: []byte("db: {uri: 'CANARY:a', password: CANARY.b}\nmode: required\naffinity: pattern")}},
		Set: []string{`smtp.login=CANARY\,c,list={a,CANARY.d}`},
	})
	if err != nil {
		t.Fatal(err)
	}
	got := release.failure(`Error: - at '/db/uri': 'CANARY:a' does not match pattern; CANARY.b "CANARY,c" 'CANARY.d' is required`)
	if message := got.Error(); strings.Contains(message, "CANARY") || !strings.Contains(message, "match pattern") {
		t.Errorf("got %s", message)
	}
}
