package drill

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/workload"
	"github.com/sonde/sonde/manifest"
)

// LongPeriod is the longest period that is waited for, unless --watch is longer.
const LongPeriod = 30 * time.Second

// A Subject is the workload under test, and all that is known of it before it runs.
type Subject struct {
	Spec    *podspec.Spec
	Options Options
	Env     Environment
	Traffic traffic.Plan
	// Containers are in the order in which they start.
	Containers []*Container
	// Grace is the grace period of a deletion.
	Grace time.Duration
}

// A Role is a container's place in the pod's life.
type Role uint8

// The roles.
const (
	Regular Role = iota
	Init         // must finish before the next container starts
	Sidecar
)

// A Container is one container of the subject.
type Container struct {
	Name string
	Spec *corev1.Container
	Role Role
	// MayComplete is true if an exit with code 0 is the container's proper end.
	MayComplete bool
	Plan        health.Plan
	Forecast    health.Forecast
	// Probes has the startup probe first.
	Probes []*Probe
}

// A ProbeID is one probe of one container.
type ProbeID struct {
	Container string
	Kind      health.Kind `json:",omitzero"`
}

func (id ProbeID) String() string {
	return fmt.Sprintf("the %s probe of container %q", id.Kind, id.Container)
}

// A Probe is a probe as the manifest has it.
type Probe struct {
	ID    ProbeID
	Spec  *corev1.Probe
	Check health.Check
	// Rare is true if the period is too long to wait for. The kubelet then does not
	// get the probe, and Sonde makes single attempts in its place.
	Rare bool
	// HeartbeatAge is a guess at how long a liveness command goes on passing after a hang.
	HeartbeatAge time.Duration
}

// NewSubject fills in the defaults of the options.
func NewSubject(spec *podspec.Spec, options Options, env Environment) *Subject {
	pod := &spec.Pod.Spec
	s := &Subject{Spec: spec, Options: options.withDefaults(), Env: env, Grace: manifest.Grace(pod, nil)}
	s.Traffic = traffic.NewPlan(spec, options.Traffic)
	if !env.SideBySide || s.Traffic.HasJobs() { // another pod would take the jobs from the queue
		s.Options.Jobs = 1
	}
	for i, spec := range podspec.Containers(pod) {
		c := &Container{Name: spec.Name, Spec: spec, Plan: manifest.Plan(pod, spec)}
		c.MayComplete, c.Forecast = podspec.MayComplete(pod, spec), c.Plan.Forecast()
		if i < len(pod.InitContainers) {
			if c.Role = Init; manifest.IsSidecar(spec) {
				c.Role = Sidecar
			}
		}
		for _, kind := range health.Kinds() {
			if p := manifest.ProbeOf(spec, kind); p != nil && c.Role != Init {
				probe := &Probe{ID: ProbeID{c.Name, kind}, Spec: p, Check: c.Plan.Checks.Get(kind).WithDefaults()}
				probe.Rare = kind != health.Startup && probe.Check.Period > max(LongPeriod, s.Options.Watch)
				if c.Probes = append(c.Probes, probe); kind == health.Liveness && p.Exec != nil {
					probe.HeartbeatAge = podspec.HeartbeatAge(p.Exec.Command)
				}
			}
		}
		s.Containers = append(s.Containers, c)
	}
	return s
}

// Container returns the container with that name, which must exist.
func (s *Subject) Container(name string) *Container {
	return s.Containers[slices.IndexFunc(s.Containers, func(c *Container) bool { return c.Name == name })]
}

// WithRole returns the containers that have one of the roles.
func (s *Subject) WithRole(roles ...Role) []*Container {
	other := func(c *Container) bool { return !slices.Contains(roles, c.Role) }
	return slices.DeleteFunc(slices.Clone(s.Containers), other)
}

// LongRunning returns the sidecars and the regular containers.
func (s *Subject) LongRunning() []*Container { return s.WithRole(Sidecar, Regular) }

// Probed returns the containers that have probes, or if there is none, the server.
func (s *Subject) Probed() []*Container {
	if probed := slices.DeleteFunc(s.LongRunning(), func(c *Container) bool { return c.Probes == nil }); len(probed) > 0 {
		return probed
	}
	return []*Container{s.Server()}
}

// Server returns the container that gets the traffic, as far as the manifest shows.
func (s *Subject) Server() *Container {
	if len(s.Traffic.Ports) > 0 {
		return s.OwnerOf(s.Traffic.Ports[0].Number)
	}
	return s.WithRole(Regular)[0]
}

// OwnerOf returns the container that declares or probes the port, or else the first.
func (s *Subject) OwnerOf(port int) *Container {
	for _, c := range s.LongRunning() {
		if slices.Contains(podspec.DeclaredPorts(c.Spec), port) {
			return c
		}
	}
	for _, c := range s.LongRunning() {
		if slices.ContainsFunc(podspec.Handlers(c.Spec), func(h podspec.Handler) bool { return h.Port(c.Spec) == port }) {
			return c
		}
	}
	return s.WithRole(Regular)[0]
}

// Probes returns the probes of all containers.
func (s *Subject) Probes() (all []*Probe) {
	for _, c := range s.Containers {
		all = append(all, c.Probes...)
	}
	return all
}

// PeriodicProbes returns the liveness and readiness probes of all containers.
func (s *Subject) PeriodicProbes() []*Probe { return slices.DeleteFunc(s.Probes(), isStartup) }

// Probe returns nil if the container has no such probe.
func (s *Subject) Probe(id ProbeID) *Probe { return s.Container(id.Container).Probe(id.Kind) }

// IsPID1 reports whether a cluster would run each container's main process as PID 1.
func (s *Subject) IsPID1() bool { return s.Env.OwnCommand && podspec.IsPID1(&s.Spec.Pod.Spec) }

// Under ends a sentence about a drill's evidence: "under 4 clients on port 8080".
func (s *Subject) Under() string {
	switch {
	case s.Traffic.Active() && s.Options.Load != "":
		return "under --load and " + s.Traffic.String()
	case s.Traffic.Active():
		return "under " + s.Traffic.String()
	case s.Options.Load != "":
		return "under --load"
	}
	return "with no traffic"
}

// ProgressDeadline returns 0 for a workload that has none.
func (s *Subject) ProgressDeadline() time.Duration {
	switch w := s.Spec.Workload; {
	case w.Controller.ProgressDeadlineSeconds != nil:
		return time.Duration(*w.Controller.ProgressDeadlineSeconds) * time.Second
	case w.Kind == "Deployment":
		return 10 * time.Minute
	}
	return 0
}

// StartLimit leaves room to measure a start that is well past its budget.
func (s *Subject) StartLimit(c *Container) time.Duration {
	const least, forInit, most = time.Minute, 10 * time.Minute, 30 * time.Minute
	switch {
	case s.Options.StartLimit > 0:
		return s.Options.StartLimit
	case c.Role == Init:
		return max(s.ProgressDeadline(), forInit)
	}
	var allowed time.Duration
	if budget := c.Forecast.StartBudget; budget != nil {
		allowed = budget.Min
	}
	if readiness := c.Probe(health.Readiness); readiness != nil {
		allowed = max(allowed, readiness.Check.InitialDelay)
	}
	return min(max(min(allowed, most)*3/2, least), most)
}

// Probe returns nil if the container has no such probe.
func (c *Container) Probe(kind health.Kind) *Probe {
	if i := slices.IndexFunc(c.Probes, func(p *Probe) bool { return p.ID.Kind == kind }); i >= 0 {
		return c.Probes[i]
	}
	return nil
}

// PeriodicProbes are those that the kubelet runs once the container has started.
func (c *Container) PeriodicProbes() []*Probe {
	return slices.DeleteFunc(slices.Clone(c.Probes), isStartup)
}

// BudgetProbe returns the probe that can kill the container while it starts, or nil.
func (c *Container) BudgetProbe() *Probe {
	if startup := c.Probe(health.Startup); startup != nil {
		return startup
	}
	return c.Probe(health.Liveness)
}

// PreStop returns the container's preStop hook, or nil.
func (c *Container) PreStop() *corev1.LifecycleHandler {
	if c.Spec.Lifecycle == nil {
		return nil
	}
	return c.Spec.Lifecycle.PreStop
}

// IsExec reports whether the probe runs a command.
func (p *Probe) IsExec() bool { return p.Spec.Exec != nil }

func isStartup(p *Probe) bool { return p.ID.Kind == health.Startup }

// SharesClaims reports whether a rollout waits for a new pod while an old one has the same claim.
func (s *Subject) SharesClaims() bool {
	w := s.Spec.Workload
	if w.Kind != "Deployment" || w.Controller.Strategy == manifest.Recreate || s.Spec.ClaimVolumes() == nil {
		return false
	}
	_, unavailable := workload.RollingLimits(w.Controller, s.Replicas())
	return s.Env.Image && !w.Pod.Spec.HostNetwork && unavailable < s.Replicas()
}

// Replicas returns the least number of pods that the workload has while it runs.
func (s *Subject) Replicas() int { return max(workload.Replicas(s.Spec.Set, s.Spec.Workload), 1) }

// HasPeers reports whether the workload's pods may need one another to start.
func (s *Subject) HasPeers() bool { return s.Spec.Workload.Kind == "StatefulSet" && s.Replicas() > 1 }

// PlannedDowntime says why every rollout has a time with no pod, or returns "".
func (s *Subject) PlannedDowntime() string {
	switch w := s.Spec.Workload; {
	case w.Controller.Strategy == manifest.Recreate:
		return "the Recreate strategy stops every pod before it starts a new one"
	case w.Kind == "StatefulSet" && s.Replicas() == 1:
		return "a StatefulSet of one replica stops its pod before it starts the new one"
	}
	return ""
}
