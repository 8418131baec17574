// Package redact keeps secrets out of text. A [Redactor] hides values that are known
// to be secret. [Tail] is for manifest text, where the values are not known.
package redact

import (
	"regexp"
	"sync"
)

// Each alternative ends where a header's or a Secret's value may begin: after a
// key, a flag or a word such as "password".
var sensitive = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i:\b(?:value|data|stringData|env|(?:http_?)?headers?|annotations)["']?\s*:` +
		`|(?:authorization|cookie|bearer|pass(?:word|wd)?|pwd|token|secret|auth|key)["']?[:= ])` +
		`|(?:^|[\s"',\[])(?:-[A-Za-z]{0,4}H|--header|--user|-[uap])` +
		`|\b[Xx]-[\w-]+:` +
		`|(//)[^/@\s]+@`)
})

// Tail returns s up to the first place where a secret may begin, and marks the
// cut. Guessing where one ends would be less safe.
func Tail(s string) string {
	m := sensitive().FindStringSubmatchIndex(s)
	switch {
	case m == nil:
		return s
	case m[3] >= 0:
		return s[:m[3]] + "…"
	case m[1] == len(s):
		return s
	}
	return s[:m[1]] + "…"
}
