//go:build unix

package drill

import (
	"cmp"
	"fmt"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

func (del *deletion) judgeUnfinished(r *Result, c *containerRun, waited time.Duration) {
	if del.shellSwallows(c.spec) {
		r.Measured = fmt.Sprintf("it was still running %s after the deletion", text.Seconds(waited))
		del.needsSIGKILL(r, c, nil)
		return
	}
	r.block("container %q was still running after %s, with a grace period of %s", c.spec.Name, text.Seconds(waited.Round(time.Second)), text.Seconds(del.grace))
	r.hint("raise --shutdown-limit to wait longer")
}

func (del *deletion) judge(r *Result, c *containerRun, seen events) {
	name, d := c.spec.Name, del.deliveries[c.spec.Name]
	exited, signalled := seen.first(name, pod.Exited), seen.first(name, pod.Signalled)
	took := exited.Time.Sub(del.from)
	r.Measured = fmt.Sprintf("it exited with code %d, %s after the deletion, %s", exited.Exit.Code, text.Seconds(took), del.underWhat())
	if signalled != nil {
		r.time("signal", signalled.Time.Sub(del.from))
	}
	imitator, onHost := c.current.Load().Instance.(node.InitImitator)
	diedOfSignal := onHost && signalled != nil && exited.Exit.Code == 128+int(d.signal) && imitator.DiedOfSignal()
	switch {
	case seen.first(name, pod.Killed) != nil:
		r.Measured = fmt.Sprintf("it was still running %s after the deletion, %s", text.Seconds(took), del.underWhat())
		del.needsSIGKILL(r, c, signalled)
	case diedOfSignal && del.isPID1() && d.unhandled():
		// The process could not be traced, so it did not get the protection of PID 1.
		r.Measured = d.name() + " killed it outright on this host, which the kernel does not let happen to a container's PID 1"
		del.needsSIGKILL(r, c, signalled)
	case len(d.abandoned) > 0:
		del.abandonsServer(r, name, d)
	}
	if trouble, hint := c.preStopTrouble(seen); trouble != "" {
		r.addFailure("%s", trouble)
		r.hint(hint)
	} else if e := seen.first(name, pod.FailedPreStopHook); e != nil && !c.hookEndedWithContainer() {
		r.hint("the preStop hook failed, which the kubelet reports and then ignores: " + text.Shorten(del.redactor.String(e.Err.Error()), 200))
	}
	if !r.open() {
		return
	}
	r.time("exit", took)
	r.Measurements["exitCode"] = float64(exited.Exit.Code)
	r.pass("container %q exits in %s, within its grace period of %s", name, text.Seconds(took), text.Seconds(del.grace))
	if took > del.grace {
		r.pass("container %q exits in %s: its grace period of %s was used up, and the kubelet allows %s more after the signal",
			name, text.Seconds(took), text.Seconds(del.grace), text.Seconds(health.MinGrace))
	}
	switch own := del.sandbox.Traits().OwnCommand; {
	case !own && diedOfSignal && d.unhandled() && len(d.processes) == 1:
		r.hint(fmt.Sprintf("the app has no handler for %s, so as a container's PID 1 it would need SIGKILL; run the image to judge its entrypoint", d.name()))
	case !own:
		r.hint("the image's entrypoint may not pass the signal on as your command did; run the image to judge that")
	case diedOfSignal && del.isPID1():
		r.hint(fmt.Sprintf("the app ended by sending itself %s, which has no effect on a container's PID 1; run the image to see whether it exits anyway", d.name()))
	}
	del.mu.Lock()
	defer del.mu.Unlock()
	del.findings.exitAfter[name] = took
}

func (del *deletion) needsSIGKILL(r *Result, c *containerRun, signalled *pod.Event) {
	name, d := c.spec.Name, del.deliveries[c.spec.Name]
	r.fail("container %q does not exit on %s, and needs SIGKILL", name, d.name())
	r.Computed = fmt.Sprintf("each deletion takes the whole grace period of %s", text.Seconds(del.grace))
	r.Output = del.lastLines(&c.output)
	switch {
	case del.isPID1() && d.swallowed():
		r.fail("the main process of container %q is a shell (%s), which swallows %s, so the container needs SIGKILL", name, d.processes[0].Name, d.name())
		r.hint("start the app with exec, or without a shell: in a Dockerfile, write ENTRYPOINT and CMD as JSON lists")
	case signalled != nil && signalled.Delay < del.grace-time.Second && !d.unhandled():
		r.hint(fmt.Sprintf("the app had only %s after the signal, because its preStop hook, or the containers that a sidecar waits for, took the rest; raise terminationGracePeriodSeconds",
			text.Seconds(signalled.Delay)))
	case del.isPID1():
		r.hint(fmt.Sprintf("make the app handle %s and then exit, or start it under an init such as tini: PID 1 ignores a signal that it does not handle, even one that it sends to itself; "+
			"if the app is draining, raise terminationGracePeriodSeconds", d.name()))
	default:
		r.hint(fmt.Sprintf("make the app exit on %s; if it is draining, raise terminationGracePeriodSeconds", d.name()))
	}
}

func (del *deletion) abandonsServer(r *Result, container string, d delivery) {
	fate := "never got " + d.name()
	if d.signalled {
		fate = "had no time to act on " + d.name()
	}
	r.fail("PID 1 of container %q (%s) exits, and the server below it (%s) %s, so the kernel kills that server with no clean-up", container, d.processes[0].Name, d.abandoned[0].Name, fate)
	r.hint("make the server the container's command, as in [node, server.js] in place of [npm, start]; in a script, start it with exec")
}

// hookEndedWithContainer reports whether the hook was killed. A hook that stops
// the app and waits for it ends that way, as it should.
func (c *containerRun) hookEndedWithContainer() bool {
	run := c.current.Load().hook.Load()
	return run != nil && run.code == 128+int(syscall.SIGKILL)
}

// preStopTrouble says how the container's preStop hook could not run or was cut
// off, or returns "". A hook that ran and failed is neither.
func (c *containerRun) preStopTrouble(seen events) (trouble, hint string) {
	hook, name := preStopOf(c.spec), c.spec.Name
	if hook == nil {
		return "", ""
	}
	const notExecutable, notFound = 126, 127
	grace := manifest.Grace(&c.run.spec.Pod.Spec, nil)
	failed, killing, signalled := seen.first(name, pod.FailedPreStopHook), seen.first(name, pod.Killing), seen.first(name, pod.Signalled)
	run := cmp.Or(c.current.Load().hook.Load(), &hookRun{})
	switch {
	case failed != nil && (hook.TCPSocket != nil || diagnose.Refused(failed.Err) ||
		(hook.Exec != nil && (run.startErr != nil || run.code == notExecutable || run.code == notFound))):
		return fmt.Sprintf("the preStop hook of container %q cannot run: %s", name, text.Shorten(c.run.redactor.String(failed.Err.Error()), 200)),
			"the kubelet then sends the stop signal at once; to wait, use the hook's sleep action, which needs no program in the image"
	case grace > 0 && ((hook.Exec != nil && run.cutOff) ||
		(hook.HTTPGet != nil && killing != nil && signalled != nil && !c.run.isInit(c.spec) && signalled.Time.Sub(killing.Time) >= grace)):
		return fmt.Sprintf("the preStop hook of container %q is cut off at the end of the grace period of %s", name, text.Seconds(grace)),
			"the grace period covers the hook and the app's shutdown together; raise terminationGracePeriodSeconds, or shorten the hook"
	}
	return "", ""
}

func (del *deletion) drawShutdown(r *Result, c *corev1.Container, seen events) {
	del.draw(&r.Timeline, c, del.from, seen, del.clients.Records())
	due := Mark{del.grace, "SIGKILL due", true}
	if e := seen.first(c.Name, pod.Signalled); e != nil {
		due.At = e.Time.Sub(del.from) + e.Delay
		if preStopOf(c) != nil {
			r.Timeline.Bands = []Band{{0, e.Time.Sub(del.from), "preStop"}}
		}
	}
	if seen.first(c.Name, pod.Killed) == nil {
		r.Timeline.Marks = append(r.Timeline.Marks, due)
	}
}
