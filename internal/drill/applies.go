//go:build unix

package drill

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// planResults makes a result for each drill and container, and skips those that
// have nothing to judge.
func (s *session) planResults() {
	for _, drill := range Names() {
		if s.Drills != nil && !s.named(drill) {
			continue
		}
		for _, c := range s.judgedBy(drill) {
			r := newResult(drill, c.Name)
			if s.skipIfPointless(r, c); r.open() {
				s.applying[drill] = append(s.applying[drill], r)
			}
			s.results = append(s.results, r)
		}
	}
}

func (s *session) named(drill Name) bool { return slices.Contains(s.Drills, drill) }

// judgedBy returns the containers that get a result of their own.
func (s *session) judgedBy(drill Name) []*corev1.Container {
	all := s.longRunning()
	probed := slices.DeleteFunc(slices.Clone(all), func(c *corev1.Container) bool { return !podspec.HasProbes(c) })
	switch {
	case drill == Shutdown:
		return all
	case drill == Rollout, len(probed) == 0:
		return []*corev1.Container{s.server()}
	}
	return probed
}

// server returns the container that gets the traffic, as far as the manifest shows.
func (s *session) server() *corev1.Container {
	if s.traffic.Active() {
		return s.ownerOf(s.traffic.Ports[0].Number)
	}
	return &s.spec.Pod.Spec.Containers[0]
}

// ownerOf returns the container that declares or probes the port, or else the first.
func (s *session) ownerOf(port int) *corev1.Container {
	for _, c := range s.longRunning() {
		if slices.Contains(podspec.DeclaredPorts(c), port) {
			return c
		}
	}
	for _, c := range s.longRunning() {
		if slices.ContainsFunc(podspec.Handlers(c), func(h podspec.Handler) bool { return h.Port(c) == port }) {
			return c
		}
	}
	return &s.spec.Pod.Spec.Containers[0]
}

func (s *session) skipIfPointless(r *Result, c *corev1.Container) {
	switch {
	case r.Drill == Shutdown:
		if s.isJob() && !s.named(Shutdown) {
			r.skip("a %s runs to its end, and is not shut down in a deploy", s.spec.Workload.Kind)
		}
	case r.Drill == Rollout:
		s.skipRollout(r)
	case r.Drill == Start:
	case !podspec.HasProbes(c):
		r.skip("container %q has no probe", c.Name)
	case r.Drill == Hang && c.LivenessProbe == nil:
		r.skip("container %q has no liveness probe, so nothing would restart it if it hung", c.Name)
	case r.Drill == Outage && s.OutageBegin == "" && len(s.target.Dependencies()) == 0:
		r.skip("no dependency runs here: name one with --with or --dependency, or give --outage-begin and --outage-end")
	case r.Drill == Outage && c.LivenessProbe == nil && c.ReadinessProbe == nil:
		r.skip("container %q has no liveness or readiness probe", c.Name)
	}
}

func (s *session) skipRollout(r *Result) {
	switch downtime := s.plannedDowntime(); {
	case s.isJob():
		r.skip("a %s is not rolled out", s.spec.Workload.Kind)
	case s.spec.Workload.Knative():
		r.skip("Knative drains a pod through its own proxy, which does not run here")
	case s.Traffic.None:
		r.skip("it needs traffic, which --request none turns off")
	case !s.traffic.Active() && len(s.traffic.Undeclared) == 0:
		r.skip("no Service in the input sends traffic to the pod: add the Service, or give --request 'GET /'")
	case s.named(Rollout):
	case downtime != "":
		r.skip("%s, so downtime is by design; name rollout in --drills to run it anyway", downtime)
	case s.spec.Workload.Kind == "Pod":
		r.skip("no controller replaces a bare Pod; name rollout in --drills to follow its start and deletion")
	}
}

func (s *session) isJob() bool {
	return s.spec.Workload.Kind == "Job" || s.spec.Workload.Kind == "CronJob"
}

// mayComplete reports whether an exit with code 0 is the container's proper end.
func (s *session) mayComplete(c *corev1.Container) bool {
	return s.isPlainInit(c) || manifest.RestartPolicy(&s.spec.Pod.Spec, c) != corev1.RestartPolicyAlways
}
