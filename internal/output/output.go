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

// Columns returns the width of the terminal that w writes to, or 0 if w is not a terminal.
func Columns(w io.Writer) (columns int) {
	if file, ok := w.(*os.File); ok {
		columns, _, _ = term.GetSize(int(file.Fd())) // an error means that it is not a terminal
	}
	return max(columns, 0)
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
