package diagnose

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

// maxQuoted bounds a path or a name in a hint.
const maxQuoted = 80

func quote(s string) string { return strconv.Quote(text.Shorten(s, maxQuoted)) }

// requested returns the path that goes out, without its query.
func (c Case) requested() string { return "/" + strings.TrimPrefix(c.endpoint().path, "/") }

// rejected explains a status which says that the request is wrong.
func (c Case) rejected(ctx context.Context) Finding {
	p, _ := c.Prober.(*probe.HTTP)
	var f Finding
	class := PermanentOnceStarted
	switch c.Result.Code {
	case http.StatusTooManyRequests:
		class = Unknown // the limit's window may pass
	case http.StatusBadRequest:
		if f = c.wrongHost(ctx, p); f == (Finding{}) {
			f = c.otherProtocol(ctx, c.endpoint())
		}
	case http.StatusForbidden, http.StatusNotFound, http.StatusMisdirectedRequest:
		f = c.wrongHost(ctx, p)
	case http.StatusUpgradeRequired, http.StatusHTTPVersionNotSupported:
		f = c.otherProtocol(ctx, c.endpoint())
	case http.StatusMethodNotAllowed, http.StatusUnsupportedMediaType:
		f = c.grpcInstead(ctx, c.endpoint())
	}
	return cmp.Or(f, c.byStatus().as(class))
}

// wrongHost asks again as localhost, the one name that most apps accept.
func (c Case) wrongHost(ctx context.Context, p *probe.HTTP) Finding {
	own := p.Header.Get("Host")
	if hostname(cmp.Or(own, p.Host)) == "localhost" {
		return Finding{}
	}
	local := c.endpoint().repeat(ctx, p, net.JoinHostPort("localhost", strconv.Itoa(p.Port)))
	// The last request rules out an app that has merely finished starting.
	if local.code == 0 || local.code == c.Result.Code || c.endpoint().repeat(ctx, p, "").code != c.Result.Code {
		return Finding{}
	}
	sent := c.wording("the pod's IP", "the target's address")
	if own != "" {
		sent = "the probe's own"
	}
	return found("the app rejects the probe's Host header",
		"the app rejects the Host header, which is %s, and accepts localhost; %s, or exempt this path from the app's check of hosts",
		sent, c.hostHeaderFix("localhost")).as(Permanent)
}

func (c Case) hostHeaderFix(name string) string {
	return c.wording("set httpHeaders: [{name: Host, value: "+name+"}]", "pass -H 'Host: "+name+"'")
}

func hostname(hostPort string) string { return strings.ToLower((&url.URL{Host: hostPort}).Hostname()) }

// byStatus says what the status means for a probe, or finds nothing if the status is clear.
func (c Case) byStatus() Finding {
	path, code := quote(c.requested()), c.Result.Code
	header := c.wording("in httpHeaders, where they cannot come from a Secret", "with -H")
	switch code {
	case http.StatusBadRequest:
		return found("the app answers 400", "400 to a bare GET often means a Host header that the app does not know, as with Django's ALLOWED_HOSTS; see its log, and if so %s", c.hostHeaderFix("NAME"))
	case http.StatusMisdirectedRequest:
		return found("the app rejects the probe's Host header", "421 means that the app rejects the Host header; %s with a name that it serves", c.hostHeaderFix("NAME"))
	case http.StatusUnauthorized:
		return found(path+" needs authentication (401)", "%s needs authentication (401), and a probe has no valid credentials; exempt this path, or send them %s", path, header)
	case http.StatusForbidden:
		return found(path+" is forbidden (403)",
			"%s is forbidden (403) to the probe, which comes from the node's address and does not log in; exempt this path from authentication and from lists of allowed addresses and hosts", path)
	case http.StatusNotFound:
		return found("the app has no path "+path+" (404)", "the app has no path %s (404); %s", path, c.missingPath())
	case http.StatusTooManyRequests:
		return Finding{Cause: path + " is rate-limited (429)", Hint: "the app rate-limits " + path +
			" (429), and the kubelet counts that as a failure; all probes come from one address, the node's, so exempt this path from the limit"}
	case http.StatusMethodNotAllowed:
		return found(path+" does not take GET (405)", "%s does not take GET (405), and a probe sends nothing else; allow GET there, or use another path", path)
	}
	return Finding{}
}

func (c Case) missingPath() string {
	fix := "correct " + c.wording("httpGet.path", "the path") + ", or the port if health is served on another"
	switch path := strings.TrimSuffix(c.requested(), "/"); {
	case strings.HasSuffix(path, "/health/liveness"), strings.HasSuffix(path, "/health/readiness"):
		const variable = "MANAGEMENT_ENDPOINT_HEALTH_PROBES_ENABLED=true"
		how := variable + " in its environment"
		if c.Place != Elsewhere {
			how = "--env " + variable
		}
		return "Spring Boot before 4.0 serves it only when it detects Kubernetes: set management.endpoint.health.probes.enabled=true, as with " + how + "; otherwise " + fix
	case strings.Contains(path, "/actuator/"):
		return "Spring Boot serves it only with spring-boot-starter-actuator, and on management.server.port if that is set; otherwise " + fix
	case path == "/livez", path == "/readyz":
		return fix + "; Spring Boot serves this one only with management.endpoint.health.probes.add-additional-paths=true"
	}
	return fix
}

func (c Case) misreadPath() Finding {
	p, _ := c.Prober.(*probe.HTTP)
	sent, _, _ := strings.Cut(c.requested(), "%3F") // the query of a path that was escaped whole
	cause := "the probe requests " + quote(sent) + ", and not the path as written"
	if p.URL().Opaque != "" {
		cause = "the probe's path cannot be requested"
	}
	mistake, _ := quirk.Path(p.Path)
	return found(cause, "%s: %s; %s", cause, mistake.Why, mistake.Fix)
}

func (c Case) redirected() Finding {
	const fix = "probe a path that answers by itself, or exempt this one from the redirect"
	r := &c.Result
	if len(r.Redirects) == 0 {
		return found("the app answers with a redirect that has no Location",
			"status %d has no Location to follow, and passes whatever the app's health; %s", r.Code, fix)
	}
	p, _ := c.Prober.(*probe.HTTP)
	last, err := url.Parse(r.Redirects[len(r.Redirects)-1])
	switch {
	case err != nil:
		return found("the app redirects to a broken address", "the app redirects to something that is not a URL; %s", fix)
	case r.Outcome == probe.Warning:
		return found("the app redirects, and that is not followed",
			"the kubelet does not follow this redirect to %s, and passes it whatever the app's health; %s", destination(p, last), fix)
	case strings.HasSuffix(r.Message, "redirects"):
		return found("the app redirects in a loop", "the app redirects in a loop, as one may that waits for a cookie or for X-Forwarded-Proto: https; %s", fix)
	}
	return found("the app redirects, and the probe fails there", "the app redirects to %s, which the kubelet follows, and the probe fails there; %s", destination(p, last), fix)
}

// destination describes a redirect's target. It leaves out the query and the value of the
// Host header, which may be secret.
func destination(p *probe.HTTP, to *url.URL) string {
	if own := p.Header.Get("Host"); own != "" && hostname(own) == hostname(to.Host) {
		return "the name in the probe's Host header"
	}
	return quote((&url.URL{Scheme: to.Scheme, Host: to.Host, Path: to.Path}).String())
}

func (c Case) brokenBody() Finding {
	what := "breaks off the body"
	if timedOut(c.Result.Err) {
		what = "stalls in the body"
	}
	return found("the app sends a status and then "+what,
		"the app sends a status and then %s; %s; make the handler finish its checks before it writes, and send a short, whole body", what, quirk.Discarded(c.Kind))
}

func (c Case) cutBody() Finding {
	return found("the response body was cut at 10 KiB",
		"the kubelet reads 10 KiB of the body of %s and closes the connection, so this passes even if the rest never comes; probe a path with a short body", quote(c.requested()))
}
