package podspec

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// A HostRef is a word in some text that may be the name of a host.
type HostRef struct {
	// Host is in lower case, with no dot at its end.
	Host string
	// Port is the number that follows it after a colon, or 0.
	Port int
	// Start and End enclose the host and the port in the text.
	Start, End int
	// InURL is true if the host follows "://" or "@".
	InURL bool
	// Key is the variable, flag or key whose value it is, or empty.
	Key string
}

var hostAndPort = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`([\w.-]+)(?::(\d{1,5})\b)?`) })

// HostRefs returns the words in the setting that stand where a host name can.
// In postgres://shop:pw@db:5432/shop, that is only db.
func (s Setting) HostRefs() (refs []HostRef) {
	for _, m := range hostAndPort().FindAllStringSubmatchIndex(s.Text, -1) {
		start, end := m[0], m[1]
		if strings.HasSuffix(s.Text[:start], ":") && s.Text[start] == '-' { // a shell's ${HOST:-db}
			start++
		}
		before, after := s.Text[:start], s.Text[end:]
		ref := HostRef{
			Host: strings.ToLower(strings.TrimSuffix(s.Text[start:m[3]], ".")), Start: start, End: end,
			InURL: strings.HasSuffix(before, "://") || strings.HasSuffix(before, ":///") || strings.HasSuffix(before, "@"),
		}
		ref.Key = s.KeyAt(start, end)
		if m[4] >= 0 {
			port, _ := strconv.ParseUint(s.Text[m[4]:m[5]], 10, 32)
			if ref.Port = int(port); port > 65535 {
				continue
			}
		}
		switch {
		case isPathOrVariable(before) && !ref.InURL, strings.HasPrefix(after, "@"):
		case ref.Port == 0 && (isKeyOrScheme(after) || ref.namesNoHost()):
		default:
			refs = append(refs, ref)
		}
	}
	return refs
}

func isPathOrVariable(before string) bool {
	for _, suffix := range []string{"/", "$", "${", "$("} {
		if strings.HasSuffix(before, suffix) {
			return true
		}
	}
	return false
}

// isKeyOrScheme reports whether the text after a word makes it a key, a URL's
// scheme, or a user before a password. A colon before a variable starts a port.
func isKeyOrScheme(after string) bool {
	if strings.HasPrefix(after, ":") {
		return !strings.HasPrefix(after, ":$") && !strings.HasPrefix(after, ":{")
	}
	after = strings.TrimLeft(after, `" `)
	return strings.HasPrefix(after, "=") || strings.HasPrefix(after, ":")
}

var (
	hostKey = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)(host|server|service|svc)[_.-]?name$`)
	})
	otherKey = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)(user|name|namespace|password|pass|pwd|database|schema|type|driver|vendor|provider|dialect|adapter|engine|role|(postgres|mysql|mongo)_db)$|^-[ud]$`)
	})
	keyBefore = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?:([\w.-]+)["']? ?[=:] ?|(?:^|\s)(-[\w-]+) )["']?$`)
	})
)

// KeyAt returns the variable, flag or key whose value is that part of the text, or "".
func (s Setting) KeyAt(start, end int) string {
	const lookBack = 64
	if start == 0 && end == len(s.Text) {
		return s.Key
	}
	if m := keyBefore().FindStringSubmatch(s.Text[max(start-lookBack, 0):start]); m != nil {
		return m[1] + m[2]
	}
	return ""
}

// namesNoHost reports whether the word is the value of a key such as POSTGRES_USER
// or dbname. Users and databases often have the name of a Service.
func (r HostRef) namesNoHost() bool {
	return !r.InURL && !strings.Contains(r.Host, ".svc") && otherKey().MatchString(r.Key) && !hostKey().MatchString(r.Key)
}

var (
	serviceVariable = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\b([A-Z][A-Z0-9_]*)_SERVICE_HOST\b`) })
	portKey         = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)(port|^-p)$`) })
)

// ServiceVariableRefs returns DB for each DB_SERVICE_HOST in the text.
func ServiceVariableRefs(text string) (prefixes []string) {
	for _, m := range serviceVariable().FindAllStringSubmatch(text, -1) {
		prefixes = append(prefixes, m[1])
	}
	return prefixes
}

// IsPort reports whether the setting's key says that it holds a port, as DB_PORT
// and -p do. A plain PORT is the app's own, and does not count.
func (s Setting) IsPort() bool { return s.Key != "PORT" && portKey().MatchString(s.Key) }
