package explanation

import (
	"fmt"
)

// inARow says which attempt decides, because the word "threshold" does not.
func inARow(n int, noun string) string {
	if n == 1 {
		return "the first " + noun
	}
	suffix := "th"
	if last := n % 10; last >= 1 && last <= 3 && n%100/10 != 1 {
		suffix = [...]string{1: "st", 2: "nd", 3: "rd"}[last]
	}
	return fmt.Sprintf("the %d%s %s in a row", n, suffix, noun)
}
