package text

import (
	"strings"
	"testing"
)

func TestWrap(t *testing.T) {
	for _, tc := range []struct {
		in    string
		width int
		want  string
	}{
		{"killed after 30 s, or later", 15, "killed after|30 s, or later"},
		{"- one two three", 9, "- one two|  three"},
		{"日本語 日本語 ab", 9, "日本語|日本語 ab"},
		{"a unbreakable b", 4, "a|unbreakable|b"},
		{"no  limit at all", 0, "no limit at all"},
		{" ", 10, ""},
	} {
		if got := strings.Join(Wrap(tc.in, tc.width), "|"); got != tc.want {
			t.Errorf("Wrap(%q, %d) = %q, want %q", tc.in, tc.width, got, tc.want)
		}
	}
}
