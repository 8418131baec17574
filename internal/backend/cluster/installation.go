//go:build unix

package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sonde/sonde/internal/backend/cluster/namespace"
	"github.com/sonde/sonde/internal/backend/cluster/observe"
	"github.com/sonde/sonde/internal/backend/cluster/release"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/text"
)

// These are the longest grace periods of a pod that Sonde removes, in seconds.
const (
	// shortGrace lets an app close its files, if its claim will be used again.
	shortGrace = 10
	noGrace    = 1
)

// An installation is the objects that exist for the app now. It is safe for concurrent use.
type installation struct {
	namespace *namespace.Namespace

	mu      sync.Mutex
	objects []*object
}

// An object is one that Sonde has created.
type object struct {
	// given is what the input has, and sent is that with Sonde's label. live is what the server stored.
	given, sent, live *write.Object
	// group has no label if the object has no pods.
	group observe.Group
}

func (i *installation) all() []*object {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.objects)
}

// find returns nil if the object does not exist.
func (i *installation) find(like *write.Object) *object {
	for _, o := range i.all() {
		if release.Same(o.live, like) {
			return o
		}
	}
	return nil
}

// labelled returns the object with its pods in the group, and its claims owned by the run.
func (i *installation) labelled(given *write.Object, group observe.Group) (*write.Object, error) {
	sent := given.DeepCopy()
	if !release.HasPods(sent) {
		return sent, nil
	}
	release.OwnClaims(sent, i.namespace.Owner())
	return sent, release.ChangeTemplate(sent, func(template *corev1.PodTemplateSpec) {
		if template.Labels == nil {
			template.Labels = map[string]string{}
		}
		template.Labels[observe.GroupLabel] = group.Label
	})
}

// create returns nil, and no error, for an object that the cluster has already, and that Sonde must leave alone.
func (i *installation) create(ctx context.Context, given *write.Object) (o *object, err error) {
	n := i.namespace
	if o = (&object{given: given}); release.HasPods(given) {
		o.group = n.NewGroup(cmp.Or(given.GetName(), given.GetGenerateName()))
	}
	if o.sent, err = i.labelled(given, o.group); err != nil {
		return nil, fmt.Errorf("%s: %w", write.Describe(given), err)
	}
	if served, _ := n.Client.Serves(given.GroupVersionKind()); !served {
		if err := i.awaitKind(ctx, given); err != nil {
			return nil, err
		}
	}
	o.live, err = n.Create(ctx, o.sent)
	switch exists := apierrors.IsAlreadyExists(err); {
	case exists && (given.GetNamespace() == "" || given.GetKind() == "ServiceAccount"):
		n.Note("%s exists already, and is left as it is", write.Describe(given))
		return nil, nil
	case exists && n.Exists:
		return nil, text.Hint(err, "Sonde changes only what it has created: delete that object, or use another namespace")
	case err != nil:
		return nil, err
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.objects = append(i.objects, o)
	return o, nil
}

// awaitKind waits until the server knows a kind that the input has just defined.
func (i *installation) awaitKind(ctx context.Context, o *write.Object) error {
	client := i.namespace.Client
	known, err := i.namespace.Await(ctx, 30*time.Second, func() (bool, error) {
		err := client.Discover(ctx)
		served, _ := client.Serves(o.GroupVersionKind())
		return served, err
	})
	if !known && err == nil {
		return fmt.Errorf("cannot create %s: the cluster does not know the kind in %s", write.Describe(o), o.GetAPIVersion())
	}
	return err
}

// remove deletes the objects, and returns when they and their pods are gone. A pod gets at most that many seconds.
func (i *installation) remove(ctx context.Context, grace int64, objects ...*object) error {
	n := i.namespace
	objects = slices.DeleteFunc(slices.Clone(objects), func(o *object) bool { return o == nil })
	for _, o := range slices.Backward(objects) {
		if err := n.Client.Delete(ctx, o.live, nil); err != nil {
			return err
		}
	}
	i.mu.Lock()
	i.objects = slices.DeleteFunc(i.objects, func(o *object) bool { return slices.Contains(objects, o) })
	i.mu.Unlock()
	hastened, left := map[types.UID]bool{}, ""
	gone, err := n.Await(ctx, 2*time.Minute, func() (bool, error) {
		left = ""
		for _, o := range objects {
			for _, pod := range n.Observer.Pods(o.group) {
				// Until the garbage collector has deleted the pod, its controller would make another.
				if left = "pod " + pod.Name; pod.DeletionTimestamp != nil && !hastened[pod.UID] &&
					*pod.DeletionGracePeriodSeconds > grace {
					if err := n.Client.Delete(ctx, n.PodRef(pod), &grace); err != nil {
						return false, err
					}
					hastened[pod.UID] = true
				}
			}
		}
		return left == "", nil
	})
	if !gone && err == nil {
		return fmt.Errorf("%s does not go away", left)
	}
	return err
}

// removeAll also removes the claims. Custom resources go first, while their operator can still clean up after them.
func (i *installation) removeAll(ctx context.Context) error {
	n, all := i.namespace, i.all()
	if len(all) == 0 {
		return nil
	}
	custom := slices.DeleteFunc(slices.Clone(all), func(o *object) bool {
		group := o.live.GroupVersionKind().Group
		return !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
	})
	if err := cmp.Or(i.remove(ctx, noGrace, custom...), i.awaitGone(ctx, custom, true)); err != nil {
		return err
	}
	all = i.all()
	if err := i.remove(ctx, noGrace, all...); err != nil {
		return err
	}
	if slices.ContainsFunc(all, func(o *object) bool { return o.live.GetKind() == "StatefulSet" }) {
		claims, err := n.Client.List(ctx, n.Ref("v1", "PersistentVolumeClaim", ""), "")
		for _, claim := range claims {
			if slices.Contains(claim.GetOwnerReferences(), n.Owner()) {
				all, err = append(all, &object{live: &claim}), errors.Join(err, n.Client.Delete(ctx, &claim, nil))
			}
		}
		if err != nil {
			return err
		}
	}
	// These have finalizers of the cluster's own, and must be gone before their names are used again.
	return i.awaitGone(ctx, slices.DeleteFunc(all, func(o *object) bool {
		return o.live.GetKind() != "PersistentVolumeClaim" && o.live.GetKind() != "CustomResourceDefinition"
	}), false)
}

// awaitGone waits for the finalizers of objects that were deleted. With force, it takes away those that do not end.
func (i *installation) awaitGone(ctx context.Context, objects []*object, force bool) error {
	const patience = 30 * time.Second
	n, deadline := i.namespace, time.Now().Add(patience)
	for _, o := range objects {
		gone, err := n.Await(ctx, time.Until(deadline), func() (bool, error) { return n.Client.Gone(ctx, o.live) })
		switch {
		case gone:
		case err != nil:
			return err
		case !force:
			return fmt.Errorf("%s does not go away", write.Describe(o.live))
		default:
			n.Note("the finalizers of %s did not end in %s, and were removed", write.Describe(o.live), text.Duration(patience))
			if err := n.Client.Patch(ctx, o.live, map[string]any{"metadata": map[string]any{"finalizers": nil}}); err != nil {
				return err
			}
		}
	}
	return nil
}

// wanted returns how many pods the workload should have. That of a DaemonSet is 0 until its controller has counted.
func (i *installation) wanted(o *object) int {
	i.mu.Lock()
	defer i.mu.Unlock()
	if o.live.GetKind() == "DaemonSet" {
		desired, _, _ := unstructured.NestedInt64(o.live.Object, "status", "desiredNumberScheduled")
		return int(desired)
	}
	if replicas, found, _ := unstructured.NestedInt64(o.sent.Object, "spec", "replicas"); found {
		return int(replicas)
	}
	return 1
}

// countNodes waits until a DaemonSet's controller has said on how many nodes it runs.
func (i *installation) countNodes(ctx context.Context, o *object) error {
	if o.live.GetKind() != "DaemonSet" {
		return nil
	}
	_, err := i.namespace.Await(ctx, time.Minute, func() (bool, error) {
		live, err := i.namespace.Client.Get(ctx, o.live)
		if err != nil {
			return false, err
		}
		i.mu.Lock()
		defer i.mu.Unlock()
		o.live.Object["status"] = live.Object["status"]
		generation, _, _ := unstructured.NestedInt64(live.Object, "status", "observedGeneration")
		return generation > 0, nil
	})
	return err
}
