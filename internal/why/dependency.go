package why

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/text"
)

// This file traces troubles to a Service that is down, so that they make one finding.

// An outage is a Service that is or was down, and the troubles that follow from that.
type outage struct {
	*endpoints
	clients []*client
	// own is the trouble of the workload behind the Service, or nil.
	own *group
}

// A client is the troubles of a group that began while a Service that it names was down.
type client struct {
	group    *group
	troubles []*trouble
	needs    *endpoints
	where    string
}

// possibleClients returns the troubles that a missing dependency can cause. An init
// container that waits counts sooner than usual, since waiting is what it is for.
func (g *group) possibleClients() (all []*trouble) {
	for _, t := range g.troubles {
		if t.mayNeedDependency() {
			all = append(all, t)
		}
	}
	for _, t := range g.young {
		if t.waitsInInit() && t.container.runningFor() >= leastStartTime {
			all = append(all, t)
		}
	}
	return all
}

func (t *trouble) waitsInInit() bool {
	return t.Cause == NotStarted && t.container != nil && t.container.runsOnce && t.container.running()
}

func (t *trouble) mayNeedDependency() bool {
	p := t.probe
	switch {
	case p == nil:
		return t.Cause == Crash || t.waitsInInit()
	case p.symptom == badStatus:
		return p.status >= http.StatusInternalServerError
	}
	return !slices.Contains([]symptom{wrongProtocol, redirectLoop, commandNotRun, unknownPort}, p.symptom)
}

// traceDependencies moves troubles from their groups to the outages that explain them.
func (in *investigation) traceDependencies(ctx context.Context) (outages []*outage) {
	var clients []*client
	byWorkload := map[kube.Ref][]*client{}
	for _, g := range in.groups {
		found := in.clientsIn(ctx, g)
		clients, byWorkload[g.workload] = append(clients, found...), append(byWorkload[g.workload], found...)
	}
	byCause := map[kube.Ref]*outage{}
	for _, c := range clients {
		roots := rootsOf(c.needs, byWorkload, map[*endpoints]bool{})
		if len(roots) == 0 {
			c.troubles[0].addCaveat("it names %s, which has no ready endpoint; their dependencies form a cycle",
				title(c.needs.ref))
		}
		for _, root := range roots {
			key := root.ref
			if root.mismatch == nil && len(root.workloads) > 0 {
				key = root.workloads[0] // one workload may be behind several Services
			}
			if byCause[key] == nil {
				byCause[key] = &outage{endpoints: root}
				outages = append(outages, byCause[key])
			}
			byCause[key].clients = append(byCause[key].clients, c)
			moved := func(t *trouble) bool { return slices.Contains(c.troubles, t) }
			c.group.troubles = slices.DeleteFunc(c.group.troubles, moved)
			c.group.young = slices.DeleteFunc(c.group.young, moved)
			c.group.explained = len(c.group.troubles) == 0
		}
	}
	outages = slices.DeleteFunc(outages, func(o *outage) bool {
		return !in.index.inScope(slices.Concat([]kube.Ref{o.ref}, o.workloads, o.nearest)...) &&
			!slices.ContainsFunc(o.clients, func(c *client) bool { return c.group.inScope })
	})
	for _, o := range outages {
		o.takeOwnGroup(in.groups)
	}
	return outages
}

// takeOwnGroup makes the trouble of the workload behind the Service a part of the outage's finding.
func (o *outage) takeOwnGroup(groups []*group) {
	for _, g := range groups {
		// With a mismatch, the Service would be down even if its pods were healthy.
		if o.mismatch == nil && o.own == nil && !g.explained && len(g.troubles) > 0 &&
			slices.Contains(o.workloads, g.workload) {
			o.own, g.explained = g, true
		}
	}
}

// rootsOf follows a chain of Services that are down to those that need no other. A cycle has none.
func rootsOf(e *endpoints, clients map[kube.Ref][]*client, seen map[*endpoints]bool) (roots []*endpoints) {
	if seen[e] {
		return nil
	}
	seen[e] = true
	isRoot := true
	for _, workload := range e.workloads {
		for _, c := range clients[workload] {
			if e.mismatch == nil {
				roots, isRoot = append(roots, rootsOf(c.needs, clients, seen)...), false
			}
		}
	}
	if isRoot {
		return []*endpoints{e}
	}
	return roots
}

// clientsIn returns one client for each Service that explains some of the group's troubles.
func (in *investigation) clientsIn(ctx context.Context, g *group) (clients []*client) {
	seen := map[kube.Ref]bool{}
	for _, m := range g.names {
		e := in.endpointsOf(m.service)
		if seen[m.service] || e == nil || slices.Contains(e.workloads, g.workload) ||
			in.mutes(e.ref, nil, "", DependencyDown) {
			continue
		}
		seen[m.service] = true
		if g.inScope {
			in.testPort(ctx, e)
		}
		c := &client{group: g, needs: e, where: m.where}
		for _, t := range g.possibleClients() {
			if !in.mutes(g.workload, t.pod, g.container, DependencyDown) && in.explains(e, g, t) {
				c.troubles = append(c.troubles, t)
			}
		}
		if len(c.troubles) > 0 {
			clients = append(clients, c)
		}
	}
	return clients
}

// explains reports whether the state of the Service fits the time of the trouble.
func (in *investigation) explains(e *endpoints, g *group, t *trouble) bool {
	switch {
	case e.service == nil:
		if !t.over && in.isMissed(e.ref, t) {
			return true
		}
		t.addCaveat("it names the host %s, and no Service has that name", e.ref.Name)
		return false
	case slices.Contains(g.young, t): // it may only be waiting for a dependency that is starting too
		return e.mismatch != nil || len(e.pods) == 0 || slices.ContainsFunc(in.groups, func(own *group) bool {
			return e.down() && len(own.troubles) > 0 && slices.Contains(e.workloads, own.workload)
		})
	case e.down() && t.over:
		return false // it does without
	case e.down():
		// Trouble from before the outage has another cause. The app may notice before the kubelet does.
		const lead = time.Minute
		earliest := e.downSince(in.index).Add(-lead)
		if t.began.Before(earliest) ||
			(!isReady(t.pod) && condition(t.pod, corev1.PodReady).LastTransitionTime.Time.Before(earliest)) {
			t.addCaveat("it names %s, which has no ready endpoint; but its trouble seems to be older than that",
				title(e.ref))
			return false
		}
	case !e.wasDownAt(t.began, in.index):
		return false
	case t.probe != nil && t.probe.effect == neverReady:
		// It may have given up, but any other fault of a first deploy looks the same.
		t.addCaveat("%s had no ready endpoint when it started; if the app does not try again, a restart cures it",
			title(e.ref))
		return false
	}
	return true
}

// isMissed reports whether the trouble comes from a Service that does not exist. Settings often name a host
// that is optional. So a log must say that it does not resolve, or several workloads in trouble must name it.
func (in *investigation) isMissed(service kube.Ref, t *trouble) bool {
	var troubled []kube.Ref
	logged := false
	for _, g := range in.groups {
		for _, m := range g.names {
			if m.service == service {
				troubled, logged = append(troubled, g.workload), logged || m.unresolved
			}
		}
	}
	saysOtherwise := t.Cause == Crash && len(t.log) > 0
	return (logged || (len(sortedSet(troubled)) > 1 && !saysOtherwise)) && !in.healthyPodNames(service)
}

// healthyPodNames reports whether a workload that is in no trouble names the Service.
func (in *investigation) healthyPodNames(service kube.Ref) bool {
	e := in.endpointsOf(service)
	if e.optional == nil {
		e.optional = new(slices.ContainsFunc(in.index.workloads[service.Namespace], func(workload kube.Ref) bool {
			pods := active(in.index.pods[workload])
			hasTrouble := slices.ContainsFunc(in.groups, func(g *group) bool { return g.workload == workload })
			return len(pods) > 0 && !hasTrouble && slices.ContainsFunc(in.inSettings(pods[0]), func(m mention) bool {
				return in.resolve(m, service.Namespace) == service
			})
		}))
	}
	return *e.optional
}

func (in *investigation) outageFinding(ctx context.Context, o *outage) *Finding {
	f := &Finding{Workload: o.ref, State: Recovered, Diagnosis: Diagnosis{Cause: DependencyDown}}
	worst := o.clients[0]
	for _, c := range o.clients {
		if a := c.affected(); !slices.ContainsFunc(f.Affected, a.same) {
			f.Affected = append(f.Affected, a)
		}
		if !c.troubles[0].over {
			f.State = Failing
		}
		if c.rank() > worst.rank() {
			worst = c
		}
	}
	in.explainOutage(ctx, o, f)
	f.Evidence = append(f.Evidence, o.whereNamed()...)
	t, drill := worst.troubles[0], "outage"
	switch {
	case o.service == nil || o.mismatch != nil: // it never worked
		drill = "start"
	case worst.affected().Effect == KilledByLiveness:
		f.addCaveat("a restart cannot bring a dependency back, so the liveness probe of %s should check the app alone",
			worst.group.workload.Name)
	}
	f.Test = in.commands.test(holder(in.snapshot.Owners(t.pod)), drill)
	if o.service == nil {
		f.quote(in.redactor(t.pod), t.log)
		if len(f.Affected) == 1 { // there is no Service to point at
			a := f.Affected[0]
			f.Workload, f.Container, f.Pods, f.Restarts, f.pod = a.Workload, a.Container, a.Pods, a.Restarts, t.pod
		}
	}
	return f
}

// explainOutage says why the Service is down, and what to do.
func (in *investigation) explainOutage(ctx context.Context, o *outage, f *Finding) {
	f.Message = "it has no ready endpoint"
	if !o.down() {
		f.Message = fmt.Sprintf("it had no ready endpoint when the trouble began, and has had one for %s",
			age(in.snapshot.Time.Sub(o.upSince())))
		f.Hint = "wait out the back-off, which is at most 5 min; restart a pod that stays unready"
		if f.State == Recovered {
			f.Hint = "let the app wait for a dependency that is away, and try again"
		}
	}
	switch {
	case o.service == nil:
		f.Message = fmt.Sprintf("the name %s does not resolve, because namespace %s has no such Service", o.ref.Name,
			o.ref.Namespace)
		f.Hint = "create the Service, or correct the name"
	case o.mismatch != nil:
		f.Underlying, f.Message, f.Hint = NoEndpoints, o.mismatch.Message, o.mismatch.Hint
		f.Evidence, f.Caveats = slices.Clone(o.mismatch.Evidence), o.mismatch.Caveats
	case o.own != nil:
		own := in.groupFinding(ctx, o.own)
		f.Underlying, f.Container, f.Pods, f.Restarts = own.Cause, own.Container, own.Pods, own.Restarts
		f.Log, f.Suggestion, f.Caveats, f.Hint = own.Log, own.Suggestion, own.Caveats, own.Hint
		f.Message += fmt.Sprintf(", because of %s (%s)", title(own.Workload), own.Cause)
		if own.State == Failing {
			f.State = Failing
		}
		f.Evidence = slices.Concat([]string{title(own.Workload) + ": " + own.Message}, own.Evidence)
	case !o.down():
	case len(o.pods) > 0:
		f.Message, f.Hint = f.Message+", because none of its pods is ready yet", "wait for them, and run this again"
	case in.scaledToZero(o.workloads[0]):
		f.Message += fmt.Sprintf(", because %s is scaled to zero", title(o.workloads[0]))
		f.Hint = fmt.Sprintf("scale it up: %s --replicas 1",
			in.commands.kubectl("scale", o.workloads[0].String(), o.ref.Namespace))
	default:
		f.Message += fmt.Sprintf(", because %s has no running pod", title(o.workloads[0]))
		f.Hint = "see why: " + in.commands.kubectl("describe", o.workloads[0].String(), o.ref.Namespace)
	}
}

func (in *investigation) scaledToZero(workload kube.Ref) bool {
	c := in.snapshot.Controller(workload)
	return c != nil && c.Spec.Replicas != nil && *c.Spec.Replicas == 0
}

// whereNamed returns lines such as "cart and search name it in DB", for the most common places.
func (o *outage) whereNamed() (lines []string) {
	const mostLines, mostNames = 3, 3
	byPlace := map[string][]string{}
	for _, c := range o.clients {
		place := "it in " + c.where
		if c.needs != o.endpoints {
			place = fmt.Sprintf("%s, which is down because of it, in %s", title(c.needs.ref), c.where)
		}
		if !slices.Contains(byPlace[place], c.group.workload.Name) {
			byPlace[place] = append(byPlace[place], c.group.workload.Name)
		}
	}
	places := slices.Sorted(maps.Keys(byPlace))
	slices.SortStableFunc(places, func(a, b string) int { return len(byPlace[b]) - len(byPlace[a]) })
	for _, place := range places[:min(len(places), mostLines)] {
		verb := "name"
		if len(byPlace[place]) == 1 {
			verb = "names"
		}
		lines = append(lines, fmt.Sprintf("%s %s %s", text.ShortList(byPlace[place], mostNames), verb, place))
	}
	return lines
}

func (c *client) affected() Affected {
	t := c.troubles[0]
	a := Affected{Workload: c.group.workload, Container: c.group.container, Effect: Unready, Recovered: t.over}
	a.Pods, a.Restarts = podsAndRestarts(c.troubles)
	switch p := t.probe; {
	case t.Cause == Crash:
		a.Effect = Exits
	case p != nil && p.effect == mayKill:
		a.Effect = MayBeKilled
	case p != nil && p.effect == kills && p.kind == health.Liveness:
		a.Effect = KilledByLiveness
	case p != nil && p.effect == kills:
		a.Effect = KilledByStartup
	}
	return a
}

// rank is highest for the client that the outage drill should try first.
func (c *client) rank() int {
	return 4*oneIf(c.group.inScope) + 2*oneIf(c.affected().Effect == KilledByLiveness) +
		oneIf(c.troubles[0].Cause == Crash)
}

func (a Affected) same(other Affected) bool {
	return a.Workload == other.Workload && a.Container == other.Container
}
