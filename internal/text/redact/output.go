package redact

import (
	"slices"
	"strings"
	"sync"
)

// keptOutput is the least number of bytes that an Output keeps.
const keptOutput = 8 << 10

// An Output keeps the end of what a process writes, for a message to quote.
// It is safe for concurrent use.
type Output struct {
	mu   sync.Mutex
	kept []byte
	cut  bool
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.kept = append(o.kept, p...)
	if len(o.kept) > 2*keptOutput {
		o.kept, o.cut = slices.Clone(o.kept[len(o.kept)-keptOutput:]), true
	}
	return len(p), nil
}

// LastLines returns at most n lines that are not blank, with the secrets hidden.
func (o *Output) LastLines(n int, r *Redactor) (lines []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	all := r.String(string(o.kept))
	if o.cut { // perhaps in the middle of a secret, which then no longer matches
		_, all, _ = strings.Cut(all, "\n")
	}
	for line := range strings.Lines(all) {
		if line = strings.TrimRight(line, " \t\r\n"); line != "" {
			lines = append(lines, line)
		}
	}
	return lines[max(len(lines)-n, 0):]
}
