//go:build unix

package drill

import (
	"context"
	"time"

	"github.com/sonde/sonde/internal/app"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
)

// AppTarget returns the Target for one workload of an app.
func AppTarget(a *app.App, spec *podspec.Spec) Target { return appTarget{a, spec} }

type appTarget struct {
	app  *app.App
	spec *podspec.Spec
}

func (t appTarget) Traits() node.Traits    { return t.app.Traits() }
func (t appTarget) Dependencies() []string { return t.app.Dependencies(t.spec) }

func (t appTarget) NewPod(ctx context.Context) (Pod, error) {
	p, err := t.app.NewPod(ctx, t.spec)
	if err != nil {
		return Pod{}, err
	}
	return Pod{Sandbox: p.Sandbox, SetFault: p.SetFault, Remove: p.Close}, nil
}

func (t appTarget) DependencyTrouble(since time.Time) error {
	return t.app.DependencyTrouble(t.spec, since)
}

func (t appTarget) Missing() (hint string, err error) {
	return t.app.StartHint(t.spec), t.app.MissingDependency(t.spec)
}
