package kube

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sonde/sonde/internal/text"
)

// A resource is a kind of object that Sonde reads. All are at version v1.
type resource struct{ group, kind, plural, short string }

var (
	pods         = resource{"", "Pod", "pods", "po"}
	events       = resource{"", "Event", "events", "ev"}
	services     = resource{"", "Service", "services", "svc"}
	configMaps   = resource{"", "ConfigMap", "configmaps", "cm"}
	budgets      = resource{"policy", "PodDisruptionBudget", "poddisruptionbudgets", "pdb"}
	namespaces   = resource{"", "Namespace", "namespaces", "ns"}
	deployments  = resource{"apps", "Deployment", "deployments", "deploy"}
	replicaSets  = resource{"apps", "ReplicaSet", "replicasets", "rs"}
	statefulSets = resource{"apps", "StatefulSet", "statefulsets", "sts"}
	daemonSets   = resource{"apps", "DaemonSet", "daemonsets", "ds"}
	jobs         = resource{"batch", "Job", "jobs", "job"}
	cronJobs     = resource{"batch", "CronJob", "cronjobs", "cj"}

	// workloads has each owner before what it owns.
	workloads = []resource{deployments, statefulSets, daemonSets, cronJobs, replicaSets, jobs, pods}
)

func (r resource) apiVersion() string {
	return schema.GroupVersion{Group: r.group, Version: "v1"}.String()
}

func (r resource) ref(namespace, name string) Ref { return Ref{r.group, r.kind, namespace, name} }

// A Ref names an object.
type Ref struct{ Group, Kind, Namespace, Name string }

func refOf(apiVersion, kind, namespace, name string) Ref {
	return Ref{schema.FromAPIVersionAndKind(apiVersion, kind).Group, kind, namespace, name}
}

// PodRef names a pod.
func PodRef(pod metav1.Object) Ref { return pods.ref(pod.GetNamespace(), pod.GetName()) }

// ServiceRef names a Service.
func ServiceRef(namespace, name string) Ref { return services.ref(namespace, name) }

// BudgetRef names a PodDisruptionBudget.
func BudgetRef(budget metav1.Object) Ref { return budgets.ref(budget.GetNamespace(), budget.GetName()) }

// Compare orders by namespace, name and kind.
func (r Ref) Compare(other Ref) int {
	return cmp.Or(cmp.Compare(r.Namespace, other.Namespace), cmp.Compare(r.Name, other.Name),
		cmp.Compare(r.Kind, other.Kind))
}

// String returns KIND/NAME, as kubectl takes it.
func (r Ref) String() string { return strings.ToLower(r.Kind) + "/" + r.Name }

// BuiltIn reports whether the object is a Pod, or one of Kubernetes's own
// controllers of pods.
func (r Ref) BuiltIn() bool {
	_, ok := r.resource()
	return ok
}

// ShortKind returns kubectl's short name for the kind of a built-in object.
func (r Ref) ShortKind() string {
	kind, _ := r.resource()
	return kind.short
}

// APIVersion returns that of a built-in object.
func (r Ref) APIVersion() string { return resource{group: r.Group}.apiVersion() }

func (r Ref) resource() (resource, bool) {
	i := slices.IndexFunc(workloads, func(w resource) bool { return w.group == r.Group && w.kind == r.Kind })
	if i < 0 {
		return resource{}, false
	}
	return workloads[i], true
}

// controllerOf returns the object's controller. The Node that owns the mirror of
// a static pod does not count, since it holds no pod spec.
func controllerOf(object metav1.Object) (Ref, bool) {
	owner := metav1.GetControllerOfNoCopy(object)
	if owner == nil || owner.Kind == "Node" {
		return Ref{}, false
	}
	return refOf(owner.APIVersion, owner.Kind, object.GetNamespace(), owner.Name), true
}

// A Target is a workload, a Service or a budget that the user named. Its kind is in
// the user's own spelling, unless it is built in.
type Target struct{ Kind, Name string }

// ParseTarget reads KIND/NAME. A built-in kind may be spelt in any way that
// kubectl accepts.
func ParseTarget(arg string) (Target, error) {
	kind, name, _ := strings.Cut(arg, "/")
	kind, group, _ := strings.Cut(strings.ToLower(kind), ".")
	if len(validation.IsDNS1035Label(kind)) > 0 || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return Target{}, text.Hint(fmt.Errorf("%q is not KIND/NAME", arg), "name a workload as in deploy/web or pod/web-0")
	}
	for _, w := range append(slices.Clone(workloads), services, budgets) {
		if slices.Contains([]string{strings.ToLower(w.kind), w.plural, w.short}, kind) && (group == "" || strings.TrimPrefix(group, "v1.") == w.group) {
			return Target{w.kind, name}, nil
		}
	}
	return Target{kind, name}, nil
}

func (t Target) String() string { return Ref{Kind: t.Kind, Name: t.Name}.String() }

func (t Target) matches(r Ref) bool {
	return t.Name == r.Name && (strings.EqualFold(t.Kind, r.Kind) || strings.EqualFold(t.Kind, r.Kind+"s"))
}

func (t Target) resource() (resource, bool) {
	i := slices.IndexFunc(workloads, func(w resource) bool { return w.kind == t.Kind })
	if i < 0 {
		return resource{}, false
	}
	return workloads[i], true
}
