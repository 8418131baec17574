package redact

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A span is the place of a credential in a text.
type span struct{ start, end int }

// A pattern finds credentials as its group 1. It is compiled only for a text that has
// its mark, because sondelet starts once for each health check.
type pattern struct{ mark, expression string }

// compiled has a *regexp.Regexp for each expression that was needed so far.
var compiled sync.Map

func (p pattern) compile() *regexp.Regexp {
	re, ok := compiled.Load(p.expression)
	if !ok {
		re, _ = compiled.LoadOrStore(p.expression, regexp.MustCompile(p.expression))
	}
	return re.(*regexp.Regexp)
}

func (p pattern) find(s string) (spans []span) {
	if !strings.Contains(s, p.mark) {
		return nil
	}
	for _, m := range p.compile().FindAllStringSubmatchIndex(s, -1) {
		spans = append(spans, span{m[2], m[3]})
	}
	return spans
}

var credentialPatterns = []pattern{
	{"@", `://[^/:@\s]*:([^/\s"]+)@`}, // a password in a URL
	{"@", `://([\w-]{16,})@`},         // a token in the place of the user
	// an address with no scheme, as MySQL's driver takes it
	{"@", `\w:([^/\s"]+)@(?:tcp\(|[\w.-]+:\d{1,5}\b)`},
	{"earer", `\b[Bb]earer\s+([\w.~+/=-]{8,})`},
	{"eyJ", `\b(eyJ[\w-]+\.[\w-]+\.[\w-]*)`}, // a JSON Web Token
	{"://hooks.", `://hooks\.[\w.]+/\w+/([\w/-]+)`},
	{"/webhook", `/webhook\w*/([\w@/-]{16,})`},
}

// findCredentials returns the credentials that can be told by their form, or by the name before them.
func findCredentials(s string) (spans []span) {
	for _, p := range credentialPatterns {
		spans = append(spans, p.find(s)...)
	}
	for i := 0; i < len(s); i++ {
		if s[i] != '=' && s[i] != ':' && s[i] != ' ' {
			continue
		}
		if value, ok := assignedSecret(s, i); ok {
			spans, i = append(spans, value), value.end-1
		}
	}
	return spans
}

var (
	assignedValue = pattern{"", `^[ \t]*(\\"[^"\n]*"|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s&"]+)`}
	headerValue   = pattern{"", `^[ \t]*\\?["']?([^"'\\\n]+)`}
	// sentence matches what follows the colon in "cannot read the token: no such file".
	sentence = pattern{"", `^ ([a-z]+:? ["a-zA-Z]|\d+ [a-z])`}
)

// assignedSecret returns the value after s[at], if the name before it is that of a secret:
// NAME=VALUE, "name": "value", name: value, or --name value.
func assignedSecret(s string, at int) (value span, ok bool) {
	separator, after := s[at], s[at+1:]
	before := strings.TrimRight(s[:at], `\"'`)
	quoted := len(before) < at
	if separator == '=' {
		before = strings.TrimRight(before, " ")
	}
	name := before[len(strings.TrimRightFunc(before, isNameRune)):]
	finder := assignedValue
	switch lower := strings.ToLower(name); {
	case separator == ' ':
		ok = strings.HasPrefix(name, "--") && !quoted && endsAsSecret(name) && !strings.HasPrefix(after, "-")
	case strings.HasSuffix(lower, "authorization") || strings.HasSuffix(lower, "cookie"):
		finder, ok = headerValue, strings.HasPrefix(after, " basic ") || sentence.find(after) == nil
	case separator == '=':
		ok = IsSecretName(name) && (len(before) < at || !strings.HasPrefix(after, " "))
	case quoted:
		ok = strings.HasPrefix(strings.TrimLeft(after, `\ `), `"`) && lower != "key" && IsSecretName(name)
	default: // a colon also comes before a port, a tag and the cause of an error
		ok = after != "" && (after[0] < '0' || after[0] > '9') && endsAsSecret(name) && sentence.find(after) == nil
	}
	if !ok {
		return span{}, false
	}
	found := finder.find(after)
	if found == nil || notASecret().MatchString(after[found[0].start:found[0].end]) {
		return span{}, false
	}
	return span{at + 1 + found[0].start, at + 1 + found[0].end}, true
}

func isNameRune(r rune) bool {
	return r == '_' || r == '-' || r == '.' || ('0' <= r && r <= '9') || ('a' <= r && r <= 'z') ||
		('A' <= r && r <= 'Z')
}

// endsAsSecret is stricter than IsSecretName, for places where the name may be a word of a sentence.
func endsAsSecret(name string) bool {
	all := words(name)
	if len(all) == 0 {
		return false
	}
	last := all[len(all)-1]
	return hasSecretEnding(last) || (len(all) > 1 && slices.Contains([]string{"key", "pass", "pw"}, last))
}

// Credentials returns the credentials inside a longer value, such as a URL, a command
// line or a file of settings. Short words are left out: in a comment they are prose.
func Credentials(s string) (values []string) {
	for _, at := range findCredentials(s) {
		value := strings.Trim(s[at.start:at.end], `\"'`)
		if len(value) >= minFragment || strings.Trim(value, "abcdefghijklmnopqrstuvwxyz.,") != "" {
			values = append(values, value)
		}
	}
	return values
}

// hide replaces the spans, which may overlap.
func hide(s string, spans []span) string {
	if len(spans) == 0 {
		return s
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var b strings.Builder
	done := 0
	for _, at := range spans {
		if at.start >= done {
			b.WriteString(s[done:at.start] + Hidden)
		}
		done = max(done, at.end)
	}
	return b.String() + s[done:]
}

// quotedInput matches where the parsers in Helm, kustomize and Compose quote the text that they reject.
var quotedInput = []pattern{
	{"unknown anchor", `unknown anchor '(.*?)' referenced`},
	{"invalid map key", `(?s)invalid map key: (.*)`},
	{"!!", "(?s)!!\\w+ `(.*)`"},
	{"--set", `(?s)failed parsing --set\S* data: key (?:map )?"(.*)"`},
	{"literal source", `(?s)literal sources? (.*?)(?:, expected key=value|$)`},
	{"invalid utf8", `(?s)invalid utf8 bytes at line \d+: (.*)`},
	{"unterminated", `(?s)unterminated quoted value (.*)`},
	{"variable name", `(?s)unexpected character .*? in variable name (.*)`},
	{"Invalid template", `(?s)Invalid template: (.*)`},
	{"another $", `(?s)escape any \$ with another \$\.\s*(.*)`},
}

// ToolError is [Redactor.String] for the message of another tool. It also hides the
// input that the tool quotes because it cannot parse it, which no one else could parse either.
func (r *Redactor) ToolError(message string) string {
	var spans []span
	for _, p := range quotedInput {
		spans = append(spans, p.find(message)...)
	}
	return r.String(hide(message, spans))
}

// ToolError is [Redactor.ToolError] where no secret is known.
func ToolError(message string) string { return New().ToolError(message) }
