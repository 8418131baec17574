package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/text"
)

// The picture's measures, in SVG units.
const (
	pictureWidth = 920.0
	plotLeft     = 130.0
	plotRight    = pictureWidth - 20
	lineHeight   = 16.0
	laneHeight   = 14.0
	tallLane     = 56.0
	laneGap      = 6.0
	thinnest     = 2.0
	letterWidth  = 6.6
	// reach is how far past what was seen a computed mark may stretch the axis.
	reach = 20
)

// A picture is a timeline laid out for SVG.
type picture struct {
	Title         string
	Width, Height float64
	// Top and Bottom bound the lanes.
	Top, Bottom float64
	Bands, Bars []box
	Lines       []line
	Labels      []label

	length time.Duration // of the axis
}

type box struct {
	X, Y, W, H   float64
	Class, Title string
}

type line struct {
	X1, Y1, X2, Y2 float64
	Class          string
}

type label struct {
	X, Y                float64
	Anchor, Class, Text string
}

// draw returns nil for a timeline with nothing on it.
func draw(t drill.Timeline) *picture {
	p := &picture{Title: text.Clean(t.Title), Width: pictureWidth, length: axisLength(t)}
	if p.length == 0 {
		return nil
	}
	marks := slices.SortedStableFunc(slices.Values(t.Marks), func(a, b drill.Mark) int { return cmp.Compare(a.At, b.At) })
	// Marks past the axis have no line, and go on top, where none crosses them.
	if i := slices.IndexFunc(marks, func(m drill.Mark) bool { return m.At > p.length }); i >= 0 {
		marks = slices.Concat(marks[i:], marks[:i])
	}
	p.Top = lineHeight*float64(len(marks)+min(len(t.Bands), 1)) + laneGap
	p.Bottom = p.Top + laneGap
	for _, lane := range t.Lanes {
		p.lane(lane)
	}
	p.Bottom = max(p.Bottom, p.Top+laneHeight)
	p.Height = p.Bottom + lineHeight + laneGap
	p.axis()
	for _, band := range t.Bands {
		p.Bands = append(p.Bands, box{X: p.x(band.From), Y: p.Top, W: max(p.x(band.To)-p.x(band.From), thinnest), H: p.Bottom - p.Top})
		p.Labels = append(p.Labels, label{p.x(band.From) + 4, p.Top - 4, "start", "band", band.Label + ", " + text.Seconds(band.To-band.From)})
	}
	for i, mark := range marks {
		p.mark(mark, lineHeight*float64(i+1))
	}
	return p
}

// axisLength leaves out a budget so long that the attempts would be a sliver.
func axisLength(t drill.Timeline) time.Duration {
	var seen time.Duration
	for _, lane := range t.Lanes {
		for _, a := range lane.Attempts {
			seen = max(seen, a.At+a.Elapsed)
		}
	}
	for _, band := range t.Bands {
		seen = max(seen, band.To)
	}
	for _, mark := range t.Marks {
		if !mark.Computed {
			seen = max(seen, mark.At)
		}
	}
	length := seen
	for _, mark := range t.Marks {
		if mark.At <= reach*seen {
			length = max(length, mark.At)
		}
	}
	return length + length/20
}

func (p *picture) x(at time.Duration) float64 {
	return round(plotLeft + (plotRight-plotLeft)*min(float64(at)/float64(p.length), 1))
}

func round(v float64) float64 { return math.Round(v*10) / 10 }

// lane draws an attempt as wide as it took. With a timeout, it is as tall too.
func (p *picture) lane(lane drill.Lane) {
	height, scale := laneHeight, lane.Timeout
	if lane.Timeout > 0 {
		height = tallLane
		p.Bottom += 2 * laneGap
		for _, a := range lane.Attempts {
			scale = max(scale, a.Elapsed)
		}
	}
	floor := p.Bottom + height
	tall := func(d time.Duration) float64 { return round(height * float64(d) / float64(scale)) }
	p.Labels = append(p.Labels, label{plotLeft - 10, floor - 3, "end", "lane", lane.Label})
	if lane.Timeout > 0 {
		for _, d := range []time.Duration{lane.Timeout, lane.Timeout / 2} {
			p.Lines = append(p.Lines, line{plotLeft, floor - tall(d), plotRight, floor - tall(d), "limit"})
		}
		p.Labels = append(p.Labels, label{plotLeft - 10, floor - height + 8, "end", "", "timeout " + text.Seconds(lane.Timeout)})
	}
	for _, a := range lane.Attempts {
		bar := box{X: p.x(a.At), W: round(max(p.x(a.At+a.Elapsed)-p.x(a.At), thinnest)), H: height, Class: a.Outcome.String()}
		bar.Title = text.Clean(fmt.Sprintf("at %s: %s in %s %s", text.Seconds(a.At), a.Outcome, text.Seconds(a.Elapsed), a.Message))
		if lane.Timeout > 0 && a.Outcome.Passed() {
			if bar.H = max(tall(a.Elapsed), 3); a.Elapsed > lane.Timeout/2 {
				bar.Class = "slow"
			}
		}
		if a.Outcome.Passed() { // often the one attempt that matters
			bar.W = max(bar.W, 2*thinnest)
		}
		bar.Y = floor - bar.H
		p.Bars = append(p.Bars, bar)
	}
	p.Bottom = floor + laneGap
}

// axis has ticks at 1, 2 or 5 times a power of ten.
func (p *picture) axis() {
	const mostTicks = 10
	step := 100 * time.Microsecond
	for i := 0; p.length/step > mostTicks; i++ {
		step = step * [...]time.Duration{4, 5, 4}[i%3] / 2
	}
	for at := time.Duration(0); at <= p.length; at += step {
		p.Lines = append(p.Lines, line{p.x(at), p.Top, p.x(at), p.Bottom, "tick"})
		p.Labels = append(p.Labels, label{p.x(at), p.Bottom + lineHeight - 2, "middle", "", text.Seconds(at)})
	}
}

// mark gives each moment a row of its own above the lanes, so that none hides another.
func (p *picture) mark(m drill.Mark, y float64) {
	l := label{p.x(m.At) + 4, y - 3, "start", "happened", m.Label + ", " + text.Seconds(m.At)}
	if m.Computed {
		l.Class = "computed"
	}
	if m.At > p.length {
		l.Text += " →"
	} else {
		p.Lines = append(p.Lines, line{p.x(m.At), y - lineHeight + 3, p.x(m.At), p.Bottom, l.Class})
	}
	if l.X+letterWidth*float64(len(l.Text)) > pictureWidth {
		l.X, l.Anchor = p.x(m.At)-4, "end"
	}
	p.Labels = append(p.Labels, l)
}
