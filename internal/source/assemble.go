package source

import (
	"path/filepath"
	"slices"
	"sync"

	"github.com/sonde/sonde/manifest"
)

// A placement says where an output is deployed.
type placement struct {
	*output
	scope *manifest.Set
	// with holds the outputs that the scope was made from.
	with         []*output
	environments []string
}

// assemble fills the Input from the units that count. Plain files come first.
func (r *reader) assemble(units []*unit) {
	var plain []*output
	shared := &manifest.Set{}
	for _, u := range units {
		if u.file != nil {
			plain = append(plain, u.outputs[0])
			appendShared(shared, &u.outputs[0].Set)
			r.place(u, u.outputs[0], r.Set, nil)
		}
	}
	for _, u := range units {
		r.count(u)
		if u.file != nil {
			continue
		}
		scope := sync.OnceValue(func() *manifest.Set { return scopeOf(u, shared) })
		with := sync.OnceValue(func() []*output { return slices.Concat(plain, outputsWith(u)) })
		for _, o := range u.outputs {
			if len(o.Workloads) > 0 {
				r.place(u, o, scope(), with())
			} else {
				r.place(u, o, nil, nil)
			}
		}
	}
	r.scopePlainFiles(plain)
}

// outputsWith returns the outputs of a unit, and of the unit that deploys it.
func outputsWith(u *unit) []*output {
	if u.parent != nil && u.parent.file == nil {
		return slices.Concat(u.parent.outputs, u.outputs)
	}
	return u.outputs
}

// scopeOf returns the objects of those outputs, and of the plain files.
func scopeOf(u *unit, shared *manifest.Set) *manifest.Set {
	scope := &manifest.Set{}
	appendShared(scope, shared)
	for _, o := range outputsWith(u) {
		appendAll(scope, &o.Set)
	}
	return scope
}

// place adds an output to the input, unless another unit has already done that.
func (r *reader) place(u *unit, o *output, scope *manifest.Set, with []*output) {
	p := r.placed[o]
	if p == nil {
		p = &placement{output: o, scope: scope, with: with}
		r.placed[o], r.outputs = p, append(r.outputs, o)
		appendAll(r.Set, &o.Set)
		r.Skipped = append(r.Skipped, o.Skipped...)
		for _, w := range o.Workloads {
			r.placements[w] = p
		}
		if o.path != "" {
			r.files[o.path] = &o.Set
		}
		if u.source != nil && (o.rendering.Chart != nil || o.rendering.Build != nil) {
			r.Renderings = append(r.Renderings, o.rendering)
		}
	}
	environment := u.environment
	if u.deployer != nil {
		environment = u.deployer.Name + " in " + environment
	}
	if u.file == nil && !slices.Contains(p.environments, environment) {
		p.environments = append(p.environments, environment)
	}
}

// scopePlainFiles lets a plain file see all objects but the budgets, claims and autoscalers
// of a rendering. If its workload is also in another file, as in install-a.yaml and
// install-b.yaml, it sees only its own folder and the files with no workload, and of
// those none that belongs to the alternative.
func (r *reader) scopePlainFiles(plain []*output) {
	type name struct{ namespace, kind, name string }
	holders, all := map[name][]*output{}, &manifest.Set{}
	for _, o := range plain {
		appendAll(all, &o.Set)
		for _, w := range o.Workloads {
			key := name{w.Namespace, w.Kind, w.Name}
			holders[key] = append(holders[key], o)
		}
	}
	all.Workloads, all.Namespaces, all.ManagedSecrets = r.Workloads, r.Namespaces, r.ManagedSecrets
	all.ConfigMaps, all.Secrets, all.Services = r.ConfigMaps, r.Secrets, r.Services
	for _, o := range plain {
		others := map[string]bool{} // files and folders
		for _, w := range o.Workloads {
			for _, other := range holders[name{w.Namespace, w.Kind, w.Name}] {
				others[other.path], others[filepath.Dir(other.path)] = true, true
			}
		}
		delete(others, o.path)
		delete(others, filepath.Dir(o.path))
		if r.placed[o].scope, r.placed[o].with = all, r.outputs; len(others) == 0 {
			continue
		}
		r.placed[o].scope, r.placed[o].with = &manifest.Set{}, nil
		for _, other := range plain {
			dir := filepath.Dir(other.path)
			if (len(other.Workloads) == 0 || dir == filepath.Dir(o.path)) && !others[other.path] && !others[dir] {
				appendAll(r.placed[o].scope, &other.Set)
				r.placed[o].with = append(r.placed[o].with, other)
			}
		}
	}
}

func appendShared(to, from *manifest.Set) {
	to.Workloads = append(to.Workloads, from.Workloads...)
	to.ConfigMaps = append(to.ConfigMaps, from.ConfigMaps...)
	to.Secrets = append(to.Secrets, from.Secrets...)
	to.ManagedSecrets = append(to.ManagedSecrets, from.ManagedSecrets...)
	to.Services = append(to.Services, from.Services...)
	to.Namespaces = append(to.Namespaces, from.Namespaces...)
	to.Routes = append(to.Routes, from.Routes...)
}

func appendAll(to, from *manifest.Set) {
	appendShared(to, from)
	to.Claims = append(to.Claims, from.Claims...)
	to.Budgets = append(to.Budgets, from.Budgets...)
	to.Autoscalers = append(to.Autoscalers, from.Autoscalers...)
}
