package plan

import (
	"slices"
)

// reached returns the plan's dependencies that d names, directly or through others.
func (l *linker) reached(d *Dependency) (found []*Dependency) {
	for queue := []*Dependency{d}; len(queue) > 0; queue = queue[1:] {
		if queue[0].Spec == nil || queue[0].Err != nil {
			continue
		}
		for _, m := range l.mentionsOf(queue[0].Spec) {
			if o := m.dependency; o != d && !slices.Contains(found, o) && (o.Kind == Peer || slices.Contains(l.plan.Dependencies, o)) {
				found, queue = append(found, o), append(queue, o)
			}
		}
	}
	return found
}

// order sets After. Dependencies that name each other start at the same time.
func (l *linker) order() {
	p := l.plan
	for _, d := range l.all {
		if d.Kind == Peer && !slices.Contains(p.Dependencies, d) {
			l.accept(d, d.Name, "it runs too")
		}
	}
	reached := map[*Dependency][]*Dependency{}
	for _, d := range p.Dependencies {
		reached[d] = l.reached(d)
	}
	neededByJob := func(d *Dependency) bool {
		return slices.ContainsFunc(p.Dependencies, func(job *Dependency) bool { return job.Kind == Job && slices.Contains(reached[job], d) })
	}
	for _, d := range p.Dependencies {
		for _, o := range p.Dependencies {
			// A Job is most often a migration, which all that it does not need should wait for.
			afterJob := o.Kind == Job && d.Kind != Job && d.Spec != nil && !neededByJob(d)
			afterHook := o.Kind == Job && d.Kind == Job && compareHooks(o, d) < 0
			if afterJob || afterHook || slices.Contains(reached[d], o) && !slices.Contains(reached[o], d) {
				d.After = append(d.After, o)
			}
		}
	}
}

// promote makes a Peer of each dependency that has to wait for one. Dependencies
// start before all peers, so it could never become ready otherwise.
func (l *linker) promote() {
	p := l.plan
	for changed := true; changed; {
		changed = false
		for _, d := range p.Dependencies {
			if d.Spec != nil && d.Kind != Peer && d.Err == nil && slices.ContainsFunc(d.After, func(o *Dependency) bool { return o.Kind == Peer }) {
				d.Kind, d.Spec.Dependency, changed = Peer, false, true
				p.Specs = append(p.Specs, d.Spec)
				p.note("running %s too: %s", d.Title(), d.Reason)
			}
		}
	}
}
