//go:build e2e

package compat_test

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// checkBreaks fails unless what is broken is exactly what testdata/breaks.txt lists
// in those sections, which are the first words of its lines.
func checkBreaks(t *testing.T, broken []string, sections ...string) {
	t.Helper()
	changelog := strings.Join(strings.Fields(readFile(t, "../../CHANGELOG.md")), " ")
	var listed []string
	quotation := ""
	for line := range strings.Lines(readFile(t, "testdata/breaks.txt")) {
		line = strings.TrimSpace(line)
		switch section, rest, _ := strings.Cut(line, " "); {
		case section == ">":
			quotation = rest
		case !slices.Contains(sections, section):
		case quotation == "" || !strings.Contains(changelog, "**Break:** "+quotation):
			t.Errorf("%s: no break in CHANGELOG.md starts with %q", line, quotation)
		case !slices.Contains(broken, line):
			t.Errorf("breaks.txt lists what is not broken: %s", line)
		default:
			listed = append(listed, line)
		}
	}
	for _, line := range broken {
		if !slices.Contains(listed, line) {
			t.Errorf("gone or changed, and not in breaks.txt: %s", line)
		}
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
