package redact

import (
	"bytes"
	"cmp"
	"regexp"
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
	// earlierError is the last line that states an error, of those that are no longer kept.
	earlierError string
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.kept = append(o.kept, p...)
	if len(o.kept) > 2*keptOutput {
		o.earlierError = cmp.Or(lastError(o.kept, o.cut), o.earlierError)
		o.kept, o.cut = slices.Clone(o.kept[len(o.kept)-keptOutput:]), true
	}
	return len(p), nil
}

// statesError matches the line with which a runtime reports a crash. A stack trace or a
// dump of hundreds of lines may follow it.
var statesError = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(panic: |fatal error: |Exception in thread |Caused by: |` +
		`Unhandled exception|thread '.*' panicked|(Uncaught )?[\w.$]*([Ee]rror|Exception)( \[\w+\])?: )`)
})

// lastError passes over a line that is not whole, since a part of a secret would not be hidden.
func lastError(output []byte, firstIsCut bool) (found string) {
	for line := range bytes.Lines(output) {
		if !firstIsCut && bytes.HasSuffix(line, []byte("\n")) && statesError().Match(line) {
			found = string(bytes.TrimSpace(line))
		}
		firstIsCut = false
	}
	return found
}

// Excerpt is LastLines, after the line that states the last error if that came before them.
func (o *Output) Excerpt(n int, r *Redactor) []string {
	lines := o.LastLines(n, r)
	o.mu.Lock()
	defer o.mu.Unlock()
	if line := r.String(cmp.Or(lastError(o.kept, o.cut), o.earlierError)); line != "" && !slices.Contains(lines, line) {
		return append([]string{line, "…"}, lines...)
	}
	return lines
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
