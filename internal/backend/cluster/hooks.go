//go:build unix

package cluster

import (
	"cmp"
	"context"
	"fmt"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sonde/sonde/internal/backend/cluster/namespace"
	"github.com/sonde/sonde/internal/backend/cluster/release"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/text"
)

// runHooks follows execHook in Helm's pkg/action.
func (b *Backend) runHooks(
	ctx context.Context, rel *release.Release, event release.Event,
) (*record.HookFailure, error) {
	var temporary []*object
	for _, hook := range rel.Hooks(event) {
		if err := b.installed.remove(ctx, noGrace, b.installed.find(hook)); err != nil {
			return nil, err
		}
		o, err := b.installed.create(ctx, hook)
		if err != nil {
			return nil, err
		} else if o != nil && (hook.GetKind() == "Job" || hook.GetKind() == "Pod") {
			if failure, err := b.awaitCompletion(ctx, o); failure != nil || err != nil {
				if failure != nil {
					failure.Message = fmt.Sprintf("the %s hook %s", event, failure.Message)
				}
				return failure, err
			}
		}
		if release.DeletedAfterSuccess(hook) {
			temporary = append(temporary, o)
		}
	}
	return nil, b.installed.remove(ctx, noGrace, temporary...)
}

// awaitCompletion waits for a Job or a Pod to succeed.
func (b *Backend) awaitCompletion(ctx context.Context, o *object) (*record.HookFailure, error) {
	limit, name := cmp.Or(b.subject.Options.StartLimit, helmTimeout), write.Describe(o.live)
	b.tell("waiting for %s", name)
	var phase corev1.PodPhase
	ended, err := b.namespace.Await(ctx, limit, func() (bool, error) {
		if obstacle := b.replicasOf(o).Obstacle; obstacle != nil {
			obstacle.Cause = name + " cannot run: " + obstacle.Cause
			return false, namespace.ObstacleError{Missing: obstacle}
		}
		live, err := b.namespace.Client.Get(ctx, o.live)
		if apierrors.IsNotFound(err) { // its ttlSecondsAfterFinished has passed
			phase = corev1.PodUnknown
			return true, nil
		} else if err != nil {
			return false, err
		}
		phase, err = phaseOf(live)
		return phase == corev1.PodSucceeded || phase == corev1.PodFailed, err
	})
	pods := b.replicasOf(o).Pods
	if err != nil || phase == corev1.PodSucceeded ||
		(phase == corev1.PodUnknown && len(pods) > 0 && pods[len(pods)-1].Pod.Events.End() == nil) {
		return nil, err
	}
	failure := &record.HookFailure{Message: name + " failed"}
	if !ended {
		failure.Message = name + " had not succeeded after " + text.Duration(limit)
	}
	if pods := b.namespace.Observer.Pods(o.group); len(pods) > 0 {
		last := pods[len(pods)-1]
		failure.Output = b.log(ctx, last, last.Spec.Containers[0].Name, false)
	}
	return failure, nil
}

// phaseOf returns that of a Pod, or the like for a Job.
func phaseOf(live *write.Object) (corev1.PodPhase, error) {
	if live.GetKind() == "Pod" {
		pod, err := write.As[corev1.Pod](live)
		return pod.Status.Phase, err
	}
	job, err := write.As[batchv1.Job](live)
	for _, c := range job.Status.Conditions {
		if c.Status == corev1.ConditionTrue && c.Type == batchv1.JobComplete {
			return corev1.PodSucceeded, err
		} else if c.Status == corev1.ConditionTrue && c.Type == batchv1.JobFailed {
			return corev1.PodFailed, err
		}
	}
	return corev1.PodRunning, err
}
