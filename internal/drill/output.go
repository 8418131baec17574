package drill

import (
	"cmp"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/sonde/sonde/internal/podspec"
)

const (
	tailBytes = 8 << 10
	tailLines = 10
)

// A tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	kept []byte
	cut  bool
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, p...)
	if len(t.kept) > 2*tailBytes {
		t.kept, t.cut = slices.Clone(t.kept[len(t.kept)-tailBytes:]), true
	}
	return len(p), nil
}

// replay writes what was kept to w, which does not fail.
func (t *tail) replay(w io.Writer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_, _ = w.Write(t.kept)
}

// lines returns the last few lines that are not blank.
func (t *tail) lines(hide func(string) string) (lines []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := hide(string(t.kept))
	if t.cut { // perhaps in the middle of a secret
		_, all, _ = strings.Cut(all, "\n")
	}
	for line := range strings.Lines(all) {
		if line = strings.TrimRight(line, " \t\r\n"); line != "" {
			lines = append(lines, line)
		}
	}
	return lines[max(len(lines)-tailLines, 0):]
}

// hider returns a function that takes the values of Secrets and headers out of
// what an app says, since reports are kept and passed around.
func hider(spec *podspec.Spec) func(string) string {
	var values []string
	// A value shorter than least would match ordinary words and numbers.
	add := func(value string, least int) {
		if value = strings.TrimSpace(value); len(value) >= least {
			values = append(values, value)
		}
	}
	for _, secret := range spec.Set.Secrets {
		for _, value := range secret.Data {
			add(string(value), 4)
		}
	}
	for _, variable := range spec.Overrides { // these stand in for Secrets that the input lacks
		add(variable.Value, 8)
	}
	for _, c := range podspec.Containers(&spec.Pod.Spec) {
		for _, h := range podspec.Handlers(c) {
			if h.HTTPGet != nil {
				for _, header := range h.HTTPGet.HTTPHeaders {
					add(header.Value, 4)
				}
			}
		}
	}
	slices.SortFunc(values, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, value := range values {
		pairs = append(pairs, value, "[hidden]")
	}
	return strings.NewReplacer(pairs...).Replace
}
