package release

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/sonde/sonde/internal/kube/write"
)

// Why is the reason for leaving an object out. It ends a sentence that names the objects.
type Why string

// The reasons.
const (
	Route       Why = "they could take real traffic"
	Policy      Why = "they could open the network, or shut out Sonde's requests"
	Autoscaler  Why = "each workload gets its least number of replicas"
	ClusterWide Why = "they are cluster-wide; --allow-cluster-objects installs them"
	OfNodes     Why = "they could change a node, or hold real data"
	Outside     Why = "they lead outside the cluster; --allow-network installs them"
	UnknownKind Why = "the cluster does not know their kinds"
	Unwanted    Why = "--without names them"
	// OwnNamespace needs no mention: the run has its own.
	OwnNamespace Why = "the run has a namespace of its own"
)

// routeGroups are the API groups whose objects publish a name or an address. An entry also covers its subdomains.
var routeGroups = strings.Fields(`gateway.networking.k8s.io gateway.networking.x-k8s.io route.openshift.io
	networking.istio.io traefik.io traefik.containo.us projectcontour.io getambassador.io k8s.nginx.org apisix.apache.org
	konghq.com solo.io externaldns.k8s.io elbv2.k8s.aws networking.gke.io multicluster.x-k8s.io knative.dev flagger.app`)

// A confiner keeps the objects of one input to the namespace of the run.
type confiner struct {
	Options
	// namespaces are those of the input.
	namespaces map[string]bool
	// defined tells, for each kind that the input defines, whether its objects have a namespace.
	defined map[schema.GroupKind]bool
}

func definedKinds(objects []*write.Object) map[schema.GroupKind]bool {
	defined := map[schema.GroupKind]bool{}
	for _, o := range objects {
		if o.GetKind() == "CustomResourceDefinition" {
			defined[schema.GroupKind{Group: field(o, "spec", "group"), Kind: field(o, "spec", "names", "kind")}] =
				field(o, "spec", "scope") != "Cluster"
		}
	}
	return defined
}

func field(o *write.Object, path ...string) string {
	value, _, _ := unstructured.NestedString(o.Object, path...) // a value of another type is the server's to refuse
	return value
}

func (c confiner) serves(o *write.Object) (served, namespaced bool) {
	if served, namespaced = c.Serves(o.GroupVersionKind()); !served && c.AllowClusterObjects {
		namespaced, served = c.defined[o.GroupVersionKind().GroupKind()]
	}
	return served, namespaced
}

// leaveOut returns "" for an object that is installed.
func (c confiner) leaveOut(o *write.Object) Why {
	kind, group := o.GetKind(), o.GroupVersionKind().Group
	inGroup := func(groups ...string) bool {
		return slices.ContainsFunc(groups, func(g string) bool { return group == g || strings.HasSuffix(group, "."+g) })
	}
	switch served, namespaced := c.serves(o); {
	case kind == "Namespace":
		return OwnNamespace
	case kind == "Ingress", inGroup(routeGroups...):
		return Route
	case strings.HasSuffix(kind, "NetworkPolicy"):
		return Policy
	case kind == "HorizontalPodAutoscaler", kind == "VerticalPodAutoscaler", inGroup("keda.sh"):
		return Autoscaler
	case kind == "Node", kind == "PersistentVolume":
		return OfNodes
	case !c.AllowNetwork && (kind == "Endpoints" || kind == "EndpointSlice" || inGroup("external-secrets.io")):
		return Outside
	case !served:
		return UnknownKind
	case !namespaced && !c.AllowClusterObjects:
		return ClusterWide
	case templatePath(o) != nil && c.podOf(o) == nil:
		return Unwanted
	}
	return ""
}

// prepare changes the object in place. It returns further objects that it needs.
func (c confiner) prepare(o *write.Object) (added []*write.Object, err error) {
	_, namespaced := c.serves(o)
	metadata := map[string]any{}
	for _, key := range []string{"name", "generateName", "labels", "annotations"} { // so no finalizer holds up the end
		if value, ok, _ := unstructured.NestedFieldNoCopy(o.Object, "metadata", key); ok && value != nil {
			metadata[key] = value
		}
	}
	o.Object["metadata"] = metadata
	if delete(o.Object, "status"); namespaced {
		o.SetNamespace(c.Namespace)
	}
	c.rewrite(o.Object, !namespaced || o.GetKind() == "RoleBinding")
	switch o.GroupVersionKind().GroupKind().String() {
	case "Secret":
		err = convert(o, c.confineSecret)
	case "Service":
		err = convert(o, confineService)
	case "PersistentVolumeClaim":
		err = convert(o, func(claim *corev1.PersistentVolumeClaim) { confineClaim(&claim.Spec) })
	case "MutatingWebhookConfiguration.admissionregistration.k8s.io",
		"ValidatingWebhookConfiguration.admissionregistration.k8s.io":
		c.confineWebhooks(o)
	case "StorageClass.storage.k8s.io", "IngressClass.networking.k8s.io":
		o.SetAnnotations(nil) // one of them makes it the cluster's default
	case "PriorityClass.scheduling.k8s.io":
		delete(o.Object, "globalDefault")
	}
	if err == nil && templatePath(o) != nil {
		return c.prepareWorkload(o)
	}
	return nil, err
}

// convert changes an object as its type.
func convert[T any](o *write.Object, change func(*T)) error {
	typed, err := write.As[T](o)
	if err == nil {
		change(typed)
		o.Object = write.From(typed).Object
	}
	return err
}

// rewrite moves the names of Services in each text. With references, it also moves each namespace of the input.
func (c confiner) rewrite(value any, references bool) any {
	switch v := value.(type) {
	case string:
		return c.Rewrite(v)
	case []any:
		for i := range v {
			v[i] = c.rewrite(v[i], references)
		}
	case map[string]any:
		for key, item := range v {
			if name, ok := item.(string); ok && references && key == "namespace" && c.namespaces[name] {
				v[key] = c.Namespace
			} else if key != "name" && key != "image" && key != "secretName" { // these may look like a host, and are none
				v[key] = c.rewrite(item, references)
			}
		}
	}
	return value
}

func (c confiner) confineSecret(secret *corev1.Secret) {
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	for key, value := range secret.Data {
		secret.Data[key] = []byte(c.Rewrite(string(value)))
	}
	for key, value := range secret.StringData {
		secret.Data[key] = []byte(value)
	}
	secret.StringData = nil
}

// confineService leaves a Service only a cluster IP. Many annotations ask a controller to publish it.
func confineService(service *corev1.Service) {
	harmless := []string{"helm.sh/", "service.kubernetes.io/topology", "service.beta.openshift.io/"}
	for key := range service.Annotations {
		if !slices.ContainsFunc(harmless, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			delete(service.Annotations, key)
		}
	}
	from := service.Spec
	service.Spec = corev1.ServiceSpec{
		Ports: from.Ports, Selector: from.Selector, PublishNotReadyAddresses: from.PublishNotReadyAddresses,
		SessionAffinity: from.SessionAffinity, SessionAffinityConfig: from.SessionAffinityConfig,
		IPFamilies: from.IPFamilies, IPFamilyPolicy: from.IPFamilyPolicy,
		InternalTrafficPolicy: from.InternalTrafficPolicy, TrafficDistribution: from.TrafficDistribution,
	}
	if from.Type == corev1.ServiceTypeExternalName {
		service.Spec.Type, service.Spec.ExternalName = from.Type, from.ExternalName
	} else if from.ClusterIP == corev1.ClusterIPNone {
		service.Spec.ClusterIP = from.ClusterIP
	}
	for i := range service.Spec.Ports {
		service.Spec.Ports[i].NodePort = 0
	}
}

// confineClaim asks for a new volume, where the claim names one that may hold real data.
func confineClaim(claim *corev1.PersistentVolumeClaimSpec) {
	if class := claim.StorageClassName; claim.VolumeName != "" || claim.Selector != nil || (class != nil && *class == "") {
		claim.VolumeName, claim.Selector, claim.StorageClassName = "", nil, nil
	}
	claim.DataSource, claim.DataSourceRef = nil, nil
}

// confineWebhooks keeps the webhooks from seeing, or holding up, the requests of others.
func (c confiner) confineWebhooks(o *write.Object) {
	for _, webhook := range mappings(o.Object["webhooks"]) {
		webhook["namespaceSelector"] = map[string]any{"matchLabels": map[string]any{corev1.LabelMetadataName: c.Namespace}}
		for _, rule := range mappings(webhook["rules"]) {
			rule["scope"] = "Namespaced"
		}
	}
}

func mappings(list any) (all []map[string]any) {
	items, _ := list.([]any)
	for _, item := range items {
		if mapping, ok := item.(map[string]any); ok {
			all = append(all, mapping)
		}
	}
	return all
}
