package source

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sonde/sonde/internal/source/gitops"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
)

// The limits on deployers, such as an Application that deploys Applications.
const (
	maxDepth     = 8
	maxDeployers = 5000
)

// A root is a file, a chart or a kustomization that the walk found. It is judged by
// itself only if no other root uses it, which is known only as the others are rendered.
type root struct {
	path string
	// keys are the real paths under which an output may use it.
	keys []string
	// units has one unit, and for a chart another for each values file beside it.
	units []*unit
}

// A unit is one deployable thing. Its children are the deployers in its output.
type unit struct {
	root     *root
	parent   *unit
	children []*unit
	stage    stage
	// environment names the root, or the values file that its chart was rendered with.
	environment string

	// Exactly one of these is set. A unit has a parent if it is a deployer.
	file     *yamlfiles.File
	source   *gitops.Source
	deployer *gitops.Deployer

	done    bool
	outputs []*output
	err     error
}

// A stage says when a unit is rendered. What may deploy other things goes first, so
// that little is rendered in vain, and so that a deployer finds the objects that it names.
type stage int

const (
	kustomizations stage = iota
	files
	deployers
	deployersWithVariables
	chartsOfDeployers
	helmReleases
	charts
)

func stageOf(d *gitops.Deployer) stage {
	switch {
	case d.Kind == "HelmRelease":
		return helmReleases
	case d.ReadsVariables():
		return deployersWithVariables
	}
	return deployers
}

// tree returns the unit and all below it, parents first.
func (u *unit) tree() []*unit {
	all := []*unit{u}
	for _, child := range u.children {
		all = append(all, child.tree()...)
	}
	return all
}

// ancestors returns the units above this one, nearest first.
func (u *unit) ancestors() (all []*unit) {
	for at := u.parent; at != nil; at = at.parent {
		all = append(all, at)
	}
	return all
}

// renderAll renders the units that count, a stage at a time, and returns them.
func (r *reader) renderAll(ctx context.Context) []*unit {
	for {
		live := liveUnits(r.roots)
		round := slices.DeleteFunc(slices.Clone(live), func(u *unit) bool { return u.done })
		if len(round) == 0 {
			return live
		}
		first := slices.MinFunc(round, func(a, b *unit) int { return int(a.stage - b.stage) }).stage
		round = slices.DeleteFunc(round, func(u *unit) bool { return u.stage != first })
		if first == files {
			r.readFiles(round)
		}
		objects := sync.OnceValue(func() objectIndex { return newObjectIndex(live) })
		var group errgroup.Group
		group.SetLimit(runtime.GOMAXPROCS(0))
		rendered := make([][]*output, len(round)) // the index reads the units meanwhile
		for i, u := range round {
			group.Go(func() error {
				rendered[i], u.err = r.renderUnit(ctx, u, objects)
				return nil
			})
		}
		_ = group.Wait() // each unit keeps its error
		for i, u := range round {
			u.outputs, u.done = rendered[i], true
			r.addChildren(u)
		}
	}
}

func (r *reader) addChildren(u *unit) {
	var found []*gitops.Deployer
	for _, o := range u.outputs {
		found = append(found, o.deployers...)
	}
	if r.deployers += len(found); r.deployers > maxDeployers && found != nil {
		u.err = text.Hint(fmt.Errorf("the input deploys more than the limit of %d things", maxDeployers),
			"lint one environment at a time")
		return
	}
	for _, d := range found {
		// It is usual for Flux and Argo CD to deploy the object that tells them what to deploy.
		if r.excludes(d.File) || (u.deployer != nil && u.deployer.ID() == d.ID()) {
			continue
		}
		child := &unit{root: u.root, parent: u, stage: stageOf(d), environment: u.environment, deployer: d}
		above := child.ancestors()
		if slices.ContainsFunc(above, func(a *unit) bool { return a.deployer != nil && a.deployer.ID() == d.ID() }) {
			child.err = text.Hint(fmt.Errorf("it is part of a cycle: it deploys %s, which deploys it again", u.name()),
				"remove it from what %s deploys", u.name())
		} else if len(above) > maxDepth {
			child.err = text.Hint(fmt.Errorf("it is nested deeper than the limit of %d levels", maxDepth),
				"lint it by naming its own file or chart")
		}
		child.done = child.err != nil
		u.children = append(u.children, child)
	}
}

// liveUnits returns the units of the roots that no other live root uses.
func liveUnits(roots []*root) (live []*unit) {
	byKey, users := map[string]*root{}, map[*root][]*root{}
	for _, r := range roots {
		for _, key := range r.keys {
			byKey[key] = r
		}
	}
	for _, r := range roots {
		for _, top := range r.units {
			for _, key := range top.used() {
				if other := byKey[key]; other != nil && other != r {
					users[other] = append(users[other], r)
				}
			}
		}
	}
	known := map[*root]bool{}
	var isLive func(*root) bool
	isLive = func(r *root) bool {
		if _, ok := known[r]; !ok {
			known[r] = true // of roots that use one another, the first stays
			known[r] = !slices.ContainsFunc(users[r], isLive)
		}
		return known[r]
	}
	for _, r := range roots {
		if isLive(r) {
			live = append(live, r.liveUnits()...)
		}
	}
	return live
}

// liveUnits leaves out a root's own output if one of its deployers deploys the root again.
func (r *root) liveUnits() (live []*unit) {
	deploysRoot := func(u *unit) bool {
		return u.err == nil && slices.ContainsFunc(u.used(), func(key string) bool { return slices.Contains(r.keys, key) })
	}
	for _, top := range r.units {
		if i := slices.IndexFunc(top.children, deploysRoot); i >= 0 {
			top = top.children[i]
		}
		live = append(live, top.tree()...)
	}
	return live
}

// used returns the keys of what the unit and those below it have read.
func (u *unit) used() (keys []string) {
	for _, below := range u.tree() {
		for _, o := range below.outputs {
			keys = append(keys, o.used...)
		}
	}
	return keys
}

// name says what the unit is. It is stored in baselines.
func (u *unit) name() string {
	switch {
	case u.deployer != nil:
		return u.deployer.Kind + "/" + u.deployer.Name
	case u.file != nil:
		return "file"
	case u.source.Tool == gitops.Helm:
		return "chart"
	}
	return "kustomization"
}
