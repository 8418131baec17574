// Package timeline shows the events of running pods to people and to programs: as a
// timeline, a live status, JSON lines and a closing summary.
package timeline

import (
	"strings"

	"github.com/sonde/sonde/internal/history"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
)

// A Pod is a pod's history, and how to print it.
type Pod struct {
	*history.PodHistory
	// Name is the pod's name. If another pod of the run has the same name, it also has
	// the namespace or the kind.
	Name string

	redactor *redact.Redactor
	// oneOfSeveral is true if lines must name the pod, and not only the container.
	oneOfSeveral bool
}

// NewPods prepares the pods of one run for display. The redactor is applied to all text.
func NewPods(histories []*history.PodHistory, redactor *redact.Redactor) []*Pod {
	namespaced := func(h *history.PodHistory) string { return h.Spec.Pod.Namespace + "/" + h.Spec.Pod.Name }
	uses := map[string]int{}
	for _, h := range histories {
		uses[h.Spec.Pod.Name]++
		uses[namespaced(h)]++
	}
	pods := make([]*Pod, len(histories))
	for i, h := range histories {
		name := h.Spec.Pod.Name
		switch sameNamespace := uses[namespaced(h)]; {
		case sameNamespace == 1 && uses[name] > 1:
			name = namespaced(h)
		case sameNamespace > 1 && uses[name] > sameNamespace:
			name = h.Spec.Workload.Kind + "/" + namespaced(h)
		case sameNamespace > 1:
			name = h.Spec.Workload.Kind + "/" + name
		}
		pods[i] = &Pod{PodHistory: h, Name: name, redactor: redactor, oneOfSeveral: len(histories) > 1}
	}
	return pods
}

// label names a container, or the pod for "".
func (p *Pod) label(container string) string {
	switch spec := &p.Spec.Pod.Spec; {
	case !p.oneOfSeveral:
		return container
	case container == "" || len(spec.InitContainers)+len(spec.Containers) == 1:
		return p.Name
	}
	return p.Name + "/" + container
}

// brief makes a message from a target safe to print, and short enough for a line.
func (p *Pod) brief(message string) string {
	const limit = 300
	return text.Shorten(strings.TrimSpace(text.Clean(p.redactor.String(message))), limit)
}
