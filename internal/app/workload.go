//go:build unix

package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/secrets"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

const (
	// baseStartLimit is how long a dependency may take to become Ready, on top of
	// the time that its own probes give it.
	baseStartLimit = 2 * time.Minute
	// maxCrashes is how often a dependency may crash before it is given up. The
	// kubelet's back-off puts the third start about 10 s after the first.
	maxCrashes = 3
	// maxQuoted is the length of the output that a message quotes.
	maxQuoted = 200
)

func startLimit(spec *podspec.Spec) time.Duration {
	const longestExtra = 10 * time.Minute
	var extra time.Duration
	for _, c := range podspec.Containers(&spec.Pod.Spec) {
		if c.ReadinessProbe != nil {
			extra = max(extra, time.Duration(c.ReadinessProbe.InitialDelaySeconds)*time.Second)
		}
		if budget := manifest.Plan(&spec.Pod.Spec, c).Forecast().StartBudget; budget != nil && c.StartupProbe != nil {
			extra = max(extra, budget.Min)
		}
	}
	return baseStartLimit + min(extra, longestExtra)
}

// startPod runs the dependency's pod, and returns when it is Ready and listens, or
// for a Job when it has succeeded. After an error the pod is removed.
func (a *App) startPod(ctx context.Context, d *dependency, pods *runningPods) error {
	p, err := a.newPod(ctx, a.options.Node, d.Spec)
	if err != nil {
		return err
	}
	d.update(func() { d.location = p.location() })

	starting, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	watch := &startWatch{spec: d.Spec, ready: make(chan struct{}, 1), fail: fail, outputs: map[string]*redact.Output{}}
	runner := &pod.Runner{Pod: d.Spec.Pod, Runtime: p, Output: watch.output, OnEvent: func(e pod.Event) {
		d.observe(e)
		watch.observe(e)
	}}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err := runner.Run(context.WithoutCancel(ctx))
		switch {
		case err != nil:
			d.update(func() { d.ready = false; d.troubleLocked("stopped (" + err.Error() + ")") })
			fail(err)
		case runner.Status().Phase != corev1.PodSucceeded:
			fail(watch.failure("it failed"))
		default:
			fail(errSucceeded)
		}
	}()
	// A dependency's data is thrown away, so it needs no orderly shutdown.
	stop := sync.OnceValue(func() error {
		runner.Kill()
		<-ended
		return p.Close()
	})
	pods.add(stop)

	err = watch.await(starting, d.RunsOnce())
	if err == nil {
		err = d.awaitListening(starting, p.location())
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errSucceeded):
		return stop()
	default:
		_ = stop() // Close reports it
		return err
	}
}

var errSucceeded = errors.New("the pod has succeeded")

// A startWatch follows a dependency's start, to say why it failed.
type startWatch struct {
	spec  *podspec.Spec
	ready chan struct{}
	fail  context.CancelCauseFunc

	mu      sync.Mutex // guards the rest
	outputs map[string]*redact.Output
	crashes int
	// problem is the latest thing that went wrong, and container is where.
	problem, container string
}

func (w *startWatch) await(ctx context.Context, runsOnce bool) error {
	ready, goal := w.ready, "Ready"
	if runsOnce {
		ready, goal = nil, "done"
	}
	limit := startLimit(w.spec)
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(limit):
		return w.failure(fmt.Sprintf("it was not %s after %s", goal, text.Seconds(limit)))
	}
}

func (w *startWatch) observe(e pod.Event) {
	problem := e.Message
	switch e.Reason {
	case pod.Ready:
		select {
		case w.ready <- struct{}{}:
		default:
		}
		return
	case pod.Exited:
		if !isCrash(w.spec, e) {
			return
		}
		problem = fmt.Sprintf("container %q exited with code %d", e.Container, e.Exit.Code)
	case pod.Failed, pod.Unhealthy, pod.FailedPostStartHook:
	default:
		return
	}
	w.mu.Lock()
	w.problem, w.container = problem, e.Container
	if isCrash(w.spec, e) {
		w.crashes++
	}
	givenUp := w.crashes >= maxCrashes
	w.mu.Unlock()
	if givenUp {
		w.fail(w.failure("it keeps crashing"))
	}
}

// isCrash reports whether a container could not start, or ended when it should not have.
func isCrash(spec *podspec.Spec, e pod.Event) bool {
	if e.Reason != pod.Exited {
		return e.Reason == pod.Failed
	}
	return e.Exit.Code != 0 || !podspec.MayComplete(&spec.Pod.Spec, podspec.Container(&spec.Pod.Spec, e.Container))
}

func isRegular(spec *podspec.Spec, container string) bool {
	return slices.ContainsFunc(spec.Pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == container })
}

// failure adds to the summary what went wrong last, and the container's last line of output.
func (w *startWatch) failure(summary string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	redactor := secrets.Redactor(w.spec)
	quote := func(s string) string { return text.Shorten(text.Clean(redactor.String(s)), maxQuoted) }
	if w.problem != "" {
		summary += ": " + quote(w.problem)
	}
	if output := w.outputs[w.container]; output != nil {
		for _, line := range output.LastLines(1, redactor) {
			summary += "; its last output was: " + quote(line)
		}
	}
	return errors.New(summary)
}

func (w *startWatch) output(container string) io.Writer {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.outputs[container] = &redact.Output{}
	if w.container == "" || w.problem == "" {
		w.container = container
	}
	return w.outputs[container]
}

// startIsOver reports whether, after this event, other pods should stop waiting for a peer.
func (d *dependency) startIsOver(e pod.Event) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case isCrash(d.Spec, e):
		d.crashes++
		return d.crashes >= maxCrashes || d.RunsOnce()
	case e.Reason == pod.Exited && isRegular(d.Spec, e.Container):
		d.succeeded++
		return d.succeeded == len(d.Spec.Pod.Spec.Containers)
	}
	return e.Reason == pod.Ready && !d.RunsOnce()
}

// awaitPeer waits for a pod under test that another one needs.
func (a *App) awaitPeer(ctx context.Context, d *dependency) {
	for _, earlier := range d.After { // its own start limit begins only then
		if earlier.Kind == plan.Peer {
			a.awaitPeer(ctx, a.dependencies[earlier])
		}
	}
	select {
	case <-d.settled:
	case <-ctx.Done():
		return
	case <-time.After(startLimit(d.Spec)):
	}
	d.settle()
	d.listening.Do(func() {
		d.mu.Lock()
		ready, at := d.ready, d.location
		d.mu.Unlock()
		if ready && !d.RunsOnce() {
			_ = d.awaitListening(ctx, at) // the peer is judged by its own probes
		}
	})
}
