//go:build unix

package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/podflags"
	"github.com/sonde/sonde/internal/diagnose/pods"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/metrics"
	"github.com/sonde/sonde/internal/output/timeline"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// maxAtWork is how many attempts are at work at a time. It is enough to keep
// the cores busy, and too few for an attempt to wait long for one.
const maxAtWork = 128

// setUp is about what each pod takes to set up. Attempts begin after that, and do
// not compete with it.
const setUp = 100 * time.Microsecond

// A subject is one pod of the run.
type subject struct {
	box    node.Sandbox
	runner *pod.Runner
	story  *timeline.Story
}

// A watch is one run of the command.
type watch struct {
	options
	streams *cli.Streams
	plan    *podflags.Run

	app      *app.App
	subjects []*subject
	listener net.Listener
	feed     *timeline.Feed
	doctor   *pods.Doctor // nil with diagnosis off
	metrics  metrics.Probes
	pace     paceMeter
	ready    atomic.Int64 // pods that are ready
	// finish takes the status that is judged, and then deletes the pods.
	finish func()
}

// open does all that can be refused, before any process starts.
func (w *watch) open(ctx context.Context) (err error) {
	if w.listen != "" {
		if w.listener, err = listen(w.listen); err != nil {
			return err
		}
	}
	if w.app, err = w.plan.Start(ctx); err != nil {
		return err
	}
	for _, spec := range w.plan.Specs {
		box, err := w.app.NewPod(ctx, spec)
		if err != nil {
			return err
		}
		w.subjects = append(w.subjects, &subject{box: box})
	}
	return nil
}

// close only reports what it cannot remove, since the verdict on the pod stands.
func (w *watch) close() {
	for _, s := range w.subjects {
		if err := s.box.Close(); err != nil {
			w.streams.PrintError(err)
		}
	}
	if w.app != nil {
		if err := w.app.Close(); err != nil {
			w.streams.PrintError(err)
		}
	}
	if w.listener != nil {
		_ = w.listener.Close() // the server may have closed it already
	}
}

// run returns when every pod has ended. stop deletes them, and now kills them.
func (w *watch) run(stop, now context.Context) error {
	prose := w.streams.Out
	if *w.format == cli.JSON {
		prose = w.streams.Err
	}
	w.introduce(prose)
	stories := w.prepare()
	alive, deleted := context.WithCancel(context.WithoutCancel(stop))
	defer deleted()
	w.finish = sync.OnceFunc(func() {
		for _, s := range w.subjects {
			s.story.Finish(s.runner.Status())
		}
		deleted()
	})
	var sink timeline.Sink = timeline.NewTimeline(w.streams.Out, stories, w.verbose)
	if *w.format == cli.JSON {
		sink = timeline.NewJSONLines(w.streams.Out, w.streams.Err)
	}
	w.feed = timeline.NewFeed(sink, w.finish)
	if w.listener != nil {
		defer w.serve(w.listener)()
	}

	defer context.AfterFunc(stop, w.finish)()
	defer context.AfterFunc(now, func() {
		w.finish()
		for _, s := range w.subjects {
			s.runner.Kill()
		}
	})()
	if w.limit > 0 {
		defer time.AfterFunc(w.limit, w.finish).Stop()
	}
	err := w.runPods(alive)
	byItself := alive.Err() == nil
	w.finish()

	if !shown(now, w.feed.Close()) {
		return cli.ErrFailed
	}
	if err != nil {
		return err
	}
	timeline.WriteSummary(prose, output.Palette(prose), stories)
	if len(stories) > 1 || w.pace.overloaded() {
		fmt.Fprintln(prose, w.pace.String())
	}
	return w.verdict(stories, byItself, now.Err() != nil)
}

// shown waits for the display, but not for long once the user has run out of
// patience: its reader may have stopped reading.
func shown(now context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-now.Done():
	}
	select {
	case <-done:
		return true
	case <-time.After(time.Second):
		return false
	}
}

func (w *watch) verdict(stories []*timeline.Story, byItself, forced bool) error {
	switch {
	case forced,
		w.judged() && slices.ContainsFunc(stories, func(s *timeline.Story) bool { return !s.Passed() }),
		byItself && w.subjects[0].runner.Status().Phase == corev1.PodFailed:
		return cli.ErrFailed
	}
	return nil
}

func (w *watch) introduce(out io.Writer) {
	spec := w.plan.Specs[0]
	what := fmt.Sprintf("%s %s", spec.Workload.Kind, spec.Workload.Name)
	if len(w.subjects) > 1 {
		what = text.Count(len(w.subjects), "workload")
	}
	line := fmt.Sprintf("%s, %s; pod IP %s", what, w.plan.Where(), w.subjects[0].box.IP())
	if w.listener != nil {
		line += fmt.Sprintf("; status at http://%s/status", w.listener.Addr())
	}
	fmt.Fprintln(out, output.Palette(out).Bold(text.Clean(line)))
	if w.untilReady && len(w.subjects) == 1 && !slices.ContainsFunc(podspec.Containers(&spec.Pod.Spec), func(c *corev1.Container) bool {
		return c.ReadinessProbe != nil || c.StartupProbe != nil
	}) {
		w.streams.Note("the pod has no readiness or startup probe, so it is ready as soon as it starts")
	}
}

func (w *watch) prepare() (stories []*timeline.Story) {
	attached := w.plan.Mode == plan.Attached
	pacer := health.NewPacer(maxAtWork, time.Now().Add(time.Duration(len(w.subjects))*setUp))
	for i, s := range w.subjects {
		spec := w.plan.Specs[i]
		s.story = timeline.NewStory(spec)
		s.story.Attached, s.story.Qualified = attached, len(w.subjects) > 1
		s.runner = &pod.Runner{
			Pod: spec.Pod, Runtime: s.box, Observe: attached,
			OnEvent: func(e pod.Event) { w.handle(s, e) },
			Output: func(container string) io.Writer {
				return w.doctor.Output(spec, s.box, container, w.feed.Output(s.story, container))
			},
		}
		if attached {
			// Spread over a period, with the first almost at once.
			s.runner.Phase, s.runner.Pacer = (float64(i)+0.01)/float64(len(w.subjects)), pacer
		}
		stories = append(stories, s.story)
	}
	return stories
}

func (w *watch) runPods(ctx context.Context) error {
	errs := make([]error, len(w.subjects))
	var wg sync.WaitGroup
	for i, s := range w.subjects {
		wg.Go(func() { errs[i] = s.runner.Run(ctx) })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// handle takes each event of a pod to all that follows it.
func (w *watch) handle(s *subject, e pod.Event) {
	news, advise := s.story.Record(e), w.doctor.Observe(s.story.Spec, s.box, e)
	if news && (e.Reason != pod.Probed || *w.format == cli.Text) || w.verbose || advise != nil {
		w.feed.Send(s.story, e, advise)
	}
	switch e.Reason {
	case pod.Probed:
		w.count(s, e)
	case pod.Ready:
		if w.ready.Add(1) == int64(len(w.subjects)) && w.untilReady {
			w.finish()
		}
	case pod.NotReady:
		w.ready.Add(-1)
	default:
		// With no limit, a pod that can no longer pass might be waited for for ever.
		if w.untilReady && w.limit == 0 && s.story.Blemished() {
			w.finish()
		}
	}
}

func (w *watch) count(s *subject, e pod.Event) {
	if w.listener != nil {
		p := s.runner.Pod
		labels := metrics.Labels{Kind: e.Attempt.Kind, Container: e.Container, Pod: p.Name, Namespace: p.Namespace, UID: string(p.UID)}
		w.metrics.Observe(labels, e.Attempt.Result.Outcome, e.Attempt.Elapsed)
	}
	if w.pace.observe(e.Attempt) {
		w.feed.Send(s.story, pod.Event{
			Time: e.Time, Reason: timeline.Overloaded,
			Message: fmt.Sprintf("Sonde is behind: attempts start %s late", text.Seconds(e.Attempt.Late)),
		}, func() timeline.Advice {
			return timeline.Advice{Hint: "each attempt still gets its whole timeout, so verdicts hold; probe fewer targets, or less often"}
		})
	}
}
