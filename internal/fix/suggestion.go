package fix

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// A Field is a setting of a probe, as a manifest spells it.
type Field string

// The fields that suggestions set.
const (
	InitialDelay     Field = "initialDelaySeconds"
	Timeout          Field = "timeoutSeconds"
	Period           Field = "periodSeconds"
	FailureThreshold Field = "failureThreshold"
	Grace            Field = "terminationGracePeriodSeconds"
)

// A Change gives one field of one probe a value.
type Change struct {
	Probe health.Kind
	Field Field
	// From is the value in force before, or 0 if there was none.
	From, To int32
}

// A Suggestion is a change to one container, its pod's grace period or its
// strategy. It never shortens a time that the manifest allows.
//
// Handlers are given as they run, so with the ports that --port chose. They are
// written with the manifest's own ports.
type Suggestion struct {
	Container string
	Summary   string
	// Evidence gives the measurement behind the values, and the margin on it.
	Evidence string

	// NewStartup adds a startup probe. It has StartupHandler, or the liveness
	// probe's handler if that is nil.
	NewStartup     bool
	StartupHandler *corev1.ProbeHandler
	// NewReadiness, if not nil, adds a readiness probe with this handler.
	NewReadiness *corev1.ProbeHandler
	// LivenessHandler, if not nil, replaces the handler of the liveness probe.
	LivenessHandler *corev1.ProbeHandler
	// Changes set fields of the container's probes, the new ones included.
	Changes []Change

	// PreStopSleep, if not 0, makes the preStop hook a sleep of this many seconds.
	// It replaces any hook that the container has.
	PreStopSleep int32
	// OtherSleeps does the same for other containers of the pod, by name.
	OtherSleeps map[string]int32
	// PodGrace, if not 0, is the pod's new terminationGracePeriodSeconds.
	PodGrace int32
	// Rolling, if not nil, sets the limits of the workload's rolling update.
	Rolling *Rolling
}

// Rolling holds the limits of a rolling update, in pods.
type Rolling struct {
	// MaxSurge is left as it is if this is 0.
	MaxSurge       int32
	MaxUnavailable int32
}

// Merge adds other, which is for the same container, to s.
func (s *Suggestion) Merge(other *Suggestion) {
	s.Summary += "; " + other.Summary
	s.Evidence += "; " + other.Evidence
	s.NewStartup = s.NewStartup || other.NewStartup
	s.StartupHandler = cmp.Or(other.StartupHandler, s.StartupHandler)
	s.NewReadiness = cmp.Or(other.NewReadiness, s.NewReadiness)
	s.LivenessHandler = cmp.Or(other.LivenessHandler, s.LivenessHandler)
	s.Rolling = cmp.Or(other.Rolling, s.Rolling)
	s.Changes = append(s.Changes, other.Changes...)
	s.PreStopSleep = max(s.PreStopSleep, other.PreStopSleep)
	for name, seconds := range other.OtherSleeps {
		if s.OtherSleeps == nil {
			s.OtherSleeps = map[string]int32{}
		}
		s.OtherSleeps[name] = max(s.OtherSleeps[name], seconds)
	}
	s.PodGrace = max(s.PodGrace, other.PodGrace)
}

// AddsSleep reports whether any container gets a preStop sleep. s may be nil.
func (s *Suggestion) AddsSleep() bool {
	return s != nil && (s.PreStopSleep > 0 || len(s.OtherSleeps) > 0)
}

// CheckVersion returns an error if the oldest cluster that the pod is for cannot take the
// suggestion. hasSleep is asked only if a container's hook must run the sleep program.
func (s *Suggestion) CheckVersion(spec *podspec.Spec, hasSleep func(container string) (bool, error)) error {
	lacks := func(f *kubeversion.Feature, what string) error {
		return text.Hint(fmt.Errorf("Kubernetes %s has no %s", spec.Versions.Oldest, what), //nolint:staticcheck // a name
			"if your cluster has %s or later, say so with --kube-version", f.On)
	}
	setsGrace := slices.ContainsFunc(s.Changes, func(c Change) bool { return c.Field == Grace })
	if setsGrace && !spec.Accepts(kubeversion.ProbeGrace) {
		return lacks(kubeversion.ProbeGrace, "grace period for a probe")
	}
	sleepers := slices.Sorted(maps.Keys(s.OtherSleeps))
	if s.PreStopSleep > 0 {
		sleepers = append(sleepers, s.Container)
	}
	if spec.Accepts(kubeversion.SleepHooks) {
		return nil
	}
	for _, name := range sleepers {
		if found, err := hasSleep(name); err != nil {
			return err
		} else if !found {
			return lacks(kubeversion.SleepHooks,
				fmt.Sprintf("sleep action, and the image of container %q has no sleep program", name))
		}
	}
	return nil
}
