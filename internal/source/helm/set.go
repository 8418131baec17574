package helm

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

var (
	keyPart = regexp.MustCompile(`(\\.|[^.\\])+`)
	// typed matches what typedVal in Helm's strvals does not keep as a string.
	typed = regexp.MustCompile(`^((?i:true|false|null)|0|-?[1-9]\d{0,17})$`)
)

// Assign adds what --set name=value would, or --set-string if asString is true. Where
// it can, it adds a values file, so that a finding can point at the assignment's place.
func (s *Settings) Assign(name, value string, asString bool, at func() manifest.Position) {
	if strings.Contains(name, "[") || (strings.HasPrefix(value, "{") && strings.HasSuffix(value, "}") && !asString) {
		if !strings.HasPrefix(value, "{") { // braces hold a list
			value = strings.ReplaceAll(value, ",", `\,`)
		}
		if asString {
			s.SetString = append(s.SetString, name+"="+value)
		} else {
			s.Set = append(s.Set, name+"="+value)
		}
		return
	}
	data, _ := json.Marshal(value) //nolint:errchkjson // a string always encodes
	if !asString && typed.MatchString(value) {
		data = []byte(strings.ToLower(value))
	}
	for _, key := range slices.Backward(keyPart.FindAllString(name, -1)) {
		data, _ = json.Marshal(map[string]json.RawMessage{strings.ReplaceAll(key, `\`, ""): data}) // data is JSON
	}
	s.Values = append(s.Values, File{Data: data, Locate: func(yamldoc.Path) manifest.Position { return at() }})
}
