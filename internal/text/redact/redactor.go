package redact

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Hidden replaces a secret value.
const Hidden = "[hidden]"

const cutMark = "…"

const (
	// minValue is the length of the shortest value that is hidden. A shorter one
	// would match ordinary words and numbers.
	minValue = 4
	// minFragment is the same limit for one line of a value, and for a value
	// inside longer base64 text.
	minFragment = 8
)

// A Redactor hides secrets in text: the values that it was given, and what has the form of
// a credential, such as password=…, Bearer … and user:password@host. A nil Redactor
// hides only the latter. It is safe for concurrent use.
type Redactor struct {
	replacer *strings.Replacer
	// forms holds every form of every secret, sorted.
	forms []string
}

// New returns a Redactor for the values. It also hides their secret parts, such as
// a token without "Bearer " or the password in a URL, and the JSON-escaped,
// URL-escaped and base64 forms of each. Values shorter than 4 bytes are ignored.
func New(values ...string) *Redactor { return Rules{Values: values}.Redactor() }

// Rules say what a [Redactor] hides.
type Rules struct {
	// Values are as for [New].
	Values []string
	// Commands are command lines, which are cut as by [Tail]. The kubelet's messages
	// quote commands, and an argument may be a password.
	Commands []string
	// Public words stay visible, even if they are or contain one of the Values.
	Public []string
}

// Redactor returns a Redactor for the rules.
func (r Rules) Redactor() *Redactor {
	var forms []string
	for _, value := range r.Values {
		for _, part := range secretParts(value) {
			if len(part) >= minValue {
				forms = append(forms, encodedForms(part)...)
			}
		}
	}
	replacements := map[string]string{}
	for _, form := range forms {
		replacements[form] = Hidden
	}
	onlySecrets := newReplacer(replacements)
	for _, word := range r.Public {
		if onlySecrets.Replace(word) != word {
			replacements[word] = word
		}
	}
	withoutValues := newReplacer(replacements)
	for _, command := range r.Commands {
		if cut := Tail(command); cut != command {
			cut = withoutValues.Replace(cut)
			replacements[command], replacements[goEscaped(command)] = cut, goEscaped(cut)
		}
	}
	if len(replacements) == 0 {
		return nil
	}
	slices.Sort(forms)
	return &Redactor{newReplacer(replacements), slices.Compact(forms)}
}

func newReplacer(replacements map[string]string) *strings.Replacer {
	// A Replacer prefers earlier pairs, and one value may be a prefix of another.
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	var pairs []string
	for _, old := range slices.SortedFunc(maps.Keys(replacements), longestFirst) {
		pairs = append(pairs, old, replacements[old])
	}
	return strings.NewReplacer(pairs...)
}

// String returns s with each secret replaced by [Hidden]. It also hides the start of a
// secret that was cut with "…". Call it before s is cleaned or wrapped, because a
// changed secret no longer matches.
func (r *Redactor) String(s string) string {
	if r != nil {
		s = r.hideValues(s)
	}
	return hide(s, findCredentials(s))
}

func (r *Redactor) hideValues(s string) string {
	s = r.replacer.Replace(s)
	if !strings.Contains(s, cutMark) {
		return s
	}
	pieces := strings.Split(s, cutMark)
	for i, piece := range pieces[:len(pieces)-1] {
		pieces[i] = r.hideCutSecret(piece)
	}
	return strings.Join(pieces, cutMark)
}

// hideCutSecret hides the end of s if that is the start of a secret.
func (r *Redactor) hideCutSecret(s string) string {
	for start := 0; start <= len(s)-minFragment; start++ {
		if i, _ := slices.BinarySearch(r.forms, s[start:]); i < len(r.forms) && strings.HasPrefix(r.forms[i], s[start:]) {
			return s[:start] + Hidden
		}
	}
	return s
}

// goEscaped returns s as %q writes it, without the quotes.
func goEscaped(s string) string {
	quoted := strconv.Quote(s)
	return quoted[1 : len(quoted)-1]
}

// secretParts returns the value, and the parts of it that an app may print alone.
func secretParts(value string) []string {
	trimmed := strings.TrimSpace(value)
	if len(trimmed) < minValue {
		return nil
	}
	parts := slices.Concat([]string{trimmed}, Credentials(trimmed), randomWords(trimmed))
	if strings.Contains(trimmed, "\n") {
		// Output is often handled one line at a time.
		for line := range strings.Lines(trimmed) {
			if line = strings.TrimSpace(line); len(line) >= minFragment {
				parts = append(parts, line)
			}
		}
		return parts
	}
	if words := strings.Fields(trimmed); len(words) == 2 && isAuthScheme(words[0]) {
		parts = append(parts, words[1])
		if decoded, err := base64.StdEncoding.DecodeString(words[1]); err == nil && strings.EqualFold(words[0], "Basic") {
			_, password, _ := strings.Cut(string(decoded), ":")
			parts = append(parts, string(decoded), password)
		}
	}
	if u, err := url.Parse(trimmed); err == nil {
		if password, ok := u.User.Password(); ok {
			parts = append(parts, password)
		}
	}
	return parts
}

// isAuthScheme reports whether the word has the form of an HTTP authentication
// scheme, such as Bearer, Basic or Api-Key.
func isAuthScheme(word string) bool {
	return strings.Trim(strings.ToLower(word), "abcdefghijklmnopqrstuvwxyz-") == ""
}

// encodedForms returns the ways in which common libraries write the value.
func encodedForms(value string) []string {
	query := url.QueryEscape(value)
	_, userinfo, _ := strings.Cut(url.UserPassword("", value).String(), ":")
	return slices.Concat(
		[]string{value, goEscaped(value), query, strings.ReplaceAll(query, "+", "%20"), url.PathEscape(value), userinfo},
		[]string{(&url.URL{Path: value}).EscapedPath()},
		jsonForms(value), base64Forms(value))
}

// jsonForms covers the optional escapes: Go escapes <, > and &, Python escapes
// all that is not ASCII, and PHP escapes / as well.
func jsonForms(value string) (forms []string) {
	for _, escapeHTML := range []bool{false, true} {
		var b strings.Builder
		encoder := json.NewEncoder(&b)
		encoder.SetEscapeHTML(escapeHTML)
		_ = encoder.Encode(value) // a string always encodes
		form := b.String()[1 : b.Len()-len("\"\n")]
		ascii := escapeNonASCII(form)
		forms = append(forms, form, ascii, strings.ReplaceAll(ascii, "/", `\/`))
	}
	return forms
}

func escapeNonASCII(s string) string {
	var b strings.Builder
	for _, unit := range utf16.Encode([]rune(s)) {
		if unit < utf8.RuneSelf {
			b.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

// base64Forms covers the value encoded alone, and inside longer text such as
// "user:password". There its encoding depends on its offset modulo 3, and the
// first and last characters also depend on its neighbours.
func base64Forms(value string) (forms []string) {
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		alone := encoding.EncodeToString([]byte(value))
		forms = append(forms, alone, strings.TrimRight(alone, "="))
		for offset := range 3 {
			encoded := encoding.EncodeToString(append(make([]byte, offset), value...))
			first, end := (offset*8+5)/6, (offset+len(value))*8/6
			if end-first >= minFragment {
				forms = append(forms, encoded[first:end])
			}
		}
	}
	return forms
}
