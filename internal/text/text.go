// Package text formats values for people.
package text

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode"
)

// Clean makes text from a target or a manifest safe for one line of a terminal or of a CI log.
// Line breaks and tabs become spaces, and other control characters are dropped.
func Clean(s string) string {
	s = strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t' || r == '\u2028' || r == '\u2029':
			return ' '
		case unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r):
			return -1
		}
		return r
	}, s)
	if strings.Contains(s, "::") || strings.Contains(s, "##") {
		s = ciCommand().ReplaceAllStringFunc(s, func(command string) string { return command[:1] + " " + command[1:] })
	}
	return s
}

// ciCommand matches the start of a command that GitHub Actions, Azure Pipelines or TeamCity
// would obey in a log. A space after its first character makes it plain text.
var ciCommand = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)##(?:vso|teamcity)?\[|\B::(?:error|warning|notice|debug|(?:end)?group|echo` +
		`|(?:add|set|save|stop|remove)-[a-z]+)(?:::| )`)
})

// Shorten cuts s to at most limit characters, and marks the cut.
func Shorten(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	if runes := []rune(s); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return s
}

// Seconds writes a duration with fewer decimals the longer it is:
// "0.4 ms", "85 ms", "2.5 s", "30 s".
func Seconds(d time.Duration) string {
	switch {
	case d == 0:
		return "0 s"
	case d < 10*time.Millisecond:
		return rounded(d.Seconds()*1000, 1) + " ms"
	case d < 999500*time.Microsecond:
		return rounded(d.Seconds()*1000, 0) + " ms"
	}
	return rounded(d.Seconds(), 1) + " s"
}

func rounded(v float64, decimals int) string {
	scale := math.Pow10(decimals)
	return strconv.FormatFloat(math.Round(v*scale)/scale, 'f', -1, 64)
}

// Count writes "1 restart" or "2 restarts".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// List writes "a", "a and b" or "a, b and c".
func List(items []string) string {
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}

// ShortList is List for at most limit items, and a count of the rest.
func ShortList(items []string, limit int) string {
	if more := len(items) - limit; more > 0 {
		items = append(items[:limit:limit], fmt.Sprint(more, " more"))
	}
	return List(items)
}

// QuotedList is List with each item in quotes.
func QuotedList(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = strconv.Quote(item)
	}
	return List(quoted)
}
