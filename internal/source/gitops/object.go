package gitops

import (
	"bytes"
	"encoding/json"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// An Object is a document, or a part of one, that knows where its values were written.
type Object struct {
	// Node is nil for a part that is absent.
	Node *yaml.Node
	// File declares the object.
	File string
	// Locate finds the place in the user's files that set a value. The path starts at Node.
	Locate func(yamldoc.Path) manifest.Position
	// FileWith returns the user's file that has exactly this text, or "". It may be nil.
	FileWith func(text string) string
}

// InFile returns the object for a document of one of the user's files.
func InFile(name string, root *yaml.Node) Object {
	return Object{Node: root, File: name, Locate: func(path yamldoc.Path) manifest.Position {
		found, _ := yamldoc.Find(root, path)
		return manifest.Position{File: name, Line: found.Start().Line, Column: found.Start().Column}
	}}
}

func (o Object) below(path yamldoc.Path) Object {
	locate := func(rest yamldoc.Path) manifest.Position { return o.Locate(path.Join(rest)) }
	return Object{yamldoc.At(o.Node, path), o.File, locate, o.FileWith}
}

func (o Object) at(keys ...string) Object   { return o.below(yamldoc.Path{}.Key(keys...)) }
func (o Object) text(keys ...string) string { return yamldoc.Text(o.Node, keys...) }
func (o Object) has(keys ...string) bool    { return !yamldoc.IsNull(yamldoc.Get(o.Node, keys...)) }

func (o Object) isTrue(keys ...string) bool { return strings.EqualFold(o.text(keys...), "true") }

// Items returns the items of a list.
func (o Object) Items(keys ...string) (items []Object) {
	for i := range yamldoc.Items(yamldoc.Get(o.Node, keys...)) {
		items = append(items, o.below(yamldoc.Path{}.Key(keys...).Index(i)))
	}
	return items
}

func (o Object) position() manifest.Position { return o.Locate(nil) }

func decode[T any](o Object, into *T) error { return json.Unmarshal(yamldoc.JSON(o.Node), into) }

// values returns a mapping, or a string that holds YAML, as values for a chart.
func (o Object) values() helm.File {
	if o.Node != nil && o.Node.Kind == yaml.ScalarNode {
		return o.valuesIn(o.text())
	}
	return helm.File{Data: yamldoc.JSON(o.Node), Locate: o.Locate}
}

func (o Object) valuesIn(text string) helm.File {
	if o.FileWith != nil && o.FileWith(text) != "" { // as from a configMapGenerator
		return helm.File{Path: o.FileWith(text), Data: []byte(text)}
	}
	return helm.File{Data: []byte(text), Locate: o.locateInText}
}

// locateInText is Locate for a path in the YAML that a string holds.
func (o Object) locateInText(path yamldoc.Path) manifest.Position {
	at := o.Locate(path)
	found, _ := yamldoc.Find(yamldoc.FirstRoot([]byte(o.text())), path)
	data, _ := yamlfiles.ReadFile(at.File) // without it, the string's own place is shown
	file, err := yamldoc.Open(data)
	if err != nil || found.Start() == nil {
		return at
	}
	// If the file has the string as a block, its lines follow that of the key.
	inText := strings.Split(o.text(), "\n")[min(found.Start().Line-1, strings.Count(o.text(), "\n"))]
	inFile := file.Line(at.Line + found.Start().Line)
	if bytes.HasSuffix(inFile, []byte(inText)) {
		at.Line, at.Column = at.Line+found.Start().Line, found.Start().Column+len(inFile)-len(inText)
	}
	return at
}
