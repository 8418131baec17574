package helm

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

var referenceKeywords = []string{"$ref", "$dynamicRef", "$recursiveRef"}

// hasExternalReference reports whether Helm would download or open another schema.
func hasExternalReference(schema []byte) bool {
	root := yamldoc.FirstRoot(schema)
	for path, scalar := range yamldoc.Scalars(root) {
		switch key := path.LastKey(); {
		case key == "$schema" && !standardSchema.MatchString(scalar.Value):
			return true
		case slices.Contains(referenceKeywords, key) && !strings.HasPrefix(scalar.Value, "#"):
			return true
		}
	}
	return root == nil
}

// standardSchema matches the drafts of JSON Schema, which Helm has built in.
var standardSchema = regexp.MustCompile(`^https?://json-schema\.org/((draft-0[467]|draft/20(19-09|20-12))/)?schema#?$`)

func anySchema([]byte) bool { return true }

// hasSchema reports whether the chart or a subchart has a schema that matches.
func (r *Release) hasSchema(matches func(schema []byte) bool) (found bool) {
	r.chart.each(nil, func(c *chart, _ yamldoc.Path) {
		found = found || (len(c.files[schemaFile]) > 0 && matches(c.files[schemaFile]))
	})
	return found
}

// selfContained returns the schema without its references to other schemas. The
// result accepts all that the original accepts, and keeps its other rules.
func selfContained(schema []byte) []byte {
	if !hasExternalReference(schema) {
		return schema
	}
	var root any
	if json.Unmarshal(schema, &root) != nil {
		return []byte("{}")
	}
	loosen(root)
	data, _ := json.Marshal(root) // it came from JSON
	return data
}

// loosen removes the external references from a schema, or from a list of schemas.
func loosen(node any) {
	list, _ := node.([]any)
	for _, item := range list {
		loosen(item)
	}
	schema, _ := node.(map[string]any)
	// Without its reference a subschema accepts more, and so these keywords would accept less.
	if choices, ok := schema["oneOf"]; ok {
		schema["anyOf"] = choices
	}
	for _, keyword := range []string{"oneOf", "not", "if", "maxContains", "unevaluatedProperties", "unevaluatedItems"} {
		delete(schema, keyword)
	}
	for keyword, value := range schema {
		target, _ := value.(string)
		switch keyword {
		case "$schema":
			if !standardSchema.MatchString(target) {
				delete(schema, keyword)
			}
		case "properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas":
			named, _ := value.(map[string]any)
			for _, subschema := range named {
				loosen(subschema)
			}
		case "const", "enum": // data, and not schemas
		default:
			if slices.Contains(referenceKeywords, keyword) && !strings.HasPrefix(target, "#") {
				delete(schema, keyword)
			}
			loosen(value)
		}
	}
}
