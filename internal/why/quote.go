package why

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/secrets"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
)

const (
	// shownLines is how many of a log's last lines a finding has.
	shownLines = 8
	// maxQuoted is the length at which a line of the log or of the evidence is cut.
	maxQuoted = 400
)

// redactor knows the secrets in the pod's spec and ConfigMaps. The pod may be nil.
func (in *investigation) redactor(pod *corev1.Pod) *redact.Redactor {
	if pod == nil {
		return nil
	}
	return secrets.Redactor(in.specOf(pod))
}

// quote adds the end of the log, and hides secrets in all the text that may come
// from the pod.
func (f *Finding) quote(known *redact.Redactor, log []kube.LogLine) {
	hide := func(s string) string { return text.Shorten(known.String(s), maxQuoted) }
	log = slices.DeleteFunc(slices.Clone(log), func(line kube.LogLine) bool { return strings.TrimSpace(line.Text) == "" })
	log = slices.CompactFunc(log, func(a, b kube.LogLine) bool { return a.Text == b.Text })
	for _, line := range log[max(0, len(log)-shownLines):] {
		f.Log = append(f.Log, hide(colourCode().ReplaceAllString(line.Text, "")))
	}
	for _, lines := range [][]string{f.Evidence, f.Caveats} {
		for i, line := range lines {
			lines[i] = hide(safeOutput(line))
		}
	}
}

var colourCode = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;]*m") })

// safeOutput returns the kubelet's message about a probe without the parts that
// repeat the probe's query or its command, either of which may hold a secret.
func safeOutput(message string) string {
	return repeatedProbe().ReplaceAllString(message, "$1…")
}

var repeatedProbe = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(Get "[^"?]*\?|command (?:timed out: )?"[^" ]* )(?:[^"\\]|\\.)*`)
})
