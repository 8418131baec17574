package why

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/kube"
)

// A Report is the result of [Investigate].
type Report struct {
	// Findings has live trouble before what has recovered, and the widest first.
	// Those of one Incident follow each other.
	Findings []*Finding
	// Caveats are about workloads that have no finding.
	Caveats []Caveat
	// Pods is how many pods were looked at.
	Pods int
	// Starting names the workloads that have pods that are too young to judge.
	Starting []kube.Ref
	// OldFailures is how many pods have restarted or failed, and have no finding
	// because that was longer ago than [Options.Since], or was routine.
	OldFailures int
	// Muted is how many troubles sonde/ignore has left out.
	Muted int
	// Incomplete is true if events or other objects are missing. Some troubles show nowhere else.
	Incomplete bool
	// NoServices is true for a saved list that has none, perhaps because they were not saved.
	NoServices bool
	// Warnings say what could not be read.
	Warnings []error
}

// A Caveat is something to know about a container that is in no trouble.
type Caveat struct {
	Workload           kube.Ref
	Container, Message string
}

// An Incident is findings that began together, and share a node or a message.
type Incident struct {
	// Shared says what they have in common.
	Shared   string
	Findings []*Finding
}

// noteProbeWarnings adds a caveat for each probe that passes only with a warning.
func (in *investigation) noteProbeWarnings() {
	for key, found := range in.eventsByContainer("ProbeWarning") {
		// The warnings of a pod that is gone, or that have stopped, say nothing about today's probe.
		current := slices.ContainsFunc(active(in.index.pods[key.workload]), func(pod *corev1.Pod) bool {
			return slices.Contains(found.pods, pod.Name)
		})
		if !current || in.snapshot.Time.Sub(found.latest.Last) > 3*eventInterval {
			continue
		}
		// The rest of the message is the app's body, which may be private.
		kind, _, _ := strings.Cut(strings.ToLower(found.latest.Message), " ")
		message := fmt.Sprintf("its %s probe passes only with a warning: the kubelet does not follow its redirect, "+
			"and passes it whatever the app's health; probe a path that answers by itself", kind)
		i := slices.IndexFunc(in.report.Findings, func(f *Finding) bool {
			return f.Workload == key.workload && f.Container == key.container
		})
		if i >= 0 {
			in.report.Findings[i].addCaveat("%s", message)
		} else {
			in.report.Caveats = append(in.report.Caveats, Caveat{key.workload, key.container, message})
		}
	}
}

// together is how far apart the troubles of one incident may begin.
const together = 2 * time.Minute

// arrange forms the incidents, and sorts the report. In a cluster of one node, sharing it means nothing.
func (r *Report) arrange(severalNodes bool) {
	byName := func(a, b *Finding) int {
		return cmp.Or(a.Workload.Compare(b.Workload), cmp.Compare(a.Container, b.Container),
			cmp.Compare(a.Cause, b.Cause))
	}
	slices.SortFunc(r.Findings, func(a, b *Finding) int { return cmp.Or(a.began.Compare(b.began), byName(a, b)) })
	if severalNodes {
		r.formIncidents(func(f *Finding) (string, string) { return f.node, "began together on node " + f.node })
	}
	r.formIncidents(func(f *Finding) (string, string) { return f.signature, "began together in the same way" })

	lead := func(f *Finding) *Finding {
		if f.Incident != nil {
			return f.Incident.Findings[0]
		}
		return f
	}
	slices.SortStableFunc(r.Findings, func(a, b *Finding) int { // stable, so each incident starts with its earliest
		a, b = lead(a), lead(b)
		return cmp.Or(cmp.Compare(a.State.rank(), b.State.rank()), cmp.Compare(b.Width(), a.Width()),
			cmp.Compare(len(b.Pods), len(a.Pods)), byName(a, b))
	})
	r.Starting = sortedSet(r.Starting)
	slices.SortFunc(r.Caveats, func(a, b Caveat) int {
		return cmp.Or(a.Workload.Compare(b.Workload), cmp.Compare(a.Container, b.Container))
	})
}

// formIncidents joins the findings, which are in the order of their beginning, by a key that is not empty.
func (r *Report) formIncidents(keyOf func(*Finding) (key, shared string)) {
	type bucket struct {
		key   string
		state State
	}
	open := map[bucket]*Incident{}
	for _, f := range r.Findings {
		key, shared := keyOf(f)
		b := bucket{key, f.State}
		if b.key == "" || f.Incident != nil || f.began.IsZero() {
			continue
		}
		incident := open[b]
		if incident == nil || f.began.Sub(incident.Findings[0].began) > together {
			open[b] = &Incident{Shared: shared, Findings: []*Finding{f}}
			continue
		}
		incident.Findings = append(incident.Findings, f)
		incident.Findings[0].Incident, f.Incident = incident, incident
	}
}

// commonNode returns the node that all the pods are on, or "". A pod that has failed
// from its start does not count, since its own spec is the likelier cause.
func commonNode(troubles []*trouble) (node string) {
	for _, t := range troubles {
		if t.pod == nil || t.onset().Sub(t.pod.CreationTimestamp.Time) < together ||
			(node != "" && node != t.pod.Spec.NodeName) {
			return ""
		}
		node = t.pod.Spec.NodeName
	}
	return node
}

var wordWithDigit = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\S*\d\S*`) })

// signature is equal for findings with the same message, apart from names, times and addresses.
func signature(f *Finding, t *trouble) string {
	exact, words := "", f.Message
	switch {
	case t.probe != nil:
		exact, words = fmt.Sprint(t.probe.kind, t.probe.effect, t.probe.symptom, t.probe.status), t.probe.output
	case f.Cause == Crash:
		exact, words = fmt.Sprint(t.container.lastEnd().ExitCode), strings.Join(f.Log[max(len(f.Log)-1, 0):], "")
	case f.Cause == NotStarted && !strings.Contains(f.Message, "image"):
		words = strings.Join(f.Evidence, "")
	}
	words = strings.ReplaceAll(wordWithDigit().ReplaceAllString(words, ""), f.Workload.Name, "")
	return fmt.Sprint(f.Cause, exact, words)
}
