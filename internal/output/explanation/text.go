// Package explanation writes the result of sonde explain as text or JSON.
package explanation

import (
	"fmt"
	"io"
	"strings"

	"github.com/sonde/sonde/internal/explain"
	"github.com/sonde/sonde/internal/output/subject"
	"github.com/sonde/sonde/internal/text"
)

const headingWidth = 11

// Text is the view for people.
type Text struct {
	Out   io.Writer
	Paint text.Palette
	// Columns is the terminal's width, or 0 if there is no terminal.
	Columns int
}

// width returns the columns to fill. Prose wider than 100 is hard to read.
func (v Text) width() int {
	if v.Columns == 0 {
		return 80
	}
	return min(max(v.Columns, 40), 100)
}

// Write explains one container.
func (v Text) Write(c *explain.Container) {
	fmt.Fprintln(v.Out, v.Paint.Bold(text.Clean(subject.Describe(c.Workload, c.Spec.Name))), v.Paint.Dim(text.Clean(c.Workload.Position(c.Path).String())))
	if len(c.Environments) > 0 {
		fmt.Fprintln(v.Out, " ", v.Paint.Dim(text.Clean("for "+subject.DescribeEnvironments(c.Environments))))
	}
	probes := probeSections(c)
	if probes == nil {
		v.sections(section{"No probes", "The container is ready as soon as it runs, and nothing restarts it if it hangs."})
		return
	}
	v.sections(probes...)
	v.sections(timingSections(c)...)
	if lines := timeline(c, v.width()-2, v.Paint); lines != nil {
		fmt.Fprintf(v.Out, "  %s\n\n", strings.Join(lines, "\n  "))
	}
	if len(c.BlindTo) > 0 {
		v.sections(section{"Undetected", "- " + strings.Join(c.BlindTo, "\n- ")})
	}
}

func (v Text) sections(sections ...section) {
	for _, s := range sections {
		heading := s.heading
		for paragraph := range strings.SplitSeq(s.text, "\n") {
			for _, line := range text.Wrap(text.Clean(paragraph), v.width()-2-headingWidth) {
				fmt.Fprintf(v.Out, "  %s%s%s\n", v.Paint.Bold(heading), strings.Repeat(" ", headingWidth-len(heading)), line)
				heading = ""
			}
		}
	}
	fmt.Fprintln(v.Out)
}
