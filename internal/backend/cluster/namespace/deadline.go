package namespace

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
)

const (
	// deadlineName is that of a Job which runs no pod. At its activeDeadlineSeconds it fails, the cluster
	// deletes it, and the garbage collector deletes what it owns. While Sonde lives, it moves that deadline.
	deadlineName = "sonde-deadline"
	// Lease is how long a run's objects outlive Sonde.
	Lease = 15 * time.Minute
	// renewEvery is also how soon Sonde learns that its credentials have expired.
	renewEvery = 15 * time.Second
	// newFor is how long a namespace may lack its deadline because its run has only begun.
	newFor = 45 * time.Second
)

var notYet = regexp.MustCompile(`serviceaccount "default" not found|status unknown for quota`)

func (n *Namespace) setDeadline(ctx context.Context) (err error) {
	n.began = time.Now()
	pod := n.helperPod()
	pod.RestartPolicy = corev1.RestartPolicyNever
	n.deadline, err = n.Client.Create(ctx, write.From(&batchv1.Job{
		TypeMeta:   metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
		ObjectMeta: metav1.ObjectMeta{Namespace: n.Name, Name: deadlineName},
		Spec: batchv1.JobSpec{
			Parallelism: new(int32(0)), Completions: new(int32(1)), TTLSecondsAfterFinished: new(int32(0)),
			ActiveDeadlineSeconds: new(int64(Lease.Seconds())), Template: corev1.PodTemplateSpec{Spec: pod},
		},
	}))
	switch {
	case apierrors.IsAlreadyExists(err):
		return n.inUse()
	case apierrors.IsNotFound(err):
		return text.Hint(fmt.Errorf("--namespace %s does not exist", n.Name),
			"create it, or leave the flag out to get a new one")
	case err != nil:
		return err
	}
	n.running.Go(func() {
		for wait.For(n.alive, renewEvery) {
			if err := n.renew(n.alive); err != nil {
				n.fail(err)
			}
		}
	})
	return nil
}

func (n *Namespace) renew(ctx context.Context) error {
	seconds := int64((time.Since(n.began) + Lease).Seconds())
	err := n.Client.Patch(ctx, n.deadline, map[string]any{"spec": map[string]any{"activeDeadlineSeconds": seconds}})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("the Job %s is gone, and the run with it: its deadline has passed, or it was deleted", deadlineName)
	}
	return err
}

// anchorOfRun returns a ClusterRole that grants nothing, and creates it the first time.
func (n *Namespace) anchorOfRun(ctx context.Context) (_ *write.Object, err error) {
	if n.anchor == nil {
		name := fmt.Sprintf("%s%.8s", prefix, n.deadline.GetUID())
		anchor := write.Ref("rbac.authorization.k8s.io/v1", "ClusterRole", "", name)
		anchor.SetLabels(map[string]string{runLabel: n.Name})
		if n.object != nil {
			anchor.SetOwnerReferences([]metav1.OwnerReference{ownerOf(n.object)})
		}
		n.anchor, err = n.Client.Create(ctx, anchor)
	}
	return n.anchor, err
}

// sweep removes the namespaces and the cluster-wide objects of runs whose deadline has passed.
// It does what the user may do, and an error only leaves the work to a later run.
func (n *Namespace) sweep(ctx context.Context) {
	namespaces, _ := n.Client.List(ctx, write.Ref("v1", "Namespace", "", ""), runLabel)
	anchors, _ := n.Client.List(ctx, write.Ref("rbac.authorization.k8s.io/v1", "ClusterRole", "", ""), runLabel)
	now, err := n.Client.Now(ctx)
	for _, o := range slices.Concat(namespaces, anchors) {
		run, isNamespace := o.GetLabels()[runLabel], o.GetKind() == "Namespace"
		if err != nil || !strings.HasPrefix(o.GetName(), prefix) || (isNamespace && run != o.GetName()) ||
			o.GetDeletionTimestamp() != nil || now.Sub(o.GetCreationTimestamp().Time) < newFor {
			continue
		}
		if _, err := n.Client.Get(ctx, write.Ref("batch/v1", "Job", run, deadlineName)); !apierrors.IsNotFound(err) {
			continue
		}
		// Someone may have put the namespace to a use of their own.
		other := &Namespace{Options: Options{Name: run}, Client: n.Client}
		if isNamespace && (run == n.Name || other.checkUnused(ctx) != nil) {
			continue
		}
		if n.Client.Delete(ctx, &o, nil) == nil && isNamespace {
			n.Note("removed the namespace %s, which an earlier run left", run)
		}
	}
}
