// Package shellword writes the words of commands that a user can paste. It is apart from
// package text, because sondelet must not import the shell parser.
package shellword

import (
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// Quote returns the word as it must be typed in a shell.
func Quote(word string) string {
	quoted, _ := syntax.Quote(strings.ReplaceAll(word, "\x00", ""), syntax.LangBash) // only a NUL can fail
	return quoted
}
