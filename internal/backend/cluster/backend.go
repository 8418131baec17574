//go:build unix

package cluster

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/backend/cluster/namespace"
	"github.com/sonde/sonde/internal/backend/cluster/observe"
	"github.com/sonde/sonde/internal/backend/cluster/release"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/kube/write"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
)

// A Backend implements [scenario.Cluster] for one workload.
type Backend struct {
	run       *Run
	namespace *namespace.Namespace
	installed *installation
	plan      *plan.Plan
	subject   *drill.Subject
	redactor  *redact.Redactor
	// earlier is nil without --upgrade-from.
	current, earlier *release.Release
	// workload is the one under test, in the current release.
	workload     *write.Object
	dependencies []dependency
	outside      []plan.OutsideHost

	// Only scenarios that run alone change the rest.
	// obstacle kept the latest install from its end. unwell says what else went wrong with a dependency or a Job.
	obstacle *record.Missing
	unwell   string
	// replaced is true while a drill's own version of the workload runs, and removed while dependencies are away.
	replaced, removed bool
	rollouts          int
	// given is the pod that the replicas were last created with.
	given *corev1.Pod
	// logs are those that Explain has read.
	logs []string
}

// A dependency is a workload of the input that the pod needs.
type dependency struct {
	name     string
	workload *write.Object
	// routes is nil for one that only other dependencies call.
	routes   []*plan.Route
	hasClaim bool
}

// named returns the dependencies with those names.
func (b *Backend) named(names []string) []dependency {
	return slices.DeleteFunc(slices.Clone(b.dependencies), func(d dependency) bool {
		return !slices.Contains(names, d.name)
	})
}

// Environment implements [scenario.Backend].
func (b *Backend) Environment() drill.Environment { return b.subject.Env }

func (b *Backend) environment(spec *podspec.Spec, options drill.Options) drill.Environment {
	env := drill.Environment{Image: true, OwnCommand: true, Cluster: true, Upgrade: b.earlier != nil}
	// A copy would share jobs with the replicas, and then may have none in hand.
	env.SideBySide = canCopy(spec) && !traffic.NewPlan(spec, options.Traffic).HasJobs()
	for _, d := range b.dependencies {
		if d.routes != nil {
			env.Dependencies = append(env.Dependencies, d.name)
		}
		if slices.ContainsFunc(d.routes, (*plan.Route).Direct) {
			env.Headless = append(env.Headless, d.name)
		}
		if !d.hasClaim {
			env.Ephemeral = append(env.Ephemeral, d.name)
		}
	}
	return env
}

// canCopy reports whether a further pod can run beside the replicas, with no controller.
func canCopy(spec *podspec.Spec) bool {
	return spec.Workload.Kind == "Deployment" && spec.Exclusive() == "" && spec.Pod.Spec.Hostname == "" &&
		spec.Workload.Controller.Strategy != manifest.Recreate // such an app often must not run twice
}

// useProbes gives a pod of the release the probes and hooks of the other.
func (b *Backend) useProbes(pod *corev1.PodSpec, from *corev1.Pod) {
	for _, c := range podspec.Containers(pod) {
		// The release has moved the names of Services in its commands, so what is unchanged stays.
		given, own := podspec.Container(&from.Spec, c.Name), podspec.Container(&b.subject.Spec.Pod.Spec, c.Name)
		if !equality.Semantic.DeepEqual(given.StartupProbe, own.StartupProbe) {
			c.StartupProbe = given.StartupProbe.DeepCopy()
		}
		if given.ReadinessProbe == nil {
			c.ReadinessProbe = nil
		}
		if c.StartupProbe != nil && c.StartupProbe.Exec != nil {
			for i, word := range c.StartupProbe.Exec.Command {
				c.StartupProbe.Exec.Command[i] = b.plan.Names(b.subject.Spec.Set).Rewrite(word)
			}
		}
	}
}

func (b *Backend) replicasOf(o *object) record.Replicas {
	all := b.namespace.Observer.Replicas(o.group, b.redactor.String)
	if all.Wanted = b.installed.wanted(o); all.Wanted == 0 && o.live.GetKind() == "DaemonSet" {
		all.Obstacle = &record.Missing{
			Reason: drill.NoRoom, Need: record.Certain, Cause: "no node matches " + write.Describe(o.live),
			Hint: "test it in a cluster that has such a node, or with values that have no node selector",
		}
	}
	if all.Obstacle != nil && all.Obstacle.Reason == drill.CannotRun {
		all.Obstacle.Settings = b.plan.Settings(b.subject.Spec)
	}
	return all
}

// Replicas implements [scenario.Cluster].
func (b *Backend) Replicas() (all record.Replicas, err error) {
	if own := b.installed.find(b.workload); own != nil && !b.replaced {
		all = b.replicasOf(own)
	}
	if b.obstacle != nil {
		all.Obstacle = b.obstacle
	}
	return all, b.namespace.Err()
}

// Unready implements [scenario.Cluster].
func (b *Backend) Unready() string {
	for _, o := range b.installed.all() {
		runsLong := o.group.Label != "" && !slices.Contains([]string{"Job", "CronJob", "Pod"}, o.live.GetKind())
		if runsLong && b.installed.wanted(o) > 0 && !b.replicasOf(o).AllReady() {
			return write.Describe(o.live)
		}
	}
	return ""
}

// Evict implements [scenario.Cluster].
func (b *Backend) Evict(ctx context.Context, replica *record.Replica) (refusal string, err error) {
	pod := b.namespace.Ref("v1", "Pod", replica.Name)
	pod.SetUID(types.UID(replica.UID))
	return b.namespace.Client.Evict(ctx, pod)
}

// Services implements [scenario.Cluster].
func (b *Backend) Services() traffic.Target {
	// A request's default Host must be an address, as it is for one pod.
	ip := b.namespace.Agent.IP.String()
	if ports := b.subject.Traffic.Ports; len(ports) > 0 {
		if to, ok := b.addressOf(ports[0].Number); ok {
			ip = to.Addr().String()
		}
	}
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		_, port, _ := net.SplitHostPort(address) // package traffic has joined it
		number, _ := strconv.Atoi(port)
		if to, ok := b.addressOf(number); ok {
			return b.namespace.Agent.Dial(ctx, to)
		}
		return nil, fmt.Errorf("no pod is Ready: %w", syscall.ECONNREFUSED)
	}
	return traffic.Target{IP: ip, Dial: dial, Detour: b.namespace.Agent.RoundTrip, RunJob: b.runJob}
}

// addressOf returns where a client of the pods' port connects now: the cluster IP of a Service,
// or where there is none, any Ready pod, as DNS would give it.
func (b *Backend) addressOf(port int) (netip.AddrPort, bool) {
	spec := b.subject.Spec
	for _, service := range spec.Services() {
		ip, ok := b.clusterIP(service.Name)
		for _, exposed := range podspec.TCPPorts(service) {
			if ok && podspec.TargetPort(&spec.Pod.Spec, exposed) == port {
				return netip.AddrPortFrom(ip, uint16(exposed.Port)), true
			}
		}
	}
	own := b.installed.find(b.workload)
	if own == nil {
		return netip.AddrPort{}, false
	}
	var ready []netip.Addr
	for _, pod := range b.namespace.Observer.Pods(own.group) {
		if ip, err := netip.ParseAddr(pod.Status.PodIP); err == nil && pod.DeletionTimestamp == nil && observe.IsReady(pod) {
			ready = append(ready, ip)
		}
	}
	if ready == nil {
		return netip.AddrPort{}, false
	}
	return netip.AddrPortFrom(ready[rand.IntN(len(ready))], uint16(port)), true //nolint:gosec // it only spreads the load
}

func (b *Backend) clusterIP(service string) (netip.Addr, bool) {
	o := b.installed.find(b.namespace.Ref("v1", "Service", service))
	if o == nil {
		return netip.Addr{}, false
	}
	return clusterIPOf(o)
}

// clusterIPOf reports false for a headless Service.
func clusterIPOf(service *object) (netip.Addr, bool) {
	written, _, _ := unstructured.NestedString(service.live.Object, "spec", "clusterIP")
	ip, err := netip.ParseAddr(written)
	return ip, err == nil
}
