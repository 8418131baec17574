package plan

import (
	"errors"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// Refresh returns a copy of one of the plan's Specs with all that a fix can change taken
// from the workload as it reads now: the probes, the hooks and the grace period.
func (p *Plan) Refresh(spec *podspec.Spec, now *manifest.Workload) (*podspec.Spec, error) {
	ports, err := parsePorts(p.options.Ports)
	errs := []error{err, text.Join(now.Problems)}
	fresh, written := *spec, &now.Pod.DeepCopy().Spec
	fresh.Pod, fresh.FixedController = spec.Pod.DeepCopy(), &now.Controller
	fresh.Pod.Spec.TerminationGracePeriodSeconds = written.TerminationGracePeriodSeconds
	for _, c := range podspec.Containers(&fresh.Pod.Spec) {
		from := podspec.Container(written, c.Name)
		if from == nil {
			return nil, spec.Errorf(spec.Path(c.Name), "run the test again", "container %q is no longer in the pod", c.Name)
		}
		ports.apply(from)
		c.StartupProbe, c.LivenessProbe, c.ReadinessProbe = from.StartupProbe, from.LivenessProbe, from.ReadinessProbe
		c.Lifecycle = from.Lifecycle
		_, err := p.applyGates(&fresh, c)
		errs = append(errs, err)
	}
	return &fresh, errors.Join(errs...)
}
