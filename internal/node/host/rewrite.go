//go:build unix

package host

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// A rewriter replaces the names of Services by their addresses. A process on the
// host has no cluster DNS, and Sonde does not change the host's /etc/hosts.
type rewriter struct {
	services []*service
	// replaced lists the places of each replacement, such as "db:5432 with 127.1.2.3:5432".
	replaced map[string][]string
	errs     []error
}

// A rewriting is the settings of one command, and the edits that were found for them.
type rewriting struct {
	settings []podspec.Setting
	edits    map[span]string
}

// A span is a part of one setting's text.
type span struct{ setting, start, end int }

var (
	hostSuffix = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)(host[_-]?name|hosts?|servers?|addr|address|endpoint|service|url|^-h)$`)
	})
	digits = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\b\d+\b`) })
)

// rewrite returns the environment and the command line with addresses for names.
func (r *rewriter) rewrite(env, argv []string) (newEnv, newArgv []string) {
	if len(r.services) == 0 || len(argv) == 0 {
		return env, argv
	}
	w := rewriting{append(podspec.VariableSettings(env), podspec.ArgumentSettings("the arguments", argv[1:])...), map[span]string{}}
	for i, s := range w.settings {
		for _, ref := range s.HostRefs() {
			// A bare name, as in "npm run api" or CACHE_STORE=redis, is a host only if its key says so.
			isWord := ref.Port == 0 && !ref.InURL && !strings.Contains(ref.Host, ".") && !hostSuffix().MatchString(ref.Key)
			if j := slices.IndexFunc(r.services, func(s *service) bool { return slices.Contains(s.Hosts, ref.Host) }); j >= 0 && !isWord {
				r.errs = append(r.errs, w.editHost(i, ref, r.services[j]))
			}
		}
	}
	// Within one text, later edits come first, so that the earlier ones stay in place.
	for _, at := range slices.SortedFunc(maps.Keys(w.edits), func(a, b span) int { return cmp.Or(a.setting-b.setting, b.start-a.start) }) {
		s := &w.settings[at.setting]
		r.record(s.Text[at.start:at.end], w.edits[at], s.Where)
		s.Text = s.Text[:at.start] + w.edits[at] + s.Text[at.end:]
	}
	for _, s := range w.settings[:len(env)] {
		newEnv = append(newEnv, s.Key+"="+s.Text)
	}
	newArgv = []string{argv[0]}
	for _, s := range w.settings[len(env):] {
		newArgv = append(newArgv, s.Text)
	}
	return newEnv, newArgv
}

// editHost adds the edits for one reference to a Service in the setting with index i.
func (w rewriting) editHost(i int, ref podspec.HostRef, svc *service) error {
	setting, address := w.settings[i], svc.ip.String()
	urlPort := svc.defaultPort(setting.Text[:ref.Start])
	switch port, known := svc.ports[ref.Port]; {
	case known:
		address = port.Address().String()
	case ref.Port != 0: // refused, as in a cluster
		address += ":" + strconv.Itoa(ref.Port)
	case len(svc.moved()) == 0:
	case ref.InURL && !strings.HasPrefix(setting.Text[ref.End:], ":") && urlPort != 0:
		address = svc.ports[urlPort].Address().String()
	case !w.editPorts(ref.Key, svc):
		port := svc.moved()[0]
		return text.Hint(
			fmt.Errorf("%s gives the host %s with no port, and its port %d is taken or privileged on this machine", setting.Where, ref.Host, port),
			"write it as %s:%d, or give the port in a variable with the same prefix, as DB_PORT is to DB_HOST; or run the app from its image", ref.Host, port)
	}
	w.edits[span{i, ref.Start, ref.End}] = address
	return nil
}

// editPorts finds the ports that go with a host's key, as DB_PORT does with DB_HOST
// and -p with -h, and gives them the numbers that work here.
func (w rewriting) editPorts(hostKey string, svc *service) (found bool) {
	normal := func(key string) string { return strings.ToLower(strings.Trim(key, "-_.")) }
	stem := normal(hostSuffix().ReplaceAllString(hostKey, ""))
	isPortKey := func(key string) bool {
		prefix, ok := strings.CutSuffix(normal(key), "port")
		return ok && normal(prefix) == stem && key != "PORT" || hostKey == "-h" && strings.EqualFold(key, "-p")
	}
	for i, s := range w.settings {
		for _, m := range digits().FindAllStringIndex(s.Text, -1) {
			number, _ := strconv.Atoi(s.Text[m[0]:m[1]])
			if port, ok := svc.ports[number]; ok && isPortKey(s.KeyAt(m[0], m[1])) && !strings.HasSuffix(s.Text[:m[0]], ":") {
				w.edits[span{i, m[0], m[1]}], found = strconv.Itoa(int(port.Address().Port())), true
			}
		}
	}
	return found
}

// moved returns the Service's ports that have other numbers here.
func (s *service) moved() []int {
	return slices.DeleteFunc(slices.Clone(s.Ports), func(port int) bool { return int(s.ports[port].Address().Port()) == port })
}

// defaultPort returns the port that a URL with no port means, or 0 if that is not
// known. before is the text before the URL's host.
func (s *service) defaultPort(before string) int {
	if len(s.Ports) == 1 {
		return s.Ports[0]
	}
	for scheme, port := range map[string]int{"http://": 80, "https://": 443} {
		if strings.HasSuffix(before, scheme) && s.ports[port] != nil {
			return port
		}
	}
	return 0
}

func (r *rewriter) record(from, to, where string) {
	if r.replaced == nil {
		r.replaced = map[string][]string{}
	}
	if key := from + " with " + to; from != to && !slices.Contains(r.replaced[key], where) {
		r.replaced[key] = append(r.replaced[key], where)
	}
}

// notes says what was replaced. It shows names and addresses, and no other part of a value.
func (r *rewriter) notes(workload string) (notes []string) {
	for _, key := range slices.SortedFunc(maps.Keys(r.replaced), func(a, b string) int { return cmp.Compare(b, a) }) {
		notes = append(notes, fmt.Sprintf("%s: replaced %s in %s", workload, key, text.List(r.replaced[key])))
	}
	return notes
}
