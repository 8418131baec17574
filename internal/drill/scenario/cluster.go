//go:build unix

package scenario

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/node"
)

// A Version is one of the two inputs of an upgrade.
type Version uint8

// The versions.
const (
	Current Version = iota
	Earlier         // that of --upgrade-from
)

// A Cluster is a back end in which the whole app runs, under real controllers. Its Deploy may
// take the place of the workload's replicas, until the next Install or Recreate.
type Cluster interface {
	Backend
	// Install removes what was installed, and installs the app. It returns when the workload and the
	// hooks have been created and the Jobs have ended. The workload's pods may still be starting.
	Install(context.Context, Version) (*record.HookFailure, error)
	// Upgrade goes from the Earlier version to the Current one, and makes the controller replace every pod.
	// refusal is the server's answer if it does not allow that change.
	Upgrade(context.Context) (hook *record.HookFailure, refusal string, err error)
	// Roll makes the controller replace every pod.
	Roll(context.Context) error
	// Recreate removes the workload, and creates it again with this pod. Its claims stay.
	Recreate(context.Context, *corev1.Pod) error
	// Evict returns the server's answer if a budget does not allow the eviction.
	Evict(context.Context, *record.Replica) (refusal string, err error)
	// RemoveDependencies returns when their pods are gone, and RestoreDependencies when new ones are Ready.
	RemoveDependencies(ctx context.Context, names []string) error
	RestoreDependencies(ctx context.Context, names []string) error
	// TryPreStop runs a container's exec hook in a pod of its own, and also returns what it printed last.
	TryPreStop(ctx context.Context, container string) (record.Hook, string, error)

	// Replicas returns the workload's pods since it was last created. There are none
	// while Deploy has taken their place. An error means that the cluster cannot be followed.
	Replicas() (record.Replicas, error)
	// Unready names another workload that has a pod which is not Ready, or returns "".
	Unready() string
	// Missing returns what the app lacks in this cluster, or nil.
	Missing() *record.Missing
	// DependencyTrouble says how a dependency was itself unwell after that time, or returns "".
	DependencyTrouble(since time.Time) string
	// Explain says what is wrong with the replicas now.
	Explain(context.Context) []record.Cause
	// Services is how traffic reaches the replicas.
	Services() traffic.Target
}

// services is the target of a trial on all replicas together.
type services struct {
	cluster Cluster
	clients *traffic.Clients
	began   time.Time
}

func newServices(cluster Cluster, plan traffic.Plan) *services {
	return &services{cluster, traffic.Start(plan, cluster.Services()), time.Now()}
}

func (s *services) Target() traffic.Target    { return s.cluster.Services() }
func (s *services) Clients() *traffic.Clients { return s.clients }

// Uses has nothing to count, since the replicas reach their dependencies with no proxy between.
func (s *services) Uses(context.Context) (map[string]node.Use, error) { return nil, nil }

func (s *services) Record() (record.Pod, error) {
	replicas, err := s.cluster.Replicas()
	seen := record.Pod{Began: s.began, Until: time.Now(), Events: replicas.Events(s.began)}
	seen.Requests, seen.Idle = s.clients.Records()
	return seen, cmp.Or(err, s.clients.Err())
}

func (s *services) Close(seen *record.Pod) error {
	s.clients.Stop()
	seen.DependencyTrouble, seen.Missing = s.cluster.DependencyTrouble(s.began), s.cluster.Missing()
	return nil
}

// onReplicas makes one record from all replicas together, with that traffic through their Services.
func onReplicas[T any](ctx context.Context, r *Recorder, s script[T], plan traffic.Plan) (T, error) {
	s.throughServices, s.deployment.Traffic, s.pod = true, plan, variants.ownProbes
	s.suspects = func(T) record.Doubts { return 0 }
	return repeat(ctx, r, s)
}

// failed keeps an error of the back end, and reports whether the trial must end.
func (t *trial) failed(ctx context.Context, err error) bool {
	if !errors.Is(err, ctx.Err()) {
		t.err = cmp.Or(t.err, err)
	}
	return t.err != nil || ctx.Err() != nil
}

// stallLimit is how long a workload may show no progress. It leaves time to add a node, and to pull a large image.
const stallLimit = 10 * time.Minute

// awaitReplicas waits until done accepts the replicas. It gives up if the cluster has an
// obstacle, if nothing moves, or if a pod is stuck, which it then returns.
func (t *trial) awaitReplicas(
	ctx context.Context, done func(record.Replicas) bool,
) (all record.Replicas, stuck *record.Start) {
	s, moved, progress := t.subject, time.Now(), 0
	limit := stallLimit + s.Grace + time.Duration(s.Spec.Controller().MinReadySeconds)*time.Second
	for _, c := range s.Containers {
		limit = max(limit, 2*s.StartLimit(c))
	}
	t.await(ctx, forever, func() bool {
		var err error
		if all, err = t.recorder.cluster.Replicas(); t.failed(ctx, err) || done(all) || all.Obstacle != nil {
			return true
		}
		for _, r := range all.Pods {
			stuck = cmp.Or(stuck, r.StuckStart(s))
		}
		if now := len(all.Pods) + len(all.Where((*record.Replica).Ready)); now > progress {
			moved, progress = time.Now(), now
		}
		return stuck != nil || time.Since(moved) > limit
	})
	return all, stuck
}
