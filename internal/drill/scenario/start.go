//go:build unix

package scenario

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/wait"
	"github.com/sonde/sonde/pod"
)

// staysUp is how long a container must stay up for its start to count.
const staysUp = 500 * time.Millisecond

// TimeStarts makes the timed starts: one for any drill, and more for the start drill,
// the last of them followed by a start after SIGKILL.
func (r *Recorder) TimeStarts(ctx context.Context) error {
	s, count, thenKill := r.subject, 1, false
	if s.Options.Selects(drill.Start) {
		// Each start would wait out the delay of such a probe, and show little more than the first.
		waitsLong := func(p *drill.Probe) bool { return p.IsExec() && p.Check.InitialDelay > longDelay }
		if count = cmp.Or(s.Options.Starts, drill.DefaultStarts); s.Options.Starts == 0 &&
			slices.ContainsFunc(s.Probes(), waitsLong) {
			count = 1
		}
		thenKill = !slices.ContainsFunc(s.LongRunning(), func(c *drill.Container) bool { return c.MayComplete })
	}
	var all record.Starts
	for n := 1; n <= count; n++ {
		starts, err := repeat(ctx, r, script[record.Starts]{
			drill: drill.Start, pod: variants.noProbes,
			avoid: record.ShortDelays | record.Polled.If(all != nil && all.Last().Paced),
			act: func(ctx context.Context, t *trial) record.Starts {
				t.step("timing cold start %d of %d", n, count)
				return t.coldStart(ctx, n == 1, thenKill && n == count)
			},
			suspects: func(starts record.Starts) record.Doubts {
				if starts[0].Pod.Missing.OfCluster() && !starts[0].Passed() {
					return 0
				}
				return startSuspects(s, starts[0]) | startSuspects(s, starts.Last())
			},
		})
		if err != nil {
			return err
		}
		all = append(all, starts...)
		if missing := all.Last().Pod.Missing; !all.Last().Passed() || (missing != nil && missing.Need == record.Certain) {
			break
		}
	}
	r.Records.Starts = all
	return nil
}

// startSuspects returns the doubts that can explain a start that was too slow or failed.
func startSuspects(s *drill.Subject, start *record.Start) (doubts record.Doubts) {
	slow := start.Killable(s) && s.Options.Selects(drill.Start)
	for _, poll := range start.Polls {
		unexplained := poll.State == record.Failing && poll.Cause.Class == diagnose.Unknown && start.Culprit() == ""
		// A closed port costs the app nothing. An answer costs it a little, and a command more.
		costly := poll.Attempts.Any(func(a record.Attempt) bool { return a.Fault != record.Refused && !a.Passed() })
		exec := s.Probe(poll.Probe).IsExec()
		doubts |= record.Polled.If(costly && (slow || (exec && (unexplained || start.End != nil))))
		busy := start.Pod.Starved(start.From, start.From.Add(start.Took), record.Computing)
		doubts |= record.Busy.If((slow || unexplained) && busy)
		doubts |= record.Busy.If(poll.State != record.Passed &&
			starved(s, start.Pod, poll.Attempts.Streak(record.Attempt.TimedOut)))
	}
	return doubts
}

func (t *trial) coldStart(ctx context.Context, discover, thenKill bool) record.Starts {
	cold := t.timeStart(ctx, t.subject.Containers, t.seen.Began)
	if discover && cold.Culprit() == "" {
		t.discover(ctx)
	}
	if !thenKill || !cold.Passed() || ctx.Err() != nil {
		return record.Starts{cold}
	}
	t.step("timing a start after SIGKILL")
	killedAt := time.Now()
	t.local.Restart(ctx)
	again := t.timeStart(ctx, t.subject.WithRole(drill.Regular), killedAt)
	again.AfterKill = true
	for _, poll := range cold.Polls {
		if t.subject.Container(poll.Probe.Container).Role == drill.Sidecar { // it kept running
			again.Polls = append(again.Polls, poll)
		}
	}
	return record.Starts{cold, again}
}

func (t *trial) timeStart(ctx context.Context, containers []*drill.Container, from time.Time) *record.Start {
	start := t.followStart(ctx, containers, from, nil)
	if start.Culprit() == "" && t.await(ctx, staysUp, func() bool { return t.seen.Events.Since(from).End() != nil }) {
		start.End = t.seen.Events.Since(from).End()
	}
	return start
}

// discover finds requests that work, for the pods to come.
func (t *trial) discover(ctx context.Context) {
	var opening time.Duration
	server := t.subject.Server()
	if server.Probes == nil || (t.subject.Env.Cluster && server.Probe(health.Readiness) == nil) { // it may not be up yet
		opening = t.subject.Options.Watch
	}
	uses := func() (total int64) {
		for _, use := range t.sample(ctx).Uses {
			total += use.Total()
		}
		return total
	}
	var notes []string
	t.recorder.traffic, notes = traffic.Discover(ctx, t.subject.Traffic, t.target.Target(), uses, opening)
	for _, note := range notes {
		t.recorder.Tell(drill.Progress{Drill: t.drill, Note: note})
	}
}

// followStart polls the probes of each container from its first start after that time.
// It returns when all have passed, or when the pod cannot get any further. With delays,
// it finds the earliest moment of Ready: it waits for each delay, and leaves liveness out.
func (t *trial) followStart(
	ctx context.Context, containers []*drill.Container, from time.Time, delays *variants,
) *record.Start {
	start := &record.Start{Pod: t.seen, From: from, Paced: t.avoid.Has(record.Polled)}
	pollers := map[string][]*poller{}
	for _, c := range containers {
		for _, p := range c.Probes {
			if delays == nil || p.ID.Kind != health.Liveness {
				poller := t.newPoller(p, delays)
				pollers[c.Name], start.Polls = append(pollers[c.Name], poller), append(start.Polls, poller.poll)
			}
		}
	}
	type polling struct {
		stop context.CancelFunc
		over context.Context
	}
	began := map[string]polling{}
	t.await(ctx, forever, func() bool {
		over, givesUp := true, ctx.Err() != nil || t.waitsForCluster(from)
		for _, c := range containers {
			started := t.seen.Events.Since(from).First(c.Name, pod.Started)
			if started == nil {
				over = false
				continue
			}
			if _, ok := began[c.Name]; !ok {
				ctx, stop := context.WithCancel(ctx)
				finished, finish := context.WithCancel(context.Background())
				began[c.Name] = polling{stop, finished}
				go func() {
					pollInOrder(ctx, pollers[c.Name], started.Time)
					finish()
					t.wake()
				}()
			}
			running := t.seen.Events.Running(c.Name)
			if !running {
				began[c.Name].stop()
			}
			// The kubelet probes none of the containers that it has just started until a hook ends.
			holdsUp := running && (c.Role == drill.Init || t.seen.Containers[c.Name].InPostStart)
			switch {
			case holdsUp && (givesUp || time.Since(started.Time) >= t.subject.StartLimit(c)):
				start.Stuck = c.Name
				return true
			case holdsUp, began[c.Name].over.Err() == nil:
				over = false
			case c.Role == drill.Sidecar && c.Spec.StartupProbe != nil && pollers[c.Name][0].poll.State < record.TooSlow:
				return true // the containers after it never start
			}
		}
		return over || givesUp || t.seen.Events.Since(from).End() != nil
	})
	for _, p := range began {
		p.stop()
		<-p.over.Done()
	}
	start.Took, start.End = time.Since(from), t.seen.Events.Since(from).End()
	return start
}

// waitsForCluster reports whether the pod has had its time, and waits for what only a cluster has.
func (t *trial) waitsForCluster(from time.Time) bool {
	const patience, every = 40 * time.Second, 5 * time.Second
	if t.subject.Options.StartLimit > 0 || time.Since(from) < patience || time.Since(t.askedMissing) < every {
		return false
	}
	t.askedMissing = time.Now()
	return t.local.Missing().OfCluster()
}

// pollInOrder follows the kubelet's order: the startup probe, and then the others.
func pollInOrder(ctx context.Context, pollers []*poller, started time.Time) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, p := range pollers {
		p.poll.Started = started
		run := func() {
			if wait.For(ctx, p.delay-p.age()) {
				p.untilPass(ctx)
			}
		}
		if p.probe.ID.Kind != health.Startup {
			wg.Go(run)
		} else if run(); p.poll.State < record.TooSlow {
			return
		}
	}
}
