package text

import (
	"errors"
	"fmt"
)

// An adviser is an error that carries a hint: what the user can do about it.
type adviser interface {
	error
	Advice() string
}

type hintedError struct {
	error
	hint string
}

func (h hintedError) Advice() string { return h.hint }
func (h hintedError) Unwrap() error  { return h.error }

// Hint adds a hint to err. Commands print the hint below the error.
func Hint(err error, format string, args ...any) error {
	return hintedError{err, fmt.Sprintf(format, args...)}
}

// HintOf returns the hint of err or of an error that it wraps, or "".
func HintOf(err error) string {
	if a, ok := errors.AsType[adviser](err); ok {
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
