//go:build unix

package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sonde/sonde/internal/backend/cluster/namespace"
	"github.com/sonde/sonde/internal/backend/cluster/release"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/drill/scenario"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/wait"
)

const (
	// helmTimeout is the default of helm's --timeout, which bounds each hook.
	helmTimeout = 5 * time.Minute
	// firstWait bounds the wait for the dependencies before the workload exists, since one of them may need it.
	firstWait = 2 * time.Minute
	// endpointsSettle is how long kube-proxy is given to learn that a pod is Ready.
	endpointsSettle = 2 * time.Second
	// rolloutAnnotation changes a template, as kubectl rollout restart does.
	rolloutAnnotation = "sonde/rollout"
)

// Install implements [scenario.Cluster]. The workload comes after its dependencies are Ready: the outage drill
// judges a start without them.
func (b *Backend) Install(ctx context.Context, version scenario.Version) (*record.HookFailure, error) {
	if err := b.installed.removeAll(ctx); err != nil {
		return nil, err
	}
	b.run.last, b.obstacle, b.replaced = b, nil, false
	rel := b.current
	if version == scenario.Earlier {
		rel = b.earlier
	}
	failure, err := b.install(ctx, rel)
	return failure, b.keepObstacle(err)
}

// keepObstacle leaves an obstacle for Replicas to report, and returns any other error.
func (b *Backend) keepObstacle(err error) error {
	if obstacle, ok := errors.AsType[namespace.ObstacleError](err); ok {
		b.obstacle = obstacle.Missing
		return nil
	}
	return err
}

func (b *Backend) install(ctx context.Context, rel *release.Release) (*record.HookFailure, error) {
	// Helm creates the contents of a chart's crds folder before any hook, and the added accounts stand for older ones.
	isEarly := func(o *write.Object) bool {
		return o.GetKind() == "CustomResourceDefinition" ||
			(o.GetKind() == "ServiceAccount" && slices.Contains(rel.AddedAccounts, o.GetName()))
	}
	if err := b.createAll(ctx, rel.Objects, isEarly); err != nil {
		return nil, err
	}
	if failure, err := b.runHooks(ctx, rel, release.PreInstall); failure != nil || err != nil {
		return failure, err
	}
	isOwn := func(o *write.Object) bool { return release.Same(o, b.workload) }
	if err := b.createAll(ctx, rel.Objects, func(o *write.Object) bool { return !isEarly(o) && !isOwn(o) }); err != nil {
		return nil, err
	}
	unwell, err := b.awaitDependencies(ctx, b.dependencies, firstWait)
	if err == nil {
		err = b.createAll(ctx, rel.Objects, isOwn)
	}
	if err != nil {
		return nil, err
	}
	if failure, err := b.runHooks(ctx, rel, release.PostInstall); failure != nil || err != nil {
		return failure, err
	}
	return nil, b.awaitRest(ctx, unwell != "" || len(rel.Hooks(release.PostInstall)) > 0)
}

func (b *Backend) createAll(ctx context.Context, objects []*write.Object, wanted func(*write.Object) bool) error {
	for _, given := range objects {
		if !wanted(given) {
			continue
		}
		// Helm refuses an object that has the name of a hook, unless that is deleted first.
		err := b.installed.remove(ctx, noGrace, b.installed.find(given))
		var o *object
		if err == nil {
			o, err = b.installed.create(ctx, given)
		}
		if err == nil && o != nil {
			err = b.installed.countNodes(ctx, o)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitRest waits for the Jobs, and for the dependencies that need them or the workload. If the workload
// has crashed meanwhile, it starts again, so that neither that nor the kubelet's back-off counts against it.
func (b *Backend) awaitRest(ctx context.Context, waited bool) (err error) {
	b.unwell = ""
	for _, o := range b.installed.all() {
		if o.live.GetKind() == "Job" && !release.IsHook(o.given) {
			failure, err := b.awaitCompletion(ctx, o)
			if waited = true; err != nil {
				return err
			} else if failure != nil {
				b.run.options.Note("%s", failure.Message)
				b.unwell = failure.Message
			}
		}
	}
	if waited {
		unwell, err := b.awaitDependencies(ctx, b.dependencies, helmTimeout)
		if b.unwell = cmp.Or(unwell, b.unwell); err != nil {
			return err
		}
	}
	own := b.installed.find(b.workload)
	if own != nil && waited && b.replicasOf(own).Events(time.Time{}).End() != nil && !b.subject.HasPeers() {
		return b.recreate(ctx, own.given)
	}
	return nil
}

// awaitDependencies says which of them is not Ready within the limit, or returns "".
func (b *Backend) awaitDependencies(
	ctx context.Context, all []dependency, limit time.Duration,
) (unwell string, err error) {
	const crashes = 3
	start, waited := time.Now(), false
	for _, d := range all {
		o := b.installed.find(d.workload)
		if o == nil { // the earlier version does not have it
			continue
		}
		var replicas record.Replicas
		_, err := b.namespace.Await(ctx, limit-time.Since(start), func() (bool, error) {
			if replicas = b.replicasOf(o); replicas.Obstacle != nil {
				replicas.Obstacle.Cause = fmt.Sprintf("dependency %q cannot run: %s", d.name, replicas.Obstacle.Cause)
				return false, namespace.ObstacleError{Missing: replicas.Obstacle}
			}
			waited = waited || !replicas.AllReady()
			return replicas.AllReady() || len(replicas.Events(start).Ends()) >= crashes*max(replicas.Wanted, 1), nil
		})
		if err != nil {
			return "", err
		} else if !replicas.AllReady() {
			unwell = cmp.Or(unwell, fmt.Sprintf("dependency %q did not turn Ready", d.name))
		}
	}
	if waited {
		wait.For(ctx, endpointsSettle)
	}
	return unwell, ctx.Err()
}

func (b *Backend) tell(format string, args ...any) {
	if tell := b.subject.Options.Progress; tell != nil {
		tell(drill.Progress{Drill: drill.Start, News: fmt.Sprintf(format, args...)})
	}
}
