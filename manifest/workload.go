package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// A builder makes a workload from one site of an object.
type builder struct {
	*Workload
	object object
	site   site
	root   *yaml.Node // of the piece
	// builtIn is true for the kinds whose whole schema is Kubernetes' own.
	builtIn bool
	// undecoded holds the fields that already have an error, such as those of the
	// wrong type, which are empty in Pod. Validation does not report them again.
	undecoded map[string]bool
}

// workloads adds an object's workloads to the set, and reports whether it has any.
func (r reader) workloads(o object) bool {
	sites := o.sites()
	for i, s := range sites {
		b := builder{object: o, site: s, root: r.root, builtIn: o.podSpecPath() != nil, undecoded: map[string]bool{}}
		b.Workload = &Workload{
			File: r.file, APIVersion: o.apiVersion, Kind: o.kind, Namespace: o.namespace, Name: o.name,
			Document: r.piece.doc.Index, Path: o.path.Join(s.path), Pod: &corev1.Pod{},
			source: r.source, piece: r.piece, containerPaths: s.containers,
		}
		b.Pod.APIVersion, b.Pod.Kind = "v1", "Pod"
		b.Pod.Namespace, b.Pod.Name = o.namespace, cmp.Or(o.name, "pod")
		if i > 0 {
			b.Pod.Name += fmt.Sprintf("-%d", i+1)
			b.Annotations = r.set.Workloads[len(r.set.Workloads)-1].Annotations
		}
		b.decodeMetadata()
		b.decodeController()
		if !b.decodeSpec() {
			r.set.Errors = append(r.set.Errors, &Error{
				Position: position(r.file, o.node), Cause: Unreadable,
				Message: fmt.Sprintf("the pod spec holds more than %d MiB of text once its aliases are expanded", maxPodText>>20),
				Hint:    "no API server accepts an object of that size; move long text to a ConfigMap",
			})
			return true
		}
		b.keepOutlines()
		b.checkSurroundings()
		if b.Knative() {
			b.applyKnative()
		}
		b.setDefaults()
		b.validate()
		r.set.Workloads = append(r.set.Workloads, b.Workload)
	}
	return len(sites) > 0
}

func (b *builder) find(fromObject Path) *yaml.Node {
	found, steps := yamldoc.Find(b.object.node, fromObject)
	if steps < len(fromObject) {
		return nil
	}
	return found.Value
}

func (b *builder) decodeMetadata() {
	// The template's metadata is beside the spec, or else inside it.
	at := b.site.path.Key("metadata")
	if n := len(b.site.path); n > 0 && b.site.path[n-1].Key == "spec" {
		at = b.site.path[:n-1].Key("metadata")
	}
	decode := func(at Path, into *map[string]string) {
		d := decoder{parameters: b.object.parameters}
		decodeInto(&d, b.find(at), into)
		for _, f := range d.faults {
			if b.builtIn && f.cause != DuplicateKey {
				b.Problems = append(b.Problems, b.describe(f, at.Join(f.path), nil))
			}
		}
		// This annotation is a copy of the whole object, and would double the memory used.
		delete(*into, corev1.LastAppliedConfigAnnotation)
	}
	decode(at.Key("labels"), &b.Pod.Labels)
	decode(at.Key("annotations"), &b.Pod.Annotations)
	switch {
	case b.Annotations != nil: // shared with the object's other workloads
	case len(at) == 1:
		b.Annotations = b.Pod.Annotations
	default:
		decode(Path{}.Key("metadata", "annotations"), &b.Annotations)
	}
}

// maxPodText bounds what aliases can make of a short file. The API server's own
// limit on a request is 3 MiB.
const maxPodText = 16 << 20

// decodeSpec reports whether the spec is within maxPodText.
func (b *builder) decodeSpec() bool {
	d := decoder{parameters: b.object.parameters}
	if b.site.containers == nil {
		decodeInto(&d, b.find(b.site.path), &b.Pod.Spec)
	} else {
		b.Pod.Spec.Containers = make([]corev1.Container, len(b.site.containers))
	}
	for i, path := range b.site.containers {
		d.path = Path{}.Key(keyContainers).Index(i)
		decodeInto(&d, b.find(b.site.path.Join(path)), &b.Pod.Spec.Containers[i])
	}
	for _, f := range d.faults {
		e := b.describe(f, b.fromObject(f.path), f.path)
		probe := inProbe(f.path)
		switch f.cause {
		case DuplicateKey:
			b.Warnings = append(b.Warnings, e)
		case UnknownField:
			if strings.HasPrefix(f.path[len(f.path)-1].Key, "$") {
				e.Hint = "this key steers the merge of a patch; pass the merged result"
				b.Warnings = append(b.Warnings, e)
				continue
			}
			// A custom resource may add keys of its own, and a newer cluster may
			// have fields that Sonde does not know.
			if probe || (aboutProbes(f.path[len(f.path)-1].Key) && (b.builtIn || len(f.path) > 1)) {
				b.Problems = append(b.Problems, e)
			} else if b.builtIn {
				b.Warnings = append(b.Warnings, e)
			}
		default:
			b.undecoded[f.path.String()] = true
			if probe || b.builtIn {
				b.Problems = append(b.Problems, e)
			}
		}
	}
	return d.textBytes <= maxPodText
}

// checkSurroundings looks above the pod spec of a built-in kind, for a misspelt
// kind and for probes and containers that are indented too little.
func (b *builder) checkSurroundings() {
	if !b.builtIn {
		return
	}
	if kind := b.object.builtInKind(); kind != b.Kind {
		b.Problems = append(b.Problems, &Error{
			Position: b.positionIn(b.root, b.object.path.Key("kind")),
			Message:  "kind: " + field.NotSupported(nil, b.Kind, []string{kind}).ErrorBody(), Hint: fmt.Sprintf("write %s: case matters", kind),
		})
		b.Kind = kind
	}
	misplaced := func(path Path, hint string) {
		b.Problems = append(b.Problems, &Error{
			Position: b.positionIn(b.root, b.object.path.Join(path)),
			Message:  fmt.Sprintf("unknown field %q", path), Hint: hint, Cause: UnknownField,
		})
	}
	if want := b.object.podSpecPath(); !slices.Equal(want, b.site.path) {
		path := b.site.path.Key(keyContainers)
		if b.site.containers != nil {
			path = b.site.path.Key(b.site.containers[0][0].Key)
		}
		misplaced(path, fmt.Sprintf("a %s keeps its containers in %s", b.Kind, want.Key(keyContainers)))
		return
	}
	for i := range b.site.path {
		for _, pair := range yamldoc.Pairs(b.find(b.site.path[:i])) {
			if isProbeKey(pair.Name()) {
				misplaced(b.site.path[:i].Key(pair.Name()), belongsInContainer(pair.Name()))
			}
		}
	}
}

// fromObject turns a path in the pod spec into the one that messages show.
func (b *builder) fromObject(p Path) Path { return b.Locate(p)[len(b.object.path):] }

func (b *builder) describe(f fault, shown, field Path) *Error {
	e := &Error{Position: position(b.File, f.node), Hint: f.hint, Cause: f.cause, Field: field}
	switch f.cause {
	case UnknownField:
		e.Message = fmt.Sprintf("unknown field %q", shown)
	case DuplicateKey:
		e.Message = fmt.Sprintf("duplicate field %q%s", shown, f.detail)
	default:
		e.Message = shown.String() + ": " + f.detail
	}
	return e
}

// inProbe reports whether a path in the pod spec leads to or into a probe or a hook.
func inProbe(p Path) bool {
	return len(p) > 2 && p[1].InList && (isProbeKey(p[2].Key) || p[2].Key == keyLifecycle)
}
