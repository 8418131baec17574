package drill

import (
	"slices"
	"strings"
	"sync"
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
