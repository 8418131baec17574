// Package namespace holds the place of one run in a cluster: the namespace, the Job whose
// deadline removes all that the run has created, the NetworkPolicy and Sonde's agent.
package namespace

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/sonde/sonde/internal/backend/cluster/observe"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
)

const (
	// prefix starts the name of each namespace that Sonde creates.
	prefix = "sonde-"
	// runLabel has the name of the run's namespace. Sonde puts it on what has no owner in that namespace.
	runLabel = "sonde/run"
	// Poll is the time between two looks at something that no watch announces.
	Poll = 250 * time.Millisecond
	// endLimit is how long the end of a run waits for the cluster to remove something.
	endLimit = time.Minute
)

// NewName returns a name for a namespace of Sonde's own.
func NewName() string { return prefix + rand.String(8) }

// Options are the user's choices.
type Options struct {
	Name string
	// Exists is true for a namespace of the user's, which Sonde neither creates nor deletes.
	Exists bool
	// Restricted makes a new namespace enforce that Pod Security level.
	Restricted bool
	AgentImage string
	// Note is for what the user should know.
	Note func(format string, args ...any)
}

// A Namespace is safe for concurrent use.
type Namespace struct {
	Options
	Client   *write.Client
	Observer *observe.Observer
	// Agent is set by StartAgent.
	Agent *Helper

	// object is the namespace if Sonde created it. deadline owns all that Sonde creates in it.
	object, deadline *write.Object
	began            time.Time
	// anchor owns the cluster-wide objects, which an object in a namespace cannot. It is nil until there is one.
	anchor *write.Object
	// policy is nil if the network is open.
	policy *write.Object
	groups atomic.Int64

	// alive ends with the run, or with the cause why the run cannot go on.
	alive   context.Context
	fail    context.CancelCauseFunc
	running sync.WaitGroup
}

// Open creates or checks the namespace. The caller closes the result, also if there is an error.
func Open(ctx context.Context, client *write.Client, options Options) (*Namespace, error) {
	n := &Namespace{Options: options, Client: client, Observer: observe.New()}
	n.alive, n.fail = context.WithCancelCause(context.Background())
	n.sweep(ctx)
	var err error
	if n.Exists {
		err = n.checkUnused(ctx)
	} else {
		err = n.createNamespace(ctx)
	}
	if err == nil {
		err = n.setDeadline(ctx)
	}
	if err != nil {
		return n, err
	}
	follow(n, "Pod", n.Observer.SeePod)
	follow(n, "Event", func(e *corev1.Event, _ bool) { n.Observer.SeeEvent(e) })
	return n, nil
}

func follow[T any](n *Namespace, kind string, see func(*T, bool)) {
	n.running.Go(func() {
		n.fail(n.Client.Watch(n.alive, n.Ref("v1", kind, ""), func(o *write.Object, gone bool) {
			typed, err := write.As[T](o)
			if err != nil {
				n.fail(err)
				return
			}
			see(typed, gone)
		}))
	})
}

// Err returns why the run cannot go on, or nil.
func (n *Namespace) Err() error { return context.Cause(n.alive) }

// Fail ends the run with that cause, unless it has one.
func (n *Namespace) Fail(cause error) { n.fail(cause) }

// Ref names an object in the namespace.
func (n *Namespace) Ref(apiVersion, kind, name string) *write.Object {
	return write.Ref(apiVersion, kind, n.Name, name)
}

// PodRef names a pod, and no later one that has its name.
func (n *Namespace) PodRef(pod metav1.Object) *write.Object {
	ref := n.Ref("v1", "Pod", pod.GetName())
	ref.SetUID(pod.GetUID())
	return ref
}

// NewGroup returns one that no pod is in yet.
func (n *Namespace) NewGroup(name string) observe.Group {
	label := fmt.Sprintf("%.8s-%s", n.deadline.GetUID(), strconv.FormatInt(n.groups.Add(1), 10))
	return observe.Group{Label: label, Name: name, Created: time.Now()}
}

// Await looks until done is true or has an error, and reports whether it was true within the limit.
func (n *Namespace) Await(ctx context.Context, limit time.Duration, done func() (bool, error)) (bool, error) {
	for deadline := time.Now().Add(limit); ; wait.For(ctx, Poll) {
		if err := errors.Join(ctx.Err(), n.Err()); err != nil {
			return false, err
		}
		if is, err := done(); is || err != nil || time.Now().After(deadline) {
			return is && err == nil, err
		}
	}
}

func (n *Namespace) createNamespace(ctx context.Context) (err error) {
	object := write.Ref("v1", "Namespace", "", n.Name)
	labels := map[string]string{runLabel: n.Name}
	if n.Restricted {
		labels["pod-security.kubernetes.io/enforce"] = "restricted"
	}
	object.SetLabels(labels)
	if n.object, err = n.Client.Create(ctx, object); apierrors.IsForbidden(err) {
		return text.Hint(err,
			"name an empty namespace with --namespace, or ask for the permissions in Sonde's docs/cluster.md")
	}
	return err
}

// checkUnused refuses a namespace that has workloads: the input's Services and budgets could select their pods.
func (n *Namespace) checkUnused(ctx context.Context) error {
	for _, kind := range [][2]string{
		{"batch/v1", "Job"}, {"batch/v1", "CronJob"}, {"apps/v1", "Deployment"}, {"apps/v1", "StatefulSet"},
		{"apps/v1", "DaemonSet"}, {"apps/v1", "ReplicaSet"}, {"v1", "Pod"},
	} {
		found, err := n.Client.List(ctx, n.Ref(kind[0], kind[1], ""), "")
		if err != nil {
			return err
		}
		for _, o := range found {
			if o.GetName() == deadlineName && o.GetKind() == "Job" {
				return n.inUse()
			}
		}
		if len(found) > 0 {
			return text.Hint(fmt.Errorf("--namespace %s has workloads, such as %s", n.Name, write.Describe(&found[0])),
				"name an empty namespace, or leave the flag out to get a new one")
		}
	}
	return nil
}

func (n *Namespace) inUse() error {
	return text.Hint(fmt.Errorf("another run of Sonde uses the namespace %s, or was killed there", n.Name),
		"wait for its deadline, or remove all of it now: kubectl --namespace %s delete job %s", n.Name, deadlineName)
}

// Owner returns the owner of all that the run creates in the namespace.
func (n *Namespace) Owner() metav1.OwnerReference { return ownerOf(n.deadline) }

// IsRun reports whether the owner is that of some run.
func IsRun(owner metav1.OwnerReference) bool {
	return owner.Kind == "Job" && owner.Name == deadlineName
}

func ownerOf(o *write.Object) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: o.GetAPIVersion(), Kind: o.GetKind(), Name: o.GetName(), UID: o.GetUID()}
}

// Create creates an object that ends with the run. It does not change its argument.
func (n *Namespace) Create(ctx context.Context, o *write.Object) (created *write.Object, err error) {
	owner := n.deadline
	if o = o.DeepCopy(); o.GetNamespace() == "" {
		if owner, err = n.anchorOfRun(ctx); err != nil {
			return nil, err
		}
	}
	o.SetOwnerReferences([]metav1.OwnerReference{ownerOf(owner)})
	// A new namespace gets its ServiceAccount, and a new quota its figures, a moment later.
	const patience = 20 * time.Second
	if _, waitErr := n.Await(ctx, patience, func() (bool, error) {
		created, err = n.Client.Create(ctx, o)
		return !apierrors.IsForbidden(err) || !notYet.MatchString(err.Error()), nil
	}); waitErr != nil {
		return nil, waitErr
	}
	return created, err
}

// Close removes all that is left, and waits until the namespace is gone.
func (n *Namespace) Close(ctx context.Context) error {
	n.stop()
	var errs []error
	if n.Agent != nil {
		errs = append(errs, n.Client.Delete(ctx, n.Agent.pod, new(int64(0))))
	}
	for _, o := range []*write.Object{n.anchor, n.deadline, n.object} {
		if o != nil && errors.Join(errs...) == nil {
			errs = append(errs, n.Client.Delete(ctx, o, nil))
		}
	}
	err := errors.Join(errs...)
	if err == nil {
		err = n.awaitEnd(ctx)
	}
	if err != nil && ctx.Err() == nil {
		return text.Hint(fmt.Errorf("the run in namespace %s is not removed: %w", n.Name, err),
			"the cluster removes its workloads within %s, and the next run removes the rest", text.Duration(Lease))
	}
	return nil
}

// awaitEnd waits for the garbage collector. In the user's namespace, the policy stands for all that the deadline owns.
func (n *Namespace) awaitEnd(ctx context.Context) error {
	last := n.object
	if last == nil {
		last = n.policy
	}
	for began := time.Now(); last != nil && wait.For(ctx, Poll); {
		gone, err := n.Client.Gone(ctx, last)
		if gone || err != nil {
			return err
		} else if time.Since(began) > endLimit {
			return fmt.Errorf("%s is still being deleted after %s", write.Describe(last), text.Duration(endLimit))
		}
	}
	return nil
}

// Keep ends the run, and leaves its objects until the deadline.
func (n *Namespace) Keep(ctx context.Context) error {
	defer n.stop()
	if n.deadline == nil {
		return n.Close(ctx)
	}
	err := n.renew(ctx)
	if err == nil {
		n.Note("the namespace %s is kept; the cluster removes its workloads in %s", n.Name, text.Duration(Lease))
	}
	return err
}

func (n *Namespace) stop() {
	n.fail(errors.New("the run has ended"))
	if n.Agent != nil {
		n.Agent.Close()
	}
	n.running.Wait()
}
