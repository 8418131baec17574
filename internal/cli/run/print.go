//go:build unix

package run

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/timeline"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// maxListedPods is the most pods whose addresses the first line gives.
const maxListedPods = 10

// prose returns the writer for text that is meant for people.
func (s *session) prose() io.Writer {
	if *s.format == cli.JSON {
		return s.streams.Err
	}
	return s.streams.Out
}

func (s *session) newSink(views []*timeline.Pod) timeline.Sink {
	if *s.format == cli.JSON {
		return timeline.NewJSONLines(s.streams.Out, s.streams.Err)
	}
	return timeline.NewTimeline(s.streams.Out, views, s.verbose)
}

func (s *session) introduce() {
	first := s.plan.Specs[0].Workload
	what := first.Kind + " " + first.Name
	if len(s.pods) > 1 {
		what = text.Count(len(s.pods), "workload")
	}
	line := what + ", " + s.plan.Where() + s.addresses()
	if s.listener != nil {
		line += fmt.Sprintf("; status at http://%s/status", s.listener.Addr())
	}
	fmt.Fprintln(s.prose(), output.Palette(s.prose()).Bold(text.Clean(line)))
	if !s.untilReady || len(s.pods) > maxListedPods {
		return
	}
	for _, p := range s.pods {
		if !slices.ContainsFunc(podspec.Containers(&p.runner.Pod.Spec), delaysReadiness) {
			s.streams.Note("pod %s has no readiness or startup probe, so it is ready as soon as it starts", p.view.Name)
		}
	}
}

func delaysReadiness(c *corev1.Container) bool {
	return c.ReadinessProbe != nil || c.StartupProbe != nil
}

func (s *session) addresses() string {
	first := s.pods[0].sandbox.IP()
	if !slices.ContainsFunc(s.pods, func(p *podRun) bool { return p.sandbox.IP() != first }) {
		return "; pod IP " + first
	}
	if len(s.pods) > maxListedPods {
		return ""
	}
	var each []string
	for _, p := range s.pods {
		each = append(each, p.view.Name+" "+p.sandbox.IP())
	}
	return "; pod IPs: " + strings.Join(each, ", ")
}

func (s *session) summarize(views []*timeline.Pod) {
	out := s.prose()
	timeline.WriteSummary(out, output.Palette(out), views)
	if len(s.pods) > 1 || s.pace.overloaded() {
		fmt.Fprintln(out, s.pace.String())
	}
	for _, p := range s.pods {
		if state := p.history.Snapshot(); state.FirstReady == 0 && !state.Passed() {
			if hint := s.app.StartHint(p.history.Spec); hint != "" {
				s.streams.Note("pod %s was never ready: %s", p.view.Name, hint)
			}
		}
	}
}

// awaitDisplay reports whether all output was written. Once the user has asked for a
// kill, it waits only a second, because the reader may have stopped reading.
func awaitDisplay(kill context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-kill.Done():
	}
	select {
	case <-done:
		return true
	case <-time.After(time.Second):
		return false
	}
}
