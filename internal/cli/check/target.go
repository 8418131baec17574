package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

const targetForms = "a target is http://, https:// or h2c://HOST[:PORT][/PATH], tcp://HOST:PORT, grpc:// or grpcs://HOST:PORT[/SERVICE], or -- CMD…"

type target struct {
	name   string // as the user wrote it
	prober probe.Prober
	// strays names the processes that a command left running. It is nil for other targets.
	strays func() []string
	// body is that of the last HTTP response.
	body string
}

func (t *target) isHTTP() bool {
	_, ok := t.prober.(*probe.HTTP)
	return ok
}

func (t *target) dials() bool   { return t.strays == nil }
func (t *target) hasBody() bool { return t.isHTTP() || !t.dials() }

func (t *target) sendsHeaders() bool {
	_, isGRPC := t.prober.(*probe.GRPC)
	return isGRPC || t.isHTTP()
}

// canUseTLS is true for http:// too, because it may redirect to https://.
func (t *target) canUseTLS() bool {
	call, isGRPC := t.prober.(*probe.GRPC)
	return t.isHTTP() || (isGRPC && call.UseTLS)
}

// attempt also returns the response's body, or the command's output.
func (t *target) attempt(ctx context.Context, timeout time.Duration) (result probe.Result, body string) {
	t.body = ""
	if result = t.prober.Probe(ctx, timeout); t.isHTTP() {
		return result, t.body
	}
	return result, result.Message
}

var (
	httpSchemes  = map[string]probe.Scheme{"http": probe.Plain, "https": probe.HTTPS, "h2c": probe.H2C}
	defaultPorts = map[string]string{"http": "80", "h2c": "80", "https": "443"}
)

func (o *options) parseTarget(arg string) (*target, error) {
	if strings.HasPrefix(arg, "unix:") {
		return nil, text.Hint(fmt.Errorf("target %q names a socket, but no protocol", arg), "write --unix-socket PATH, and a target such as http://localhost/healthz or grpc://localhost")
	}
	scheme, rest, found := strings.Cut(arg, "://")
	// In a malformed target, anything before an @ may be a password.
	shown := arg
	if at := strings.LastIndex(arg, "@"); at >= 0 {
		shown = "…" + arg[at:]
	}
	if !found {
		return nil, text.Hint(fmt.Errorf("target %q has no scheme", shown), targetForms)
	}
	// Leave the path unparsed: the prober reads it with the kubelet's quirks.
	authority, path := rest, ""
	if i := strings.IndexAny(rest, "/?#"); i >= 0 {
		authority, path = rest[:i], rest[i:]
	}
	userInfo := text.Hint(fmt.Errorf("target %q has a user name, which a probe cannot send", shown), "use --basic-auth USER:env:VARIABLE")
	if strings.Contains(authority, "@") {
		return nil, userInfo
	}
	scheme = strings.ToLower(scheme)
	httpScheme, isHTTP := httpSchemes[scheme]
	if !isHTTP && scheme != "tcp" && scheme != "grpc" && scheme != "grpcs" {
		return nil, text.Hint(fmt.Errorf("target %q has the unknown scheme %q", shown, scheme), targetForms)
	}
	defaultPort := defaultPorts[scheme]
	if o.unixSocket != "" {
		defaultPort = cmp.Or(defaultPort, "80") // it is not dialled
	}
	host, port, err := parseAuthority(authority, defaultPort)
	if err != nil && shown != arg {
		return nil, userInfo // the password has a / or a # in it
	} else if err != nil {
		return nil, text.Hint(fmt.Errorf("target %q %w", arg, err), targetForms)
	}

	t := &target{name: arg}
	switch {
	case isHTTP:
		t.prober = &probe.HTTP{
			Scheme: httpScheme, Host: host, Port: port, Path: path, Header: o.header, TLS: o.tlsConfig, Dial: o.dial(),
			OnBody: func(body []byte) { t.body = string(body) }, StopAtRedirect: o.expect.allows(300, 399),
		}
	case scheme == "tcp" && path != "" && path != "/":
		return nil, text.Hint(fmt.Errorf("target %q has a path, and a TCP probe sends nothing", arg), "use http:// to request the path")
	case scheme == "tcp":
		t.prober = &probe.TCP{Host: host, Port: port, Dial: o.dial()}
	default:
		t.prober = o.grpcProber(host, port, strings.TrimPrefix(path, "/"), scheme == "grpcs")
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

func (o *options) grpcProber(host string, port int, service string, useTLS bool) *probe.GRPC {
	p := &probe.GRPC{
		Host: host, Port: port, Service: service, UseTLS: useTLS, TLS: o.tlsConfig, Dial: o.dial(),
		UserAgent: o.header.Get("User-Agent"), Authority: o.header.Get("Host"),
	}
	if useTLS && o.tlsConfig.ServerName != "" {
		p.Authority = "" // grpc-go uses the server name, and refuses any other
	}
	// HTTP/2 forbids Connection, and the other two have fields of their own.
	metadata := o.header.Clone()
	for _, name := range []string{"Connection", "Host", "User-Agent"} {
		metadata.Del(name)
	}
	p.Metadata = metadata
	return p
}

// dial returns nil, which is the kubelet's dialer, unless there is a Unix socket.
func (o *options) dial() probe.DialFunc {
	if o.unixSocket == "" {
		return nil
	}
	return func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", o.unixSocket)
	}
}
