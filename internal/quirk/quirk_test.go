package quirk

import (
	"strings"
	"testing"
)

func TestPath(t *testing.T) {
	for path, want := range map[string]string{
		"/healthz?a=b%20c": "", "healthz": "", "": "",
		"/100%": "escapes all", "http://a/b": "drops the scheme", "//healthz": "for a host", "/a#b": "follows #",
		"/a?b c": "in the query", "/a ": "around the path",
	} {
		if m, found := Path(path); found != (want != "") || !strings.Contains(m.Why, want) {
			t.Errorf("Path(%q) = %+v, want %q", path, m, want)
		}
	}
}
