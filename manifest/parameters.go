package manifest

import (
	"regexp"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yamldoc"
)

// parameters are the default values of an OpenShift Template.
type parameters map[string]string

var (
	textParameter  = regexp.MustCompile(`\$\{(\w+)\}`)
	typedParameter = regexp.MustCompile(`^\$\{\{(\w+)\}\}$`)
)

func templateParameters(template *yaml.Node) parameters {
	p := parameters{}
	for _, item := range yamldoc.Items(yamldoc.Get(template, "parameters")) {
		if value := yamldoc.Text(item, "value"); value != "" {
			p[yamldoc.Text(item, "name")] = value
		}
	}
	return p
}

// fill replaces each ${NAME} that has a value.
func (p parameters) fill(s string) string {
	if len(p) == 0 {
		return s
	}
	// Parameters multiply text as aliases do, and no limit on the input bounds them.
	room := 1 << 16
	return textParameter.ReplaceAllStringFunc(s, func(ref string) string {
		if value, ok := p[ref[2:len(ref)-1]]; ok && len(value) <= room {
			room -= len(value)
			return value
		}
		return ref
	})
}

// value returns a node's type and text as "oc process" leaves them: ${NAME}
// gives text, and ${{NAME}} whatever its value spells.
func (p parameters) value(n *yaml.Node) (yamldoc.Type, string) {
	typ, text := yamldoc.Value(n)
	if typ != yamldoc.String || len(p) == 0 {
		return typ, text
	}
	if m := typedParameter.FindStringSubmatch(text); m != nil && p[m[1]] != "" {
		filled := &yaml.Node{Kind: yaml.ScalarNode, Value: p[m[1]]}
		filled.Tag = filled.ShortTag()
		return yamldoc.Value(filled)
	}
	return typ, p.fill(text)
}
