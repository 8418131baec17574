// Package explain says what a container's probe settings mean, in seconds. The
// arithmetic is package health's.
package explain

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

var kinds = []health.Kind{health.Startup, health.Liveness, health.Readiness}

// A Container is the explanation of one container's first instance.
type Container struct {
	Workload *manifest.Workload
	Spec     *corev1.Container
	Path     manifest.Path // in the pod spec
	health.Forecast
	// BlindTo is what the probes cannot see.
	BlindTo []string
	// Caveats say why a range that the numbers suggest is missing.
	Caveats []string

	plan health.Plan
	// void marks the probes whose numbers have no effect.
	void map[health.Kind]bool
}

// Workload explains the regular containers and the sidecars. A container whose
// timings the API server would reject is left out, and the reasons are returned.
func Workload(w *manifest.Workload) (containers []*Container, rejected []*manifest.Error) {
	for _, e := range w.Problems {
		if decidesTimings(e) {
			rejected = append(rejected, e)
		}
	}
	add := func(spec *corev1.Container, at manifest.Path) {
		if !slices.ContainsFunc(rejected, func(e *manifest.Error) bool { return len(e.Field) < 2 || e.Field.HasPrefix(at) }) {
			containers = append(containers, newContainer(w, spec, at))
		}
	}
	for i := range w.Pod.Spec.InitContainers {
		if c := &w.Pod.Spec.InitContainers[i]; manifest.IsSidecar(c) {
			add(c, manifest.Path{}.Key("initContainers").Index(i))
		}
	}
	for i := range w.Pod.Spec.Containers {
		add(&w.Pod.Spec.Containers[i], manifest.Path{}.Key("containers").Index(i))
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

func newContainer(w *manifest.Workload, spec *corev1.Container, at manifest.Path) *Container {
	c := &Container{Workload: w, Spec: spec, Path: at, plan: manifest.Plan(&w.Pod.Spec, spec), void: map[health.Kind]bool{}}
	c.Forecast = c.plan.Forecast()
	for _, kind := range kinds {
		if name := c.unknownPort(kind); name != "" {
			effect := "the pod is never Ready"
			if kind == health.Liveness {
				effect = "it never kills"
			}
			c.drop(kind, fmt.Sprintf("The %s probe names port %q, which the container does not declare. Every attempt is discarded, so %s.", kind, name, effect))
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

func (c *Container) unknownPort(kind health.Kind) string {
	p := manifest.ProbeOf(c.Spec, kind)
	switch {
	case p == nil:
	case p.HTTPGet != nil:
		if _, err := manifest.ResolvePort(c.Spec, p.HTTPGet.Port); err != nil {
			return p.HTTPGet.Port.StrVal
		}
	case p.TCPSocket != nil:
		if _, err := manifest.ResolvePort(c.Spec, p.TCPSocket.Port); err != nil {
			return p.TCPSocket.Port.StrVal
		}
	}
	return ""
}

// drop removes the ranges that rest on one probe's verdicts.
func (c *Container) drop(kind health.Kind, why string) {
	c.Caveats, c.void[kind] = append(c.Caveats, why), true
	if kind == health.Startup { // it holds the others off for ever
		c.void[health.Liveness], c.void[health.Readiness] = true, true
		for _, other := range []health.Kind{health.Liveness, health.Readiness} {
			delete(c.FirstProbe, other)
			delete(c.AttemptsPerHour, other)
		}
	}
	if c.void[health.Liveness] {
		c.KillAfter, c.RestartAfter = nil, nil
		if c.void[health.Startup] || c.Spec.StartupProbe == nil {
			c.StartBudget = nil
		}
	}
	if c.void[health.Readiness] {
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
		check := c.plan.Checks.Get(kind)
		if check == nil || c.void[kind] {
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
