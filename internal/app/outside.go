//go:build unix

package app

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// maxHostsShown keeps a message short where a config file has many URLs.
const maxHostsShown = 3

// An OutsideError says that a pod may fail because it cannot reach the network outside the run.
type OutsideError struct {
	Workload string
	// Hosts are those that the settings of the pod or of its dependencies name.
	Hosts []plan.OutsideHost
	// Tried is true if the pod was refused a connection or a DNS query.
	Tried bool
}

// Needed reports whether the pod both names an outside host and tried to reach one.
// Only that can excuse a pod that did start in the end.
func (e *OutsideError) Needed() bool { return e.Tried && len(e.Hosts) > 0 }

func (e *OutsideError) Error() string {
	if len(e.Hosts) == 0 {
		return e.Workload + " tried to reach a host outside the run"
	}
	var names []string
	for _, h := range e.Hosts[:min(len(e.Hosts), maxHostsShown)] {
		names = append(names, fmt.Sprintf("%s (in %s)", h.Name, h.Where))
	}
	if more := len(e.Hosts) - maxHostsShown; more > 0 {
		names = append(names, text.Count(more, "other host"))
	}
	return fmt.Sprintf("%s cannot reach %s outside the run", e.Workload, text.List(names))
}

// Advice returns the hint.
func (e *OutsideError) Advice() string {
	name, dependency := "that host", "--dependency NAME=HOST:PORT"
	if len(e.Hosts) > 0 {
		name, dependency = e.Hosts[0].Name, dependencyFlag(e.Hosts[0])
	}
	return fmt.Sprintf("pods reach only each other: give them a stand-in for %s with %s, "+
		"or let them reach the real one with --allow-network", name, dependency)
}

func dependencyFlag(h plan.OutsideHost) string {
	switch {
	case h.IsAddress():
		return "--dependency NAME=HOST:PORT (and write NAME where the address is)"
	case h.Port != 0:
		return "--dependency " + h.Name + ":" + strconv.Itoa(h.Port) + "=HOST:PORT"
	}
	return "--dependency " + h.Name + "=HOST:PORT"
}

// watchIsolation remembers the sandbox, so that outside can ask it, also after its end.
func (a *App) watchIsolation(p *Pod) {
	if sandbox, ok := p.Sandbox.(node.Isolated); ok {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.isolated = append(a.isolated, isolatedPod{p.spec, sandbox})
	}
}

type isolatedPod struct {
	spec    *podspec.Spec
	sandbox node.Isolated
}

// outside returns nil if nothing suggests that the pod needs a host outside the run.
func (a *App) outside(spec *podspec.Spec) *OutsideError {
	links := a.options.Plan.Links(spec)
	e := &OutsideError{Workload: spec.Workload.Name, Hosts: links.Outside}
	a.mu.Lock()
	pods := slices.Clone(a.isolated)
	a.mu.Unlock()
	e.Tried = slices.ContainsFunc(pods, func(p isolatedPod) bool {
		return p.spec.Workload == spec.Workload && p.sandbox.TriedOutside()
	})
	// A pod also asks DNS for a dependency that the user chose not to start.
	if len(e.Hosts) == 0 && (!e.Tried || links.Incomplete) {
		return nil
	}
	return e
}
