package yamldoc

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A Step goes one level down: to a list's item if InList, else to a mapping's key.
type Step struct {
	Key    string
	Index  int
	InList bool
}

// A Path leads to a value. Build one as Path{}.Key("containers").Index(0); its
// methods never change the receiver.
type Path []Step

// Key returns the path to a key below p, or to a key below that, and so on.
func (p Path) Key(keys ...string) Path {
	out := append(make(Path, 0, len(p)+len(keys)), p...)
	for _, key := range keys {
		out = append(out, Step{Key: key})
	}
	return out
}

// Index returns the path to an item of the list at p.
func (p Path) Index(i int) Path { return p.Join(Path{{Index: i, InList: true}}) }

// Join returns p followed by rest.
func (p Path) Join(rest Path) Path { return slices.Concat(p, rest) }

// HasPrefix reports whether p is prefix or lies below it.
func (p Path) HasPrefix(prefix Path) bool {
	return len(p) >= len(prefix) && slices.Equal(p[:len(prefix)], prefix)
}

// LastKey returns the key of p's last step, or "" if there is none.
func (p Path) LastKey() string {
	if len(p) == 0 {
		return ""
	}
	return p[len(p)-1].Key
}

// String writes p as the API server does: spec.containers[0].name.
func (p Path) String() string {
	var b strings.Builder
	for i, step := range p {
		switch {
		case step.InList:
			b.WriteString("[" + strconv.Itoa(step.Index) + "]")
		case i > 0:
			b.WriteString("." + step.Key)
		default:
			b.WriteString(step.Key)
		}
	}
	return b.String()
}

// Find follows p from root, through aliases and merge keys, as far as it
// exists. It returns the number of steps taken and the entry reached, whose Key
// is nil for the root and for a list's item.
func Find(root *yaml.Node, p Path) (found Pair, steps int) {
	found = Pair{Value: root}
	for i, step := range p {
		var next Pair
		if items := Items(found.Value); step.InList && step.Index >= 0 && step.Index < len(items) {
			next.Value = items[step.Index]
		} else if !step.InList {
			next = lookup(found.Value, step.Key)
		}
		if next.Value == nil {
			return found, i
		}
		found = next
	}
	return found, len(p)
}
