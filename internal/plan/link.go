package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// A linker chooses the dependencies, and works out which pod reaches which.
type linker struct {
	*catalog
	asked    []*Dependency
	excluded map[*Dependency]bool
	found    map[*podspec.Spec][]mention
	// offered are named by a pod under test, and not started because the user did not ask.
	offered map[*podspec.Spec][]string
}

// link fills in the plan's Dependencies and Links.
func (p *Plan) link(set *manifest.Set) error {
	c, err := p.newCatalog(set)
	if err != nil {
		return err
	}
	l := &linker{catalog: c, excluded: map[*Dependency]bool{}, found: map[*podspec.Spec][]mention{}, offered: map[*podspec.Spec][]string{}}
	if err := l.readChoices(); err != nil {
		return err
	}
	needs := map[*podspec.Spec][]*Dependency{}
	for _, spec := range p.Specs {
		needs[spec] = l.choose(spec)
	}
	if err := errors.Join(l.completePorts(), l.checkChosen()); err != nil {
		return err
	}
	l.noteUnused()
	l.order()
	l.promote()
	p.links = map[podKey]Links{}
	for _, d := range p.Dependencies {
		if d.Spec != nil && d.Spec.Dependency {
			p.links[podKey{d.workload, true}] = Links{
				Dependencies: l.reached(d), After: d.After, Own: l.ownRoutes(d.Spec), Outside: l.outsideHosts(d.Spec),
			}
		}
	}
	for _, spec := range p.Specs {
		p.links[podKey{spec.Workload, false}] = l.linksUnderTest(spec, needs[spec])
	}
	return nil
}

func (l *linker) readChoices() error {
	var errs []error
	for _, name := range l.plan.options.Without {
		found, err := l.named("--without", name)
		errs = append(errs, err)
		for _, d := range found {
			l.excluded[d] = true
		}
	}
	for _, name := range l.plan.options.With {
		found, err := l.named("--with", name)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		// A Service may have the name of a workload that it does not select.
		d := found[max(slices.IndexFunc(found, func(d *Dependency) bool { return len(d.Routes) > 0 }), 0)]
		if l.excluded[d] {
			errs = append(errs, text.Hint(fmt.Errorf("--with and --without both name %s", d.Title()), "leave out one of the two"))
		}
		d.Asked = true
		if slices.ContainsFunc(d.Routes, func(r *Route) bool { return r.Name == name }) {
			d.Name = name
		}
	}
	l.asked = slices.DeleteFunc(slices.Clone(l.all), func(d *Dependency) bool { return !d.Asked || l.excluded[d] })
	return errors.Join(errs...)
}

func (l *linker) mentionsOf(spec *podspec.Spec) []mention {
	if _, ok := l.found[spec]; !ok {
		l.found[spec] = slices.DeleteFunc(l.mentions(spec), func(m mention) bool { return l.excluded[m.dependency] })
	}
	return l.found[spec]
}

// choose adds to the plan what a pod under test needs, and returns that.
func (l *linker) choose(root *podspec.Spec) (needs []*Dependency) {
	var add func(d *Dependency, name, reason string)
	follow := func(spec *podspec.Spec, wanted func(*Dependency) bool) {
		for _, m := range l.mentionsOf(spec) {
			if wanted(m.dependency) {
				add(m.dependency, m.route.serviceName(), fmt.Sprintf("%s names it in %s", spec.Workload.Name, m.where))
			}
		}
	}
	add = func(d *Dependency, name, reason string) {
		// A dependency that calls back is no reason to start a second pod of the app.
		if slices.Contains(needs, d) || d.workload == root.Workload && (!d.Asked || d.Kind == Peer) {
			return
		}
		needs = append(needs, d)
		l.accept(d, name, reason)
		if d.Spec != nil && d.Err == nil && d.Kind != Peer {
			follow(d.Spec, func(*Dependency) bool { return true })
		}
	}
	unasked := l.plan.Mode == Images && !l.plan.options.JoinsNetwork && !l.plan.onHostNetwork(root)
	follow(root, func(d *Dependency) bool { return unasked || d.Asked || d.Kind == Composed || d.Kind == Peer })
	for _, d := range l.asked {
		if d.workload != root.Workload || len(l.plan.Specs) == 1 {
			add(d, d.Name, "--with names it")
		}
	}
	for _, d := range l.dependsOn(root) {
		if !l.excluded[d] {
			d.Implied = d.Implied || !slices.Contains(l.plan.Dependencies, d)
			add(d, d.Name, l.plan.composeName(root)+" has it in depends_on")
		}
	}
	l.offer(root, needs)
	if !unasked {
		return needs
	}
	// What only a hook needs is started, and is no dependency of the pod: its outage would show nothing.
	own, hooks := slices.Clone(needs), l.installHooks(root)
	for _, d := range hooks {
		add(d, d.Name, "Helm runs it before an install")
	}
	return slices.DeleteFunc(needs, func(d *Dependency) bool {
		return !slices.Contains(own, d) && !slices.Contains(hooks, d)
	})
}

// offer tells the user of the workloads that the pod names, and that are not started.
func (l *linker) offer(root *podspec.Spec, needs []*Dependency) {
	for _, m := range l.mentionsOf(root) {
		d, name := m.dependency, m.route.serviceName()
		switch {
		case d.Spec == nil || d.workload == root.Workload || slices.Contains(l.offered[root], name):
		case l.plan.onHostNetwork(root):
			l.plan.note("%s names %s, and a pod with hostNetwork cannot reach Services here", root.Workload.Name, name)
		case !slices.Contains(needs, d):
			l.offered[root] = append(l.offered[root], name)
			l.plan.note("%s names %s in %s, and it is not started; add --with %[2]s to start it", root.Workload.Name, name, m.where)
		}
	}
}

// onHostNetwork reports whether the pod is in the network of the engine's host.
func (p *Plan) onHostNetwork(spec *podspec.Spec) bool {
	return p.Mode == Images && spec.Pod.Spec.HostNetwork && !p.inCluster()
}

// accept adds the dependency to the plan, unless it is there already.
func (l *linker) accept(d *Dependency, name, reason string) {
	p := l.plan
	if slices.Contains(p.Dependencies, d) {
		return
	}
	if d.Kind == Workload || d.Kind == Peer {
		if !d.Asked || !slices.ContainsFunc(d.Routes, func(r *Route) bool { return r.Name == d.Name }) {
			d.Name = name
		}
	}
	if d.workload != nil && slices.ContainsFunc(p.Dependencies, func(o *Dependency) bool { return o.Name == d.Name }) {
		d.Name = d.workload.Namespace + "/" + d.workload.Name
	}
	if d.Reason == "" {
		d.Reason = reason
	}
	if d.Spec != nil && d.Spec.Dependency {
		d.Err = p.prepareDependency(d)
	}
	p.Dependencies = append(p.Dependencies, d)
}

// completePorts adds the ports that only the pods' settings tell.
func (l *linker) completePorts() error {
	var errs []error
	for _, d := range l.plan.Dependencies {
		var written, variables []int
		for spec, mentions := range l.found {
			for _, m := range mentions {
				switch {
				case m.dependency != d:
				case m.port == 0 && d.Spec == nil:
					variables = append(variables, portVariables(spec)...)
				case m.port != 0 && m.route.direct:
					m.route.Open(m.port)
				case m.port != 0:
					written = append(written, m.port)
				}
				if target, ok := m.route.Ports[m.port]; ok && m.dependency == d && m.port != 0 && !slices.Contains(d.UsedPorts, target.Port) {
					d.UsedPorts = append(d.UsedPorts, target.Port)
				}
			}
		}
		switch d.Kind {
		case External:
			errs = append(errs, choosePort(d, written, variables))
		case Composed:
			for _, r := range d.Routes {
				r.Open(variables...)
			}
		default:
		}
	}
	return errors.Join(errs...)
}

// checkChosen refuses a dependency that the user named and that cannot run, and
// a Compose file that has no effect.
func (l *linker) checkChosen() error {
	var errs []error
	for _, d := range l.plan.Dependencies {
		if d.Asked && d.Err != nil {
			errs = append(errs, d.CannotRun(d.Err))
		}
	}
	if services := l.plan.options.Compose; len(services) > 0 && l.plan.options.ComposeApp == "" && !slices.ContainsFunc(l.plan.Dependencies, func(d *Dependency) bool { return d.Kind == Composed }) {
		var names []string
		for _, service := range services {
			names = append(names, service.Name)
		}
		errs = append(errs, text.Hint(errors.New("--compose: the app names no service of the file"),
			"choose with --with NAME; the file has %s", listNames(names)))
	}
	return errors.Join(errs...)
}

// noteUnused tells the user of a dependency that they named and that no pod refers
// to. The app may reach it at another address, where no fault has an effect.
func (l *linker) noteUnused() {
	used := map[*Dependency]bool{}
	for _, mentions := range l.found {
		for _, m := range mentions {
			used[m.dependency] = true
		}
	}
	for _, d := range l.plan.Dependencies {
		if d.Asked && !used[d] && len(d.Routes) > 0 && (d.Kind == External || l.plan.Mode != Images) {
			l.plan.note("no variable or argument has the host name %s; only connections to that name pass through Sonde", d.Routes[0].Name)
		}
	}
}

// ownRoutes returns the routes to the pod itself. An app often builds these names
// from its host name, so they are there even if no setting has them.
func (l *linker) ownRoutes(spec *podspec.Spec) []*Route {
	i := slices.IndexFunc(l.all, func(d *Dependency) bool { return d.workload == spec.Workload })
	if i < 0 {
		return nil
	}
	for _, m := range l.mentionsOf(spec) {
		if m.dependency == l.all[i] && m.route.direct {
			m.route.Open(m.port)
		}
	}
	return l.all[i].Routes
}

func (l *linker) linksUnderTest(spec *podspec.Spec, needs []*Dependency) Links {
	p := l.plan
	links := Links{Dependencies: needs}
	links.Named = slices.DeleteFunc(slices.Clone(needs), func(d *Dependency) bool {
		return !d.Asked && !slices.ContainsFunc(l.mentionsOf(spec), func(m mention) bool { return m.dependency == d })
	})
	if p.options.Together {
		links.Dependencies = nil
		for _, d := range p.Dependencies {
			if d.Spec == spec {
				links.After = d.After
			} else if !slices.ContainsFunc(d.Routes, func(r *Route) bool { return !r.visibleTo(spec) }) {
				links.Dependencies = append(links.Dependencies, d)
			}
		}
	}
	if p.onHostNetwork(spec) { // what the user asked for stays, and gives an error
		links.Dependencies = slices.DeleteFunc(links.Dependencies, func(d *Dependency) bool { return d.Kind == Peer })
	}
	hasCopy := slices.ContainsFunc(links.Dependencies, func(d *Dependency) bool { return d.workload == spec.Workload })
	if !hasCopy {
		links.Own = l.ownRoutes(spec)
	}
	links.Outside, links.Incomplete = l.outsideHosts(spec), len(l.excluded)+len(l.offered[spec]) > 0
	for _, d := range needs {
		if d.Spec != nil {
			links.Outside = append(links.Outside, l.outsideHosts(d.Spec)...)
		}
	}
	var hints []string
	for _, name := range l.offered[spec] {
		hints = append(hints, fmt.Sprintf("%s was not started: add --with %[1]s", name))
	}
	for _, job := range l.all {
		if shared := l.sharedWith(job, needs); shared != nil && !p.inCluster() {
			hints = append(hints, fmt.Sprintf("%s was not run: if it prepares %s, add --with %s", job.Title(), shared.Name, job.Name))
			p.note("%s also uses %s, and is not run; if the app needs its work, add --with %s", job.Title(), shared.Name, job.Name)
		}
	}
	links.StartHint = strings.Join(hints, "; ")
	return links
}

// sharedWith returns one of needs that a Job uses too, if that Job may be a
// migration and is not run.
func (l *linker) sharedWith(job *Dependency, needs []*Dependency) *Dependency {
	if job.Kind != Job || job.Asked || l.excluded[job] || job.workload.Kind != "Job" || l.plan.underTest(job.workload) {
		return nil
	}
	hook := strings.Join(job.workload.HookEvents(), ",")
	inDeploy := hook == "" || strings.Contains(hook, "install") || strings.Contains(hook, "upgrade")
	if slices.Contains(needs, job) || !inDeploy {
		return nil
	}
	for _, m := range l.mentionsOf(job.Spec) {
		if d := m.dependency; d.Kind != External && d.Err == nil && slices.Contains(needs, d) {
			return d
		}
	}
	return nil
}
