package redact

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

var (
	// secretEndings mark a word as secret, also as the end of a longer one: PGPASSWORD.
	secretEndings = []string{
		"password", "passwd", "passphrase", "pwd", "secret", "token", "credential", "credentials",
		"apikey", "accesskey", "privatekey", "secretkey", "requirepass", "masterauth",
	}
	// secretWords mark a name as secret only as a whole word: "bypass" and "monkey" are not.
	secretWords = []string{"pass", "pw", "key", "auth", "salt", "pepper", "signing", "signature", "sig", "dsn"}
	// settingWords end the name of a setting, even one about a secret: TOKEN_TTL, PASSWORD_FILE.
	settingWords = strings.Fields(`addr address algorithm bucket count database db dir domain driver enabled env
		environment file format header host hostname interval issuer lang length level limit locale method mode name
		namespace path port profile profiles provider region scheme size timeout timezone ttl type tz uri url user
		username version workers`)
)

// words splits DB_PASS2, db.pass and dbPass into "db" and "pass".
func words(name string) []string {
	var spaced strings.Builder
	previous := ' '
	for _, r := range name {
		if !unicode.IsLetter(r) || (unicode.IsUpper(r) && unicode.IsLower(previous)) {
			spaced.WriteByte(' ')
		}
		if previous = r; unicode.IsLetter(r) {
			spaced.WriteRune(unicode.ToLower(r))
		}
	}
	return strings.Fields(spaced.String())
}

func hasSecretEnding(word string) bool {
	return slices.ContainsFunc(secretEndings, func(ending string) bool { return strings.HasSuffix(word, ending) })
}

func isSettingName(name string) bool {
	all := words(name)
	return len(all) > 0 && slices.Contains(settingWords, all[len(all)-1])
}

// IsSecretName reports whether the name of a variable, a key or a flag says that its value is secret.
func IsSecretName(name string) bool {
	isSecret := func(word string) bool { return hasSecretEnding(word) || slices.Contains(secretWords, word) }
	return slices.ContainsFunc(words(name), isSecret) && !isSettingName(name)
}

// IsSecret reports whether the whole value of a variable or a key is a secret, to judge by its name.
func IsSecret(name, value string) bool { return IsSecretName(name) && !notASecret().MatchString(value) }

// notASecret matches switches, references to a secret, and what Sonde's own messages put in the place of one.
var notASecret = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^["']?(?:(?i:true|false|yes|no|on|off|null|none|<nil>)|\$[({]?[A-Z_][A-Z\d_]*[)}]?` +
		`|VALUE|…|\[hidden\].*|(?:Bearer )?(?:env|file):.*|)["']?[,.;]?$`)
})

var (
	// plainValue matches a short number with a unit, a path, a host with a port, and a URL that is only an
	// address. A URL with a path must have a host without dots: a public webhook has its secret in its path.
	plainValue = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(?:\d{1,5}(?:\.\d+)*(?i:[kmg]i?b?|ms|s|h|d|%)?|(?:/[a-z_.-]+)+/?` +
			`|[a-z\d.-]*:\d{2,5}` +
			`|[a-z+:]+://[a-z\d.-]+(?::\d+)?/?|[a-z+:]+://[a-z\d_-]+(?::\d+)?/(?:[a-z_]{1,20}|\d+))$`)
	})
	plainSetting = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w./,-]{1,63}$`) })
)

// IsPlain reports whether a variable is plainly not secret. Where in doubt, it returns false.
func IsPlain(name, value string) bool {
	switch {
	case notASecret().MatchString(value) && !strings.ContainsAny(value, "$:"):
		return true
	case IsSecretName(name):
		return false
	}
	return plainValue().MatchString(value) ||
		(isSettingName(name) && plainSetting().MatchString(value) && len(randomWords(value)) == 0)
}

// randomWords returns the words of s that mix letters and digits as a generated password does.
// A word with a dot is left out, since it is usually a host, a file or a version.
func randomWords(s string) []string {
	isSeparator := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`:=@/"'<>,;&?*(){}[]`, r) }
	return slices.DeleteFunc(strings.FieldsFunc(s, isSeparator), func(word string) bool {
		mixed := func(part string) bool {
			return len(part) >= minFragment &&
				strings.ContainsFunc(part, unicode.IsLetter) && strings.ContainsFunc(part, unicode.IsDigit)
		}
		return strings.Contains(word, ".") || !slices.ContainsFunc(strings.Split(word, "-"), mixed)
	})
}
