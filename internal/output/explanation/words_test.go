package explanation

import (
	"testing"
)

func TestWords(t *testing.T) {
	for _, test := range []struct{ got, want string }{
		{inARow(1, "failure"), "the first failure"},
		{inARow(3, "failure"), "the 3rd failure in a row"},
		{inARow(12, "failure"), "the 12th failure in a row"},
		{inARow(101, "success"), "the 101st success in a row"},
	} {
		if test.got != test.want {
			t.Errorf("got %q, want %q", test.got, test.want)
		}
	}
}
