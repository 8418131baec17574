//go:build unix

package drill

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

const (
	// leastAge lets an app with no probes set up its signal handlers.
	leastAge = 2 * time.Second
	// firstAnswerLimit is how long a drill waits for a Ready pod to answer traffic.
	firstAnswerLimit = 10 * time.Second
)

// steadyRun returns a pod for a drill that begins with a healthy app.
func (s *session) steadyRun(ctx context.Context, drill Name, d delays) (*podRun, error) {
	if spare := s.takeSpare(); spare != nil {
		return spare, nil
	}
	r, err := s.newRun(ctx, runOptions{drill: drill, pod: s.podWithSafeStart(d), traffic: s.traffic})
	s.tell(Progress{Drill: drill, Step: "starting the app"})
	return r, err
}

// readyLimit is how long the pod may take to become Ready under its own probes.
func (r *podRun) readyLimit() time.Duration {
	var longest time.Duration
	for _, c := range r.longRunning() {
		var waits time.Duration
		for _, kind := range kindsOf(c) {
			if p := manifest.ProbeOf(podspec.Container(&r.options.pod.Spec, c.Name), kind); p != nil && kind != health.Liveness {
				waits += time.Duration(int64(p.InitialDelaySeconds)+int64(p.SuccessThreshold+2)*int64(p.PeriodSeconds)) * time.Second
			}
		}
		longest = max(longest, waits)
	}
	return 3*r.starts[0].took + longest + cmp.Or(r.StartLimit, 30*time.Second)
}

// awaitSteady waits until the pod is Ready and answers its traffic, and each of
// these probes has passed. If not, it concludes the results, and reports false.
func (r *podRun) awaitSteady(ctx context.Context, results []*Result, kinds ...health.Kind) bool {
	ended := func() bool { return r.endSince(r.began) != nil }
	var waitingFor string
	limit := r.readyLimit() + r.longestDelay(health.Liveness) + 2*max(longPeriod, r.Watch)
	steady := r.await(ctx, limit, func() bool {
		waitingFor = r.unsteady(results, kinds)
		return waitingFor == "" || ended()
	})
	if steady && !ended() {
		r.await(ctx, firstAnswerLimit, func() bool { return r.answersSince(r.began, r.options.traffic.Ports) || ended() })
	}
	end := r.endSince(r.began)
	for _, result := range results {
		switch {
		case r.completed():
			result.skip("the pod completed its work after %s, before this drill could begin", text.Seconds(time.Since(r.began)))
		case end != nil:
			result.block("%s, before this drill could begin", end)
			result.Output = r.lastLines(&r.containerRun(end.Container).output)
		case !steady:
			result.block("this drill could not begin, because %s", waitingFor)
		}
	}
	return results[0].open()
}

func (r *podRun) longestDelay(kind health.Kind) (longest time.Duration) {
	for _, c := range podspec.Containers(&r.options.pod.Spec) {
		if p := manifest.ProbeOf(c, kind); p != nil {
			longest = max(longest, time.Duration(p.InitialDelaySeconds)*time.Second)
		}
	}
	return longest
}

// unsteady says what the pod still lacks, or returns "".
func (r *podRun) unsteady(results []*Result, kinds []health.Kind) string {
	seen := r.events()
	if !seen.ready() {
		return "the pod did not become Ready"
	}
	for _, c := range r.longRunning() {
		if started := seen.last(c.Name, pod.Started); started == nil || time.Since(started.Time) < leastAge {
			return "the pod had only just started"
		}
	}
	for _, result := range results {
		for _, kind := range kinds {
			if r.runnerProbes(result.Container, kind) && !seen.attempts(result.Container, kind).last().passed() {
				return "the " + kind.String() + " probe was not passing"
			}
		}
	}
	return ""
}

// runnerProbes reports whether the runner has that probe of the container.
func (r *podRun) runnerProbes(container string, kind health.Kind) bool {
	return manifest.ProbeOf(podspec.Container(&r.options.pod.Spec, container), kind) != nil
}

// answersSince reports whether each port has answered a request that began after t,
// with any status.
func (r *podRun) answersSince(t time.Time, ports []traffic.Port) bool {
	records := r.clients.Records().Since(t)
	return !slices.ContainsFunc(ports, func(port traffic.Port) bool { return !slices.ContainsFunc(records.To(port.Number), isAnswer) })
}

func isAnswer(r traffic.Record) bool {
	return r.Outcome == traffic.Answered || r.Outcome == traffic.ServerError
}

// underWhat ends a sentence about a drill's evidence.
func (s *session) underWhat() string {
	switch {
	case s.traffic.Active() && s.Load != "":
		return "under --load and " + s.traffic.String()
	case s.traffic.Active():
		return "under " + s.traffic.String()
	case s.Load != "":
		return "under --load"
	}
	return "with no traffic"
}
