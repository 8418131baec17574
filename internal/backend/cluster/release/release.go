// Package release turns an input into the objects that go into the namespace of a run, in
// Helm's order. It leaves out or changes what could touch anything else. It makes no request.
package release

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
)

// Options say where the input goes, and what the user has allowed.
type Options struct {
	Namespace string
	// Serves reports whether the cluster knows a kind, and whether its objects have a namespace.
	Serves func(schema.GroupVersionKind) (served, namespaced bool)
	// Rewrite moves the names of the input's Services in a text to Namespace.
	Rewrite func(string) string
	// Pods has the pod of each workload as the flags and the fixes have changed it. Others are left out.
	Pods []*podspec.Spec
	// EmptyVolumes names the volumes that become an emptyDir.
	EmptyVolumes                      []string
	AllowClusterObjects, AllowNetwork bool
}

// A Release is what is installed.
type Release struct {
	// Objects are no hooks.
	Objects []*write.Object
	LeftOut []LeftOut
	// AddedAccounts names the ServiceAccounts that a pod needs, and that the input lacks.
	AddedAccounts []string

	hooks []*write.Object
}

// LeftOut is an object of the input that is not installed.
type LeftOut struct {
	Object *write.Object
	Why    Why
}

// New does not change its arguments.
func New(input []source.Object, options Options) (*Release, error) {
	objects, err := decode(input)
	if err != nil {
		return nil, err
	}
	c := confiner{Options: options, namespaces: map[string]bool{}, defined: definedKinds(objects)}
	for _, o := range objects {
		if _, namespaced := c.serves(o); namespaced {
			c.namespaces[cmp.Or(o.GetNamespace(), metav1.NamespaceDefault)] = true
		}
	}
	r := &Release{}
	for _, o := range objects {
		if why := c.leaveOut(o); why != "" {
			r.LeftOut = append(r.LeftOut, LeftOut{o, why})
			continue
		}
		added, err := c.prepare(o)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", write.Describe(o), err)
		}
		if r.Objects = append(r.Objects, added...); IsHook(o) {
			r.hooks = append(r.hooks, o)
		} else {
			r.Objects = append(r.Objects, o)
		}
	}
	r.addAccounts(options.Namespace)
	slices.SortStableFunc(r.Objects, byKind)
	// This is the order of hookByWeight in Helm's pkg/action.
	slices.SortStableFunc(r.hooks, func(a, b *write.Object) int {
		return cmp.Or(cmp.Compare(weight(a), weight(b)), cmp.Compare(a.GetName(), b.GetName()), byKind(a, b))
	})
	return r, nil
}

// addAccounts adds each ServiceAccount without which the server would refuse a pod. Such an account
// is often made by another tool, for a cloud's permissions.
func (r *Release) addAccounts(namespace string) {
	for _, o := range slices.Concat(r.Objects, r.hooks) {
		if !HasPods(o) {
			continue
		}
		name := field(o, slices.Concat(templatePath(o), []string{"spec", "serviceAccountName"})...)
		account := write.Ref("v1", "ServiceAccount", namespace, name)
		has := func(other *write.Object) bool { return Same(account, other) }
		if name == "" || name == "default" || slices.ContainsFunc(r.Objects, has) || slices.ContainsFunc(r.hooks, has) {
			continue
		}
		r.AddedAccounts, r.Objects = append(r.AddedAccounts, name), append(r.Objects, account)
	}
}

// decode keeps the last of several objects with one name, as kubectl apply does.
func decode(input []source.Object) (objects []*write.Object, err error) {
	for _, from := range input {
		o := &write.Object{}
		if err := o.UnmarshalJSON(from.JSON); err != nil {
			return nil, fmt.Errorf("%s has an object that cannot be installed: its apiVersion or kind is not valid", from.File)
		}
		if metav1.GetControllerOf(o) != nil { // in a dump of a cluster, its owner makes it again
			continue
		}
		i := slices.IndexFunc(objects, func(other *write.Object) bool {
			return Same(o, other) && IsHook(o) == IsHook(other)
		})
		if i < 0 {
			objects = append(objects, o)
			continue
		}
		if a, b := objects[i].GetNamespace(), o.GetNamespace(); a != b && a != "" && b != "" {
			return nil, text.Hint(
				fmt.Errorf("%s: the input has %s in both the namespaces %s and %s, and a run has only one", from.File,
					write.Describe(o), a, b), "name only the files of one namespace, or leave the others out with --exclude")
		}
		objects[i] = o
	}
	return objects, nil
}

// Same reports whether two objects cannot both be in one namespace.
func Same(a, b *write.Object) bool {
	return a.GetName() != "" && a.GetName() == b.GetName() &&
		a.GroupVersionKind().GroupKind() == b.GroupVersionKind().GroupKind()
}

// kindOrder follows InstallOrder in Helm's releaseutil. Other kinds come last.
var kindOrder = strings.Fields(`PriorityClass ResourceQuota LimitRange PodDisruptionBudget ServiceAccount Secret
	ConfigMap StorageClass PersistentVolumeClaim CustomResourceDefinition ClusterRole ClusterRoleBinding Role RoleBinding
	Service DaemonSet Pod ReplicationController ReplicaSet Deployment StatefulSet Job CronJob`)

func byKind(a, b *write.Object) int {
	rank := func(o *write.Object) int {
		if i := slices.Index(kindOrder, o.GetKind()); i >= 0 {
			return i
		}
		return len(kindOrder)
	}
	return cmp.Compare(rank(a), rank(b))
}

const (
	hookAnnotation   = "helm.sh/hook"
	deleteAnnotation = "helm.sh/hook-delete-policy"
)

// An Event is a moment at which Helm creates hooks.
type Event string

// The events that a run has.
const (
	PreInstall  Event = "pre-install"
	PostInstall Event = "post-install"
	PreUpgrade  Event = "pre-upgrade"
	PostUpgrade Event = "post-upgrade"
)

// Hooks returns those of the event, in the order in which Helm creates them.
func (r *Release) Hooks(event Event) []*write.Object {
	return slices.DeleteFunc(slices.Clone(r.hooks), func(o *write.Object) bool {
		return !slices.Contains(hookList(o, hookAnnotation), string(event))
	})
}

// IsHook reports whether Helm creates the object only at some events.
func IsHook(o *write.Object) bool { return hookList(o, hookAnnotation) != nil }

// DeletedAfterSuccess reports whether Helm deletes the hook once all hooks of its event have run.
func DeletedAfterSuccess(hook *write.Object) bool {
	return slices.Contains(hookList(hook, deleteAnnotation), "hook-succeeded")
}

func hookList(o *write.Object, key string) (words []string) {
	for word := range strings.FieldsSeq(strings.ReplaceAll(strings.ToLower(annotation(o, key)), ",", " ")) {
		words = append(words, word)
	}
	return words
}

func weight(hook *write.Object) int {
	n, _ := strconv.Atoi(annotation(hook, "helm.sh/hook-weight")) // Helm also takes any other text as 0
	return n
}

func annotation(o *write.Object, key string) string { return o.GetAnnotations()[key] }

// KeepSecrets gives each Secret the values that it has in the other release, for the keys that both
// have. A chart keeps its random passwords in an upgrade with lookup, which helm template does not run.
func (r *Release) KeepSecrets(other *Release) {
	for _, own := range slices.Concat(r.Objects, r.hooks) {
		for _, from := range slices.Concat(other.Objects, other.hooks) {
			data, _ := own.Object["data"].(map[string]any)
			values, _ := from.Object["data"].(map[string]any)
			for key := range data {
				if value, ok := values[key]; ok && own.GetKind() == "Secret" && Same(own, from) {
					data[key] = value
				}
			}
		}
	}
}
