package helm

import (
	"bytes"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// probeName matches a mapping of values that belongs to one probe. Any other value,
// such as health.port, is likely to configure the app too.
var probeName = regexp.MustCompile(`(?i)live|readiness|start_?up`)

// IsLiteral reports whether the scalar at path is the same in every release that
// does not set the probe itself. It must be a probe's own value, from the chart or the
// Editable file, or plain text in a template. In doubt the answer is false.
func (o *Output) IsLiteral(ctx context.Context, doc int, path yamldoc.Path) bool {
	sources := o.Sources(ctx, doc, path)
	o.mu.Lock()
	defer o.mu.Unlock()
	found, _ := yamldoc.Find(o.root(doc), path)
	if len(sources) > 0 {
		own := *o.Release
		own.Values = own.Values[max(own.editableIndex(), 0) : own.editableIndex()+1]
		value := own.Merged().At(sources[0])
		inProbe := probeName.MatchString(sources[0][:len(sources[0])-1].String())
		return inProbe && value != nil && value.Node.Value == found.Value.Value
	}
	if slices.ContainsFunc(o.Release.Set, func(set string) bool { return strings.Contains(set, "="+found.Value.Value) }) {
		return false
	}
	// The scalar must stand in the same surroundings: alone on its line, or between the same commas.
	line := bytes.TrimSpace(o.file.Line(found.Value.Line))
	written := `^\s*` + regexp.QuoteMeta(string(line)) + `\s*$`
	if found.Key != nil {
		written += `|[{,]\s*` + regexp.QuoteMeta(found.Key.Value) + `: *["']?` +
			regexp.QuoteMeta(found.Value.Value) + `["']?\s*[,}]`
	}
	pattern, err := regexp.Compile("(?m)" + written)
	if err != nil || strings.Contains(found.Value.Value, "\n") {
		return false
	}
	t, literal := o.template(doc), false
	o.Release.chart.each(nil, func(c *chart, _ yamldoc.Path) {
		for _, text := range c.files {
			// Other templates make other objects, but a file of definitions may serve any.
			if bytes.Equal(text, t.text) || bytes.Contains(text, []byte(`define "`)) {
				literal = literal || pattern.Match(text)
			}
		}
	})
	return literal
}
