package why

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/podspec"
)

// A group is the troubles of one container of one workload.
type group struct {
	groupKey
	// troubles has the one to look into first. young holds those that may be no more than a healthy start.
	troubles, young []*trouble
	peers           peers
	// owners are those of a controller that cannot create pods.
	owners []kube.Ref
	// names are the Services that the workload names.
	names []mention
	// explained is true if the finding of a dependency covers the whole group.
	explained bool
}

type groupKey struct {
	workload  kube.Ref
	container string
	// inScope is false for pods that the user did not ask about. They may still be a cause, or share one.
	inScope bool
}

func top(owners []kube.Ref) kube.Ref { return owners[len(owners)-1] }

func (g *group) ownersOf(s *kube.Snapshot, t *trouble) []kube.Ref {
	if t.pod == nil {
		return g.owners
	}
	return s.Owners(t.pod)
}

// addGroups finds and groups the troubles of the pods.
func (in *investigation) addGroups(ctx context.Context, pods []*corev1.Pod) {
	found := in.findTroubles(ctx, pods)
	in.index = newIndex(in.snapshot)
	var added []*group
	byKey := map[groupKey]*group{}
	for _, t := range slices.DeleteFunc(found, in.laterSucceeded) {
		key := groupKey{workload: top(in.snapshot.Owners(t.pod)), inScope: in.snapshot.PodInScope(t.pod)}
		if t.container != nil {
			key.container = t.container.spec.Name
		}
		g := byKey[key]
		if g == nil {
			g = &group{groupKey: key, peers: in.peersOf(key)}
			byKey[key], added = g, append(added, g)
		}
		switch {
		case g.tooYoung(t) && !in.overdue(g.workload) && g.workload != in.Overdue:
			g.young = append(g.young, t)
		case !in.mutes(g.workload, t.pod, g.container, t.passiveCause(g.peers)):
			g.troubles = append(g.troubles, t)
		case g.inScope:
			in.report.Muted++
		}
	}
	for _, g := range added {
		g.sortTroubles()
	}
	in.groups = append(in.groups, added...)
}

// findTroubles also reads the owners and the ConfigMaps of the pods in trouble, and of no others.
func (in *investigation) findTroubles(ctx context.Context, pods []*corev1.Pod) (all []*trouble) {
	var troubled []*corev1.Pod
	for _, pod := range pods {
		found := troubles(in.snapshot, pod, in.cutoff())
		if len(found) > 0 {
			all, troubled = append(all, found...), append(troubled, pod)
		}
		if !in.snapshot.PodInScope(pod) {
			continue
		}
		in.report.Pods++
		hasFailed := func(s corev1.ContainerStatus) bool {
			return (s.Ready && s.RestartCount > 0) || pod.Status.Phase == corev1.PodFailed
		}
		if len(found) == 0 && pod.DeletionTimestamp == nil &&
			slices.ContainsFunc(pod.Status.ContainerStatuses, hasFailed) {
			in.report.OldFailures++
		}
	}
	if in.Cluster != nil {
		in.warn(in.Cluster.ReadOwners(ctx, in.snapshot, troubled)...)
		in.warn(in.Cluster.ReadConfigMaps(ctx, in.snapshot, troubled)...)
	}
	return all
}

// addBlocked adds a group for each controller that cannot create its pods.
func (in *investigation) addBlocked() {
	for _, ref := range in.snapshot.FailedToCreate() {
		if t := blocked(in.snapshot, ref); t != nil {
			owners := in.snapshot.ControllerOwners(ref)
			key := groupKey{workload: top(owners), inScope: in.snapshot.InScope(ref)}
			if !slices.ContainsFunc(in.groups, func(g *group) bool { return g.groupKey == key && g.owners != nil }) {
				in.groups = append(in.groups, &group{groupKey: key, troubles: []*trouble{t}, owners: owners})
			}
		}
	}
}

func (in *investigation) peersOf(key groupKey) (all peers) {
	for _, pod := range in.index.pods[key.workload] {
		for _, c := range containersOf(in.snapshot, pod) {
			if c.spec.Name == key.container {
				all = append(all, c)
			}
		}
	}
	return all
}

// laterSucceeded reports whether the trouble is a Job's failed pod, and a later attempt
// has succeeded.
func (in *investigation) laterSucceeded(t *trouble) bool {
	owners := in.snapshot.Owners(t.pod)
	if t.pod.Status.Phase != corev1.PodFailed || len(owners) < 2 || owners[1].Kind != "Job" {
		return false
	}
	cronJob := in.snapshot.Controller(owners[min(2, len(owners)-1)])
	if cronJob != nil && cronJob.Status.LastSuccessfulTime.After(t.pod.CreationTimestamp.Time) {
		return true
	}
	if job := in.snapshot.Controller(owners[1]); job != nil {
		return job.Has("Complete") || job.Has("SuccessCriteriaMet")
	}
	return slices.ContainsFunc(in.index.pods[top(owners)], func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodSucceeded
	})
}

// mutes reports whether sonde/ignore lists the cause, on the object or on its pod, which may be nil.
func (in *investigation) mutes(object kube.Ref, pod *corev1.Pod, container string, cause Cause) bool {
	entries := podspec.Ignored(in.snapshot.Annotations(object))
	if pod != nil {
		entries = append(entries, podspec.Ignored(pod.Annotations)...)
	}
	return slices.Contains(entries, string(cause)) || slices.Contains(entries, container+"/"+string(cause))
}

// passiveCause returns the cause that follows without --probe.
func (t *trouble) passiveCause(peers peers) Cause {
	if t.probe == nil {
		return t.Cause
	}
	a := &analysis{trouble: &trouble{pod: t.pod, container: t.container, probe: t.probe}, peers: peers, log: t.log}
	a.conclude()
	return a.Cause
}

// tooYoung reports whether the trouble may be no more than a healthy start.
func (g *group) tooYoung(t *trouble) bool {
	p := t.probe
	if p != nil && p.effect == neverReady && !p.errored && p.symptom != wrongProtocol {
		return t.young || t.container.runningFor() < g.peers.timeToReady(t.container)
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
		known := t.Cause != Unknown && (t.probe == nil || t.probe.symptom != noSymptom)
		running := t.container != nil && t.container.running()
		return []int{oneIf(!t.over), oneIf(known), counts[kindOf(t)], oneIf(running), -len(t.Caveats)}
	}
	slices.SortStableFunc(g.troubles, func(a, b *trouble) int { return slices.Compare(rank(b), rank(a)) })
}

func oneIf(b bool) int {
	if b {
		return 1
	}
	return 0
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

func podsAndRestarts(troubles []*trouble) (pods []string, restarts int) {
	for _, t := range troubles {
		if t.pod != nil {
			pods = append(pods, t.pod.Name)
		}
		if t.container != nil {
			restarts += int(t.container.status.RestartCount)
		}
	}
	return pods, restarts
}
