//go:build unix

package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sonde/sonde/internal/backend/cluster/namespace"
	"github.com/sonde/sonde/internal/backend/cluster/release"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/text"
)

// Upgrade implements [scenario.Cluster].
func (b *Backend) Upgrade(ctx context.Context) (failure *record.HookFailure, refusal string, err error) {
	defer func() {
		if apierrors.IsInvalid(err) {
			refusal, err = b.redactor.String(text.Shorten(err.Error(), 600)), nil
		}
		err = b.keepObstacle(err)
	}()
	if failure, err = b.runHooks(ctx, b.current, release.PreUpgrade); failure != nil || err != nil {
		return failure, "", err
	}
	for _, given := range b.current.Objects {
		switch o := b.installed.find(given); {
		case o == nil:
			err = b.createAll(ctx, []*write.Object{given}, func(*write.Object) bool { return true })
		case release.Same(given, b.workload):
			err = b.update(ctx, o, b.withNewTemplate(given))
		default:
			err = b.update(ctx, o, given)
		}
		if err != nil {
			return nil, "", err
		}
	}
	dropped := slices.DeleteFunc(b.installed.all(), func(o *object) bool {
		return release.IsHook(o.given) ||
			slices.ContainsFunc(b.current.Objects, func(given *write.Object) bool { return release.Same(given, o.live) })
	})
	if err = b.installed.remove(ctx, shortGrace, dropped...); err == nil {
		failure, err = b.runHooks(ctx, b.current, release.PostUpgrade)
	}
	return failure, "", err
}

// Roll implements [scenario.Cluster].
func (b *Backend) Roll(ctx context.Context) error {
	own := b.installed.find(b.workload)
	return b.update(ctx, own, b.withNewTemplate(own.given))
}

func (b *Backend) withNewTemplate(given *write.Object) *write.Object {
	b.rollouts++
	given = given.DeepCopy()
	// The same template was decoded when the release was made.
	_ = release.ChangeTemplate(given, func(template *corev1.PodTemplateSpec) {
		if template.Annotations == nil {
			template.Annotations = map[string]string{}
		}
		template.Annotations[rolloutAnnotation] = strconv.Itoa(b.rollouts)
	})
	return given
}

// update sends what differs between the two versions of the input's object, and keeps what the cluster has added.
func (b *Backend) update(ctx context.Context, o *object, given *write.Object) error {
	sent, err := b.installed.labelled(given, o.group)
	if err != nil {
		return err
	}
	before, beforeErr := o.sent.MarshalJSON()
	after, afterErr := sent.MarshalJSON()
	patch, err := jsonpatch.CreateMergePatch(before, after)
	var fields map[string]any
	if err := errors.Join(beforeErr, afterErr, err, json.Unmarshal(patch, &fields)); err != nil || len(fields) == 0 {
		return err
	}
	if err := b.namespace.Client.Patch(ctx, o.live, fields); err != nil {
		return err
	}
	b.installed.mu.Lock()
	defer b.installed.mu.Unlock()
	o.given, o.sent = given, sent
	return nil
}

// Recreate implements [scenario.Cluster].
func (b *Backend) Recreate(ctx context.Context, pod *corev1.Pod) error {
	given := b.workload.DeepCopy()
	err := release.ChangeTemplate(given, func(template *corev1.PodTemplateSpec) { b.useProbes(&template.Spec, pod) })
	if err == nil {
		err = b.recreate(ctx, given)
	}
	b.replaced, b.given = false, pod
	return err
}

func (b *Backend) recreate(ctx context.Context, given *write.Object) error {
	if err := b.installed.remove(ctx, shortGrace, b.installed.find(given)); err != nil {
		return err
	}
	return b.createAll(ctx, []*write.Object{given}, func(*write.Object) bool { return true })
}

// putBack leaves the workload as the input has it, if a drill has put its own in its place.
func (b *Backend) putBack(ctx context.Context) error {
	for _, given := range b.current.Objects {
		if release.HasPods(given) && b.installed.find(given) == nil && b.removed {
			if err := b.recreate(ctx, given); err != nil {
				return err
			}
		}
	}
	if b.replaced {
		return b.Recreate(ctx, b.subject.Spec.Pod)
	}
	return nil
}

// RemoveDependencies implements [scenario.Cluster].
func (b *Backend) RemoveDependencies(ctx context.Context, names []string) error {
	var objects []*object
	for _, d := range b.named(names) {
		objects = append(objects, b.installed.find(d.workload))
	}
	b.removed = true
	return b.installed.remove(ctx, shortGrace, objects...)
}

// RestoreDependencies implements [scenario.Cluster].
func (b *Backend) RestoreDependencies(ctx context.Context, names []string) error {
	for _, d := range b.named(names) {
		if err := b.recreate(ctx, d.workload); err != nil {
			return err
		}
	}
	unwell, err := b.awaitDependencies(ctx, b.named(names), helmTimeout)
	if obstacle, ok := errors.AsType[namespace.ObstacleError](err); ok {
		unwell, err = obstacle.Cause, nil
	}
	if b.removed = false; unwell != "" {
		b.unwell = unwell + " after the outage"
	}
	return err
}
