//go:build unix

// Package app runs several pods together: the pods under test, their dependencies,
// and the Services between them.
package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sonde/sonde/internal/app/compose"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// An App is the pods of one run. Its methods are safe for concurrent use.
type App struct {
	node    node.Node
	options Options
	// dependencies does not change once StartDependencies has filled it.
	dependencies map[*plan.Dependency]*dependency

	// noServices is why pods cannot reach Services, once servicesChecked is done.
	servicesChecked sync.Once
	noServices      error

	mu       sync.Mutex // guards the rest
	isolated []isolatedPod
	cleanups []func() error
}

// Options say what the pods under test depend on.
type Options struct {
	Plan *plan.Plan
	// Node runs the dependencies that are workloads of the input.
	Node node.Node
	// Engine and Compose are set if the plan has dependencies from a Compose file.
	Engine  node.Engine
	Compose *compose.File
	// AllowPrivileged and AllowNetwork say what the Compose services may do.
	AllowPrivileged, AllowNetwork bool
	// Note and Warn tell the user what is started, and what is left out. They may
	// be called concurrently.
	Note func(string)
	Warn func(error)
}

// Start returns an App with no dependencies, whose pods run on the node. Closing
// the App closes the node.
func Start(_ context.Context, n node.Node) (*App, error) {
	return &App{node: n, options: Options{Plan: &plan.Plan{}}, cleanups: []func() error{n.Close}}, nil
}

// Traits returns those of the node.
func (a *App) Traits() node.Traits { return a.node.Traits() }

// OnClose adds a step to Close. The last step that was added runs first.
func (a *App) OnClose(cleanup func() error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cleanups = append(a.cleanups, cleanup)
}

// Close removes what the App created. Close its pods first.
func (a *App) Close() error {
	a.mu.Lock()
	cleanups := a.cleanups
	a.cleanups = nil
	a.mu.Unlock()
	var errs []error
	for _, cleanup := range slices.Backward(cleanups) {
		errs = append(errs, cleanup())
	}
	return errors.Join(errs...)
}

// needs returns what the pod depends on, with those that were left out.
func (a *App) needs(spec *podspec.Spec) (needs []*dependency) {
	for _, d := range a.options.Plan.Links(spec).Dependencies {
		needs = append(needs, a.dependencies[d])
	}
	return needs
}

// reachable returns the running dependencies that the pod can connect to.
func (a *App) reachable(spec *podspec.Spec) []*dependency {
	return slices.DeleteFunc(a.needs(spec), func(d *dependency) bool { return d.leftOut() != nil || len(d.Routes) == 0 })
}

// Dependencies returns the names of the running dependencies that the pod can
// connect to. [Pod.SetFault] takes these names.
func (a *App) Dependencies(spec *podspec.Spec) (names []string) {
	for _, d := range a.reachable(spec) {
		names = append(names, d.Name)
	}
	return names
}

// Indirect returns the workloads among Dependencies that neither the pod nor the user names.
func (a *App) Indirect(spec *podspec.Spec) (names []string) {
	links := a.options.Plan.Links(spec)
	for _, d := range links.Dependencies {
		if d.Kind == plan.Workload && !slices.Contains(links.Named, d) {
			names = append(names, d.Name)
		}
	}
	return names
}

// Headless returns those of Dependencies that come back from an outage on a new address.
func (a *App) Headless(spec *podspec.Spec) (names []string) {
	for _, d := range a.reachable(spec) {
		if a.node.Traits().Image && slices.ContainsFunc(d.Routes, (*plan.Route).Direct) {
			names = append(names, d.Name)
		}
	}
	return names
}

// DependencyName turns the name of a dependency's Service or workload into the
// one that Dependencies returns.
func (a *App) DependencyName(spec *podspec.Spec, name string) (string, error) {
	names := a.Dependencies(spec)
	if slices.Contains(names, name) {
		return name, nil
	}
	for _, d := range a.needs(spec) {
		if d.HasName(name) && (len(d.Routes) > 0 || d.leftOut() != nil) {
			return d.Name, d.leftOut()
		}
	}
	err := fmt.Errorf("%s has no dependency named %q", spec.Workload.Name, name)
	if len(names) == 0 {
		return "", text.Hint(err, "start one with --with NAME or --compose FILE, or name one that already runs with --dependency NAME=HOST:PORT")
	}
	return "", text.Hint(err, "it has %s", text.List(names))
}

// DependencyTrouble returns an error if one of the pod's dependencies has been
// unready, or has restarted, at any moment since that time. A failure of the pod
// in that time may not be its own fault.
func (a *App) DependencyTrouble(spec *podspec.Spec, since time.Time) error {
	for _, d := range a.reachable(spec) {
		if d.Kind == plan.Peer { // it is judged itself
			continue
		}
		if what := d.troubleSince(since); what != "" {
			return text.Hint(fmt.Errorf("dependency %s %s while %s ran", d.Name, what, spec.Workload.Name), "%s", d.troubleHint())
		}
	}
	return nil
}

// MissingDependency returns an error if one of the pod's dependencies was left out
// because it cannot run here, if an init container was, or an [OutsideError].
// If the pod does not start, that may be the reason.
func (a *App) MissingDependency(spec *podspec.Spec) error {
	for _, d := range a.needs(spec) {
		if err := d.leftOut(); err != nil {
			return err
		}
	}
	if err := a.options.Plan.Untuned(spec); err != nil {
		return err
	}
	if err := a.outside(spec); err != nil {
		return err
	}
	return nil
}

// StartHint names what the pod may need and was not asked for, such as a Job that
// migrates its database. It returns "" if there is nothing.
func (a *App) StartHint(spec *podspec.Spec) string { return a.options.Plan.Links(spec).StartHint }
