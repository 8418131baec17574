package fix

import (
	"slices"
	"testing"
)

func TestAKeyIsAddedOnlyOutsideConditions(t *testing.T) {
	lines := parseTemplate([]byte(`containers:
- name: app
  image: app
  env:
{{- if .Values.debug }}
  - name: DEBUG
{{- end }}
  # limits
  {{- with .Values.resources }}
  resources: {{ toJson . }}
  tty: true
  {{- end }}
- name: proxy
  image: proxy
`))
	want := []sectionKey{{"image", 2}, {"env", 3}, {"resources", 7}}
	if opening := lines.opening(2); opening != 1 || !slices.Equal(lines.section(opening, 2).keys, want) {
		t.Errorf("the section opens on line %d, with the keys %v", opening, lines.section(opening, 2).keys)
	}
}
