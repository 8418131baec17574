// Package subject names what a report is about, in words and as JSON keys.
package subject

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// Describe names a container for people: `Deployment shop/web, container "app"`.
func Describe(w *manifest.Workload, container string) string {
	name := w.Name
	if w.Namespace != "default" {
		name = w.Namespace + "/" + name
	}
	s := strings.TrimSpace(cmp.Or(w.Kind, "pod spec") + " " + name)
	if container != "" {
		s += fmt.Sprintf(", container %q", container)
	}
	return s
}

// WriteSkipped says what held no container. Ordinary objects are counted by
// kind, unless all is true.
func WriteSkipped(w io.Writer, paint text.Palette, set *manifest.Set, all bool) {
	counts, total := map[string]int{}, 0
	for _, s := range set.Skipped {
		if !all && !s.Probes && s.Kind != "" {
			counts[s.Kind]++
			total++
			continue
		}
		place := strings.TrimSpace(fmt.Sprint(s.Position, " ", s.Kind, " ", s.Name))
		fmt.Fprintf(w, "%s %s\n", paint.Dim("skipped"), text.Clean(place+": "+s.Reason))
	}
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		kinds = append(kinds, fmt.Sprint(counts[kind], " ", kind))
	}
	if total > 0 {
		fmt.Fprintf(w, "%s %s with no container: %s\n", paint.Dim("skipped"), text.Count(total, "object"), text.Clean(strings.Join(kinds, ", ")))
	}
}

// A Place is a position in a JSON record.
type Place struct {
	File   string `json:"file"`
	Line   int    `json:"line"`
	Column int    `json:"column"`
}

// A Subject is what a JSON record is about.
type Subject struct {
	Place
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Workload  string `json:"workload"`
	Container string `json:"container"`
}

// NewSubject returns the keys for a container, or for its pod if container is "".
func NewSubject(at manifest.Position, w *manifest.Workload, container string) Subject {
	return Subject{Place(at), w.Kind, w.Namespace, w.Name, container}
}

// Leftovers are the JSON keys for the input that was not judged.
type Leftovers struct {
	Skipped []skipped `json:"skipped"`
	Errors  []fault   `json:"errors"`
}

type skipped struct {
	Subject
	Reason string `json:"reason"`
}

type fault struct {
	Place
	Message string `json:"message"`
	Hint    string `json:"hint"`
}

// NewLeftovers returns lists that are empty and never null.
func NewLeftovers(objects []manifest.Skipped, errs []*manifest.Error) Leftovers {
	l := Leftovers{make([]skipped, len(objects)), make([]fault, len(errs))}
	for i, s := range objects {
		l.Skipped[i] = skipped{Subject{Place: Place(s.Position), Kind: s.Kind, Namespace: s.Namespace, Workload: s.Name}, s.Reason}
	}
	for i, e := range errs {
		l.Errors[i] = fault{Place(e.Position), e.Message, e.Hint}
	}
	return l
}
