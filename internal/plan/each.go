package plan

import (
	"errors"
	"slices"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// chooseEach returns the workloads that are tested when none is named.
func (p *Plan) chooseEach(set *manifest.Set) ([]*manifest.Workload, error) {
	o, all := p.options, withoutOwned(set.Workloads)
	found := keep(all, func(w *manifest.Workload) bool { return runsLong(w) || o.All && hasProbes(w) })
	if len(found) == 0 {
		w, err := p.chooseOne(all)
		if err != nil {
			return nil, err
		}
		found = append(found, w)
	}
	chosen := keep(found, func(w *manifest.Workload) bool { return !hasAnyName(w, o.Without) })
	if len(chosen) == 0 {
		return nil, text.Hint(errors.New("--without leaves no workload to test"),
			"the input has %s", listWorkloads(found))
	}
	if !o.All && len(chosen) > 1 {
		if serving := p.onlyDependencies(set, found); len(serving) > 0 {
			tested := keep(chosen, func(w *manifest.Workload) bool { return !slices.Contains(serving, w) })
			if len(tested) > 0 {
				p.note("not testing %s: a dependency with no probes, or from a subchart, needs --all",
					listWorkloads(serving))
				chosen = tested
			}
		}
	}
	return keep(chosen, func(w *manifest.Workload) bool { return !hasAnyName(w, o.Except) }), nil
}

// Unlisted returns the workloads that would be tested if none were named, and that have none of the names.
func (p *Plan) Unlisted(set *manifest.Set, names []string) string {
	unnamed := &Plan{Mode: p.Mode, options: p.options}
	unnamed.options.Workloads, unnamed.options.Except = nil, names
	others, _ := unnamed.chooseEach(set) // after an error there are none
	return listWorkloads(others)
}

// runsLong reports whether the workload stays after an install, and its pods keep running.
// A custom resource may hold only a part of a pod, or a step of a pipeline, so it must show more.
func runsLong(w *manifest.Workload) bool {
	events := w.HookEvents()
	installed := len(events) == 0 || slices.Contains(events, preInstall) || slices.Contains(events, "post-install")
	if runsOnce(w) || !installed {
		return false
	}
	switch w.Kind {
	case "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Pod",
		"Rollout", "DeploymentConfig", "CloneSet":
		return true
	}
	return hasProbes(w)
}

// onlyDependencies returns the workloads that a tested one needs, and that have no probes or
// come from a subchart. Such a workload is most often a database that the user did not write.
func (p *Plan) onlyDependencies(set *manifest.Set, all []*manifest.Workload) []*manifest.Workload {
	needs := p.needsAmong(set, all)
	isNeeded := func(w *manifest.Workload, by []*manifest.Workload) bool {
		return slices.ContainsFunc(by, func(o *manifest.Workload) bool { return o != w && slices.Contains(needs[o], w) })
	}
	optional := keep(all, func(w *manifest.Workload) bool {
		return (!hasProbes(w) || w.FromSubchart()) && (isNeeded(w, all) || hasAnyName(w, p.options.With))
	})
	// Workloads that are needed only by each other are no dependencies of anything that is tested.
	running := keep(all, func(w *manifest.Workload) bool { return !slices.Contains(optional, w) })
	tested := len(running)
	for grown := tested > 0; grown; {
		more := keep(optional, func(w *manifest.Workload) bool {
			return !slices.Contains(running, w) && (isNeeded(w, running) || hasAnyName(w, p.options.With))
		})
		running, grown = append(running, more...), len(more) > 0
	}
	return running[tested:]
}

// needsAmong returns the workloads whose Services each one names. It ignores --dependency and
// --compose, since a workload that they replace is a dependency all the same.
func (p *Plan) needsAmong(set *manifest.Set, all []*manifest.Workload) map[*manifest.Workload][]*manifest.Workload {
	every := &Plan{Mode: p.Mode, options: p.options}
	for _, w := range all {
		every.Specs = append(every.Specs, every.specUnderTest(w))
	}
	c := every.emptyCatalog(set)
	c.addWorkloads()
	needs := map[*manifest.Workload][]*manifest.Workload{}
	for _, spec := range every.Specs {
		for _, m := range c.mentions(spec) {
			needs[spec.Workload] = append(needs[spec.Workload], m.dependency.workload)
		}
	}
	return needs
}
