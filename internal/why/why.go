// Package why says why the pods of a cluster restart or stay unready.
//
// It works in two steps. First it reads each pod's trouble from its status and
// events, which costs no request. Then it groups the troubles by workload and
// container, and looks more closely at one pod of each group.
package why

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	// Since is how long a container that is fine now is reported after a restart.
	Since time.Duration
	// Config goes into the kubectl commands that findings give.
	Config kube.Config
}

type investigation struct {
	Options
	snapshot *kube.Snapshot

	mu     sync.Mutex // guards report.Warnings
	report Report
}

// A group is the troubles of one container of one workload.
type group struct {
	workload  kube.Ref
	container string
	// owners are those of a controller that cannot create pods.
	owners   []kube.Ref
	troubles []*trouble
	peers    peers
}

// Investigate returns one finding for each workload and container in trouble.
func Investigate(ctx context.Context, snapshot *kube.Snapshot, options Options) *Report {
	in := &investigation{Options: options, snapshot: snapshot, report: Report{Pods: len(snapshot.Pods), Incomplete: snapshot.EventsErr != nil}}
	var groups []*group
	for _, g := range in.group(in.findTroubles(ctx)) {
		if g.troubles = slices.DeleteFunc(g.troubles, g.tooYoung); len(g.troubles) > 0 {
			groups = append(groups, g)
		} else if !slices.Contains(in.report.Starting, g.workload) {
			in.report.Starting = append(in.report.Starting, g.workload)
		}
	}
	commands := &commands{snapshot, options.Config}
	in.report.Findings = make([]*Finding, len(groups))
	var running errgroup.Group
	running.SetLimit(kube.MaxParallel)
	for i, g := range groups {
		running.Go(func() error {
			in.report.Findings[i] = in.finding(ctx, g, commands)
			return nil
		})
	}
	_ = running.Wait() // what goes wrong is in the findings and warnings
	return &in.report
}

// findTroubles also reads the owners of the pods in trouble, and of no others.
func (in *investigation) findTroubles(ctx context.Context) (all []*trouble) {
	var pods []*corev1.Pod
	for _, pod := range in.snapshot.Pods {
		found := troubles(in.snapshot, pod, in.snapshot.Time.Add(-in.Since))
		if len(found) > 0 {
			all, pods = append(all, found...), append(pods, pod)
			continue
		}
		for _, status := range pod.Status.ContainerStatuses {
			if (status.Ready && status.RestartCount > 0 || pod.Status.Phase == corev1.PodFailed) && pod.DeletionTimestamp == nil {
				in.report.OldFailures++
				break
			}
		}
	}
	if in.Cluster != nil {
		in.warn(in.Cluster.ReadOwners(ctx, in.snapshot, pods)...)
	}
	return slices.DeleteFunc(all, in.laterSucceeded)
}

// laterSucceeded reports whether the trouble is a Job's failed pod, and a later attempt
// has succeeded.
func (in *investigation) laterSucceeded(t *trouble) bool {
	owners := in.snapshot.Owners(t.pod)
	if t.pod.Status.Phase != corev1.PodFailed || len(owners) < 2 || owners[1].Kind != "Job" {
		return false
	}
	if cronJob := in.snapshot.Controller(owners[min(2, len(owners)-1)]); cronJob != nil && cronJob.Status.LastSuccessfulTime.After(t.pod.CreationTimestamp.Time) {
		return true
	}
	if job := in.snapshot.Controller(owners[1]); job != nil {
		return job.Has("Complete") || job.Has("SuccessCriteriaMet")
	}
	return slices.ContainsFunc(in.snapshot.Pods, func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodSucceeded && slices.Contains(in.snapshot.Owners(pod), owners[1])
	})
}

func top(owners []kube.Ref) kube.Ref { return owners[len(owners)-1] }

// group returns the groups in the order of their names.
func (in *investigation) group(troubles []*trouble) (groups []*group) {
	byWorkload := map[kube.Ref][]*group{}
	add := func(workload kube.Ref, t *trouble) *group {
		name := ""
		if t.container != nil {
			name = t.container.spec.Name
		}
		i := slices.IndexFunc(byWorkload[workload], func(g *group) bool { return g.container == name })
		if i < 0 {
			g := &group{workload: workload, container: name}
			i, byWorkload[workload], groups = len(byWorkload[workload]), append(byWorkload[workload], g), append(groups, g)
		}
		g := byWorkload[workload][i]
		g.troubles = append(g.troubles, t)
		return g
	}
	for _, t := range troubles {
		add(top(in.snapshot.Owners(t.pod)), t)
	}
	for _, ref := range in.snapshot.Blocked() {
		if t := blocked(in.snapshot, ref); t != nil {
			owners := in.snapshot.ControllerOwners(ref)
			add(top(owners), t).owners = owners
		}
	}
	for _, pod := range in.snapshot.Pods {
		for _, g := range byWorkload[top(in.snapshot.Owners(pod))] {
			for _, c := range containersOf(pod, in.snapshot.Events(kube.PodRef(pod), pod), in.snapshot.Time) {
				if c.spec.Name == g.container {
					g.peers = append(g.peers, c)
				}
			}
		}
	}
	slices.SortFunc(groups, func(a, b *group) int {
		return cmp.Or(cmp.Compare(a.workload.Namespace, b.workload.Namespace), cmp.Compare(a.workload.Name, b.workload.Name),
			cmp.Compare(a.workload.Kind, b.workload.Kind), cmp.Compare(a.container, b.container))
	})
	return groups
}

// tooYoung reports whether the trouble may be no more than a healthy start.
func (g *group) tooYoung(t *trouble) bool {
	p := t.probe
	if p != nil && p.effect == neverReady && !p.errored && p.symptom != wrongProtocol && t.container.runningFor() < g.peers.timeToReady(t.container) {
		return true
	}
	return t.young
}

// kindOf tells apart the troubles of a group that have different causes.
func kindOf(t *trouble) string {
	if t.probe == nil {
		return string(t.Cause)
	}
	return fmt.Sprint(t.probe.kind, t.probe.symptom)
}

// sortTroubles puts first the trouble to look into: one that goes on, has a known
// cause, and is the most common. Among those, a running container can be probed.
func (g *group) sortTroubles() {
	counts := map[string]int{}
	for _, t := range g.troubles {
		counts[kindOf(t)]++
	}
	rank := func(t *trouble) []int {
		one := func(b bool) int {
			if b {
				return 1
			}
			return 0
		}
		known := t.Cause != Unknown && (t.probe == nil || t.probe.symptom != noSymptom)
		return []int{one(!t.over), one(known), counts[kindOf(t)], one(t.container != nil && t.container.running()), -len(t.Caveats)}
	}
	slices.SortStableFunc(g.troubles, func(a, b *trouble) int { return slices.Compare(rank(b), rank(a)) })
}

func (in *investigation) finding(ctx context.Context, g *group, commands *commands) *Finding {
	g.sortTroubles()
	t, owners := g.troubles[0], g.owners
	f := &Finding{Workload: g.workload, Container: g.container}
	for _, each := range g.troubles {
		if each.pod != nil {
			f.Pods = append(f.Pods, each.pod.Name)
		}
		if each.container != nil {
			f.Restarts += int(each.container.status.RestartCount)
		}
	}
	if t.pod != nil {
		owners = in.snapshot.Owners(t.pod)
	}
	if other := slices.IndexFunc(g.troubles, func(o *trouble) bool { return o.pod != nil && o.differsFrom(t) }); other > 0 {
		t.addCaveat("not all of these pods fail in the same way; to see another, run sonde why pod/%s", g.troubles[other].pod.Name)
	}
	log := in.readLog(ctx, t)
	if t.probe != nil {
		template, _ := commands.template(holder(owners), t.pod)
		t.seeThroughRelay(template)
		a := &analysis{trouble: t, peers: g.peers, log: log, live: in.Cluster != nil}
		if in.Probe {
			a.repeat = in.repeatProbe(ctx, t, log)
		}
		a.conclude()
		f.Suggestion = commands.patch(a.suggest(), t, owners)
	}
	if t.over && t.container != nil {
		t.addEvidence("it is ready again, and has run for %s", age(t.container.runningFor()))
	}
	f.Diagnosis, f.Test = t.Diagnosis, commands.test(owners, t)
	f.quote(t.pod, log)
	return f
}

// differsFrom reports whether two troubles of a group have clearly different causes.
func (t *trouble) differsFrom(other *trouble) bool {
	switch {
	case t.Cause == Unknown:
		return false
	case t.probe != nil && other.probe != nil:
		return t.probe.symptom != noSymptom && t.probe.symptom != other.probe.symptom
	}
	return t.Cause != other.Cause
}

func (in *investigation) readLog(ctx context.Context, t *trouble) []kube.LogLine {
	if in.Cluster == nil || t.logged == noInstance {
		return nil
	}
	lines, err := in.Cluster.Log(ctx, t.pod, t.container.spec.Name, t.logged == previousInstance)
	if err != nil {
		in.couldNot(t, "read its log", err)
	}
	return lines
}

// couldNot notes a request that failed. A missing permission is a warning too,
// since it holds for every finding.
func (in *investigation) couldNot(t *trouble, what string, err error) {
	if _, forbidden := errors.AsType[*kube.ForbiddenError](err); forbidden {
		in.warn(err)
	}
	t.addCaveat("Sonde could not %s: %v", what, err)
}

func (in *investigation) warn(errs ...error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.report.Warnings = append(in.report.Warnings, errs...)
}
