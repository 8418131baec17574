package explain

import (
	"fmt"
	"io"
	"os"
	"strings"

	"charm.land/lipgloss/v2"
	"golang.org/x/term"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/explain"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/subject"
	"github.com/sonde/sonde/internal/text"
)

const headingWidth = 11

// width returns the columns to fill. Prose wider than 100 is hard to read.
func width(w io.Writer) int {
	if f, ok := w.(*os.File); ok {
		if columns, _, err := term.GetSize(int(f.Fd())); err == nil && columns > 0 {
			return min(max(columns, 40), 100)
		}
	}
	return 80
}

type textView struct {
	out   io.Writer
	paint text.Palette
	width int
}

func (v textView) write(c *explain.Container) {
	fmt.Fprintln(v.out, v.paint.Bold(text.Clean(subject.Describe(c.Workload, c.Spec.Name))), v.paint.Dim(text.Clean(c.Workload.Position(c.Path).String())))
	probes := c.Probes()
	if probes == nil {
		v.sections(explain.Section{Heading: "No probes", Text: "It is ready as soon as it runs, and nothing acts if it hangs."})
		return
	}
	v.sections(probes...)
	v.sections(c.Story()...)
	if lines := c.Timeline(v.width-2, v.paint); lines != nil {
		fmt.Fprintf(v.out, "  %s\n\n", strings.Join(lines, "\n  "))
	}
	if len(c.BlindTo) > 0 {
		v.sections(explain.Section{Heading: "Blind to", Text: "- " + strings.Join(c.BlindTo, "\n- ")})
	}
}

func (v textView) sections(sections ...explain.Section) {
	for _, s := range sections {
		heading := s.Heading
		for paragraph := range strings.SplitSeq(s.Text, "\n") {
			for _, line := range wrap(text.Clean(paragraph), v.width-2-headingWidth) {
				fmt.Fprintf(v.out, "  %s%s%s\n", v.paint.Bold(heading), strings.Repeat(" ", headingWidth-len(heading)), line)
				heading = ""
			}
		}
	}
	fmt.Fprintln(v.out)
}

// wrap breaks at spaces, but not between a number and its unit.
func wrap(paragraph string, width int) (lines []string) {
	indent := ""
	if strings.HasPrefix(paragraph, "- ") {
		indent = "  "
	}
	for _, word := range strings.Fields(paragraph) {
		unit := strings.TrimRight(word, ".,:)")
		switch last := len(lines) - 1; {
		case last < 0:
			lines = append(lines, word)
		case unit == "s" || unit == "h" || unit == "min" || lipgloss.Width(lines[last]+" "+word+" min)") <= width:
			lines[last] += " " + word
		default:
			lines = append(lines, indent+word)
		}
	}
	return lines
}

type jsonRange struct {
	Min float64 `json:"min"`
	Max float64 `json:"max"`
}

func seconds(r *health.Range) *jsonRange {
	if r == nil {
		return nil
	}
	return &jsonRange{r.Min.Seconds(), r.Max.Seconds()}
}

type jsonContainer struct {
	subject.Subject
	StartBudget     *jsonRange                 `json:"startBudget"`
	ReadyAfter      *jsonRange                 `json:"readyAfter"`
	UnreadyAfter    *jsonRange                 `json:"unreadyAfter"`
	KillAfter       *jsonRange                 `json:"killAfter"`
	RestartAfter    *jsonRange                 `json:"restartAfter"`
	FirstProbe      map[health.Kind]*jsonRange `json:"firstProbe"`
	AttemptsPerHour map[health.Kind]float64    `json:"attemptsPerHour"`
	BlindTo         []string                   `json:"blindTo"`
	Caveats         []string                   `json:"caveats,omitempty"`
}

func writeJSON(w io.Writer, containers []*explain.Container, leftovers subject.Leftovers) error {
	records := make([]jsonContainer, len(containers))
	for i, c := range containers {
		first := map[health.Kind]*jsonRange{}
		for kind, r := range c.FirstProbe {
			first[kind] = seconds(&r)
		}
		records[i] = jsonContainer{
			Subject:     subject.NewSubject(c.Workload.Position(c.Path), c.Workload, c.Spec.Name),
			StartBudget: seconds(c.StartBudget), ReadyAfter: seconds(c.ReadyAfter), UnreadyAfter: seconds(c.UnreadyAfter),
			KillAfter: seconds(c.KillAfter), RestartAfter: seconds(c.RestartAfter),
			FirstProbe: first, AttemptsPerHour: c.AttemptsPerHour, BlindTo: c.BlindTo, Caveats: c.Caveats,
		}
	}
	return output.NewJSONEncoder(w).Encode(struct {
		Containers []jsonContainer `json:"containers"`
		subject.Leftovers
	}{records, leftovers})
}
