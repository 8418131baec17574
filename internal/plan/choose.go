package plan

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// maxListed is how many names a hint offers.
const maxListed = 12

// choose returns the workloads under test.
func (p *Plan) choose(set *manifest.Set, files []string) ([]*manifest.Workload, error) {
	all := set.Workloads
	if len(all) == 0 {
		return nil, text.Hint(fmt.Errorf("%s: no container was found", strings.Join(files, ", ")),
			"give a Pod or a workload such as a Deployment, or the folder of a chart or a kustomization")
	}
	groups := [][]*manifest.Workload{all}
	if len(p.options.Workloads) > 0 {
		groups = nil
	}
	for _, name := range p.options.Workloads {
		named := keep(all, func(w *manifest.Workload) bool { return hasName(w, name) })
		if len(named) == 0 {
			return nil, text.Hint(fmt.Errorf("no workload is named %q", name), "the input has %s", listWorkloads(all))
		}
		groups = append(groups, named)
	}
	switch {
	case p.Mode == Attached:
		return p.chooseAttached(keep(all, func(w *manifest.Workload) bool {
			return len(p.options.Workloads) == 0 || hasAnyName(w, p.options.Workloads)
		}))
	case p.options.Each && len(p.options.Workloads) == 0 && (p.options.All || p.Mode != Command):
		return p.chooseEach(set)
	case p.options.All:
		return p.chooseAll(all)
	}
	var chosen []*manifest.Workload
	for _, group := range groups {
		w, err := p.chooseOne(group)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(chosen, w) {
			chosen = append(chosen, w)
		}
	}
	return chosen, nil
}

func (p *Plan) chooseOne(workloads []*manifest.Workload) (*manifest.Workload, error) {
	if len(workloads) == 1 {
		return workloads[0], nil
	}
	probed := keep(workloads, hasProbes)
	if len(probed) == 1 {
		p.note("running %s, the only workload with probes, out of %d", listWorkloads(probed), len(workloads))
		return probed[0], nil
	}
	hint := "choose with --workload: " + listWorkloads(workloads)
	if len(probed) > 1 && len(p.options.Workloads) == 0 && p.Mode != Command {
		hint += "; or take all that have probes with --all"
	}
	return nil, text.Hint(fmt.Errorf("the input has %d workloads, and none was chosen", len(workloads)), "%s", hint)
}

// withoutOwned leaves out the ReplicaSets and Pods in which a dump of a cluster has each workload again.
func withoutOwned(all []*manifest.Workload) []*manifest.Workload {
	return keep(all, func(w *manifest.Workload) bool {
		return w.Owner == nil || !slices.ContainsFunc(all, func(o *manifest.Workload) bool {
			return o.Kind == w.Owner.Kind && o.Name == w.Owner.Name && o.Namespace == w.Namespace
		})
	})
}

func (p *Plan) chooseAll(all []*manifest.Workload) ([]*manifest.Workload, error) {
	all = withoutOwned(all)
	probed := keep(all, hasProbes)
	if len(probed) == 0 {
		return nil, text.Hint(errors.New("--all: no workload of the input has a probe"), "choose with --workload: %s", listWorkloads(all))
	}
	if unprobed := keep(all, func(w *manifest.Workload) bool { return !hasProbes(w) }); len(unprobed) > 0 {
		p.note("--all skips what has no probes: %s", listWorkloads(unprobed))
	}
	wanted := keep(probed, func(w *manifest.Workload) bool { return !hasAnyName(w, p.options.Without) })
	if len(wanted) == 0 {
		return nil, text.Hint(errors.New("--without leaves no workload for --all"), "those with probes are %s", listWorkloads(probed))
	}
	return keep(wanted, func(w *manifest.Workload) bool { return !hasAnyName(w, p.options.Except) }), nil
}

func keep(workloads []*manifest.Workload, wanted func(*manifest.Workload) bool) []*manifest.Workload {
	return slices.DeleteFunc(slices.Clone(workloads), func(w *manifest.Workload) bool { return !wanted(w) })
}

// hasName reports whether name is the workload's NAME, KIND/NAME or NAMESPACE/NAME.
func hasName(w *manifest.Workload, name string) bool {
	prefix, rest, qualified := strings.Cut(name, "/")
	if !qualified {
		return name == w.Name
	}
	return rest == w.Name && (prefix == w.Namespace || strings.EqualFold(prefix, w.Kind))
}

func hasAnyName(w *manifest.Workload, names []string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return hasName(w, name) })
}

func hasProbes(w *manifest.Workload) bool {
	return slices.ContainsFunc(podspec.Containers(&w.Pod.Spec), podspec.HasProbes)
}

func listWorkloads(workloads []*manifest.Workload) string {
	names := make([]string, len(workloads))
	for i, w := range workloads[:min(len(workloads), maxListed)] {
		prefix := w.Kind
		if slices.ContainsFunc(workloads, func(o *manifest.Workload) bool { return o.Name == w.Name && o.Namespace != w.Namespace }) {
			prefix = w.Namespace
		}
		names[i] = prefix + "/" + w.Name
	}
	return listNames(names)
}

func listNames(names []string) string {
	if more := len(names) - maxListed; more > 0 {
		names = append(names[:maxListed:maxListed], strconv.Itoa(more)+" more")
	}
	return text.List(names)
}
