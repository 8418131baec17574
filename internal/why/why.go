// Package why says why the pods of a cluster restart or stay unready.
//
// It works in three steps. First it reads each pod's trouble from its status and events,
// and groups the troubles by workload and container. Then it traces what it can to a
// Service that is down. Last it looks closely at one pod of each group that is left, and
// at the objects above the pods: rollouts, Services and budgets.
package why

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/kube"
)

// A Cluster is what [kube.Client] offers beyond a snapshot.
type Cluster interface {
	ReadOwners(ctx context.Context, s *kube.Snapshot, pods []*corev1.Pod) []error
	ReadConfigMaps(ctx context.Context, s *kube.Snapshot, pods []*corev1.Pod) []error
	ReadNamespace(ctx context.Context, s *kube.Snapshot, namespace string) error
	Pod(ctx context.Context, old *corev1.Pod) (*corev1.Pod, time.Time, error)
	Log(ctx context.Context, pod *corev1.Pod, container string, previous bool) ([]kube.LogLine, error)
	Forward(ctx context.Context, pod *corev1.Pod, port int) (net.Conn, error)
	ProxyRefused(ctx context.Context, pod *corev1.Pod, port int, path string) (bool, error)
}

// Options say how far to look.
type Options struct {
	// Cluster is nil if the snapshot is all that there is.
	Cluster Cluster
	// Probe allows requests to the pods.
	Probe bool
	// NoProbeFlag keeps hints from naming --probe, for a command that does not have it.
	NoProbeFlag bool
	// Overdue names a workload whose pods have had their time to start, so that none is too young to judge.
	Overdue kube.Ref
	// Waiting, if not nil, is called once if Probe has to wait for a container. See [ProbeLimit].
	Waiting func()
	// Since is how long a container that is fine now is reported after a restart.
	Since time.Duration
	// Config goes into the kubectl commands that findings give.
	Config kube.Config
}

type investigation struct {
	Options
	snapshot *kube.Snapshot
	commands *commands
	index    *index
	groups   []*group
	// endpoints holds the Services that have been looked at.
	endpoints map[kube.Ref]*endpoints

	probeDeadline time.Time
	waiting       sync.Once

	mu     sync.Mutex // guards report
	report Report
}

// Investigate returns the findings that concern the snapshot's scope.
func Investigate(ctx context.Context, snapshot *kube.Snapshot, options Options) *Report {
	in := &investigation{
		Options: options, snapshot: snapshot, commands: &commands{snapshot, options.Config},
		endpoints: map[kube.Ref]*endpoints{}, probeDeadline: time.Now().Add(ProbeLimit),
	}
	in.report.Incomplete = snapshot.EventsErr != nil || len(snapshot.ListErrs) > 0
	in.report.NoServices = in.Cluster == nil && len(snapshot.Services) == 0
	in.addGroups(ctx, snapshot.Pods)
	in.addBlocked()
	in.findNames(ctx)

	outages := in.traceDependencies(ctx)
	// They run side by side, so that those that wait for a container share the time limit.
	var looks sync.WaitGroup
	looks.Go(func() { inParallel(outages, func(o *outage) { in.add(in.outageFinding(ctx, o)) }) })
	inParallel(in.groups, func(g *group) {
		if g.inScope && !g.explained {
			in.add(in.groupFinding(ctx, g))
		}
	})
	looks.Wait()
	in.checkRollouts()
	in.checkServices(ctx, outages)
	in.checkBudgets()
	in.checkHooks()
	in.noteProbeWarnings()
	in.report.arrange(in.index.nodes > 1)
	return &in.report
}

func inParallel[T any](items []T, do func(T)) {
	var running errgroup.Group
	running.SetLimit(kube.MaxParallel)
	for _, item := range items {
		running.Go(func() error {
			do(item)
			return nil
		})
	}
	_ = running.Wait() // what goes wrong is in the findings and warnings
}

func (in *investigation) cutoff() time.Time { return in.snapshot.Time.Add(-in.Since) }

// add reports a finding, unless it is nil or muted.
func (in *investigation) add(f *Finding) {
	if f == nil {
		return
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.mutes(f.Workload, f.pod, f.Container, f.Cause) {
		in.report.Muted++
		return
	}
	in.report.Findings = append(in.report.Findings, f)
}

// groupFinding looks into the group's first trouble. It returns nil if there is none.
func (in *investigation) groupFinding(ctx context.Context, g *group) *Finding {
	if len(g.troubles) == 0 {
		return in.startingFinding(ctx, g)
	}
	t := g.troubles[0]
	var r *repeat
	if t.probe != nil {
		template, _ := in.commands.template(holder(g.ownersOf(in.snapshot, t)), t.pod)
		t.seeThroughRelay(template)
		if in.Probe {
			r = in.repeatProbe(ctx, t, g.peers)
		}
	}
	return in.finding(ctx, g, g.troubles, r)
}

// startingFinding is for pods that are too young to judge. --probe can still show what waiting will not cure.
func (in *investigation) startingFinding(ctx context.Context, g *group) *Finding {
	if len(g.young) == 0 {
		return nil
	}
	if t := g.young[0]; in.Probe && t.probe != nil && t.container.canRepeat(t.probe.kind) {
		if r := in.repeatProbe(ctx, t, g.peers); r != nil && (r.loopbackOnly || r.finding.Mismatch) {
			return in.finding(ctx, g, g.young, r)
		}
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	in.report.Starting = append(in.report.Starting, g.workload)
	return nil
}

// finding explains the first of the troubles. The repeat may be nil.
func (in *investigation) finding(ctx context.Context, g *group, troubles []*trouble, r *repeat) *Finding {
	t := troubles[0]
	owners := g.ownersOf(in.snapshot, t)
	f := &Finding{Workload: g.workload, Container: g.container, State: Failing, pod: t.pod, began: t.onset()}
	f.Pods, f.Restarts = podsAndRestarts(troubles)
	f.node = commonNode(troubles)
	other := slices.IndexFunc(troubles, func(o *trouble) bool { return o.pod != nil && o.differsFrom(t) })
	if other > 0 {
		t.addCaveat("not all of these pods fail in the same way; to see another, run sonde why pod/%s",
			troubles[other].pod.Name)
	}
	log := in.readLog(ctx, t)
	if t.probe != nil {
		a := &analysis{trouble: t, peers: g.peers, log: log, repeat: r, live: in.Cluster != nil && !in.NoProbeFlag}
		a.conclude()
		f.Suggestion = in.commands.patch(a.suggest(), t, owners)
	}
	if t.over {
		f.State = Recovered
		if t.container != nil {
			t.addEvidence("it is ready again, and has run for %s", age(t.container.runningFor()))
		}
	}
	f.Diagnosis, f.Test = t.Diagnosis, in.commands.test(holder(owners), t.drills())
	f.quote(in.redactor(t.pod), log)
	f.signature = signature(f, t)
	return f
}

// readLog reads the log of the instance that failed, once.
func (in *investigation) readLog(ctx context.Context, t *trouble) []kube.LogLine {
	if in.Cluster == nil || t.logged == noInstance {
		return t.log
	}
	var err error
	if t.log, err = in.Cluster.Log(ctx, t.pod, t.container.spec.Name, t.logged == previousInstance); err != nil {
		in.couldNot(&t.Diagnosis, "read its log", err)
	}
	t.logged = noInstance
	return t.log
}

// couldNot notes a request that failed. A missing permission is a warning too,
// since it holds for every finding.
func (in *investigation) couldNot(d *Diagnosis, what string, err error) {
	if _, forbidden := errors.AsType[*kube.ForbiddenError](err); forbidden {
		in.warn(err)
	}
	d.addCaveat("Sonde could not %s: %v", what, err)
}

func (in *investigation) warn(errs ...error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.report.Warnings = append(in.report.Warnings, errs...)
}
