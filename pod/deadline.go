package pod

import (
	"context"
	"errors"
	"time"
)

// errDeadline has the kubelet's words.
var errDeadline = errors.New("Pod was active on the node longer than the specified deadline") //nolint:staticcheck // the kubelet's own capital

// superviseUntilDeadline applies activeDeadlineSeconds, as activeDeadlineHandler.ShouldEvict
// in pkg/kubelet does. The time counts from the pod's start, init containers included.
// The pod is then stopped with its grace period, and fails whatever the exit codes are.
func (r *Runner) superviseUntilDeadline(ctx context.Context) {
	if seconds := r.Pod.Spec.ActiveDeadlineSeconds; seconds != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, r.state.startTime.Add(time.Duration(*seconds)*time.Second), errDeadline)
		defer cancel()
	}
	r.supervise(ctx)
	if errors.Is(context.Cause(ctx), errDeadline) {
		r.update(func() {
			r.state.pastDeadline = true
			r.pendingEvents = append(r.pendingEvents, Event{Reason: DeadlineExceeded, Message: errDeadline.Error()})
		})
	}
}
