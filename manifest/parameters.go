package manifest

import (
	"regexp"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// parameters are the default values of an OpenShift Template.
type parameters struct {
	values map[string]string
	// room is the number of bytes that parameters may still add to the file. They
	// can multiply text, so the limit on the input's size does not bound them.
	room *int
}

const maxFilledIn = 32 << 20

var (
	textParameter  = regexp.MustCompile(`\$\{(\w+)\}`)
	typedParameter = regexp.MustCompile(`^\$\{\{(\w+)\}\}$`)
)

func templateParameters(template *yaml.Node, room *int) parameters {
	p := parameters{map[string]string{}, room}
	for _, item := range yamldoc.Items(yamldoc.Get(template, "parameters")) {
		if value := yamldoc.Text(item, "value"); value != "" {
			p.values[yamldoc.Text(item, "name")] = value
		}
	}
	return p
}

// fill replaces each ${NAME} that has a value.
func (p parameters) fill(s string) string {
	if len(p.values) == 0 {
		return s
	}
	return textParameter.ReplaceAllStringFunc(s, func(ref string) string {
		if value, ok := p.values[ref[2:len(ref)-1]]; ok && len(value) <= *p.room {
			*p.room -= len(value)
			return value
		}
		return ref
	})
}

// value returns a node's type and text as "oc process" leaves them: ${NAME}
// gives a string, and ${{NAME}} gives its value read as YAML.
func (p parameters) value(n *yaml.Node) (yamldoc.Type, string) {
	typ, text := yamldoc.Value(n)
	if typ != yamldoc.String || len(p.values) == 0 {
		return typ, text
	}
	if m := typedParameter.FindStringSubmatch(text); m != nil && p.values[m[1]] != "" {
		filled := &yaml.Node{Kind: yaml.ScalarNode, Value: p.values[m[1]]}
		filled.Tag = filled.ShortTag()
		return yamldoc.Value(filled)
	}
	return typ, p.fill(text)
}
