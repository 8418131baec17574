package explanation

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/explain"
	"github.com/sonde/sonde/internal/text"
)

const (
	labelWidth = 18
	rangeWidth = 16
)

type bar struct {
	label  string
	span   *health.Range
	colour func(string) string
}

// timeline draws the ranges in about width columns, one chart for each moment
// that they count from. A bar is thin until the earliest time, and solid from
// there to the latest.
func timeline(c *explain.Container, width int, paint text.Palette) (lines []string) {
	var start []bar
	for _, kind := range health.Kinds() {
		if r, ok := c.FirstProbe[kind]; ok {
			start = append(start, bar{"first " + kind.String(), &r, paint.Hint})
		}
	}
	cells := max(width-labelWidth-rangeWidth, 10)
	lines = chart(lines, cells, paint, "container starts", append(start, bar{"killed if down", c.StartBudget, paint.Bad}))
	lines = chart(lines, cells, paint, "app is healthy", []bar{{"ready", c.ReadyAfter, paint.Good}})
	return chart(lines, cells, paint, "app fails", []bar{
		{"unready", c.UnreadyAfter, paint.Warn}, {"killed", c.KillAfter, paint.Bad}, {"restarted", c.RestartAfter, paint.Good},
	})
}

func chart(lines []string, cells int, paint text.Palette, origin string, bars []bar) []string {
	var end time.Duration
	for _, b := range bars {
		if b.span != nil {
			end = max(end, b.span.Max)
		}
	}
	if end == 0 {
		return lines
	}
	last := text.Seconds(end)
	axis := "0" + strings.Repeat(" ", max(cells-len(last), 1)) + last
	lines = append(lines, paint.Bold(fmt.Sprintf("%-*s", labelWidth, origin))+paint.Dim(axis))
	cell := func(d time.Duration) int { return int(math.Round(float64(d) / float64(end) * float64(cells))) }
	for _, b := range bars {
		if b.span == nil {
			continue
		}
		from := min(cell(b.span.Min), cells-1)
		to := max(cell(b.span.Max), from+1)
		lines = append(lines, fmt.Sprintf("  %-*s%s%s%s  %.0f–%s", labelWidth-2, b.label,
			paint.Dim("│"+strings.Repeat("─", from)), b.colour(strings.Repeat("█", to-from)), strings.Repeat(" ", cells-to),
			b.span.Min.Seconds(), text.Seconds(b.span.Max)))
	}
	return lines
}
