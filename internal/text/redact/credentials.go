package redact

import (
	"regexp"
	"sync"
)

// In each pattern, group 1 is the text before the credential, and is kept.
var credentialPatterns = sync.OnceValue(func() []*regexp.Regexp {
	const key = `(?:pass(?:word|wd|phrase)|pwd|secret|token|(?:api|access|private|secret)[_-]?key|credentials?)`
	return []*regexp.Regexp{
		regexp.MustCompile(`(?i)(\b(?:authorization|cookie)\\?["']?\s*[:=]\s*\\?["']?)[^"'\\\n]+`),
		regexp.MustCompile(`(?i)(\bbearer\s+)[\w.~+/=-]{8,}`),
		regexp.MustCompile(`(?i)(` + key + `\\?["']?\s*[:=]\s*)(?:"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s&]+)`),
		regexp.MustCompile(`(?i)(--[\w-]*` + key + `\s+)\S+`),
		regexp.MustCompile(`()\beyJ[\w-]+\.[\w-]+\.[\w-]*`), // a JSON Web Token
	}
})

var urlPassword = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(://[^/:@\s]*:)[^/\s]+@`) })

// Credentials hides what looks like a credential in text whose secrets are not
// known, such as a log line from a cluster: password=…, Bearer …, user:password@host
// and JSON Web Tokens. It cannot find a secret that has no such mark.
func Credentials(s string) string {
	s = urlPassword().ReplaceAllString(s, "${1}"+Hidden+"@")
	for _, pattern := range credentialPatterns() {
		s = pattern.ReplaceAllString(s, "${1}"+Hidden)
	}
	return s
}
