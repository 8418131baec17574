//go:build unix

package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sonde/sonde/internal/backend/cluster/namespace"
	"github.com/sonde/sonde/internal/backend/cluster/release"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/secrets"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// An App is a workload, and all that is installed with it.
type App struct {
	Plan  *plan.Plan
	Input *source.Input
	Spec  *podspec.Spec
	// Others are the other workloads under test, as their own flags and fixes have changed them.
	Others []*podspec.Spec
	// Earlier is the input of --upgrade-from, or nil.
	Earlier *source.Input
}

// Backend returns the back end for one workload. The first call creates the namespace.
func (r *Run) Backend(ctx context.Context, app App, options drill.Options) (*Backend, error) {
	spec := app.Spec
	if kind := spec.Workload.Kind; kind == "Job" || kind == "CronJob" {
		return nil, spec.Errorf(nil, "test it without --context",
			"in a cluster, a %s is only installed, and not tested", kind)
	}
	b := &Backend{run: r, installed: &r.installed, plan: app.Plan, given: spec.Pod}
	pods := app.Plan.Installed(spec.Set, append([]*podspec.Spec{spec}, app.Others...)...)
	var err error
	if b.current, err = r.release(app.Plan, app.Input.Objects(spec.Workload), spec.Set, pods); err != nil {
		return nil, err
	}
	if b.workload = workloadIn(b.current, spec.Workload); b.workload == nil {
		return nil, notInstalled(b.current, spec)
	}
	if release.EnsureReplica(b.workload) {
		r.options.Note("%s has no replicas, so it is tested with one", write.Describe(b.workload))
	}
	r.noteLeftOut(b.current.LeftOut)
	if err := r.addExisting(ctx, spec); err != nil {
		return nil, err
	}
	b.outside = app.Plan.OutsideNamespace(spec.Set, pods)
	if app.Earlier != nil {
		earlier, err := b.addEarlier(app)
		if err != nil {
			return nil, fmt.Errorf("--upgrade-from: %w", err)
		}
		pods = append(pods, earlier...)
	}
	links := app.Plan.Links(spec)
	for _, d := range links.Dependencies {
		if d.Kind != plan.Workload || d.Spec == nil || d.Err != nil {
			continue
		}
		if o := workloadIn(b.current, d.Spec.Workload); o != nil && o != b.workload {
			added := dependency{name: d.Name, workload: o}
			added.hasClaim = d.Spec.ClaimVolumes() != nil || d.Spec.Workload.ClaimTemplates != nil
			if slices.Contains(links.Named, d) {
				added.routes = d.Routes
			}
			b.dependencies = append(b.dependencies, added)
		}
	}
	b.redactor, b.subject = secrets.Redactor(pods...), drill.NewSubject(spec, options, b.environment(spec, options))
	restricted := slices.ContainsFunc(spec.Set.Namespaces, func(n *corev1.Namespace) bool {
		return n.Name == spec.Pod.Namespace && n.Labels["pod-security.kubernetes.io/enforce"] == "restricted"
	})
	err = r.open(ctx, restricted, b.outside)
	b.namespace = r.namespace
	return b, err
}

func (r *Run) release(
	p *plan.Plan, objects []source.Object, set *manifest.Set, pods []*podspec.Spec,
) (*release.Release, error) {
	return release.New(objects, release.Options{
		Namespace: r.name, Serves: r.client.Serves, Rewrite: p.Names(set).Rewrite, Pods: pods, EmptyVolumes: p.EmptyVolumes(),
		AllowClusterObjects: r.options.AllowClusterObjects, AllowNetwork: r.options.AllowNetwork,
	})
}

// workloadIn returns nil if the release has no such object with a pod's template.
func workloadIn(r *release.Release, w *manifest.Workload) *write.Object {
	for _, o := range r.Objects {
		if o.GetKind() == w.Kind && o.GetName() == w.Name && release.HasPods(o) {
			return o
		}
	}
	return nil
}

func notInstalled(r *release.Release, spec *podspec.Spec) error {
	w := spec.Workload
	why := "it is a Helm hook, or only its operator knows which pods belong to it"
	for _, left := range r.LeftOut {
		switch o := left.Object; {
		case o.GetKind() != w.Kind || o.GetName() != w.Name:
		case left.Why == release.UnknownKind:
			why = "the cluster does not know that kind in " + o.GetAPIVersion()
		default:
			why = "such objects are left out, because " + string(left.Why)
		}
	}
	return spec.Errorf(nil, "test it without --context", "%s %q cannot be tested here: %s", w.Kind, w.Name, why)
}

// DependencyName turns the name of a dependency's Service or workload into the one that a fault has.
func DependencyName(p *plan.Plan, spec *podspec.Spec, name string) (string, error) {
	var names []string
	for _, d := range p.Links(spec).Named {
		if d.Kind != plan.Workload || d.Err != nil || d.Routes == nil {
			continue
		} else if d.HasName(name) {
			return d.Name, nil
		}
		names = append(names, d.Name)
	}
	err := fmt.Errorf("%s has no dependency named %q", spec.Workload.Name, name)
	if names == nil {
		return "", text.Hint(err, "if it calls a workload of the input, name that with --with NAME")
	}
	return "", text.Hint(err, "it has %s", text.List(names))
}

// addEarlier makes the release that an upgrade starts from, and returns its pods.
func (b *Backend) addEarlier(app App) (pods []*podspec.Spec, err error) {
	now, in := app.Spec.Workload, app.Earlier
	isOwn := func(w *manifest.Workload) bool { return w.Kind == now.Kind && w.Name == now.Name }
	i := slices.IndexFunc(in.Workloads, isOwn)
	if i < 0 {
		b.run.options.Note("the earlier version has no %s %q, so its rollout starts from the input itself",
			now.Kind, now.Name)
		return nil, nil
	}
	set := in.Scope(in.Workloads[i])
	pods = app.Plan.Earlier(set, append([]*podspec.Spec{app.Spec}, app.Others...))
	for _, pod := range pods {
		err = errors.Join(err, text.Join(pod.Workload.Problems), app.Plan.ReviewPower(pod))
	}
	if err == nil {
		b.earlier, err = b.run.release(app.Plan, in.Objects(in.Workloads[i]), set, pods)
	}
	if err != nil {
		return nil, err
	}
	if own := workloadIn(b.earlier, now); own != nil {
		release.EnsureReplica(own)
	}
	b.earlier.KeepSecrets(b.current)
	for _, host := range app.Plan.OutsideNamespace(set, pods) {
		if !slices.ContainsFunc(b.outside, func(known plan.OutsideHost) bool { return known.Name == host.Name }) {
			b.outside = append(b.outside, host)
		}
	}
	return pods, nil
}

// addExisting looks at the user's namespace. It refuses a Service that would send its traffic to the pods, and
// a claim that they would write to. It adds the Secrets and ConfigMaps to the input, since they may name hosts.
func (r *Run) addExisting(ctx context.Context, spec *podspec.Spec) error {
	if r.options.Namespace == "" {
		return nil
	}
	services, servicesErr := existing[corev1.Service](ctx, r, "Service")
	claims, claimsErr := existing[corev1.PersistentVolumeClaim](ctx, r, "PersistentVolumeClaim")
	secrets, secretsErr := existing[corev1.Secret](ctx, r, "Secret")
	configMaps, configMapsErr := existing[corev1.ConfigMap](ctx, r, "ConfigMap")
	if err := cmp.Or(servicesErr, claimsErr, secretsErr, configMapsErr); err != nil {
		return err
	}
	refuse := func(format string, args ...any) error {
		return text.Hint(fmt.Errorf("--namespace %s has %s", r.name, fmt.Sprintf(format, args...)),
			"name an empty namespace, or leave the flag out to get a new one")
	}
	set := spec.Set
	for _, w := range set.Workloads {
		for _, service := range services {
			if len(service.Spec.Selector) > 0 &&
				labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(w.Pod.Labels)) {
				return refuse("the Service %q, which would send its requests to the pods of %s", service.Name, w.Name)
			}
		}
		for _, claim := range claims {
			named := slices.ContainsFunc(w.Pod.Spec.Volumes, func(v corev1.Volume) bool {
				return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name
			})
			madeFrom := func(template string) bool { return strings.HasPrefix(claim.Name, template+"-"+w.Name+"-") }
			if named || slices.ContainsFunc(w.ClaimTemplates, madeFrom) {
				return refuse("the claim %q, whose data the pods of %s would change", claim.Name, w.Name)
			}
		}
	}
	for _, secret := range secrets {
		if secret.Namespace = spec.Pod.Namespace; set.Secret(secret.Namespace, secret.Name) == nil {
			set.Secrets = append(set.Secrets, secret)
		}
	}
	for _, configMap := range configMaps {
		if configMap.Namespace = spec.Pod.Namespace; set.ConfigMap(configMap.Namespace, configMap.Name) == nil {
			set.ConfigMaps = append(set.ConfigMaps, configMap)
		}
	}
	return nil
}

// existing returns the objects of a core kind that are in the namespace, and are not this run's.
func existing[T any](ctx context.Context, r *Run, kind string) (all []*T, err error) {
	found, err := r.client.List(ctx, write.Ref("v1", kind, r.name, ""), "")
	for _, o := range found {
		if !slices.ContainsFunc(o.GetOwnerReferences(), namespace.IsRun) {
			typed, decodeErr := write.As[T](&o)
			all, err = append(all, typed), cmp.Or(err, decodeErr)
		}
	}
	return all, err
}
