package manifest

import "strings"

// Expand replaces each $(NAME) in s that lookup knows, as the kubelet does in
// commands and environment values (third_party/forked/golang/expansion).
//
// "$$" always becomes "$", so "$$(NAME)" gives "$(NAME)". Unknown names, $NAME
// and ${NAME} stay as written, and the result is not scanned again.
func Expand(s string, lookup func(name string) (string, bool)) string {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(s, "$")
		out.WriteString(before)
		if !found {
			return out.String()
		}
		if inner, ok := strings.CutPrefix(rest, "("); ok {
			if name, after, closed := strings.Cut(inner, ")"); closed {
				value, known := lookup(name)
				if !known {
					value = "$(" + name + ")"
				}
				out.WriteString(value)
				s = after
				continue
			}
		}
		out.WriteByte('$')
		s = strings.TrimPrefix(rest, "$")
	}
}
