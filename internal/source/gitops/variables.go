package gitops

import (
	"bytes"
	"cmp"
	"regexp"
	"strings"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// Variables are those of a Flux Kustomization's postBuild.
type Variables struct {
	Values map[string]string
	// Complete is false if some come from an object that cannot be read. A variable that
	// has no value then stays as it is written, where Flux would make it empty.
	Complete bool
}

func (c Checkout) variables(o Object) *Variables {
	postBuild, v := o.at("spec", "postBuild"), &Variables{Values: map[string]string{}, Complete: true}
	for _, ref := range postBuild.Items("substituteFrom") {
		entries, known := c.entries(o, ref)
		v.Complete = v.Complete && known
		for name, e := range entries {
			v.Values[name] = strings.ReplaceAll(e.value, "\n", "")
		}
	}
	for _, pair := range yamldoc.Pairs(postBuild.at("substitute").Node) {
		v.Values[pair.Name()] = strings.ReplaceAll(yamldoc.Text(pair.Value), "\n", "")
	}
	if len(v.Values) == 0 && v.Complete { // Flux then substitutes nothing, not even defaults
		return nil
	}
	return v
}

var (
	// variable matches $$, ${NAME} and ${NAME:=default}. Other forms are left as they are.
	variable = regexp.MustCompile(`\$\$|\$\{(\w+)(?::?[-=]([^}]*))?\}`)
	optedOut = regexp.MustCompile(`(?m)^    kustomize\.toolkit\.fluxcd\.io/substitute: disabled$`)
)

// Substitute replaces the variables in the output of kustomize.
func (v *Variables) Substitute(text []byte) []byte {
	separator := []byte("\n---\n")
	documents := bytes.Split(text, separator)
	for i, doc := range documents {
		if !optedOut.Match(doc) {
			documents[i] = variable.ReplaceAllFunc(doc, v.replace)
		}
	}
	return bytes.Join(documents, separator)
}

func (v *Variables) replace(reference []byte) []byte {
	m := variable.FindSubmatch(reference)
	if m[1] == nil {
		return []byte("$")
	}
	value, known := v.Values[string(m[1])]
	if !known && !v.Complete && m[2] == nil {
		return reference
	}
	return []byte(cmp.Or(value, string(m[2])))
}
