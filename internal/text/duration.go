package text

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/sonde/sonde/health"
)

// Duration writes seconds, and for a long time also larger units: "3600 s (1 h)".
func Duration(d time.Duration) string {
	if d == math.MaxInt64 {
		return "centuries"
	}
	if d < 2*time.Minute {
		return Seconds(d)
	}
	var parts []string
	minutes := int64(d.Round(time.Minute) / time.Minute)
	if d%time.Minute != 0 {
		parts = append(parts, "about")
	}
	if minutes >= 60 {
		parts = append(parts, fmt.Sprint(minutes/60, " h"))
	}
	if minutes%60 != 0 {
		parts = append(parts, fmt.Sprint(minutes%60, " min"))
	}
	return fmt.Sprintf("%s (%s)", Seconds(d), strings.Join(parts, " "))
}

// Span writes a range: "20 to 30 s".
func Span(r health.Range) string {
	if r.Min == r.Max {
		return Duration(r.Max)
	}
	return fmt.Sprintf("%.0f to %s", r.Min.Seconds(), Duration(r.Max))
}
