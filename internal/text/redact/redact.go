// Package redact keeps secrets out of text. A [Redactor] serves every message.
// [Tail] is for a line of a manifest, which it cuts where a secret may begin.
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
	end := len(s)
	if m := sensitive().FindStringSubmatchIndex(s); m != nil {
		if end = m[1]; m[3] >= 0 {
			end = m[3]
		}
	}
	for _, credential := range findCredentials(s) {
		end = min(end, credential.start)
	}
	if end == len(s) {
		return s
	}
	return s[:end] + cutMark
}
