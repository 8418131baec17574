//go:build unix

package drill

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// A bystander is a container that has no probes, and so no verdicts of its own,
// and that went down. A pod is ready only if all its containers are.
type bystander struct {
	*actor
	mishap string
	told   bool
}

func (s *session) noteBystanders() {
	// A regular container with probes tells of an init container that never ends. A sidecar cannot.
	onlySidecars := !slices.ContainsFunc(s.stage.actors, func(a *actor) bool { return a.boot != nil && !a.init })
	for _, a := range s.stage.actors {
		mishap := a.mishap()
		if mishap == "" && onlySidecars && a.running() && a.init && !manifest.IsSidecar(a.spec) {
			mishap = "had not finished after " + text.Seconds(time.Since(a.startedAt))
		}
		known := slices.ContainsFunc(s.bystanders, func(b *bystander) bool { return b.spec == a.spec })
		if a.boot == nil && mishap != "" && !known && !a.completed() {
			s.bystanders = append(s.bystanders, &bystander{actor: a, mishap: s.hide(mishap)})
		}
	}
}

// completed is true of a container that has done its work, as in a Job.
func (a *actor) completed() bool {
	e := a.event(pod.Exited)
	return e != nil && e.Exit.Code == 0 && a.event(pod.FailedPostStartHook) == nil &&
		manifest.RestartPolicy(a.stage.original, a.spec) != corev1.RestartPolicyAlways
}

// judgeBystanders fails the first drill that gives a verdict after one has gone down.
func (s *session) judgeBystanders(open verdicts) {
	s.noteBystanders()
	for _, b := range s.bystanders {
		if b.told {
			continue
		}
		news := fmt.Sprintf("container %q %s", b.spec.Name, b.mishap)
		for _, r := range open {
			switch {
			case r.Outcome == Skipped:
				continue
			case r.Outcome == Pass:
				r.fail(news + ", so the pod is not ready")
				r.Output = b.output.lines(s.hide)
				r.hint(s.explainCrash(b.actor))
			case !strings.Contains(r.Message, news):
				r.hint(news)
			}
			r.hint(fmt.Sprintf("if container %q cannot run here, leave it out with --skip %[1]s", b.spec.Name))
			b.told = true
		}
	}
}
