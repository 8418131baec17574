//go:build unix

// Package local is the back end that runs pods under Sonde's own kubelet, on a
// container engine or on the host.
package local

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/sonde/sonde/internal/app"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/secrets"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
)

// A Place gives sandboxes to one workload.
type Place interface {
	Environment() drill.Environment
	// NewSandbox returns one with empty volumes.
	NewSandbox(context.Context, *podspec.Spec) (Sandbox, error)
	// DependencyTrouble returns an error if a dependency was itself unready or
	// restarted after that time.
	DependencyTrouble(since time.Time) error
	// Missing returns what the pods so far have lacked, or nil.
	Missing() *record.Missing
}

// A Sandbox is that of one pod, and its way to its dependencies.
type Sandbox struct {
	Node node.Sandbox
	// SetFault changes how this pod alone sees a dependency.
	SetFault func(ctx context.Context, dependency string, fault node.Fault) error
	// Uses returns what this pod has done with each dependency.
	Uses func(context.Context) (map[string]node.Use, error)
	// Close closes Node, and the way to the dependencies.
	Close func() error
}

// A Backend implements [scenario.Backend].
type Backend struct {
	spec     *podspec.Spec
	place    Place
	diagnose bool
	redactor *redact.Redactor
}

// New returns the back end for one workload. With diagnose, it may send the app a
// few extra requests to explain an attempt.
func New(spec *podspec.Spec, place Place, diagnose bool) *Backend {
	return &Backend{spec, place, diagnose, secrets.Redactor(spec)}
}

// Environment implements [scenario.Backend].
func (b *Backend) Environment() drill.Environment {
	env := b.place.Environment()
	env.Attempts = true
	// Two pods of one name never run at the same time in a cluster. Through a shared
	// dependency, a command in one could take the other's answer or heartbeat for its own.
	asksByCommand := func(c *corev1.Container) bool { return c.LivenessProbe != nil && c.LivenessProbe.Exec != nil }
	confusable := hasFixedName(b.spec) && len(env.Dependencies) > 0 &&
		slices.ContainsFunc(podspec.Containers(&b.spec.Pod.Spec), asksByCommand)
	env.SideBySide = env.SideBySide && !b.spec.Pod.Spec.HostNetwork && !confusable
	return env
}

func hasFixedName(spec *podspec.Spec) bool {
	return spec.Workload.Kind == "Pod" || spec.Pod.Spec.Hostname != "" || spec.Pod.Spec.HostnameOverride != nil
}

// InApp returns the place of one workload of an app.
func InApp(a *app.App, spec *podspec.Spec) Place { return inApp{a, spec} }

type inApp struct {
	app  *app.App
	spec *podspec.Spec
}

func (p inApp) Environment() drill.Environment {
	traits := p.app.Traits()
	return drill.Environment{
		Image: traits.Image, OwnCommand: traits.OwnCommand, SideBySide: traits.OwnAddress,
		Dependencies: p.app.Dependencies(p.spec), Indirect: p.app.Indirect(p.spec),
		Headless: p.app.Headless(p.spec), StartHint: p.app.StartHint(p.spec),
	}
}

func (p inApp) Missing() *record.Missing {
	err := p.app.MissingDependency(p.spec)
	if err == nil {
		return nil
	}
	missing := &record.Missing{
		Reason: drill.DependencyMissing, Need: record.Likely, Cause: err.Error(), Hint: text.HintOf(err),
		Settings: []string{"dependency: [NAME=HOST:PORT]"},
	}
	if outside, ok := errors.AsType[*app.OutsideError](err); ok {
		if missing.Reason = drill.OutsideHost; !outside.Needed() {
			missing.Need = record.Possible
		}
	}
	return missing
}

func (p inApp) NewSandbox(ctx context.Context, of *podspec.Spec) (Sandbox, error) {
	spec := *of
	if !hasFixedName(p.spec) { // a controller gives each pod a name of its own, which is also its host name
		const longestStem, suffixLength = 57, 5
		spec.Pod = spec.Pod.DeepCopy()
		spec.Pod.Name = spec.Pod.Name[:min(len(spec.Pod.Name), longestStem)] + "-" + rand.String(suffixLength)
	}
	pod, err := p.app.NewPod(ctx, &spec)
	if err != nil {
		return Sandbox{}, err
	}
	return Sandbox{Node: pod.Sandbox, SetFault: pod.SetFault, Uses: pod.Uses, Close: pod.Close}, nil
}

func (p inApp) DependencyTrouble(since time.Time) error {
	return p.app.DependencyTrouble(p.spec, since)
}
