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

// observe stands in for supervise when the containers are someone else's.
func (r *Runner) observe(ctx context.Context) error {
	for _, c := range r.containers {
		attached, err := r.Runtime.Start(ctx, c.spec, io.Discard)
		if err != nil {
			return err
		}
		r.renew(c, attached)
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-r.wake:
		}
		for _, c := range r.containers {
			if cause := c.monitor.Status().Failed; cause != 0 {
				r.pretendToKill(c, cause)
			}
		}
	}
}

func (r *Runner) pretendToKill(c *container, cause health.Kind) {
	fate := "restarted"
	if manifest.RestartPolicy(&r.Pod.Spec, c.spec) == corev1.RestartPolicyNever {
		fate = "stopped"
	}
	message := fmt.Sprintf("Container %s failed %s probe, would be %s", c.spec.Name, cause, fate)
	r.emit(Event{Container: c.spec.Name, Reason: Killing, Message: message, Cause: cause})
	r.renew(c, r.running(c).Instance)
}

// renew treats what runs there as a new instance.
func (r *Runner) renew(c *container, attached Instance) {
	inst := &instance{Instance: attached, startedAt: time.Now()}
	r.update(func() {
		c.begin(inst)
		c.cleared = true
	})
	c.release(inst)
}
