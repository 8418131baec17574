// Package output holds what all views share. Each view is a package below it.
// Views format results, and decide no verdict or exit code.
package output

import (
	"encoding/json"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/sonde/sonde/internal/text"
)

// IsTerminal reports whether w is a terminal that can move its cursor.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// Palette colours text only for a terminal, and honours NO_COLOR.
func Palette(w io.Writer) text.Palette {
	return text.Palette(IsTerminal(w) && os.Getenv("NO_COLOR") == "")
}

// NewJSONEncoder returns an encoder that leaves <, > and & as they are.
func NewJSONEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}
