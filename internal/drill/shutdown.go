//go:build unix

package drill

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// shellPatience is how long a shell that has no handler may outlive the signal,
// where the grace period is too long to wait for.
const shellPatience = 5 * time.Second

// A deletion is one pod's shutdown.
type deletion struct {
	*podRun
	from  time.Time
	grace time.Duration

	deliveryMu sync.Mutex
	deliveries map[string]delivery
}

// shutdown deletes the pod, and follows each container to its end.
func (s *session) shutdown(ctx context.Context) error {
	var containers []string
	for _, r := range s.applying[Shutdown] {
		// Some sign that the app has started is enough.
		c := s.container(r.Container)
		answered := slices.ContainsFunc(kindsOf(c), func(kind health.Kind) bool { return s.starts[0].probe(c, kind).state >= tooSlow })
		needed := periodicKinds(c)
		if answered {
			needed = nil
		}
		if !s.blockUnlessStarts(r, needed...) {
			containers = append(containers, r.Container)
		}
	}
	if len(containers) == 0 {
		return nil
	}
	results, err := s.judge(ctx, Shutdown, func(r *Result) bool { return r.Blocked && r.Measurements["graceSeconds"] == 0 }, func(ctx context.Context, d delays) ([]*Result, error) {
		results, holdMattered, err := s.deletePod(ctx, containers, d, true)
		if err == nil && holdMattered {
			results, _, err = s.deletePod(ctx, containers, d, false)
		}
		return results, err
	})
	if err == nil {
		s.accept(results)
	}
	return err
}

// deletePod also reports whether a container needed SIGKILL after its servers
// were held, so that the hold may be the cause.
func (s *session) deletePod(ctx context.Context, containers []string, d delays, hold bool) (results []*Result, holdMattered bool, err error) {
	r, err := s.steadyRun(ctx, Shutdown, d)
	if err != nil {
		return nil, false, err
	}
	defer r.close()
	for _, name := range containers {
		results = append(results, newResult(Shutdown, name))
	}
	if !r.awaitSteady(ctx, results) {
		return results, false, r.err(ctx)
	}
	del := &deletion{podRun: r, grace: manifest.Grace(&s.spec.Pod.Spec, nil), deliveries: map[string]delivery{}}
	defer r.startLoad(ctx).stop()
	if s.Load != "" {
		wait.For(ctx, time.Second) // for the load to reach the app
	}
	var delivering sync.WaitGroup
	for _, c := range r.containers {
		if c.isRunning() {
			// The first look at a container in an engine is slow, and must not use up its grace period.
			_, _ = r.sandbox.Processes(ctx, c.spec.Name)
		}
		c.onStop.Store(new(func(i *instance) {
			// The runner counts the grace period from the return of this function.
			delivering.Go(func() { del.note(c.spec.Name, i.deliver(hold)) })
		}))
	}
	s.tell(Progress{Drill: Shutdown, Step: "deleting the pod, which has " + text.Seconds(del.grace)})
	del.from = time.Now()
	r.setEndpoint(false)
	r.delete()
	r.await(ctx, s.ShutdownLimit, func() bool { return !slices.ContainsFunc(r.containers, del.mayYetExit) })
	seen := r.events().since(del.from)
	stillRunning := slices.DeleteFunc(slices.Clone(r.containers), func(c *containerRun) bool { return seen.first(c.spec.Name, pod.Exited) != nil })
	hookHints := map[string]string{}
	for _, c := range r.containers {
		hookHints[c.spec.Name] = r.diagnoser.Hook(c.spec.Name).Hint
	}
	waited := time.Since(del.from)
	err = r.err(ctx)
	r.close()
	delivering.Wait()
	for _, result := range results {
		c := r.containerRun(result.Container)
		result.time("grace", del.grace)
		if slices.Contains(stillRunning, c) {
			del.judgeUnfinished(result, c, waited)
		} else {
			del.judge(result, c, seen)
		}
		result.hint(hookHints[c.spec.Name])
		del.drawShutdown(result, c.spec, seen)
		holdMattered = holdMattered || (del.deliveries[c.spec.Name].held > 0 && seen.first(c.spec.Name, pod.Killed) != nil)
	}
	return results, holdMattered, err
}

func (del *deletion) note(container string, d delivery) {
	del.deliveryMu.Lock()
	defer del.deliveryMu.Unlock()
	del.deliveries[container] = d
}

// mayYetExit reports whether waiting for the container can still show anything.
func (del *deletion) mayYetExit(c *containerRun) bool {
	seen := del.events()
	if started := seen.last(c.spec.Name, pod.Started); started == nil || seen.since(started.Time).first(c.spec.Name, pod.Exited) != nil {
		return false
	}
	signalled := seen.since(del.from).first(c.spec.Name, pod.Signalled)
	return del.grace < del.ShutdownLimit || signalled == nil || time.Since(signalled.Time) < shellPatience || !del.shellSwallows(c.spec)
}

// shellSwallows reports whether nothing has told the app to stop. A preStop command may have.
func (del *deletion) shellSwallows(c *corev1.Container) bool {
	del.deliveryMu.Lock()
	defer del.deliveryMu.Unlock()
	hook := preStopOf(c)
	return del.isPID1() && del.deliveries[c.Name].swallowed() && (hook == nil || hook.Sleep != nil)
}

func preStopOf(c *corev1.Container) *corev1.LifecycleHandler {
	if c.Lifecycle == nil {
		return nil
	}
	return c.Lifecycle.PreStop
}
