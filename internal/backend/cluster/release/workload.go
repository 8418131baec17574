package release

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/workload"
)

// templatePath returns where the object has its pod's metadata and spec, or nil if it has none.
func templatePath(o *write.Object) []string {
	for _, path := range [][]string{{}, {"spec", "template"}, {"spec", "jobTemplate", "spec", "template"}} {
		_, found, _ := unstructured.NestedFieldNoCopy(o.Object, slices.Concat(path, []string{"spec", "containers"})...)
		if found && (len(path) > 0 || o.GetKind() == "Pod") {
			return path
		}
	}
	return nil
}

// HasPods reports whether the object is a pod, or has a template for its pods.
func HasPods(o *write.Object) bool { return templatePath(o) != nil }

// Template returns a copy of the object's pod.
func Template(o *write.Object) (*corev1.PodTemplateSpec, error) {
	content, _, err := unstructured.NestedMap(o.Object, templatePath(o)...)
	if err != nil {
		return nil, err
	}
	return write.As[corev1.PodTemplateSpec](&write.Object{Object: content})
}

// ChangeTemplate changes the object's pod in place.
func ChangeTemplate(o *write.Object, change func(*corev1.PodTemplateSpec)) error {
	template, err := Template(o)
	if err != nil {
		return err
	}
	change(template)
	path := templatePath(o)
	for key, value := range write.From(template).Object {
		err = cmp.Or(err, unstructured.SetNestedField(o.Object, value, slices.Concat(path, []string{key})...))
	}
	return err
}

// useProbes gives a pod all that a fix can change in the other, and takes out the containers that the other lacks.
func useProbes(pod *corev1.PodSpec, from *corev1.Pod) {
	from = from.DeepCopy()
	skipped := func(c corev1.Container) bool { return podspec.Container(&from.Spec, c.Name) == nil }
	pod.InitContainers = slices.DeleteFunc(pod.InitContainers, skipped)
	pod.Containers = slices.DeleteFunc(pod.Containers, skipped)
	pod.TerminationGracePeriodSeconds = from.Spec.TerminationGracePeriodSeconds
	for _, c := range podspec.Containers(pod) {
		own := podspec.Container(&from.Spec, c.Name)
		c.StartupProbe, c.LivenessProbe, c.ReadinessProbe = own.StartupProbe, own.LivenessProbe, own.ReadinessProbe
		c.Lifecycle = own.Lifecycle
	}
}

func (c confiner) podOf(o *write.Object) *podspec.Spec {
	name := cmp.Or(o.GetName(), strings.TrimSuffix(o.GetGenerateName(), "-"))
	for _, spec := range c.Pods {
		if spec.Workload.Kind == o.GetKind() && spec.Workload.Name == name {
			return spec
		}
	}
	return nil
}

func (c confiner) prepareWorkload(o *write.Object) (added []*write.Object, err error) {
	spec := c.podOf(o)
	variables := c.variablesOf(spec)
	if variables != nil {
		added = append(added, write.From(variables))
	}
	err = ChangeTemplate(o, func(template *corev1.PodTemplateSpec) {
		pod := &template.Spec
		useProbes(pod, spec.Pod)
		// With a high priority, the copy could preempt real pods.
		pod.PriorityClassName, pod.Priority = "", nil
		for _, container := range podspec.Containers(pod) {
			container.Image = podspec.Container(&spec.Pod.Spec, container.Name).Image
			setVariables(container, spec, variables)
		}
		for i, v := range pod.Volumes {
			if slices.Contains(c.EmptyVolumes, v.Name) {
				pod.Volumes[i].VolumeSource = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
			} else if v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil {
				confineClaim(&v.Ephemeral.VolumeClaimTemplate.Spec)
			}
		}
	})
	c.rewrite(o.Object, false) // the probes and hooks have their old names again
	return added, cmp.Or(err, prepareController(o, spec))
}

// variablesOf returns a Secret with the values of --env, which may be passwords. It returns nil if there is none.
func (c confiner) variablesOf(spec *podspec.Spec) *corev1.Secret {
	if spec.Overrides == nil {
		return nil
	}
	w := spec.Workload
	name := fmt.Sprintf("%s-sonde-%s", w.Name, strings.ToLower(w.Kind))
	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: name},
		Data:       map[string][]byte{},
	}
	for i, v := range spec.Overrides {
		secret.Data[strconv.Itoa(i)] = []byte(c.Rewrite(v.Value))
	}
	return secret
}

func setVariables(c *corev1.Container, spec *podspec.Spec, values *corev1.Secret) {
	for i, v := range spec.Overrides {
		variable := corev1.EnvVar{Name: v.Name, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
			LocalObjectReference: corev1.LocalObjectReference{Name: values.Name}, Key: strconv.Itoa(i),
		}}}
		// It comes first, so that $(NAME) in any other variable finds it.
		c.Env = slices.DeleteFunc(c.Env, func(own corev1.EnvVar) bool { return own.Name == v.Name })
		c.Env = slices.Insert(c.Env, 0, variable)
	}
	for _, from := range c.EnvFrom {
		if values != nil && from.SecretRef != nil { // the variables stand in for a source that is missing
			from.SecretRef.Optional = new(true)
		} else if values != nil && from.ConfigMapRef != nil {
			from.ConfigMapRef.Optional = new(true)
		}
	}
}

func prepareController(o *write.Object, spec *podspec.Spec) error {
	own, _ := o.Object["spec"].(map[string]any) // it has a template
	if workload.HasReplicas(spec.Workload) {
		own["replicas"] = int64(workload.Replicas(spec.Set, spec.Workload))
	}
	if o.GetKind() == "CronJob" { // it would run in the middle of some drill
		own["suspend"] = true
	}
	// These hold back a rollout until a person goes on.
	delete(own, "paused")
	unstructured.RemoveNestedField(own, "updateStrategy", "rollingUpdate", "partition")
	for _, template := range mappings(own["volumeClaimTemplates"]) {
		claim := &write.Object{Object: template}
		if err := convert(claim, func(claim *corev1.PersistentVolumeClaim) { confineClaim(&claim.Spec) }); err != nil {
			return err
		}
		template["spec"] = claim.Object["spec"]
	}
	delete(own, "persistentVolumeClaimRetentionPolicy") // the claims must outlast a new start of the workload
	if spec.FixedController == nil {
		return nil
	}
	strategy := "updateStrategy"
	if o.GetKind() == "Deployment" {
		strategy = "strategy"
	}
	var err error
	for key, value := range map[string]*intstr.IntOrString{
		"maxSurge": spec.FixedController.MaxSurge, "maxUnavailable": spec.FixedController.MaxUnavailable,
	} {
		if value != nil && value.Type == intstr.Int {
			err = cmp.Or(err, unstructured.SetNestedField(own, int64(value.IntVal), strategy, "rollingUpdate", key))
		}
	}
	return err
}

// EnsureReplica gives one replica to a workload that has none, and reports whether it did.
func EnsureReplica(o *write.Object) bool {
	spec, _ := o.Object["spec"].(map[string]any)
	if spec["replicas"] != int64(0) {
		return false
	}
	spec["replicas"] = int64(1)
	return true
}

// OwnClaims gives an owner to the claims that a StatefulSet will create.
func OwnClaims(o *write.Object, owner metav1.OwnerReference) {
	spec, _ := o.Object["spec"].(map[string]any)
	for _, template := range mappings(spec["volumeClaimTemplates"]) {
		(&write.Object{Object: template}).SetOwnerReferences([]metav1.OwnerReference{owner})
	}
}
