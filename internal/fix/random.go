package fix

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// withoutRandom drops the differences that any two renders have, such as a
// generated password and the checksum of its Secret.
func (s *search) withoutRandom(ctx context.Context, all []difference) []difference {
	key := func(d difference) string { return fmt.Sprint(d.document, d.path) }
	if len(all) > 0 && s.random == nil {
		s.random = map[string]difference{}
		if again, err := s.output.Release.Render(ctx); err == nil {
			for _, d := range differences(s.output.Text, again.Text) {
				s.random[key(d)] = d
			}
		}
	}
	return slices.DeleteFunc(all, func(d difference) bool {
		random, ok := s.random[key(d)]
		return ok && d.document >= 0 && keepsWhatIsFixed(random.before, random.after, d.after)
	})
}

var (
	// The lines of a generated certificate can be equal by chance, and vary in number.
	pemBlock = regexp.MustCompile(`(?s)-----BEGIN .*?-----END [^\n]*`)
	word     = regexp.MustCompile(`[^\s"',=]+|[\s"',=]`)
)

// keepsWhatIsFixed reports whether edited has all that two renders of a string have in
// common. One string can hold a whole config file, of which only a password is random.
func keepsWhatIsFixed(first, second, edited string) bool {
	lines := func(s string) []string { return strings.Split(pemBlock.ReplaceAllString(s, "PEM"), "\n") }
	a, b, c := lines(first), lines(second), lines(edited)
	if len(a) != len(b) {
		return true // it is random throughout, as raw bytes are
	} else if len(c) != len(a) {
		return false
	}
	for i := range a {
		start, end := commonEnds(a[i], b[i])
		if a[i] == b[i] && c[i] != a[i] || !strings.HasPrefix(c[i], start) || !strings.HasSuffix(c[i], end) {
			return false
		}
	}
	return true
}

// commonEnds returns the whole words with which both lines start, and those with which both end.
func commonEnds(a, b string) (start, end string) {
	x, y := word.FindAllString(a, -1), word.FindAllString(b, -1)
	for len(x) > 0 && len(y) > 0 && x[0] == y[0] {
		start, x, y = start+x[0], x[1:], y[1:]
	}
	for len(x) > 0 && len(y) > 0 && x[len(x)-1] == y[len(y)-1] {
		end, x, y = x[len(x)-1]+end, x[:len(x)-1], y[:len(y)-1]
	}
	return start, end
}
