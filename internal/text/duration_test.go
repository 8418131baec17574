package text

import (
	"math"
	"testing"
	"time"

	"github.com/sonde/sonde/health"
)

func TestLongDurations(t *testing.T) {
	for _, test := range []struct{ got, want string }{
		{Duration(119 * time.Second), "119 s"},
		{Duration(time.Hour), "3600 s (1 h)"},
		{Duration(6001 * time.Second), "6001 s (about 1 h 40 min)"},
		{Duration(math.MaxInt64), "centuries"},
		{Span(health.Range{Min: 20 * time.Second, Max: 30 * time.Second}), "20 to 30 s"},
		{Span(health.Range{Min: time.Second, Max: time.Second}), "1 s"},
	} {
		if test.got != test.want {
			t.Errorf("got %q, want %q", test.got, test.want)
		}
	}
}
