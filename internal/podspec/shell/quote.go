package shell

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Quote returns the word as it must be typed in a shell.
func Quote(word string) string {
	quoted, _ := syntax.Quote(strings.ReplaceAll(word, "\x00", ""), syntax.LangBash) // only a NUL can fail
	return quoted
}
