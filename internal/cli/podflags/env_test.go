//go:build unix

package podflags

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestEnvFileAsPeopleSaveIt(t *testing.T) {
	const clean = "# comment\nA=1\n\nexport B = two words # why\nC=\"a # b\" # why\nD='pa$$word'\nE=x=y#z\nF=\nG=\"{\"k\": 1}\"\nH=é\nI= # unset\nJ=\t# unset\nK=#fff\nL=1\t# why"
	const want = `[A=1 B=two words C=a # b D=pa$$word E=x=y#z F= G={"k": 1} H=é I= J= K=#fff L=1]`
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{"clean": clean, "CRLF": crlf, "CR": strings.ReplaceAll(clean, "\n", "\r"), "BOM": "\ufeff" + clean, "UTF-16": utf16} {
		if got, err := readEnvFile(write(t, content)); err != nil || fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestEnvFileErrorsNameTheLineAndNoValue(t *testing.T) {
	for _, line := range []string{"hunter2", "KEY=\"hunter2", "A B=hunter2", "=hunter2"} {
		_, err := readEnvFile(write(t, "A=1\n"+line+"\n"))
		if err == nil || !strings.Contains(err.Error(), ".env:2:1: ") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), ".env")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
