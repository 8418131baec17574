package release

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/manifest"
)

const web = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop, finalizers: [a.example/b]},
 spec: {paused: true, template: {spec: {priorityClassName: highest, serviceAccountName: cloud,
  containers: [{name: app, image: db.shop/app, env: [{name: DB, value: "db.shop.svc.cluster.local:5432"}]}]}}}}`

const db = `{apiVersion: v1, kind: Service, metadata: {name: db, namespace: shop,
  annotations: {external-dns.alpha.kubernetes.io/hostname: db.example.com}},
 spec: {type: LoadBalancer, clusterIP: 10.0.0.9, externalIPs: [192.0.2.9], ports: [{port: 5432, nodePort: 30000}]}}`

func releaseOf(t *testing.T, options Options, documents ...string) (*Release, error) {
	t.Helper()
	set := manifest.Parse("in.yaml", []byte(strings.Join(documents, "\n---\n")))
	p, err := plan.New(set, nil, plan.Options{Namespace: "run", Each: true})
	if err != nil {
		t.Fatal(err)
	}
	var objects []source.Object
	for _, document := range documents {
		data, err := yaml.YAMLToJSON([]byte(document))
		if err != nil {
			t.Fatal(err)
		}
		objects = append(objects, source.Object{File: "in.yaml", JSON: data})
	}
	options.Namespace, options.Rewrite, options.Pods = "run", p.Names(set).Rewrite, p.Installed(set, p.Specs...)
	options.Serves = func(kind schema.GroupVersionKind) (served, namespaced bool) {
		wide := strings.HasPrefix(kind.Kind, "Cluster") || strings.HasSuffix(kind.Kind, "Configuration") ||
			slices.Contains([]string{"CustomResourceDefinition", "StorageClass", "PersistentVolume"}, kind.Kind)
		return kind.Group != "example.com", !wide
	}
	return New(objects, options)
}

func object(apiVersion, kind, name, rest string) string {
	return "{apiVersion: " + apiVersion + ", kind: " + kind + ", metadata: {name: " + name + "}, " + rest + "}"
}

func names(objects []*write.Object) string {
	var all []string
	for _, o := range objects {
		all = append(all, o.GetKind()+"/"+o.GetName())
	}
	return strings.Join(all, " ")
}

func TestObjectsAreKeptToTheRun(t *testing.T) {
	const rbac = "rbac.authorization.k8s.io/v1"
	r, err := releaseOf(t, Options{AllowClusterObjects: true}, web, db,
		object("v1", "Secret", "url", "data: {a: "+"ZGIuc2hvcDo1NDMy"+"}, stringData: {b: db.shop.svc}"), // db.shop:5432
		object("v1", "PersistentVolumeClaim", "data",
			"spec: {volumeName: real-data, dataSource: {kind: X, name: real-data}}"),
		object("batch/v1", "CronJob", "purge", "spec: {jobTemplate: {spec: {template: {spec: {restartPolicy: Never, "+
			"containers: [{name: a, image: a}]}}}}}"),
		object("autoscaling/v2", "HorizontalPodAutoscaler", "web, namespace: shop",
			"spec: {minReplicas: 3, maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}"),
		object(rbac, "ClusterRoleBinding", "web", "subjects: [{name: cloud, namespace: shop}]"),
		object("storage.k8s.io/v1", "StorageClass",
			`fast, annotations: {storageclass.kubernetes.io/is-default-class: "true"}`, ""),
		object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "all", "webhooks: [{rules: [{}]}]"))
	if err != nil {
		t.Fatal(err)
	}
	data, err := yaml.Marshal(r.Objects)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"db.run.svc.cluster.local:5432", "image: db.shop/app",
		"ZGIucnVuOjU0MzI=", "ZGIucnVuLnN2Yw==", // db.run:5432, db.run.svc
		"suspend: true", "replicas: 3", "kubernetes.io/metadata.name: run", "scope: Namespaced", "kind: ServiceAccount",
	} {
		if !strings.Contains(string(data), want) {
			t.Errorf("the objects lack %q", want)
		}
	}
	for unwanted := range strings.SplitSeq("namespace: shop,finalizers,paused,highest,LoadBalancer,"+
		"10.0.0.9,192.0.2.9,30000,external-dns,real-data,is-default-class", ",") {
		if strings.Contains(string(data), unwanted) {
			t.Errorf("the objects have %q", unwanted)
		}
	}
}

func TestWhatIsLeftOut(t *testing.T) {
	const definition = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a},
 spec: {group: example.com, names: {kind: Defined}, scope: Namespaced}}`
	for document, want := range map[string][2]Why{ // by default, and with both flags
		object("networking.k8s.io/v1", "Ingress", "a", ""):             {Route, Route},
		object("gateway.networking.k8s.io/v1", "HTTPRoute", "a", ""):   {Route, Route},
		object("networking.k8s.io/v1", "NetworkPolicy", "a", ""):       {Policy, Policy},
		object("keda.sh/v1alpha1", "ScaledObject", "a", ""):            {Autoscaler, Autoscaler},
		object("v1", "PersistentVolume", "a", ""):                      {OfNodes, OfNodes},
		object("v1", "Namespace", "a", ""):                             {OwnNamespace, OwnNamespace},
		object("v1", "Endpoints", "a", ""):                             {Outside, ""},
		object("rbac.authorization.k8s.io/v1", "ClusterRole", "a", ""): {ClusterWide, ""},
		object("example.com/v1", "Defined", "a", ""):                   {UnknownKind, ""},
		object("example.com/v1", "Other", "a", ""):                     {UnknownKind, UnknownKind},
	} {
		for i, options := range []Options{{}, {AllowClusterObjects: true, AllowNetwork: true}} {
			r, err := releaseOf(t, options, web, definition, document)
			if err != nil {
				t.Fatal(err)
			}
			var got Why
			for _, left := range r.LeftOut {
				if left.Object.GetKind() != "CustomResourceDefinition" {
					got = left.Why
				}
			}
			if got != want[i] {
				t.Errorf("%s with %d flags: got %q, want %q", document, 2*i, got, want[i])
			}
		}
	}
}

func TestHelmsOrder(t *testing.T) {
	hook := func(kind, name, events, weight string) string {
		return object("v1", kind, name+`, annotations: {helm.sh/hook: "`+events+`", helm.sh/hook-weight: "`+weight+`"}`, "")
	}
	r, err := releaseOf(t, Options{}, web, db, object("v1", "ConfigMap", "a", ""),
		hook("Secret", "b", "pre-install", "10"), hook("Secret", "c", "pre-upgrade, pre-install", "9"),
		hook("ConfigMap", "a", "pre-install", "9"), hook("Secret", "d", "pre-install", "-1"), hook("Secret", "e", "test", ""))
	if err != nil {
		t.Fatal(err)
	}
	for got, want := range map[string]string{
		names(r.Objects):           "ServiceAccount/cloud ConfigMap/a Service/db Deployment/web",
		names(r.Hooks(PreInstall)): "Secret/d ConfigMap/a Secret/c Secret/b",
		names(r.Hooks(PreUpgrade)): "Secret/c",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestOneNameInTwoNamespacesIsRefused(t *testing.T) {
	_, err := releaseOf(t, Options{}, web, db, strings.Replace(db, "namespace: shop", "namespace: other", 1))
	if err == nil || !strings.Contains(err.Error(), `Service "db" in both the namespaces shop and other`) {
		t.Errorf("got %v", err)
	}
}

func TestAnUpgradeKeepsRandomPasswords(t *testing.T) {
	earlier, err := releaseOf(t, Options{}, web, object("v1", "Secret", "a", "data: {both: MQ==, dropped: MQ==}"))
	current, currentErr := releaseOf(t, Options{}, web, object("v1", "Secret", "a", "data: {both: Mg==, added: Mg==}"))
	if err != nil || currentErr != nil {
		t.Fatal(err, currentErr)
	}
	earlier.KeepSecrets(current)
	isSecret := func(o *write.Object) bool { return o.GetKind() == "Secret" }
	secret := earlier.Objects[slices.IndexFunc(earlier.Objects, isSecret)]
	got := field(secret, "data", "both") + field(secret, "data", "dropped") + field(secret, "data", "added")
	if got != "Mg==MQ==" {
		t.Errorf("got %s", got)
	}
}

func TestAWorkloadThatIsScaledToZeroGetsOneReplica(t *testing.T) {
	r, err := releaseOf(t, Options{}, strings.Replace(web, "paused: true", "replicas: 0", 1))
	if err != nil {
		t.Fatal(err)
	}
	if deployment := r.Objects[len(r.Objects)-1]; !EnsureReplica(deployment) || EnsureReplica(deployment) {
		t.Errorf("got %v", deployment)
	}
}
