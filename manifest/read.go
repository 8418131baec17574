package manifest

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// A reader adds one piece of a file to a set.
type reader struct {
	set    *Set
	file   string
	source *source
	piece  piece
	root   *yaml.Node // of the piece
	room   *int       // for Template parameters
}

// An object is a document or a list's item. It may not be a Kubernetes object.
type object struct {
	node                              *yaml.Node
	path                              Path // from the document's root
	apiVersion, kind, namespace, name string
	parameters                        parameters // of the OpenShift Template around it
}

func (s *Set) parse(name string, data []byte) {
	file, err := yamldoc.Open(data)
	if err != nil {
		s.Errors = append(s.Errors, unreadable(name, err))
		return
	}
	if s.sources == nil {
		s.sources = map[string]*source{}
	}
	r := reader{set: s, file: name, source: &source{file: file}, room: new(maxFilledIn)}
	s.sources[name] = r.source
	before := *s
	for doc := range file.Documents() {
		err := r.document(doc)
		if err == nil {
			continue
		}
		if text, ok := errors.AsType[*yamldoc.Error](err); ok && text.WholeFile {
			*s = before
			s.Errors = append(s.Errors, unreadable(name, err))
			return
		}
		s.Errors = append(s.Errors, unreadable(name, err))
		// Text that is not YAML at all would give an error for each "---".
		if len(s.Errors)-len(before.Errors) == maxErrorsPerFile {
			return
		}
	}
}

const maxErrorsPerFile = 10

func (r reader) document(doc yamldoc.Document) error {
	before := *r.set
	if done, err := r.splitList(doc); done {
		return err
	}
	*r.set = before
	return r.read(piece{doc: doc}, object{})
}

// splitList reads a List one item at a time, if it can be read so.
func (r reader) splitList(doc yamldoc.Document) (done bool, err error) {
	head, items := doc.Split()
	list := identify(object{}, head, nil)
	if !list.isList() {
		return false, nil
	}
	for i, item := range items {
		if err := r.read(piece{item, Path{}.Key("items").Index(i)}, list); err != nil {
			text, ok := errors.AsType[*yamldoc.Error](err)
			return ok && text.WholeFile, err
		}
	}
	return true, nil
}

func (r reader) read(p piece, parent object) (err error) {
	r.piece = p
	if r.root, err = p.doc.Root(); r.root != nil {
		r.object(identify(parent, r.root, p.path))
	}
	return err
}

// identify reads the kind and name of a node. parent is the list that holds it, if any.
func identify(parent object, n *yaml.Node, path Path) object {
	text := func(keys ...string) string { return parent.parameters.fill(yamldoc.Text(n, keys...)) }
	o := object{
		node: n, path: path, parameters: parent.parameters,
		apiVersion: text("apiVersion"),
		kind:       text("kind"),
		namespace:  cmp.Or(text("metadata", "namespace"), metav1.NamespaceDefault),
		name:       cmp.Or(text("metadata", "name"), strings.TrimSuffix(text("metadata", "generateName"), "-")),
	}
	// The API server leaves the kind out of the items of a PodList.
	if o.kind == "" && parent.isList() {
		o.apiVersion, o.kind = parent.apiVersion, strings.TrimSuffix(parent.kind, "List")
	}
	return o
}

func (o object) isList() bool { return strings.HasSuffix(o.kind, "List") }

func (r reader) object(o object) {
	switch {
	case yamldoc.IsNull(o.node):
	case o.isList() && yamldoc.Items(yamldoc.Get(o.node, "items")) != nil:
		r.objects(o, "items")
	case o.kind == "Template" && yamldoc.Items(yamldoc.Get(o.node, "objects")) != nil:
		o.parameters = templateParameters(o.node, r.room)
		r.objects(o, "objects")
	case slices.ContainsFunc(yamldoc.Items(o.node), hasKind): // as jq prints .items
		r.objects(o)
	default:
		r.keep(o)
		if !r.workloads(o) {
			r.skip(o)
		}
	}
}

func hasKind(n *yaml.Node) bool { return yamldoc.Text(n, "kind") != "" }

func (r reader) objects(list object, keys ...string) {
	for i, item := range yamldoc.Items(yamldoc.Get(list.node, keys...)) {
		r.object(identify(list, item, list.path.Key(keys...).Index(i)))
	}
}

func (r reader) skip(o object) {
	s := Skipped{Position: position(r.file, o.node), Reason: "not a Kubernetes object"}
	if o.kind != "" {
		s.Kind, s.Namespace, s.Name, s.Reason = o.kind, o.namespace, o.name, "no containers"
	}
	if key := strayProbe(o.node); key != nil && !o.describesPods() {
		s.Position, s.Probes = position(r.file, key), true
		s.Reason = "its " + key.Value + " is not in a container, and was not judged; pass the manifest that is made from it"
		if key.Value == "probes" {
			s.Reason = "its probes are not in a container, and were not judged; pass the manifest that is made from it"
		}
	}
	r.set.Skipped = append(r.set.Skipped, s)
}

// namesProbe reports whether a key holds probes, in the spelling of Kubernetes or
// in the usual spellings of charts' values.
func namesProbe(key string, value *yaml.Node) bool {
	switch key {
	case "customLivenessProbe", "customReadinessProbe", "customStartupProbe":
		return len(value.Content) > 0
	case "probes":
		return slices.ContainsFunc([]string{"liveness", "readiness", "startup"}, func(kind string) bool { return yamldoc.Get(value, kind) != nil })
	}
	return isProbeKey(key)
}

// strayProbe returns the first key below n that names a probe.
func strayProbe(n *yaml.Node) *yaml.Node {
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 && namesProbe(child.Value, n.Content[i+1]) {
			return child
		}
		if key := strayProbe(child); key != nil {
			return key
		}
	}
	return nil
}
