package fix

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAWriteThatFailsLeavesNoPartOfTheFix(t *testing.T) {
	dir := t.TempDir()
	old := &userFile{filepath.Join(dir, "old.yaml"), []byte("old")}
	if err := os.WriteFile(old.name, old.content, 0o600); err != nil {
		t.Fatal(err)
	}
	patch, unwritable := &userFile{name: filepath.Join(dir, "patch.yaml")}, &userFile{name: filepath.Join(dir, "no", "file")}
	err := replaceAll([]fileChange{{patch, []byte("new")}, {old, []byte("new")}, {unwritable, []byte("new")}})
	left, _ := os.ReadDir(dir)
	if content, _ := os.ReadFile(old.name); err == nil || len(left) != 1 || string(content) != "old" {
		t.Errorf("got %v, and left %v with %q", err, left, content)
	}
}
