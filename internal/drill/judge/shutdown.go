package judge

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/podspec/shell"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// Shutdown judges whether the container exits without SIGKILL when its pod is deleted.
func Shutdown(s *drill.Subject, all *record.Set, c *drill.Container) *drill.Result {
	r := drill.NewResult(drill.Shutdown, c)
	if isJob(s) && !s.Options.Names(drill.Shutdown) {
		r.Conclude(drill.Skipped, drill.NotRolledOut, "a %s runs to its end, and is not shut down in a deploy",
			s.Spec.Workload.Kind)
		return r
	}
	// Some sign that the app has started is enough.
	needed := []health.Kind{health.Liveness, health.Readiness}
	answered := func(p *drill.Probe) bool { return all.Starts[0].Poll(p.ID).State >= record.TooSlow }
	if all.Starts != nil && slices.ContainsFunc(c.Probes, answered) {
		needed = nil
	}
	if d := all.Deletion; started(s, all.Starts, r, needed...) && d != nil && steady(d.Pod, r) {
		j := deletion{s, d, c, r, d.Pod.Events.Since(d.From), d.Pod.Containers[c.Name].Stop}
		j.stop.Signal = cmp.Or(j.stop.Signal, "the stop signal")
		j.judge()
		j.draw()
		r.Hint(d.Pod.Containers[c.Name].HookHint)
		underTraffic(r, d.Pod)
	}
	return r
}

// deletion judges one container by what followed the pod's deletion.
type deletion struct {
	subject   *drill.Subject
	record    *record.Deletion
	container *drill.Container
	result    *drill.Result
	events    record.Events
	stop      record.Stop
}

func (j deletion) judge() {
	s, d, name, r, stop := j.subject, j.record, j.container.Name, j.result, j.stop
	r.Time("grace", s.Grace)
	if signalled := j.events.First(name, pod.Signalled); signalled != nil {
		r.Time("signal", signalled.Time.Sub(d.From))
	}
	exited := j.events.First(name, pod.Exited)
	if waited := text.Seconds(d.Pod.Until.Sub(d.From).Round(time.Second)); exited == nil && d.NeverTold(s, j.container) {
		r.Measure("it was still running %s after the deletion", waited)
		j.needsSIGKILL()
		return
	} else if exited == nil {
		r.Conclude(drill.Unjudged, drill.LimitReached,
			"container %q was still running after %s, with a grace period of %s", name, waited, text.Seconds(s.Grace))
		r.Hint("raise --shutdown-limit to wait longer")
		r.Settings = []string{"test:", fmt.Sprint("  shutdown-limit: ", s.Grace+time.Minute)}
		return
	}
	took := exited.Time.Sub(d.From)
	r.Measure("it exited with code %d, %s after the deletion, %s", exited.Code, text.Seconds(took), s.Under())
	switch {
	case j.events.First(name, pod.Killed) != nil:
		r.Measured = fmt.Sprintf("it was still running %s after the deletion, %s", text.Seconds(took), s.Under())
		j.needsSIGKILL()
		excuse(r, d.Pod)
	case stop.Died && s.IsPID1() && stop.Unhandled:
		r.Measured = stop.Signal + " killed it outright on this host, " +
			"which the kernel does not let happen to a container's PID 1"
		j.needsSIGKILL()
	case stop.Abandoned != "":
		fate := "never got "
		if stop.Forwarded {
			fate = "had no time to act on "
		}
		r.Fail(drill.ServerAbandoned, "PID 1 of container %q (%s) exits, and the server below it (%s) %s, "+
			"so the kernel kills that server with no clean-up", name, stop.Processes[0], stop.Abandoned, fate+stop.Signal)
		r.Hint("make the server the container's command, as in [node, server.js] in place of [npm, start]; " +
			"in a script, start it with exec")
	case stop.Died && s.IsPID1():
		r.Conclude(drill.Unjudged, drill.NeedsImage, "container %q ended by sending itself %s, "+
			"which has no effect on a container's PID 1", name, stop.Signal)
		r.Hint("run the image to see whether it exits anyway")
	}
	const killed = 128 + 9 // as is a hook that stops the app and waits for it
	trouble, hint := preStopTrouble(s, j.container, d.Pod, j.events)
	switch failed, tried := j.events.First(name, pod.FailedPreStopHook), d.Hooks[name]; {
	case trouble != "":
		r.Fail(drill.HookFailed, "%s", trouble)
		r.Hint(hint)
	case failed == nil, d.Pod.Containers[name].Hook.Code == killed, tried.Hook.Code == killed:
	case cannotRun(tried.Hook):
		r.Fail(drill.HookFailed, "the preStop hook of container %q cannot run: %s", name, cmp.Or(tried.Output, failed.Error))
		r.Hint(useSleepAction)
	case s.Env.Cluster:
		r.Fail(drill.HookFailed, "the preStop hook of container %q fails: %s", name, cmp.Or(tried.Output, failed.Error))
		r.Hint("the kubelet sends the stop signal as soon as the hook has failed, so the rest of the hook is not done")
	default:
		r.Hint("the preStop hook failed, which the kubelet reports and then ignores: " + failed.Error)
	}
	if s.Traffic.HasJobs() && j.container == s.Server() {
		j.jobs()
	}
	if r.Open() {
		j.pass(exited, took)
	}
}

const dropsJob = "on the stop signal, make the worker take no new job, " +
	"and finish the one in hand or hand it back to the queue; " +
	"the grace period must cover the longest job"

// jobs judges the work that the container had in hand.
func (j deletion) jobs() {
	jobs := j.record.Pod.Requests.To(0)
	lost := jobs.Where(func(q traffic.Record) bool { return q.Failed() && q.End().After(j.record.From) })
	switch worked := jobs.Any(func(q traffic.Record) bool { return q.Worked() && q.End().Before(j.record.From) }); {
	case worked && len(lost) > 0:
		j.result.Fail(drill.WorkLost, "container %q loses the work in hand when it is stopped: %s", j.container.Name,
			lost.Tally())
		j.result.Hint(dropsJob)
	case worked || !j.result.Open():
	case jobs.Any(traffic.Record.Worked):
		j.result.Conclude(drill.Unjudged, drill.NotSteady, "no job succeeded before the pod was deleted: %s", jobs.Tally())
	default:
		noWorkingRequest(j.subject, j.result, j.record.Pod)
	}
}

func (j deletion) pass(exited *record.Event, took time.Duration) {
	s, r := j.subject, j.result
	r.Time("exit", took)
	r.Measurements["exitCode"] = float64(exited.Code)
	within := ", within its grace period of " + text.Seconds(s.Grace)
	if took > s.Grace {
		within = fmt.Sprintf(": its grace period of %s was used up, and the kubelet allows %s more after the signal",
			text.Seconds(s.Grace), text.Seconds(health.MinGrace))
	}
	if !s.Traffic.Active() && !s.Traffic.Options.None && j.container == s.Server() {
		within += "; work in hand was not tried"
		r.Hint("if it is a worker, give it a job to show that it loses none: a request such as {exec: " +
			"[COMMAND]} in sonde.yaml")
	}
	r.Conclude(drill.Pass, drill.ExitsInTime, "container %q exits in %s%s", r.Container, text.Seconds(took), within)
	switch {
	case s.Env.OwnCommand:
	case j.stop.Died && j.stop.Unhandled && len(j.stop.Processes) == 1:
		r.Hintf("the app has no handler for %s, so as a container's PID 1 it would need SIGKILL; "+
			"run the image to judge its entrypoint", j.stop.Signal)
	default:
		r.Hint("the image's entrypoint may not pass the signal on as your command did; run the image to judge that")
	}
}

func (j deletion) needsSIGKILL() {
	s, name, r, stop := j.subject, j.container.Name, j.result, j.stop
	r.Computed = "each deletion takes the whole grace period of " + text.Seconds(s.Grace)
	r.Output = j.record.Pod.Containers[name].Output
	switch signalled := j.events.First(name, pod.Signalled); {
	case s.IsPID1() && stop.Swallowed():
		r.Fail(drill.NeedsSIGKILL, "the main process of container %q is a shell (%s), which swallows %s, "+
			"so the container needs SIGKILL",
			name, stop.Processes[0], stop.Signal)
		r.Hint("start the app with exec, or without a shell: in a Dockerfile, write ENTRYPOINT and CMD as JSON lists")
		return
	case signalled != nil && signalled.Delay < s.Grace/2 && !stop.Unhandled:
		r.Fail(drill.NeedsSIGKILL, "container %q needs SIGKILL, because it has only %s after the signal to exit",
			name, text.Seconds(signalled.Delay))
		r.Hint("its preStop hook, or the containers that a sidecar waits for, took the rest of the grace period; " +
			"shorten the hook, or raise terminationGracePeriodSeconds")
		return
	case !stop.Unhandled && j.heldOpenBy() != "":
		r.Hint(j.heldOpenBy())
	case !stop.Unhandled && j.stoppedListening():
		r.Hintf("the app closed its port on %s, and then waited for something: limit that wait to less than the "+
			"grace period, or raise terminationGracePeriodSeconds", stop.Signal)
	case s.IsPID1():
		r.Hintf("make the app handle %s and then exit, or start it under an init such as tini: "+
			"PID 1 ignores a signal that it does not handle, even one that it sends to itself; "+
			"if the app is draining, raise terminationGracePeriodSeconds", stop.Signal)
	default:
		r.Hintf("make the app exit on %s; if it is draining, raise terminationGracePeriodSeconds", stop.Signal)
	}
	r.Fail(drill.NeedsSIGKILL, "container %q does not exit on %s, and needs SIGKILL", name, stop.Signal)
}

// stoppedListening reports whether a port that the container served was closed by the time of SIGKILL.
func (j deletion) stoppedListening() bool {
	return j.stop.Listeners != nil && slices.ContainsFunc(j.subject.Traffic.Ports, func(p traffic.Port) bool {
		return j.subject.OwnerOf(p.Number) == j.container && !j.record.Pod.Dead(p.Number) && !stillListens(j.stop, p.Number)
	})
}

// stillListens reports whether the port was seen open at the time of SIGKILL.
func stillListens(stop record.Stop, port int) bool { return len(listenersOn(port, stop.Listeners)) > 0 }

const (
	neverStopped = "the app still listened when it was killed, so it seems not to act on the stop signal: " +
		"make it handle that signal, close its port and exit"
	endStreams = "a stream that never ends keeps the app from exiting, and no grace period is long enough: " +
		"end each stream on SIGTERM, or stop waiting for streams after a few seconds"
	closeConnections = "clients keep sending on the connections that they have, so the app never finishes draining: " +
		"after SIGTERM, answer with Connection: close, and close each connection once it is idle"
)

// heldOpenBy says which clients the app seems to have waited for when it was killed, or returns "".
func (j deletion) heldOpenBy() string {
	p, killed := j.record.Pod, j.events.First(j.container.Name, pod.Killed)
	if killed == nil {
		return ""
	}
	lately := killed.Time.Add(-time.Second)
	for _, port := range j.subject.Traffic.Ports {
		open := p.Requests.To(port.Number).Where(func(q traffic.Record) bool { return q.End().After(lately) })
		draining := j.stop.Listeners != nil && len(listenersOn(port.Number, j.stop.Listeners)) == 0
		idle := slices.ContainsFunc(p.Idle, func(idle traffic.Idle) bool {
			return idle.Port == port.Number && (idle.Closed.IsZero() || idle.Closed.After(lately))
		})
		signalled := j.events.First(j.container.Name, pod.Signalled)
		switch {
		case j.subject.OwnerOf(port.Number) != j.container || signalled == nil:
		case open.Any(traffic.Record.IsStream) && stillListens(j.stop, port.Number):
			return neverStopped + "; and " + endStreams
		case open.Any(traffic.Record.IsStream):
			return endStreams
		case draining &&
			open.Since(signalled.Time).Any(func(q traffic.Record) bool { return q.Began.Sub(signalled.Time) > time.Second/2 }):
			return closeConnections
		case draining && len(open) > 0:
			return "a request was still running at the end of the grace period; raise terminationGracePeriodSeconds"
		case idle && len(open) == 0:
			return fmt.Sprintf("a client had an idle connection to port %d, as any pool does; "+
				"if the app waits for its clients to leave, make it close idle connections on %s, "+
				"or give it a signal or a preStop command that does", port.Number, j.stop.Signal)
		}
	}
	return ""
}

const useSleepAction = "the kubelet then sends the stop signal at once; to wait, use the hook's sleep action, " +
	"which needs no program in the image"

func cannotRun(hook record.Hook) bool { return hook.NotStarted || shell.CannotRun(hook.Code) }

// preStopTrouble says how the container's preStop hook could not run or was cut
// off, or returns "". A hook that ran and failed is neither.
func preStopTrouble(s *drill.Subject, c *drill.Container, p *record.Pod, events record.Events) (trouble, hint string) {
	hook, run := c.PreStop(), p.Containers[c.Name].Hook
	if hook == nil {
		return "", ""
	}
	failed := events.First(c.Name, pod.FailedPreStopHook)
	killing, signalled := events.First(c.Name, pod.Killing), events.First(c.Name, pod.Signalled)
	noProgram := hook.Exec != nil && cannotRun(run)
	noAnswer := hook.HTTPGet != nil && c.Role == drill.Regular && killing != nil && signalled != nil &&
		signalled.Time.Sub(killing.Time) >= s.Grace
	switch {
	case failed != nil && (hook.TCPSocket != nil || failed.Refused || noProgram):
		return fmt.Sprintf("the preStop hook of container %q cannot run: %s", c.Name, failed.Error), useSleepAction
	case s.Grace > 0 && ((hook.Exec != nil && run.CutOff) || noAnswer):
		return fmt.Sprintf("the preStop hook of container %q is cut off at the end of the grace period of %s", c.Name,
				text.Seconds(s.Grace)),
			"the grace period covers the hook and the app's shutdown together; raise terminationGracePeriodSeconds, " +
				"or shorten the hook"
	}
	return "", ""
}

func (j deletion) draw() {
	var t drill.Timeline
	draw(&t, j.container, j.record.From, j.record.Pod)
	due := drill.Mark{At: j.subject.Grace, Label: "SIGKILL due", Computed: true}
	if e := j.events.First(j.container.Name, pod.Signalled); e != nil {
		if due.At = e.Time.Sub(j.record.From) + e.Delay; j.container.PreStop() != nil {
			t.Bands = []drill.Band{{To: e.Time.Sub(j.record.From), Label: "preStop"}}
		}
	}
	if j.events.First(j.container.Name, pod.Killed) == nil {
		t.Marks = append(t.Marks, due)
	}
	j.result.Timelines = []drill.Timeline{t}
}
