package text

import (
	"slices"
	"strings"

	"github.com/rivo/uniseg"
)

// Width returns the number of terminal columns that s takes. s must have no
// colour codes.
func Width(s string) int { return uniseg.StringWidth(s) }

// Wrap breaks a paragraph at spaces into lines of at most width columns, but never
// between a number and its unit. A longer word gets a line of its own. If the
// paragraph starts with "- ", the later lines are indented. A width of 0 or less
// means no limit.
func Wrap(paragraph string, width int) (lines []string) {
	indent := ""
	if strings.HasPrefix(paragraph, "- ") {
		indent = "  "
	}
	used := 0
	for _, word := range wordsWithUnits(paragraph) {
		columns := Width(word)
		switch last := len(lines) - 1; {
		case last < 0:
			lines, used = append(lines, word), columns
		case width <= 0 || used+1+columns <= width:
			lines[last] += " " + word
			used += 1 + columns
		default:
			lines, used = append(lines, indent+word), len(indent)+columns
		}
	}
	return lines
}

// wordsWithUnits splits s at spaces, and keeps "30 s" as one word.
func wordsWithUnits(s string) (words []string) {
	afterNumber := false
	for word := range strings.FieldsSeq(s) {
		if afterNumber && isUnit(strings.TrimRight(word, ".,:;)")) {
			words[len(words)-1] += " " + word
		} else {
			words = append(words, word)
		}
		last := word[len(word)-1]
		afterNumber = '0' <= last && last <= '9'
	}
	return words
}

func isUnit(word string) bool {
	return slices.Contains([]string{"ms", "s", "min", "h", "kB", "MB", "GB", "KiB", "MiB", "GiB"}, word)
}
