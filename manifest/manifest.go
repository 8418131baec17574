// Package manifest reads Kubernetes manifests into core/v1 pods, with the API
// server's defaults, its validation of probes, and the place of every value.
//
// It reads YAML, KYAML and JSON as kubectl does, and finds containers in any
// kind of object. It never runs or dials anything.
package manifest

import (
	"fmt"
	"sync"

	"go.yaml.in/yaml/v3"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// A Set is what some manifests hold, in the order of the input.
type Set struct {
	Workloads []*Workload
	Skipped   []Skipped
	Errors    []*Error // text that could not be read or parsed

	// These keep their name, their namespace, their annotations as Helm hooks, and their data or spec.
	ConfigMaps []*corev1.ConfigMap
	Secrets    []*corev1.Secret // with stringData merged into Data
	Services   []*corev1.Service
	// ManagedSecrets are those that a controller makes from an ExternalSecret or a
	// SealedSecret. They have keys, and no values.
	ManagedSecrets []*corev1.Secret
	// Namespaces keep their labels and annotations, which can switch a mesh on.
	Namespaces []*corev1.Namespace
	Claims     []*corev1.PersistentVolumeClaim
	Budgets    []*policyv1.PodDisruptionBudget
	// Autoscalers also have the one that KEDA makes for each ScaledObject. They keep
	// their UID, which only an object in a cluster has.
	Autoscalers []*autoscalingv2.HorizontalPodAutoscaler
	// Routes are the rules of the Ingresses and the like.
	Routes []Route

	sources map[string]*source
}

// ConfigMap returns the ConfigMap that applying the set would leave, or nil. As with
// Secrets and Services, that is never a Helm hook that is deleted after it has run.
func (s *Set) ConfigMap(namespace, name string) *corev1.ConfigMap {
	return lastNamed(s.ConfigMaps, namespace, name)
}

// Secret returns the Secret that applying the set would leave, or nil.
func (s *Set) Secret(namespace, name string) *corev1.Secret {
	return lastNamed(s.Secrets, namespace, name)
}

// Service returns the Service that applying the set would leave, or nil.
func (s *Set) Service(namespace, name string) *corev1.Service {
	return lastNamed(s.Services, namespace, name)
}

// Claim returns the PersistentVolumeClaim that applying the set would leave, or nil.
func (s *Set) Claim(namespace, name string) *corev1.PersistentVolumeClaim {
	return lastNamed(s.Claims, namespace, name)
}

type named interface {
	GetNamespace() string
	GetName() string
	GetAnnotations() map[string]string
}

func lastNamed[T named](objects []T, namespace, name string) (found T) {
	for _, o := range objects {
		if o.GetName() == name && o.GetNamespace() == namespace && !hookAnnotations(o.GetAnnotations()).temporary() {
			found = o
		}
	}
	return found
}

// Excerpt returns the line of input at pos, split at its column. A side of more
// than width characters is cut, and marked with "…". It may hold secret values.
func (s *Set) Excerpt(pos Position, width int) (before, after string) {
	src := s.sources[pos.File]
	if src == nil || pos.Line == 0 {
		return "", ""
	}
	src.mu.Lock()
	defer src.mu.Unlock()
	return src.file.Excerpt(pos.Line, pos.Column, width)
}

// Skipped is an object, or a document, in which no container was found.
type Skipped struct {
	Position
	Kind, Namespace, Name string // empty if it is not a Kubernetes object
	Reason                string
	// Probes is true if it has probes outside any container, as a chart's values do.
	Probes bool
}

// A Workload is a pod spec and the object that holds it. A custom resource may
// hold several.
type Workload struct {
	File, APIVersion, Kind, Namespace, Name string

	Document int  // the document's index in the file, from 0
	Path     Path // from the document's root to the mapping that holds the containers

	// Annotations are the object's own; those of its pod template are in Pod.
	Annotations map[string]string
	// Pod has the template's labels, annotations and spec, with defaults applied.
	Pod *corev1.Pod
	// Controller says how the pods are replaced.
	Controller Controller
	// ClaimTemplates are the names of a StatefulSet's volumeClaimTemplates.
	ClaimTemplates []string
	// Owner is the controller of the object itself, as in a dump of a cluster, or nil.
	Owner *metav1.OwnerReference
	// PodIP is status.podIP of a Pod in a dump of a cluster, or empty.
	PodIP string

	// Problems are what the API server would reject. A value of the wrong type
	// is left out of Pod.
	Problems []*Error
	// Warnings are keys that have no effect on Pod, and do not stop it running.
	Warnings []*Error

	// Origin, if not nil, gives the results of Position. A caller that generated
	// the workload's text sets it, to point into the files that the text came from.
	Origin func(Path) Position
	// DocumentOrigin is the same for DocumentPosition.
	DocumentOrigin func(Path) Position

	source *source
	piece  piece
	// containerPaths lead from Path to each container, for the resources that
	// keep them elsewhere than in a list named containers.
	containerPaths []Path
	outlines       []outline // of each regular container
}

// A Path leads to a value by keys and indexes:
//
//	manifest.Path{}.Key("containers").Index(0).Key("livenessProbe", "httpGet")
type Path = yamldoc.Path

// A Step is one key or index of a Path.
type Step = yamldoc.Step

// Locate turns a path in Pod.Spec into a path from the document's root. That is
// w.Path followed by p, unless the resource has its own place for containers,
// such as a workflow's steps.
func (w *Workload) Locate(p Path) Path {
	if len(p) >= 2 && p[0].Key == keyContainers && p[1].InList && p[1].Index >= 0 && p[1].Index < len(w.containerPaths) {
		return w.Path.Join(w.containerPaths[p[1].Index]).Join(p[2:])
	}
	return w.Path.Join(p)
}

// Position returns the place of the key or list item at p, a path in Pod.Spec.
// If the manifest leaves it out, it is the place of the nearest ancestor.
func (w *Workload) Position(p Path) Position {
	if w.Origin != nil {
		return w.Origin(p)
	}
	if pos, ok := w.outlined(p); ok {
		return pos
	}
	return w.DocumentPosition(w.Locate(p))
}

// DocumentPosition is Position for a path from the document's root.
func (w *Workload) DocumentPosition(p Path) Position {
	if w.DocumentOrigin != nil {
		return w.DocumentOrigin(p)
	}
	if w.source == nil || !p.HasPrefix(w.piece.path) {
		return Position{File: w.File}
	}
	return w.positionIn(w.source.root(w.piece.doc), p)
}

func (w *Workload) positionIn(root *yaml.Node, fromDocument Path) Position {
	found, _ := yamldoc.Find(root, fromDocument[len(w.piece.path):])
	if found.Key != nil {
		return position(w.File, found.Key)
	}
	return position(w.File, found.Value)
}

// A piece is text that parses by itself: a document, or an item of a long list.
type piece struct {
	doc  yamldoc.Document
	path Path // from the document's root
}

// A source is the text of a file. Trees are too large to keep, so a piece is
// parsed again when a position is needed; callers go through pieces in order.
type source struct {
	mu       sync.Mutex
	file     *yamldoc.File
	lastDoc  yamldoc.Document
	lastRoot *yaml.Node
}

func (s *source) root(doc yamldoc.Document) *yaml.Node {
	s.mu.Lock()
	defer s.mu.Unlock()
	if doc != s.lastDoc {
		s.lastDoc = doc
		s.lastRoot, _ = doc.Root() // it has parsed before
	}
	return s.lastRoot
}

// A Position is a place in the input. Line and Column count from 1, and are 0
// where only the file is known.
type Position struct {
	File         string
	Line, Column int
}

func position(file string, n *yaml.Node) Position {
	if n == nil {
		return Position{File: file}
	}
	return Position{file, n.Line, n.Column}
}

// String returns "file:line:column", or the file alone.
func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column)
}

// A Cause is a class of Error.
type Cause int

// The causes of an Error.
const (
	Invalid      Cause = iota // a value that validation rejects
	Unreadable                // a file that cannot be read or parsed
	WrongType                 // text for a number, or the like
	Placeholder               // a ${VARIABLE} or {{ action }} that was never filled in
	UnknownField              // a key that is misspelt or misplaced
	DuplicateKey              // a key that replaces an earlier one
	NoHandler                 // a probe or hook that names no action
	Unresolved                // a reference to something outside the input
)

// An Error is a fault in the input.
type Error struct {
	Position
	Message string
	Hint    string // the way out
	Cause   Cause
	Field   Path // in the workload's Pod.Spec; nil if the fault is elsewhere
}

// Error returns "file:line:column: message".
func (e *Error) Error() string {
	if e.File == "" {
		return e.Message
	}
	return fmt.Sprintf("%s: %s", e.Position, e.Message)
}

// Advice returns the hint.
func (e *Error) Advice() string { return e.Hint }
