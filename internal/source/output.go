package source

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sonde/sonde/internal/source/gitops"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/source/kustomize"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// An output is the manifests of one file, chart or kustomization. Units that render
// the same source share one.
type output struct {
	manifest.Set
	// rendering is nil for a plain file, which has a path instead.
	rendering *Rendering
	path      string
	// chart is the output of helm that the text came from, or nil.
	chart     *helm.Output
	deployers []*gitops.Deployer
	// used holds the real paths of the files and folders that need not be judged by themselves.
	used []string
	// objects parses the text again, for the few outputs in which a deployer looks for something.
	objects func() []gitops.Object
}

// An origin says where the documents of a generated text came from.
type origin struct {
	// file returns the file that declares a document.
	file   func(doc int) string
	locate kustomize.Locator
	// fileWith is for gitops.Object, and may be nil.
	fileWith func(text string) string
}

// parse reads the text. With a nil origin, the text is the file of that name.
func (o *output) parse(name string, text []byte, from *origin) {
	o.Add(name, text)
	o.objects = sync.OnceValue(func() []gitops.Object { return objectsIn(name, text, from) })
	if from == nil {
		return
	}
	for _, w := range o.Workloads {
		w.File = from.file(w.Document)
		setOrigin(w, from.locate)
	}
	starts := documentLines(text)
	inFile := func(at manifest.Position) manifest.Position {
		if next, _ := slices.BinarySearch(starts, at.Line+1); next > 0 {
			return manifest.Position{File: from.file(next - 1)}
		}
		return manifest.Position{File: name}
	}
	for i := range o.Skipped {
		o.Skipped[i].Position = inFile(o.Skipped[i].Position)
	}
	for _, e := range o.Errors {
		e.Position = inFile(e.Position)
	}
}

// documentLines returns the line on which each document starts.
func documentLines(text []byte) (lines []int) {
	if file, err := yamldoc.Open(text); err == nil {
		for doc := range file.Documents() {
			lines = append(lines, doc.Line())
		}
	}
	return lines
}

// setOrigin makes the workload's positions point into the user's files.
func setOrigin(w *manifest.Workload, locate kustomize.Locator) {
	w.DocumentOrigin = func(path manifest.Path) manifest.Position { return locate(w.Document, path) }
	w.Origin = func(path manifest.Path) manifest.Position { return w.DocumentOrigin(w.Locate(path)) }
	for _, e := range slices.Concat(w.Problems, w.Warnings) {
		e.Position = w.Origin(e.Field)
	}
}

func objectsIn(name string, text []byte, from *origin) (objects []gitops.Object) {
	for doc, root := range yamldoc.Roots(text) {
		o := gitops.InFile(name, root)
		if from != nil {
			o.File, o.FileWith = from.file(doc), from.fileWith
			o.Locate = func(path yamldoc.Path) manifest.Position { return from.locate(doc, path) }
		}
		if objects = append(objects, o); strings.HasSuffix(yamldoc.Text(root, "kind"), "List") {
			objects = append(objects, o.Items("items")...)
		}
	}
	return objects
}

// takeDeployers moves the deployers out of the objects that were skipped.
func (o *output) takeDeployers() {
	if !slices.ContainsFunc(o.Skipped, func(s manifest.Skipped) bool { return gitops.IsKind(s.Kind) }) {
		return
	}
	taken := map[[2]string]bool{}
	for _, object := range o.objects() {
		if d := gitops.AsDeployer(object); d != nil {
			o.deployers, taken[[2]string{d.Kind, d.Name}] = append(o.deployers, d), true
		}
	}
	o.Skipped = slices.DeleteFunc(o.Skipped, func(s manifest.Skipped) bool { return taken[[2]string{s.Kind, s.Name}] })
}

// These match the values that a message of validation quotes.
var (
	variable = regexp.MustCompile(`Invalid value: "[^"]*(\$\{|\{\{|\$\(|<[\w -]+>|%\{|__[A-Z]\w*__)`)
	// replaceMe is a name in capitals, which a person was meant to replace.
	replaceMe = regexp.MustCompile(`name: Invalid value: "([A-Z]+([-_][A-Z]+)+|<[A-Z_-]+>)"`)
)

// isPlaceholder reports whether a value is rejected because something was not filled in.
func isPlaceholder(e *manifest.Error) bool {
	return e.Cause == manifest.Placeholder || variable.MatchString(e.Message) || isReplaceMe(e)
}

func isReplaceMe(e *manifest.Error) bool { return replaceMe.MatchString(e.Message) }

// refuseTemplates turns each workload that is rejected for a placeholder into one error.
// It is not what is deployed, so its other faults may not be real either.
func (o *output) refuseTemplates(unfilled func(*manifest.Error) bool) {
	o.Workloads = slices.DeleteFunc(o.Workloads, func(w *manifest.Workload) bool {
		i := slices.IndexFunc(w.Problems, unfilled)
		// Package manifest has filled in an OpenShift Template's parameters as far as it can.
		if i < 0 || slices.Contains(w.Path, manifest.Step{Key: "objects"}) {
			return false
		}
		o.Errors = append(o.Errors, &manifest.Error{
			Position: w.Problems[i].Position, Cause: manifest.Placeholder,
			Message: w.Kind + " " + w.Name + " is a template: it has a placeholder that Kubernetes does not fill in",
			Hint:    "give a chart its values with -f; fill in a file, as with envsubst, and pipe it into sonde lint -",
		})
		return true
	})
}

// move puts the objects of one namespace into another. Those that have none are in default.
func (o *output) move(from, to string) {
	move := func(own *string) {
		if *own == from && to != "" {
			*own = to
		}
	}
	for _, w := range o.Workloads {
		move(&w.Namespace)
		move(&w.Pod.Namespace)
	}
	for i := range o.Routes {
		move(&o.Routes[i].Namespace)
	}
	for i := range o.Skipped {
		move(&o.Skipped[i].Namespace)
	}
	objects := slices.Concat(metadata(o.ConfigMaps), metadata(o.Secrets), metadata(o.Services),
		metadata(o.ManagedSecrets), metadata(o.Claims), metadata(o.Budgets), metadata(o.Autoscalers))
	for _, object := range objects {
		own := object.GetNamespace()
		move(&own)
		object.SetNamespace(own)
	}
}

func metadata[T metav1.Object](objects []T) (all []metav1.Object) {
	for _, object := range objects {
		all = append(all, object)
	}
	return all
}
