package source

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/source/gitops"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// An objectIndex finds the objects that deployers refer to, by their kind and name.
type objectIndex map[[2]string][]holder

type holder struct {
	unit      *unit
	output    *output
	namespace string
}

func newObjectIndex(units []*unit) objectIndex {
	x := objectIndex{}
	for _, u := range units {
		for _, o := range u.outputs {
			for _, s := range o.Skipped {
				for _, key := range [][2]string{{s.Kind, s.Name}, {s.Kind, ""}} {
					x[key] = append(x[key], holder{u, o, s.Namespace})
				}
			}
		}
	}
	return x
}

// find returns the object that is nearest to a deployer. An empty name matches any.
func (x objectIndex) find(from *unit, kind, namespace, name string) gitops.Object {
	var best *output
	var bestRank []int
	for _, h := range x[[2]string{kind, name}] {
		// The values of one environment must not stand in for those that another lacks.
		foreign := h.unit.file == nil && filepath.Dir(h.unit.root.path) != filepath.Dir(from.root.path)
		if !sameNamespace(h.namespace, namespace) || (foreign && (kind == "ConfigMap" || kind == "Secret")) {
			continue
		}
		rank := []int{sharedAncestors(from, h.unit), sharedFolders(from.root.path, h.unit.root.path)}
		if slices.Compare(rank, bestRank) > 0 {
			best, bestRank = h.output, rank
		}
	}
	if best != nil {
		for _, o := range best.objects() {
			if yamldoc.Text(o.Node, "kind") == kind && (name == "" || yamldoc.Text(o.Node, "metadata", "name") == name) &&
				sameNamespace(yamldoc.Text(o.Node, "metadata", "namespace"), namespace) {
				return o
			}
		}
	}
	return gitops.Object{}
}

// sameNamespace lets an object with no namespace, which is read as default, match any.
func sameNamespace(a, b string) bool { return a == b || a == "" || b == "" || a == "default" }

func sharedAncestors(a, b *unit) int {
	own := append(b.ancestors(), b)
	return len(slices.DeleteFunc(a.ancestors(), func(u *unit) bool { return !slices.Contains(own, u) }))
}

func sharedFolders(a, b string) (n int) {
	x, y := strings.Split(filepath.ToSlash(a), "/"), strings.Split(filepath.ToSlash(b), "/")
	for n < min(len(x), len(y)) && x[n] == y[n] {
		n++
	}
	return n
}
