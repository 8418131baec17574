package kube

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sonde/sonde/internal/podspec"
)

// A Controller is a Deployment, a Job or another built-in owner of pods.
type Controller struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Replicas        *int32
		MinReadySeconds int32
		Template        struct{ Metadata metav1.ObjectMeta }
		UpdateStrategy  struct {
			Type          string
			RollingUpdate struct{ Partition int32 }
		}
	}
	Status struct {
		Replicas, UpdatedReplicas, Active                                      int32
		DesiredNumberScheduled, CurrentNumberScheduled, UpdatedNumberScheduled int32
		CurrentRevision, UpdateRevision                                        string
		LastSuccessfulTime                                                     metav1.Time
		Conditions                                                             []metav1.Condition
	}
	// JSON is the whole object. It is nil for one that was only listed.
	JSON []byte `json:"-"`
}

func decodeController(data []byte) (*Controller, error) {
	c := &Controller{JSON: data}
	err := json.Unmarshal(data, c)
	trim(&c.ObjectMeta)
	return c, err
}

// Condition returns the condition of that type, or an empty one.
func (c *Controller) Condition(kind string) metav1.Condition {
	for _, each := range c.Status.Conditions {
		if each.Type == kind {
			return each
		}
	}
	return metav1.Condition{}
}

// Has reports whether the condition of that type is true.
func (c *Controller) Has(kind string) bool { return c.Condition(kind).Status == metav1.ConditionTrue }

// A Snapshot is a cluster's pods and the objects around them at one time. It holds whole
// namespaces, also what is outside its scope, because a cause may lie there.
type Snapshot struct {
	// Time is the API server's, so the user's clock does not matter. For a saved
	// list it is the latest time in the list.
	Time     time.Time
	Pods     []*corev1.Pod
	Services map[Ref]*corev1.Service
	Budgets  map[Ref]*policyv1.PodDisruptionBudget
	// EventsErr says why the events are missing, or is nil.
	EventsErr error
	// ListErrs say which other kinds of object could not be listed.
	ListErrs []error

	scope       Scope
	events      map[Ref][]Event
	oldestEvent map[string]time.Time // by namespace
	controllers map[Ref]*Controller
	configMaps  map[Ref]*corev1.ConfigMap
	// requested holds the single objects that were asked for, so that none is asked for twice.
	requested map[Ref]bool
	// withServices holds the namespaces whose Services are known. "" stands for all.
	withServices map[string]bool
}

func newSnapshot(scope Scope) *Snapshot {
	return &Snapshot{
		Services:     map[Ref]*corev1.Service{},
		Budgets:      map[Ref]*policyv1.PodDisruptionBudget{},
		scope:        scope,
		events:       map[Ref][]Event{},
		oldestEvent:  map[string]time.Time{},
		controllers:  map[Ref]*Controller{},
		configMaps:   map[Ref]*corev1.ConfigMap{},
		requested:    map[Ref]bool{},
		withServices: map[string]bool{},
	}
}

// trim drops what can make up most of an object's size, and is never used.
func trim(meta *metav1.ObjectMeta) {
	meta.ManagedFields = nil
	if delete(meta.Annotations, corev1.LastAppliedConfigAnnotation); len(meta.Annotations) == 0 {
		meta.Annotations = nil
	}
}

// addPod keeps only the volumes that can name a dependency, and drops other large parts that are never used.
func (s *Snapshot) addPod(pod *corev1.Pod) {
	trim(&pod.ObjectMeta)
	var volumes []corev1.Volume
	for _, v := range pod.Spec.Volumes {
		if len(configMapsIn(v)) > 0 && !strings.HasPrefix(v.Name, "kube-api-access-") {
			volumes = append(volumes, v)
		}
	}
	pod.Spec.Volumes, pod.Spec.Tolerations, pod.Spec.Affinity = volumes, nil, nil
	for _, c := range podspec.Containers(&pod.Spec) {
		if c.Resources.Requests = nil; volumes == nil {
			c.VolumeMounts = nil
		}
	}
	for i := range pod.Status.ContainerStatuses {
		status := &pod.Status.ContainerStatuses[i]
		status.VolumeMounts, status.Resources, status.AllocatedResources, status.User = nil, nil, nil, nil
	}
	pod.Status.Conditions = slices.Clone(pod.Status.Conditions) // the decoder leaves spare room
	s.Pods = append(s.Pods, pod)
}

func (s *Snapshot) addService(service *corev1.Service) {
	trim(&service.ObjectMeta)
	s.Services[ServiceRef(service.Namespace, service.Name)], s.withServices[service.Namespace] = service, true
}

func (s *Snapshot) addBudget(budget *policyv1.PodDisruptionBudget) {
	trim(&budget.ObjectMeta)
	s.Budgets[BudgetRef(budget)] = budget
}

func (s *Snapshot) addConfigMap(configMap *corev1.ConfigMap) {
	trim(&configMap.ObjectMeta)
	s.configMaps[configMaps.ref(configMap.Namespace, configMap.Name)] = configMap
}

// HasServices reports whether the namespace's Services are known, so that any other does not exist.
func (s *Snapshot) HasServices(namespace string) bool {
	return s.withServices[""] || s.withServices[namespace]
}

// ConfigMaps returns those of the pod that have been read.
func (s *Snapshot) ConfigMaps(pod *corev1.Pod) (all []*corev1.ConfigMap) {
	for _, ref := range configMapsOf(pod) {
		if s.configMaps[ref] != nil {
			all = append(all, s.configMaps[ref])
		}
	}
	return all
}

func configMapsOf(pod *corev1.Pod) (refs []Ref) {
	add := func(names ...string) {
		for _, name := range names {
			refs = append(refs, configMaps.ref(pod.Namespace, name))
		}
	}
	for _, v := range pod.Spec.Volumes {
		add(configMapsIn(v)...)
	}
	for _, c := range podspec.Containers(&pod.Spec) {
		for _, from := range c.EnvFrom {
			if from.ConfigMapRef != nil {
				add(from.ConfigMapRef.Name)
			}
		}
		for _, v := range c.Env {
			if v.ValueFrom != nil && v.ValueFrom.ConfigMapKeyRef != nil {
				add(v.ValueFrom.ConfigMapKeyRef.Name)
			}
		}
	}
	return refs
}

func configMapsIn(volume corev1.Volume) (names []string) {
	if projected := podspec.AsProjected(volume.VolumeSource); projected != nil {
		for _, source := range projected.Sources {
			if source.ConfigMap != nil {
				names = append(names, source.ConfigMap.Name)
			}
		}
	}
	return names
}

// Annotations returns those of a controller, a Service or a budget.
func (s *Snapshot) Annotations(ref Ref) map[string]string {
	switch {
	case s.controllers[ref] != nil:
		return s.controllers[ref].Annotations
	case s.Services[ref] != nil:
		return s.Services[ref].Annotations
	case s.Budgets[ref] != nil:
		return s.Budgets[ref].Annotations
	}
	return nil
}

// Controllers returns the built-in controllers that have been read, in order.
func (s *Snapshot) Controllers() []Ref {
	return slices.SortedFunc(maps.Keys(s.controllers), Ref.Compare)
}

// Controller returns a built-in controller, or nil if it has not been read.
func (s *Snapshot) Controller(ref Ref) *Controller { return s.controllers[ref] }

// Owners returns the pod, its controller, the controller of that, and so on up
// to the top owner, as far as they are known.
func (s *Snapshot) Owners(pod *corev1.Pod) []Ref {
	owner, ok := controllerOf(pod)
	if !ok {
		return []Ref{PodRef(pod)}
	}
	chain := append([]Ref{PodRef(pod)}, s.ControllerOwners(owner)...)
	// A Deployment names each ReplicaSet after itself and the hash of its template.
	name, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"])
	if hashed && s.controllers[owner] == nil && owner == replicaSets.ref(pod.Namespace, owner.Name) {
		chain = append(chain, s.ControllerOwners(deployments.ref(pod.Namespace, name))...)
	}
	return chain
}

// ControllerOwners is [Snapshot.Owners] for a controller.
func (s *Snapshot) ControllerOwners(ref Ref) []Ref {
	chain := []Ref{ref}
	for s.controllers[ref] != nil {
		owner, ok := controllerOf(s.controllers[ref])
		if !ok || slices.Contains(chain, owner) {
			break
		}
		chain, ref = append(chain, owner), owner
	}
	return chain
}

// FailedToCreate returns the controllers that have failed to create a pod.
func (s *Snapshot) FailedToCreate() (refs []Ref) {
	for ref, all := range s.events {
		if ref.BuiltIn() && slices.ContainsFunc(all, func(e Event) bool { return e.Reason == "FailedCreate" }) {
			refs = append(refs, ref)
		}
	}
	slices.SortFunc(refs, Ref.Compare)
	return refs
}
