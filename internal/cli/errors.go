package cli

import (
	"errors"
	"fmt"

	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/text"
)

// PrintError writes err and its hint to standard error. Errors made by
// errors.Join get a line each.
func (s *Streams) PrintError(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && isJoin(err, joined.Unwrap()) {
		for _, each := range joined.Unwrap() {
			s.PrintError(each)
		}
		return
	}
	s.print(output.Palette(s.Err).Bad("error:"), err.Error(), text.HintOf(err))
}

// isJoin is false for fmt.Errorf with several %w, whose own text must be printed.
func isJoin(err error, parts []error) bool {
	return len(parts) > 0 && err.Error() == errors.Join(parts...).Error()
}

// Warn writes a warning, and its hint if there is one, to standard error.
func (s *Streams) Warn(message, hint string) {
	s.print(output.Palette(s.Err).Warn("warning:"), message, hint)
}

// Note writes a remark to standard error.
func (s *Streams) Note(format string, args ...any) {
	s.print(output.Palette(s.Err).Dim("note:"), fmt.Sprintf(format, args...), "")
}

func (s *Streams) print(label, message, hint string) {
	if s.Guard == nil {
		s.write(label, message, hint)
	} else {
		s.Guard(func() { s.write(label, message, hint) })
	}
}

func (s *Streams) write(label, message, hint string) {
	fmt.Fprintln(s.Err, label, text.Clean(s.Redactor.String(message)))
	if hint != "" {
		fmt.Fprintln(s.Err, " ", output.Palette(s.Err).Hint("hint:"), text.Clean(s.Redactor.String(hint)))
	}
}
