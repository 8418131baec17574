package manifest

import (
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// keep stores the objects that pods refer to, or that act on them. A value that does
// not decode is left out, so a container that needs it gets the error for a missing key.
func (r reader) keep(o object) {
	meta := metav1.ObjectMeta{Namespace: o.namespace, Name: o.name}
	for _, key := range []string{hookAnnotation, deleteAnnotation} {
		if value := yamldoc.Text(o.node, "metadata", "annotations", key); value != "" {
			metav1.SetMetaDataAnnotation(&meta, key, value)
		}
	}
	d := decoder{parameters: o.parameters}
	spec := yamldoc.Get(o.node, "spec")
	switch group, _, _ := strings.Cut(o.apiVersion, "/"); group + "/" + o.kind {
	case "v1/ConfigMap":
		c := &corev1.ConfigMap{ObjectMeta: meta}
		decodeInto(&d, yamldoc.Get(o.node, "data"), &c.Data)
		decodeInto(&d, yamldoc.Get(o.node, "binaryData"), &c.BinaryData)
		r.set.ConfigMaps = append(r.set.ConfigMaps, c)
	case "v1/Secret":
		s := &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{}}
		var plain map[string]string
		decodeInto(&d, yamldoc.Get(o.node, "data"), &s.Data)
		decodeInto(&d, yamldoc.Get(o.node, "stringData"), &plain)
		for key, value := range plain {
			s.Data[key] = []byte(value)
		}
		r.set.Secrets = append(r.set.Secrets, s)
	case "external-secrets.io/ExternalSecret":
		r.set.ManagedSecrets = append(r.set.ManagedSecrets, externalSecret(meta, spec))
	case "bitnami.com/SealedSecret":
		s := secretWithKeys(meta, yamldoc.Get(spec, "encryptedData"), yamldoc.Get(spec, "template", "data"))
		r.set.ManagedSecrets = append(r.set.ManagedSecrets, s)
	case "v1/Service":
		s := &corev1.Service{ObjectMeta: meta}
		decodeInto(&d, spec, &s.Spec)
		r.set.Services = append(r.set.Services, s)
	case "v1/Namespace":
		n := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: o.name}}
		decodeInto(&d, yamldoc.Get(o.node, "metadata", "labels"), &n.Labels)
		decodeInto(&d, yamldoc.Get(o.node, "metadata", "annotations"), &n.Annotations)
		r.set.Namespaces = append(r.set.Namespaces, n)
	case "v1/PersistentVolumeClaim":
		c := &corev1.PersistentVolumeClaim{ObjectMeta: meta}
		decodeInto(&d, spec, &c.Spec)
		r.set.Claims = append(r.set.Claims, c)
	case "networking.k8s.io/Ingress":
		r.set.Routes = append(r.set.Routes, ingressRoutes(o.namespace, spec)...)
	case "gateway.networking.k8s.io/HTTPRoute", "gateway.networking.k8s.io/GRPCRoute":
		r.set.Routes = append(r.set.Routes, gatewayRoutes(o.namespace, spec)...)
	case "route.openshift.io/Route":
		r.set.Routes = append(r.set.Routes, Route{
			Host: yamldoc.Text(spec, "host"), Path: yamldoc.Text(spec, "path"), Namespace: o.namespace,
			Service: yamldoc.Text(spec, "to", "name"), Port: yamldoc.Text(spec, "port", "targetPort"),
		})
	case "policy/PodDisruptionBudget":
		b := &policyv1.PodDisruptionBudget{ObjectMeta: meta}
		decodeInto(&d, spec, &b.Spec)
		r.set.Budgets = append(r.set.Budgets, b)
	case "autoscaling/HorizontalPodAutoscaler", "keda.sh/ScaledObject":
		a := &autoscalingv2.HorizontalPodAutoscaler{ObjectMeta: meta}
		// These are KEDA's defaults. An autoscaler must give both.
		a.Spec.ScaleTargetRef.Kind, a.Spec.MaxReplicas = "Deployment", 100
		decodeInto(&d, yamldoc.Get(o.node, "metadata", "uid"), &a.UID)
		decodeInto(&d, spec, &a.Spec)
		decodeInto(&d, yamldoc.Get(spec, "minReplicaCount"), &a.Spec.MinReplicas)
		decodeInto(&d, yamldoc.Get(spec, "maxReplicaCount"), &a.Spec.MaxReplicas)
		r.set.Autoscalers = append(r.set.Autoscalers, a)
	}
}
