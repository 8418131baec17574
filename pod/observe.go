package pod

import (
	"context"
	"fmt"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/manifest"
)

// observe replaces supervise for containers that Sonde did not start.
func (r *Runner) observe(ctx context.Context) error {
	for _, c := range r.containers {
		attached, err := r.Runtime.Start(ctx, c.spec, io.Discard)
		if err != nil {
			return err
		}
		r.attach(c, attached)
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-r.wake:
		}
		for _, c := range r.containers {
			if cause := c.monitor.Status().Failed; cause != 0 {
				r.reportKill(c, cause)
			}
		}
	}
}

func (r *Runner) reportKill(c *container, cause health.Kind) {
	action := "restarted"
	if manifest.RestartPolicy(&r.Pod.Spec, c.spec) == corev1.RestartPolicyNever {
		action = "stopped"
	}
	message := fmt.Sprintf("Container %s failed %s probe, would be %s", c.spec.Name, cause, action)
	r.emit(Event{Container: c.spec.Name, Reason: Killing, Message: message, Cause: cause})
	r.attach(c, r.running(c).Instance)
}

// attach treats the running container as a new instance.
func (r *Runner) attach(c *container, attached Instance) {
	inst := &instance{Instance: attached, startedAt: time.Now()}
	r.update(func() {
		c.begin(inst)
		c.initialized = true
	})
	c.startProbes(inst)
}
