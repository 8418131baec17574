package config

import (
	"bytes"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"
)

var update = flag.Bool("update", false, "rewrite "+schemaFile)

const schemaFile = "../../docs/sonde.schema.json"

type object = map[string]any

// policySchemas describe what lint.DecodePolicy accepts. They list no rule names,
// so that an editor's cached copy does not refuse a new rule.
var policySchemas = map[string]object{
	"rules": {
		"description": "A severity for each rule.", "type": []string{"object", "null"},
		// YAML 1.1 reads a bare off as false.
		"additionalProperties": object{"enum": []any{"error", "warning", "note", "off", false}},
	},
	"forbid-ignoring-errors": {"description": "The sonde/ignore annotation cannot suppress an error.", "type": []string{"boolean", "null"}},
	"exceptions": {"description": "Findings to suppress.", "type": []string{"array", "null"}, "items": object{
		"type": "object", "additionalProperties": false, "required": []string{"reason"},
		"anyOf": []object{{"required": []string{"path"}}, {"required": []string{"namespace"}}, {"required": []string{"workload"}}, {"required": []string{"container"}}},
		"properties": object{
			"rules":     object{"description": "Only these rules.", "type": "array", "items": object{"type": "string"}},
			"path":      object{"description": "A pattern for a file or one of its folders.", "type": "string"},
			"namespace": object{"description": "A pattern for the namespace.", "type": "string"},
			"workload":  object{"description": "A pattern for NAME or KIND/NAME.", "type": "string"},
			"container": object{"description": "A pattern for the container's name.", "type": "string"},
			"reason":    object{"description": "Why the findings are accepted.", "type": "string"},
			"expires":   object{"description": "The last day on which the exception applies.", "type": "string", "pattern": `^\d{4}-\d{2}-\d{2}$`},
		},
	}},
}

// schemaOf describes a key. Every key of a section may be null, which means absent.
func schemaOf(key *Key) (s object) {
	scalar := object{"type": []string{"string", "number", "boolean"}}
	switch key.typ {
	case typePolicy:
		return policySchemas[key.Name]
	case typeText:
		s = object{"type": []string{"string", "number", "boolean", "null"}, "minLength": 1}
	case typeName:
		s = object{"type": []string{"string", "integer", "null"}, "pattern": "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"}
	case typeBool:
		s = object{"type": []string{"boolean", "null"}}
	case typeCount:
		s = object{"type": []string{"integer", "null"}, "minimum": 1}
	case typeDuration:
		s = object{"type": []string{"string", "integer", "null"}, "minimum": 0, "maximum": 0, "pattern": `^(0|([0-9.]+(ns|us|µs|ms|s|m|h))+)$`}
	case typeWords:
		s = object{"type": []string{"array", "null"}, "minItems": 1, "items": scalar}
	case typeList:
		s = object{"type": []string{"array", "string", "number", "null"}, "items": scalar}
	case typeRequests:
		text := object{"type": "string"}
		mapping := object{"additionalProperties": false, "properties": object{
			"method": text, "path": text, "grpc": text, "body": object{}, "stream": object{"type": "boolean"},
			"headers": object{"type": "object", "additionalProperties": scalar}, "expect": object{"type": "integer"},
			"port": object{"type": []string{"integer", "string"}}, "exec": object{"type": "array", "items": scalar},
		}}
		s = maps.Clone(mapping)
		mapping["type"] = []string{"string", "object"}
		s["type"], s["items"] = []string{"array", "string", "object", "null"}, mapping
	case typePairs:
		s = object{"type": []string{"array", "object", "string", "null"}, "items": scalar, "additionalProperties": scalar}
		if key.Secret {
			s["pattern"], s["items"] = "=", object{"type": "string", "pattern": "="}
		}
	case typeNamed:
		s = object{"type": []string{"object", "null"}, "additionalProperties": schemaOf(key.each)}
	case typeSection:
		properties := object{}
		for _, k := range key.keys {
			properties[k.Name] = schemaOf(k)
		}
		s = object{"type": []string{"object", "null"}, "additionalProperties": false, "properties": properties}
	}
	if key.Name == keyVersion {
		s = object{"const": version}
	} else if key.choices != nil {
		s = object{"enum": key.choices}
	}
	if key.doc != "" {
		s["description"] = key.doc
	}
	return s
}

func TestSchemaFileIsCurrent(t *testing.T) {
	s := schemaOf(format)
	s["$schema"], s["title"], s["type"], s["required"] = "http://json-schema.org/draft-07/schema#", FileName, "object", []string{keyVersion}
	want, err := json.MarshalIndent(s, "", "  ")
	must(t, err)
	want = append(want, '\n')
	if *update {
		must(t, os.WriteFile(schemaFile, want, 0o644))
	}
	if got, _ := os.ReadFile(schemaFile); !bytes.Equal(got, want) {
		t.Errorf("%s is out of date: run go test ./internal/config -update", schemaFile)
	}
}

func TestSchemaAgreesWithRead(t *testing.T) {
	schema, err := jsonschema.NewCompiler().Compile(schemaFile)
	must(t, err)
	validate := func(content string) error {
		data, err := yaml.YAMLToJSON([]byte(content))
		must(t, err)
		value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
		must(t, err)
		return schema.Validate(value)
	}
	stored, err := os.ReadFile(storedFile)
	must(t, err)
	if err := validate(string(stored)); err != nil {
		t.Errorf("the schema refuses %s: %v", storedFile, err)
	}
	for _, test := range mistakes {
		if validate(test.content) == nil {
			t.Errorf("the schema accepts %q", test.content)
		}
	}
}

func TestEveryKeyIsDocumentedAndStored(t *testing.T) {
	docs, err := os.ReadFile("../../docs/config.md")
	must(t, err)
	stored, err := os.ReadFile(storedFile)
	must(t, err)
	var visit func(*Key)
	visit = func(section *Key) {
		for _, key := range section.keys {
			if !strings.Contains(string(docs), "`"+key.Name+"`") {
				t.Errorf("docs/config.md does not name the key %s", key.Name)
			}
			if !strings.Contains(string(stored), key.Name+":") {
				t.Errorf("%s does not use the key %s", storedFile, key.Name)
			}
			visit(key)
		}
	}
	visit(format)
}
