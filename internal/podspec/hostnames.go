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
		if m[4] >= 0 {
			port, _ := strconv.ParseUint(s.Text[m[4]:m[5]], 10, 32)
			if ref.Port = int(port); port > 65535 {
				continue
			}
		}
		switch {
		case isPathOrVariable(before) && !ref.InURL, strings.HasPrefix(after, "@"):
		case ref.Port == 0 && (isKeyOrScheme(after) || s.namesNoHost(ref)):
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
		return regexp.MustCompile(`(?i)(user|name|namespace|password|pass|pwd|database|schema|type|driver|vendor|dialect|adapter|engine|role|(postgres|mysql|mongo)_db)$`)
	})
	keyBefore = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`([\w.-]+)["']? ?[=:] ?["']?$`) })
)

// namesNoHost reports whether the word is the value of a key such as POSTGRES_USER
// or dbname. Users and databases often have the name of a Service.
func (s Setting) namesNoHost(ref HostRef) bool {
	const lookBack = 64
	if ref.InURL || strings.Contains(ref.Host, ".svc") {
		return false
	}
	key := ""
	if ref.Start == 0 && ref.End == len(s.Text) {
		key = s.Key
	} else if m := keyBefore().FindStringSubmatch(s.Text[max(ref.Start-lookBack, 0):ref.Start]); m != nil {
		key = m[1]
	}
	return otherKey().MatchString(key) && !hostKey().MatchString(key)
}
