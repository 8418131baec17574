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

// A rewriter replaces the names of Services by their addresses, because a process
// on the host has no cluster DNS, and /etc/hosts is not ours to change.
type rewriter struct {
	services []*service
	// replaced lists the places of each replacement, such as "db:5432 by 127.1.2.3:5432".
	replaced map[string][]string
	errs     []error
}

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
	settings := append(podspec.VariableSettings(env), podspec.ArgumentSettings("the arguments", argv[1:])...)
	for i := range settings {
		for _, ref := range slices.Backward(settings[i].HostRefs()) {
			// An argument such as the last in "npm run api" is more likely a word than a host.
			isWord := i >= len(env) && ref.Port == 0 && !ref.InURL && !strings.Contains(ref.Host, ".") && !hostSuffix().MatchString(ref.Key)
			if j := slices.IndexFunc(r.services, func(s *service) bool { return slices.Contains(s.Hosts, ref.Host) }); j >= 0 && !isWord {
				r.replace(settings, i, ref, r.services[j])
			}
		}
	}
	newArgv = []string{argv[0]}
	for i, s := range settings {
		if i < len(env) {
			newEnv = append(newEnv, s.Key+"="+s.Text)
		} else {
			newArgv = append(newArgv, s.Text)
		}
	}
	return newEnv, newArgv
}

// replace rewrites one reference in settings[i]. It changes no text before the reference.
func (r *rewriter) replace(settings []podspec.Setting, i int, ref podspec.HostRef, svc *service) {
	setting := &settings[i]
	address := svc.ip.String()
	switch port, known := svc.ports[ref.Port]; {
	case known:
		address = port.Address().String()
	case ref.Port != 0: // refused, as in a cluster
		address += ":" + strconv.Itoa(ref.Port)
	case len(svc.moved()) == 0, r.replacePortSetting(settings, i, ref, svc):
	case ref.InURL && !strings.HasPrefix(setting.Text[ref.End:], ":") && svc.defaultPort(setting.Text[:ref.Start]) != 0:
		address = svc.ports[svc.defaultPort(setting.Text[:ref.Start])].Address().String()
	default:
		port := svc.moved()[0]
		r.errs = append(r.errs, text.Hint(
			fmt.Errorf("%s gives the host %s with no port, and on this host its port %d is taken or privileged", setting.Where, ref.Host, port),
			"give the port as %s:%d, or in a variable with the same prefix, as DB_PORT is to DB_HOST; or run the app from its image", ref.Host, port))
	}
	r.record(setting.Text[ref.Start:ref.End], address, setting.Where)
	setting.Text = setting.Text[:ref.Start] + address + setting.Text[ref.End:]
}

// replacePortSetting finds the port that goes with a host, as DB_PORT does with
// DB_HOST and -p with -h, and gives it the number that works here.
func (r *rewriter) replacePortSetting(settings []podspec.Setting, hostAt int, ref podspec.HostRef, svc *service) bool {
	normal := func(key string) string { return strings.ToLower(strings.Trim(key, "-_.")) }
	stem := normal(hostSuffix().ReplaceAllString(ref.Key, ""))
	isPortKey := func(key string) bool {
		prefix, ok := strings.CutSuffix(normal(key), "port")
		return ok && normal(prefix) == stem && key != "PORT" || ref.Key == "-h" && strings.EqualFold(key, "-p")
	}
	// The host's own text comes first, for "host=db port=5432".
	for n := range settings {
		i := (hostAt + n) % len(settings)
		s := &settings[i]
		for _, m := range digits().FindAllStringIndex(s.Text, -1) {
			number, _ := strconv.Atoi(s.Text[m[0]:m[1]])
			if port, ok := svc.ports[number]; ok && isPortKey(s.KeyAt(m[0], m[1])) && (i != hostAt || m[0] >= ref.End) {
				actual := strconv.Itoa(int(port.Address().Port()))
				r.record(s.Text[m[0]:m[1]], actual, s.Where)
				s.Text = s.Text[:m[0]] + actual + s.Text[m[1]:]
				return true
			}
		}
	}
	return false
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
	if key := from + " by " + to; from != to && !slices.Contains(r.replaced[key], where) {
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
