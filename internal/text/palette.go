package text

// A Palette colours text, or leaves it alone if it is false.
type Palette bool

func (p Palette) paint(code, s string) string {
	if !p || s == "" {
		return s
	}
	return "\x1b[" + code + "m" + s + "\x1b[0m"
}

// Good is for what passed.
func (p Palette) Good(s string) string { return p.paint("32", s) }

// Bad is for what failed.
func (p Palette) Bad(s string) string { return p.paint("31", s) }

// Warn is for what needs attention.
func (p Palette) Warn(s string) string { return p.paint("33", s) }

// Hint is for Sonde's advice.
func (p Palette) Hint(s string) string { return p.paint("36", s) }

// Dim is for what matters least.
func (p Palette) Dim(s string) string { return p.paint("2", s) }

// Bold is for headings.
func (p Palette) Bold(s string) string { return p.paint("1", s) }
