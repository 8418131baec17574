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

// The limits that keep the summary of a large repository short.
const (
	maxListed = 5
	maxKinds  = 5
)

// WriteSkipped says what held no container. Unless all is true, it counts ordinary
// objects by kind, and lists only the first few of the others.
func WriteSkipped(w io.Writer, paint text.Palette, set *manifest.Set, all bool) {
	line := func(s string) { fmt.Fprintln(w, paint.Dim("skipped"), text.Clean(s)) }
	kinds, objects := map[string]int{}, 0
	// Documents with probes have a limit of their own, so that other YAML cannot hide them.
	withProbes, others := 0, 0
	for _, s := range set.Skipped {
		count := &others
		switch {
		case s.Probes:
			count = &withProbes
		case s.Kind != "" && !all:
			kinds[s.Kind]++
			objects++
			continue
		}
		if *count++; all || *count <= maxListed {
			line(strings.TrimSpace(fmt.Sprint(s.Position, " ", s.Kind, " ", s.Name)) + ": " + s.Reason)
		}
	}
	if !all && withProbes > maxListed {
		line(text.Count(withProbes-maxListed, "more document") + " with probes outside a container, which were not judged")
	}
	if !all && others > maxListed {
		line(text.Count(others-maxListed, "more document") + " with no Kubernetes object")
	}
	if objects > 0 {
		line(text.Count(objects, "object") + " with no container: " + commonestKinds(kinds))
	}
}

func commonestKinds(counts map[string]int) string {
	kinds := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(a, b)) })
	var parts []string
	for _, kind := range kinds[:min(len(kinds), maxKinds)] {
		parts = append(parts, fmt.Sprint(counts[kind], " ", text.Shorten(kind, 40)))
	}
	if len(kinds) > maxKinds {
		parts = append(parts, "and "+text.Count(len(kinds)-maxKinds, "other kind"))
	}
	return strings.Join(parts, ", ")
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

// NotJudged holds the JSON keys for the input that was not judged.
type NotJudged struct {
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

// NewNotJudged returns lists that are empty and never null.
func NewNotJudged(objects []manifest.Skipped, errs []*manifest.Error) NotJudged {
	keys := NotJudged{make([]skipped, len(objects)), make([]fault, len(errs))}
	for i, s := range objects {
		keys.Skipped[i] = skipped{Subject{Place: Place(s.Position), Kind: s.Kind, Namespace: s.Namespace, Workload: s.Name}, s.Reason}
	}
	for i, e := range errs {
		keys.Errors[i] = fault{Place(e.Position), e.Message, e.Hint}
	}
	return keys
}
