package subject

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// Annotate writes a workflow command, which GitHub Actions shows beside the line.
func Annotate(w io.Writer, level string, at manifest.Position, title string, lines ...string) {
	// Clean leaves no line break, so no text can start a command of its own.
	escape := func(s string) string { return strings.ReplaceAll(text.Clean(s), "%", "%25") }
	place := ""
	if at.File != "-" && at.File != "" {
		file := escape(filepath.ToSlash(filepath.Clean(at.File)))
		if place = "file=" + strings.NewReplacer(":", "%3A", ",", "%2C").Replace(file) + ","; at.Line > 0 {
			place += fmt.Sprintf("line=%d,col=%d,", at.Line, at.Column)
		}
	}
	escaped := make([]string, len(lines))
	for i, line := range lines {
		escaped[i] = escape(line)
	}
	fmt.Fprintf(w, "::%s %stitle=%s::%s\n", level, place, title, strings.Join(escaped, "%0A"))
}
