package outfile

import (
	"os"
	"path/filepath"
	"testing"
)

// These are the marks of the files that release 1c5eb92 wrote.
var released = map[*Format]string{
	&Baseline: "# Known findings of sonde lint, written by --write-baseline.\r\nversion: 1\r\nfindings: []\r\n",
	&HTML:     "<!doctype html>\n<html lang=\"en\">\n<footer><small>sonde test (devel)</small></footer>\n",
	&JUnit: `<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="Pod web" tests="1" failures="0" errors="0" skipped="0">
  <testsuite name="Pod web" tests="1" failures="0" errors="0" skipped="0">
    <testcase name="start" classname="default.web.app" file="pod.yaml" time="1.000">`,
}

func TestOnlySondesOwnFilesAreReplaced(t *testing.T) {
	contents := []string{
		"", "kind: ConfigMap\n", "version: 1\ninputs: [deploy]\n", "<!doctype html>\n<p>Mine</p>\n",
		`<?xml version="1.0"?>` + "\n<testsuites name=\"a\">\n<testsuite name=\"a\">\n" +
			`<testcase name="TestA" classname="a" file="a.go">`,
	}
	for _, content := range released {
		contents = append(contents, content)
	}
	path := filepath.Join(t.TempDir(), "out")
	for format, own := range released {
		for _, old := range contents {
			if err := os.WriteFile(path, []byte(old), 0o600); err != nil {
				t.Fatal(err)
			}
			want := old
			if old == "" || old == own {
				want = "new"
			}
			err := format.Write(path, []byte("new"))
			if got, _ := os.ReadFile(path); string(got) != want || (err == nil) != (want == "new") {
				t.Errorf("%s over %q gives %q, %v", format.flag, old, got, err)
			}
		}
	}
}

func TestAReadOnlyFileStays(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	if err := os.WriteFile(path, []byte(released[&Baseline]), 0o400); err != nil {
		t.Fatal(err)
	}
	if err := Baseline.Write(path, []byte("new")); err == nil {
		t.Error("it was replaced")
	}
}
