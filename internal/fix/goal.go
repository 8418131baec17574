package fix

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// withSettings makes the settings in the text that holds w, and returns the new
// text and the workload as it reads there. It refuses a result that a cluster
// would reject.
func withSettings(data []byte, w *manifest.Workload, settings ...setting) ([]byte, *manifest.Workload, error) {
	file, err := edit.Open(data)
	if err != nil {
		return nil, nil, err
	}
	for _, s := range settings {
		if err := s.write(file, w); err != nil {
			return nil, nil, err
		}
	}
	edited, err := file.Bytes()
	if err != nil {
		return nil, nil, err
	}
	before, after := reread(data, w), reread(edited, w)
	if before == nil || after == nil {
		return nil, nil, errors.New("the workload is no longer in the file")
	}
	if problem := addedFault(before.Problems, after.Problems); problem != nil {
		return nil, nil, text.Hint(fmt.Errorf("the cluster would reject the fix: %s", problem.Message), "%s", problem.Hint)
	}
	return edited, after, nil
}

// reread returns the workload that is in w's place in data, or nil.
func reread(data []byte, w *manifest.Workload) *manifest.Workload {
	documents := documentsOf(data)
	if w.Document >= len(documents) {
		return nil
	}
	for _, found := range manifest.Parse(w.File, documents[w.Document]).Workloads {
		if slices.Equal(found.Path, w.Path) {
			return found
		}
	}
	return nil
}

func documentsOf(data []byte) (documents [][]byte) {
	file, err := yamldoc.Open(data)
	if err != nil {
		return nil
	}
	for doc := range file.Documents() {
		start, end := doc.Span()
		documents = append(documents, file.Text[start:end])
	}
	return documents
}

func addedFault(before, after []*manifest.Error) *manifest.Error {
	for _, e := range after {
		if !slices.ContainsFunc(before, func(old *manifest.Error) bool { return old.Message == e.Message }) {
			return e
		}
	}
	return nil
}

// A goal says what the output of a chart or a kustomization must become for one
// setting: the same as before, but for one probe, hook or grace period.
type goal struct {
	setting
	workload *manifest.Workload
	// part leads from the pod spec to that probe, hook or grace period.
	part manifest.Path

	before, after []byte
	want          *manifest.Workload
}

func newGoal(output []byte, w *manifest.Workload, s setting) (*goal, error) {
	after, want, err := withSettings(output, w, s)
	if err != nil {
		return nil, err
	}
	g := &goal{setting: s, workload: w, part: s.path, before: output, after: after, want: want}
	if _, inProbe := probeKindOf(s.path); inProbe {
		g.part = s.path[:3]
	}
	return g, nil
}

// at returns the path of the part in its document.
func (g *goal) at() manifest.Path { return locate(g.workload, g.part) }

// wanted returns the part, or a key of it, as it should be written.
func (g *goal) wanted(key ...string) json.RawMessage {
	root := yamldoc.FirstRoot(documentsOf(g.after)[g.workload.Document])
	return edit.JSON(yamldoc.At(root, g.at().Key(key...)))
}

// partOf returns the part in the pod, with its defaults.
func (g *goal) partOf(w *manifest.Workload) any {
	c := containerAt(&w.Pod.Spec, g.part)
	switch kind, isProbe := probeKindOf(g.part); {
	case len(g.part) == 1:
		return w.Pod.Spec.TerminationGracePeriodSeconds
	case inStrategy(g.part) && g.part.LastKey() == "maxSurge":
		return w.Controller.MaxSurge
	case inStrategy(g.part):
		return w.Controller.MaxUnavailable
	case c == nil:
		return nil
	case isProbe:
		return manifest.ProbeOf(c, kind)
	}
	return c.Lifecycle
}

// metBy reports whether the part is as wanted in an output.
func (g *goal) metBy(output []byte) bool {
	got := reread(output, g.workload)
	return got != nil && equality.Semantic.DeepEqual(g.partOf(got), g.partOf(g.want)) &&
		addedFault(g.want.Problems, got.Problems) == nil && addedFault(g.want.Warnings, got.Warnings) == nil
}

// sideEffects returns the differences that an output has outside the part.
func (g *goal) sideEffects(output []byte) []difference {
	return slices.DeleteFunc(differences(g.before, output), func(d difference) bool {
		return d.document == g.workload.Document && d.path.HasPrefix(g.at()) || d.isChecksum()
	})
}

// A difference is a place at which two outputs differ.
type difference struct {
	document int // -1 if they have different numbers of documents
	object   string
	path     manifest.Path
	// before and after are the texts there, if it is a scalar.
	before, after string
}

var checksum = regexp.MustCompile(`^[0-9a-f]{32,}$`)

// isChecksum reports whether an annotation has another hash. Charts hash their values to
// replace the pods when those change. If the hash is of an object, that differs too.
func (d difference) isChecksum() bool {
	return len(d.path) > 1 && d.path[len(d.path)-2].Key == "annotations" &&
		checksum.MatchString(d.before) && checksum.MatchString(d.after)
}

func (d difference) String() string {
	if d.document < 0 {
		return "which objects there are"
	}
	return fmt.Sprintf("%s of %s", d.path, d.object)
}

func differences(a, b []byte) (all []difference) {
	before, after := documentsOf(a), documentsOf(b)
	if len(before) != len(after) {
		return []difference{{document: -1}}
	}
	for i := range before {
		if bytes.Equal(before[i], after[i]) {
			continue
		}
		root := yamldoc.FirstRoot(before[i])
		object := strings.TrimSpace(yamldoc.Text(root, "kind") + " " + yamldoc.Text(root, "metadata", "name"))
		changed := yamldoc.FirstRoot(after[i])
		for _, path := range differingPaths(root, changed, nil) {
			all = append(all, difference{i, object, path, plainText(root, path), plainText(changed, path)})
		}
	}
	return all
}

// plainText returns the scalar at path, and decodes the data of a Secret.
func plainText(root *yaml.Node, path manifest.Path) string {
	written := yamldoc.Text(yamldoc.At(root, path))
	if yamldoc.Text(root, "kind") != "Secret" || !path.HasPrefix(manifest.Path{}.Key("data")) {
		return written
	}
	if decoded, err := base64.StdEncoding.DecodeString(written); err == nil && utf8.Valid(decoded) {
		return string(decoded)
	}
	return written
}

// differingPaths compares two trees. Null counts as absent.
func differingPaths(a, b *yaml.Node, path manifest.Path) (paths []manifest.Path) {
	typeA, textA := yamldoc.Value(a)
	typeB, textB := yamldoc.Value(b)
	itemsA, itemsB := yamldoc.Items(a), yamldoc.Items(b)
	pairs := slices.Concat(yamldoc.Pairs(a), yamldoc.Pairs(b))
	switch {
	case len(pairs) > 0 && (typeA == typeB || typeA == yamldoc.Null || typeB == yamldoc.Null):
		seen := map[string]bool{}
		for _, pair := range pairs {
			if key := pair.Name(); !seen[key] {
				seen[key] = true
				paths = append(paths, differingPaths(yamldoc.Get(a, key), yamldoc.Get(b, key), path.Key(key))...)
			}
		}
	case typeA != typeB || textA != textB || len(itemsA) != len(itemsB):
		paths = append(paths, path)
	default:
		for i := range itemsA {
			paths = append(paths, differingPaths(itemsA[i], itemsB[i], path.Index(i))...)
		}
	}
	return paths
}
