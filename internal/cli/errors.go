package cli

import (
	"errors"
	"fmt"

	"github.com/sonde/sonde/internal/text"
)

// An adviser is an error that knows the way out.
type adviser interface{ Advice() string }

type hinted struct {
	error
	hint string
}

func (h hinted) Advice() string { return h.hint }
func (h hinted) Unwrap() error  { return h.error }

// Hint gives err a way out, which is printed below it.
func Hint(err error, format string, args ...any) error {
	return hinted{err, fmt.Sprintf(format, args...)}
}

func advice(err error) string {
	var a adviser
	if errors.As(err, &a) {
		return a.Advice()
	}
	return ""
}

// Join is errors.Join for a slice of any one type of error.
func Join[E error](errs []E) error {
	all := make([]error, len(errs))
	for i, err := range errs {
		all[i] = err
	}
	return errors.Join(all...)
}

// PrintError writes err and its hint to standard error. Errors made by
// errors.Join get a line each.
func (s *Streams) PrintError(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && isJoin(err, joined.Unwrap()) {
		for _, each := range joined.Unwrap() {
			s.PrintError(each)
		}
		return
	}
	s.print(Palette(s.Err).Bad("error:"), err.Error(), advice(err))
}

// isJoin tells errors.Join from fmt.Errorf with several %w, whose own words matter.
func isJoin(err error, parts []error) bool {
	return len(parts) > 0 && err.Error() == errors.Join(parts...).Error()
}

// Warn writes a warning, and its hint if there is one, to standard error.
func (s *Streams) Warn(message, hint string) {
	s.print(Palette(s.Err).Warn("warning:"), message, hint)
}

// Note writes a remark to standard error.
func (s *Streams) Note(format string, args ...any) {
	s.print(Palette(s.Err).Dim("note:"), fmt.Sprintf(format, args...), "")
}

func (s *Streams) print(label, message, hint string) {
	fmt.Fprintln(s.Err, label, text.Clean(message))
	if hint != "" {
		fmt.Fprintln(s.Err, " ", Palette(s.Err).Hint("hint:"), text.Clean(hint))
	}
}
