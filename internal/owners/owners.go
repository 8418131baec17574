// Package owners groups the workloads in a dump of a cluster by their top owner,
// so that a Deployment, its ReplicaSets and their Pods are reported once.
package owners

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sonde/sonde/manifest"
)

// A Group is the workloads that have one top owner.
type Group struct {
	// Kind and Name are the top owner's. The input may not hold that object.
	Kind, Name string
	// Members has owners before what they own. It has one pod of each revision,
	// and no ReplicaSet that its owner has scaled to zero.
	Members []*manifest.Workload
}

// Renamed returns the member under the top owner's kind and name.
func (g *Group) Renamed(member *manifest.Workload) *manifest.Workload {
	if member.Kind == g.Kind && member.Name == g.Name {
		return member
	}
	renamed := *member
	renamed.Kind, renamed.Name = g.Kind, g.Name
	return &renamed
}

type object struct{ file, namespace, kind, name string }

// An index finds a workload in one file, or with an empty file name in any.
type index map[object]*manifest.Workload

func (x index) find(from *manifest.Workload, kind, name string) *manifest.Workload {
	return cmp.Or(x[object{from.File, from.Namespace, kind, name}], x[object{"", from.Namespace, kind, name}])
}

// A top is a top owner: a workload of the input, or else an object outside it.
type top struct {
	workload *manifest.Workload
	outside  object
}

// maxDepth ends a cycle of owners.
const maxDepth = 10

func (x index) topOf(w *manifest.Workload) (t top, depth int) {
	for ; w.Owner != nil && depth < maxDepth; depth++ {
		kind, name := w.Owner.Kind, w.Owner.Name
		owner := x.find(w, kind, name)
		// A Deployment names each ReplicaSet after itself and the template's hash.
		if deployment, ok := strings.CutSuffix(name, "-"+w.Pod.Labels["pod-template-hash"]); owner == nil && ok && kind == "ReplicaSet" {
			kind, name = "Deployment", deployment
			owner = x.find(w, kind, name)
		}
		if owner == nil && madeFromTemplate(w) {
			return top{outside: object{namespace: w.Namespace, kind: kind, name: name}}, depth + 1
		} else if owner == nil {
			break
		}
		w = owner
	}
	return top{workload: w}, depth
}

// madeFromTemplate reports whether the workload is one of its owner's copies. An
// operator's Deployments are not: they differ, so they keep their own names.
func madeFromTemplate(w *manifest.Workload) bool {
	return w.Owner.Kind != "Node" && slices.Contains([]string{"Pod", "ReplicaSet", "ReplicationController", "Job"}, w.Kind)
}

// Groups returns the groups in the order in which the input first mentions them.
// A workload with no owner that owns nothing is a group by itself.
func Groups(workloads []*manifest.Workload) (groups []*Group) {
	x := index{}
	for _, w := range workloads {
		x[object{w.File, w.Namespace, w.Kind, w.Name}], x[object{"", w.Namespace, w.Kind, w.Name}] = w, w
	}
	byTop, depths, seen := map[top]*Group{}, map[*manifest.Workload]int{}, map[revision]bool{}
	for _, w := range workloads {
		t, depth := x.topOf(w)
		if depth > 0 {
			r := revisionOf(w)
			if replicas := w.Controller.Replicas; seen[r] || (w.Kind == "ReplicaSet" && replicas != nil && *replicas == 0) {
				continue
			}
			seen[r], depths[w] = r.hash != "", depth
		}
		g := byTop[t]
		if g == nil {
			if g = (&Group{Kind: t.outside.kind, Name: t.outside.name}); t.workload != nil {
				g.Kind, g.Name = t.workload.Kind, t.workload.Name
			}
			byTop[t], groups = g, append(groups, g)
		}
		g.Members = append(g.Members, w)
	}
	for _, g := range groups {
		slices.SortStableFunc(g.Members, func(a, b *manifest.Workload) int { return cmp.Compare(depths[a], depths[b]) })
	}
	return groups
}

// A revision stands for the pods that one owner made from one template.
type revision struct {
	owner object
	hash  string
}

func revisionOf(w *manifest.Workload) revision {
	return revision{
		object{w.File, w.Namespace, w.Owner.Kind, w.Owner.Name},
		cmp.Or(w.Pod.Labels["pod-template-hash"], w.Pod.Labels["controller-revision-hash"]),
	}
}
