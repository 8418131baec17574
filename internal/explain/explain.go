// Package explain says what a container's probe settings mean, in seconds. Package
// health does the arithmetic.
package explain

import (
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/inject"
	"github.com/sonde/sonde/internal/owners"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// A Container is the explanation of one container's first instance.
type Container struct {
	Workload *manifest.Workload
	Spec     *corev1.Container
	Path     manifest.Path // in the pod spec
	// Environments are for the caller to set.
	Environments []string
	health.Forecast
	// BlindTo is what the probes cannot see.
	BlindTo []string
	// Caveats say why a range that the numbers suggest is missing.
	Caveats []string

	// Plan has the probes' settings, with their defaults.
	Plan health.Plan
	// NoEffect marks the probes whose timings do not apply. Relayed marks those that
	// go through the relay; Spec has their original handlers.
	NoEffect, Relayed map[health.Kind]bool
}

// SameAs reports whether two containers have the same explanation.
func (c *Container) SameAs(other *Container) bool {
	told := func(c *Container) []any {
		return []any{c.Forecast, c.BlindTo, c.Caveats, c.Spec.StartupProbe, c.Spec.LivenessProbe, c.Spec.ReadinessProbe}
	}
	return reflect.DeepEqual(told(c), told(other))
}

// Group explains each container of a group once, under the top owner's name.
func Group(g *owners.Group) (containers []*Container, rejected []*manifest.Error) {
	seen := map[string]bool{}
	for i, member := range g.Members {
		found, problems := workload(g.Renamed(member))
		if i == 0 {
			rejected = problems
		}
		found = slices.DeleteFunc(found, func(c *Container) bool { return seen[c.Spec.Name] })
		for _, c := range found {
			seen[c.Spec.Name] = true
		}
		containers = append(containers, found...)
	}
	return containers, rejected
}

// workload explains the regular containers and the sidecars. A container whose
// timings the API server would reject is left out, and the reasons are returned.
func workload(w *manifest.Workload) (containers []*Container, rejected []*manifest.Error) {
	for _, e := range w.Problems {
		if decidesTimings(e) {
			rejected = append(rejected, e)
		}
	}
	pod, relayed := inject.Original(w.Pod)
	add := func(spec *corev1.Container, at manifest.Path) {
		if !slices.ContainsFunc(rejected, func(e *manifest.Error) bool { return len(e.Field) < 2 || e.Field.HasPrefix(at) }) {
			containers = append(containers, newContainer(w, &pod.Spec, spec, at, relayed))
		}
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; manifest.IsSidecar(c) {
			add(c, manifest.Path{}.Key("initContainers").Index(i))
		}
	}
	for i := range pod.Spec.Containers {
		add(&pod.Spec.Containers[i], manifest.Path{}.Key("containers").Index(i))
	}
	return containers, rejected
}

func decidesTimings(e *manifest.Error) bool {
	keys := []string{"startupProbe", "livenessProbe", "readinessProbe", "lifecycle", "terminationGracePeriodSeconds", "restartPolicy"}
	switch {
	case e.Cause == manifest.UnknownField:
		return true
	case len(e.Field) == 0:
		return false
	}
	wholeContainer := len(e.Field) <= 2 && (e.Field[0].Key == "containers" || e.Field[0].Key == "initContainers")
	return wholeContainer || slices.ContainsFunc(e.Field, func(s manifest.Step) bool { return slices.Contains(keys, s.Key) })
}

func newContainer(w *manifest.Workload, pod *corev1.PodSpec, spec *corev1.Container, at manifest.Path, relayed []manifest.Path) *Container {
	c := &Container{Workload: w, Spec: spec, Path: at, Plan: manifest.Plan(pod, spec), NoEffect: map[health.Kind]bool{}, Relayed: map[health.Kind]bool{}}
	c.Forecast = c.Plan.Forecast()
	for _, h := range podspec.Handlers(spec) {
		if h.Hook {
			continue
		}
		c.Relayed[h.Kind] = slices.ContainsFunc(relayed, at.Key(h.Field...).HasPrefix)
		if name := h.UnknownPortName(spec); name != "" {
			c.drop(h.Kind, fmt.Sprintf("The %s probe names port %q, which the container does not declare. Every attempt is discarded, so %s.", h.Kind, name, quirk.ErrorEffect(h.Kind)))
		}
	}
	if w.Knative() && spec.ReadinessProbe != nil {
		c.drop(health.Readiness, "Knative's proxy runs the readiness probe on a faster schedule of its own, so the kubelet's timings do not apply to it.")
		delete(c.FirstProbe, health.Readiness)
		delete(c.AttemptsPerHour, health.Readiness)
	}
	c.BlindTo = c.blindSpots()
	return c
}

// drop removes the ranges that depend on one probe.
func (c *Container) drop(kind health.Kind, why string) {
	c.Caveats, c.NoEffect[kind] = append(c.Caveats, why), true
	if kind == health.Startup { // the other probes never start
		c.NoEffect[health.Liveness], c.NoEffect[health.Readiness] = true, true
		for _, other := range []health.Kind{health.Liveness, health.Readiness} {
			delete(c.FirstProbe, other)
			delete(c.AttemptsPerHour, other)
		}
	}
	if c.NoEffect[health.Liveness] {
		c.KillAfter, c.RestartAfter = nil, nil
		if c.NoEffect[health.Startup] || c.Spec.StartupProbe == nil {
			c.StartBudget = nil
		}
	}
	if c.NoEffect[health.Readiness] {
		c.ReadyAfter, c.UnreadyAfter = nil, nil
	}
}

func (c *Container) blindSpots() []string {
	spots := []string{}
	if c.KillAfter == nil {
		spots = append(spots, "a hung process: no liveness probe restarts it")
	}
	if c.Spec.ReadinessProbe == nil {
		spots = append(spots, "an app that runs but cannot serve: no readiness probe takes it out of traffic")
	}
	for _, kind := range []health.Kind{health.Liveness, health.Readiness} {
		check := c.Plan.Checks.Get(kind)
		if check == nil || c.NoEffect[kind] {
			continue
		}
		var found []string
		switch p := check.Prober.(type) {
		case *probe.TCP:
			found = []string{"a frozen process behind tcpSocket: the kernel still accepts connections for it"}
		case *probe.HTTP:
			found = []string{
				"an HTTP answer that stalls after its headers: the attempt is discarded, not failed",
				"a redirect to another host, such as a login page: it counts as a pass",
			}
		case *probe.Exec:
			found = []string{"an exec command that cannot start: the attempt is discarded, not failed"}
		case *probe.GRPC:
			if p.Service == "" {
				found = []string{"a gRPC service that is down while its server still reports SERVING"}
			}
		}
		for _, spot := range found {
			if !slices.Contains(spots, spot) {
				spots = append(spots, spot)
			}
		}
	}
	return spots
}
