package check

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

const targetForms = "a target is http://, https:// or h2c://HOST[:PORT][/PATH], tcp://HOST:PORT, grpc:// or grpcs://HOST:PORT[/SERVICE], or -- CMD…"

type target struct {
	// name is the target as the user wrote it, less any password.
	name   string
	prober probe.Prober
	// strays, for a command, names what it left running.
	strays func() []string
}

var (
	httpSchemes  = map[string]probe.Scheme{"http": probe.Plain, "https": probe.HTTPS, "h2c": probe.H2C}
	defaultPorts = map[string]string{"http": "80", "h2c": "80", "https": "443"}
)

func parseTarget(arg string, header http.Header, config *tls.Config) (target, error) {
	scheme, rest, found := strings.Cut(arg, "://")
	if !found {
		return target{}, text.Hint(fmt.Errorf("target %q has no scheme", arg), targetForms)
	}
	// The path is the prober's to read, so that it gets the kubelet's quirks.
	authority, path := rest, ""
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		authority, path = rest[:i], rest[i:]
	}
	if at := strings.LastIndex(authority, "@"); at >= 0 {
		return target{}, text.Hint(fmt.Errorf("target %q has a user name, which a probe cannot send", scheme+"://…"+rest[at:]),
			"pass it as a header: -H 'Authorization: Basic …'")
	}
	scheme = strings.ToLower(scheme)
	httpScheme, isHTTP := httpSchemes[scheme]
	if !isHTTP && scheme != "tcp" && scheme != "grpc" && scheme != "grpcs" {
		return target{}, text.Hint(fmt.Errorf("target %q has the unknown scheme %q", arg, scheme), targetForms)
	}
	host, port, err := parseAuthority(authority, defaultPorts[scheme])
	if err != nil {
		return target{}, text.Hint(fmt.Errorf("target %q %w", arg, err), targetForms)
	}

	t := target{name: arg}
	switch {
	case isHTTP:
		t.prober = &probe.HTTP{Scheme: httpScheme, Host: host, Port: port, Path: path, Header: header, TLS: config}
	case scheme == "tcp" && path != "" && path != "/":
		return target{}, text.Hint(fmt.Errorf("target %q has a path, and a TCP probe sends nothing", arg), "use http:// to request the path")
	case scheme == "tcp":
		t.prober = &probe.TCP{Host: host, Port: port}
	default:
		t.prober = &probe.GRPC{Host: host, Port: port, Service: strings.TrimPrefix(path, "/"), UseTLS: scheme == "grpcs", TLS: config}
	}
	return t, nil
}

func parseAuthority(authority, defaultPort string) (host string, port int, err error) {
	if strings.Count(authority, ":") > 1 && !strings.HasPrefix(authority, "[") {
		return "", 0, errors.New("needs brackets around its IPv6 address, as in [::1]:8080")
	}
	u, err := url.Parse("//" + authority)
	if err != nil {
		return "", 0, fmt.Errorf("has a bad address: %w", errors.Unwrap(err))
	}
	digits := cmp.Or(u.Port(), defaultPort)
	if digits == "" {
		return "", 0, errors.New("has no port")
	}
	if port, err = strconv.Atoi(digits); err != nil || port < 1 || port > 65535 {
		return "", 0, fmt.Errorf("has port %s, which is not between 1 and 65535", digits)
	}
	return cmp.Or(u.Hostname(), "localhost"), port, nil
}

func parseHeaders(lines []string) (http.Header, error) {
	header := http.Header{}
	for i, line := range lines {
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) {
			// The line may be a secret, so it is named by its place.
			return nil, text.Hint(fmt.Errorf("-H number %d is not a header", i+1), "write it as -H 'Name: value'")
		}
		header.Add(name, strings.TrimSpace(value))
	}
	return header, nil
}
