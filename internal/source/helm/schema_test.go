package helm

import "testing"

func TestSelfContainedKeepsTheOtherRules(t *testing.T) {
	for schema, want := range map[string]string{
		`{"oneOf": [{"$ref": "#/a"}]}`: `{"oneOf": [{"$ref": "#/a"}]}`,
		`{"additionalProperties": false, "properties": {"not": {"$ref": "file:///a.json"}, "b": {"$ref": "#/b"}}}`: `{"additionalProperties":false,"properties":{"b":{"$ref":"#/b"},"not":{}}}`,
		`{"oneOf": [{"$ref": "a.json"}, {"type": "null"}], "not": {"$ref": "b.json"}}`:                             `{"anyOf":[{},{"type":"null"}]}`,
		`{"$schema": "https://example.com/s", "required": ["a"]}`:                                                  `{"required":["a"]}`,
	} {
		if got := string(selfContained([]byte(schema))); got != want {
			t.Errorf("%s\n got %s\nwant %s", schema, got, want)
		}
	}
}
