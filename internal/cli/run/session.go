//go:build unix

package run

import (
	"context"
	"errors"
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
	"github.com/sonde/sonde/internal/history"
	"github.com/sonde/sonde/internal/output/metrics"
	"github.com/sonde/sonde/internal/output/timeline"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/pod"
)

const (
	// maxConcurrentAttempts is enough to keep the cores busy, and few enough that an
	// attempt does not wait long for a core.
	maxConcurrentAttempts = 128
	// setUpPerPod is about how long each attached pod takes to set up. The first
	// attempts come after that, so that they do not compete with it.
	setUpPerPod = 100 * time.Microsecond
)

// A podRun is one pod of a session.
type podRun struct {
	sandbox   *app.Pod
	runner    *pod.Runner
	history   *history.PodHistory
	diagnosis *pods.WatchedPod
	view      *timeline.Pod
	// ready is true while the pod is ready, and once it has succeeded.
	ready atomic.Bool
}

// A session is one run of the command.
type session struct {
	options
	streams *cli.Streams
	plan    *podflags.Run
	watcher *pods.Watcher // nil with diagnosis off

	app       *app.App
	pods      []*podRun
	listener  net.Listener
	feed      *timeline.Feed
	metrics   metrics.Probes
	pace      paceMeter
	readyPods atomic.Int64
	// finish records the status that is judged, and then deletes the pods.
	finish func()
}

// open creates the sandboxes and starts the dependencies. It starts no pod under test.
func (s *session) open(ctx context.Context) (err error) {
	if s.listen != "" {
		if s.listener, err = listen(s.listen); err != nil {
			return err
		}
	}
	if s.app, err = s.plan.Start(ctx); err != nil {
		return err
	}
	for _, spec := range s.plan.Specs {
		sandbox, err := s.app.NewPod(ctx, spec)
		if err != nil {
			return err
		}
		s.pods = append(s.pods, &podRun{sandbox: sandbox})
	}
	return nil
}

// close prints what it cannot remove. That does not change the verdict.
func (s *session) close() {
	s.watcher.Close()
	for _, p := range s.pods {
		if err := p.sandbox.Close(); err != nil {
			s.streams.PrintError(err)
		}
	}
	if s.app != nil {
		if err := s.app.Close(); err != nil {
			s.streams.PrintError(err)
		}
	}
	if s.listener != nil {
		_ = s.listener.Close() // the server may have closed it already
	}
}

// run returns when every pod has ended. The end of stop deletes the pods, and the end
// of kill sends them SIGKILL.
func (s *session) run(stop, kill context.Context) error {
	began := time.Now()
	views := s.prepare()
	s.introduce()
	running, deletePods := context.WithCancel(context.WithoutCancel(stop))
	defer deletePods()
	s.finish = sync.OnceFunc(func() {
		for _, p := range s.pods {
			p.history.Finish(p.runner.Status())
		}
		deletePods()
	})
	s.feed = timeline.NewFeed(s.newSink(views), s.finish)
	if s.listener != nil {
		defer s.serve(s.listener)()
	}

	defer context.AfterFunc(stop, s.finish)()
	defer context.AfterFunc(kill, func() {
		s.finish()
		for _, p := range s.pods {
			p.runner.Kill()
		}
	})()
	if s.limit > 0 {
		defer time.AfterFunc(s.limit, s.finish).Stop()
	}
	err := s.runPods(running)
	s.finish()

	if !awaitDisplay(kill, s.feed.Close()) {
		return cli.ErrFailed
	}
	if err != nil {
		return err
	}
	s.summarize(views)
	if kill.Err() != nil {
		return cli.ErrFailed
	}
	return s.verdict(began)
}

func (s *session) prepare() []*timeline.Pod {
	attached := s.plan.Mode == plan.Attached
	pacer := health.NewPacer(maxConcurrentAttempts, time.Now().Add(time.Duration(len(s.pods))*setUpPerPod))
	histories := make([]*history.PodHistory, len(s.pods))
	for i, p := range s.pods {
		spec := s.plan.Specs[i]
		p.history = history.New(spec, attached)
		p.diagnosis = s.watcher.Watch(p.history, p.sandbox.Sandbox)
		p.runner = &pod.Runner{
			Pod: spec.Pod, Runtime: p.sandbox.Sandbox, Observe: attached,
			OnEvent: func(e pod.Event) { s.handle(p, e) },
			Output: func(container string) io.Writer {
				return p.diagnosis.Output(container, s.feed.Output(p.view, container))
			},
		}
		if attached {
			// Spread the pods over a period, with the first almost at once.
			p.runner.Phase, p.runner.Pacer = (float64(i)+0.01)/float64(len(s.pods)), pacer
		}
		histories[i] = p.history
	}
	views := timeline.NewPods(histories, s.streams.Redactor)
	for i, p := range s.pods {
		p.view = views[i]
	}
	return views
}

func (s *session) runPods(ctx context.Context) error {
	errs := make([]error, len(s.pods))
	var wg sync.WaitGroup
	for i, p := range s.pods {
		wg.Go(func() {
			p.sandbox.WaitForDependencies(ctx)
			errs[i] = p.runner.Run(ctx)
			if ctx.Err() == nil {
				s.podEnded(p, errs[i])
			}
		})
	}
	wg.Wait()
	// With one engine, every pod reports the same loss.
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	return errors.Join(slices.CompactFunc(errs, func(a, b error) bool { return a.Error() == b.Error() })...)
}

// podEnded is for a pod that has ended by itself. It is a function of its own because a
// PodStatus is large: in the caller's frame, it would double the stack of every waiting pod.
func (s *session) podEnded(p *podRun, err error) {
	switch {
	case err != nil: // the runtime is lost, so no pod can be judged
		s.finish()
	case p.runner.Status().Phase == corev1.PodSucceeded:
		s.setReady(p, true)
	case s.untilReady: // this pod has failed, and will never be ready
		s.finish()
	}
}

// handle passes each event of a pod to its history, diagnosis, Services and the display.
func (s *session) handle(p *podRun, e pod.Event) {
	notable, hint := p.history.Record(e), p.diagnosis.Observe(e)
	p.sandbox.Observe(e)
	if (notable && (e.Reason != pod.Probed || *s.format == cli.Text)) || s.verbose || hint != nil {
		s.feed.Send(p.view, e, hint)
	}
	switch e.Reason {
	case pod.Probed:
		s.countAttempt(p, e)
	case pod.Ready, pod.NotReady:
		s.setReady(p, e.Reason == pod.Ready)
	default:
		// With no limit, the wait for a pod that can no longer pass might never end.
		if s.untilReady && s.limit == 0 {
			if state := p.history.Snapshot(); state.HadFailures() {
				s.finish()
			}
		}
	}
}

func (s *session) setReady(p *podRun, ready bool) {
	switch {
	case p.ready.Swap(ready) == ready:
	case !ready:
		s.readyPods.Add(-1)
	case s.readyPods.Add(1) == int64(len(s.pods)) && s.untilReady:
		s.finish()
	}
}

// verdict returns the command's error. A pod that failed while one of its dependencies
// was missing or in trouble is not judged.
func (s *session) verdict(began time.Time) error {
	var unjudged []error
	for _, p := range s.pods {
		state, spec := p.history.Snapshot(), p.history.Spec
		if !state.Failed(s.judged()) {
			continue
		}
		err := s.app.DependencyTrouble(spec, began)
		if err == nil && state.FirstReady == 0 {
			err = s.app.MissingDependency(spec)
		}
		if err == nil {
			return cli.ErrFailed
		}
		unjudged = append(unjudged, err)
	}
	return errors.Join(unjudged...)
}
