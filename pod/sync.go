package pod

import (
	"context"
	"fmt"
	"time"

	"github.com/sonde/sonde/manifest"
)

// sync makes one pass over the pod, and returns the time until the next back-off
// ends. As in SyncPod in pkg/kubelet/kuberuntime, its steps run one after another, so
// a slow shutdown or postStart hook delays the pod's other containers.
func (r *Runner) sync(ctx context.Context) (retry time.Duration, over bool) {
	a := r.decide()
	switch {
	case a.restartAll:
		r.restartAll()
		return 0, false
	case a.over:
		// computePodActions stops the whole pod instead of killing its last container.
		// So the pod's grace period applies, and not the probe's.
		for _, k := range a.kills {
			k.instance.killedBy = k.cause
		}
		return 0, true
	}
	for _, k := range a.kills {
		grace := manifest.Grace(&r.Pod.Spec, manifest.ProbeOf(k.spec, k.cause))
		r.stopAndWait(ctx, k.container, k.instance, Event{Message: k.message(), Cause: k.cause, Delay: grace})
	}
	started := map[*container]*instance{}
	for _, s := range a.starts {
		if ctx.Err() != nil {
			break
		}
		if wait := r.backOffWait(s); wait > 0 {
			if retry == 0 || wait < retry {
				retry = wait
			}
		} else if inst := r.start(ctx, s.container); inst != nil && r.postStart(ctx, s.container, inst) {
			started[s.container] = inst
		}
	}
	// The kubelet's probes learn of new instances only when the sync is over.
	for _, s := range a.starts {
		if inst := started[s.container]; inst != nil {
			s.startProbes(inst)
		}
	}
	return retry, false
}

// message is that of computePodActions.
func (k kill) message() string {
	if k.role == sidecar {
		return fmt.Sprintf("Init container %s failed %s probe", k.spec.Name, k.cause)
	}
	message := fmt.Sprintf("Container %s failed %s probe", k.spec.Name, k.cause)
	if k.restart {
		message += ", will be restarted"
	}
	return message
}

// backOffWait returns how long back-off delays the start, or 0 if it may go ahead.
func (r *Runner) backOffWait(s start) (wait time.Duration) {
	if s.lastExit.IsZero() {
		return 0
	}
	r.update(func() {
		if s.backoff.wait(s.lastExit) == 0 {
			s.backoff.restarted(s.lastExit)
			return
		}
		// Later syncs count from the newest exit, which may reset the back-off.
		wait = max(s.backoff.wait(s.last.FinishedAt.Time), time.Nanosecond)
		if !s.inBackOff {
			s.inBackOff = true
			message := fmt.Sprintf("Back-off restarting failed container %s in pod %s", s.spec.Name, r.podID())
			r.pendingEvents = append(r.pendingEvents, Event{Container: s.spec.Name, Reason: BackOff, Message: message, Delay: wait})
		}
	})
	return wait
}

func (r *Runner) podID() string {
	return fmt.Sprintf("%s_%s(%s)", r.Pod.Name, r.Pod.Namespace, r.Pod.UID)
}

// slowHook is how long a postStart hook may run before Sonde reports it. The kubelet
// (startContainer in pkg/kubelet/kuberuntime) waits without limit, and reports nothing.
const slowHook = 5 * time.Second

// postStart runs the hook, if any, and kills the instance if it fails.
func (r *Runner) postStart(ctx context.Context, c *container, inst *instance) bool {
	hook := c.postStart()
	if hook == nil {
		return true
	}
	var err error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err = r.runHook(ctx, c, inst, hook)
	}()
	select {
	case <-ended:
	case <-time.After(slowHook):
		if hook.Sleep == nil {
			message := fmt.Sprintf("Container %s is still in its postStart hook after %v, and is not probed until that ends", c.spec.Name, slowHook)
			r.emit(Event{Container: c.spec.Name, Reason: SlowHook, Message: message})
		}
		<-ended
	}
	r.update(func() { inst.creating = false })
	if err != nil && !r.abortOnLocalError(err) && ctx.Err() == nil {
		r.emit(Event{Container: c.spec.Name, Reason: FailedPostStartHook, Message: "PostStartHook failed", Err: err})
		r.stopAndWait(ctx, c, inst, Event{Message: string(FailedPostStartHook), Delay: manifest.Grace(&r.Pod.Spec, nil)})
	}
	return err == nil
}

// restartAll kills everything without grace, and begins again with the first
// init container.
func (r *Runner) restartAll() {
	r.stopAll(0)
	r.update(func() {
		for _, c := range r.containers {
			c.due, c.initialized = true, false
		}
	})
	r.requestSync()
}
