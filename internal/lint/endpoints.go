package lint

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
)

// The rules in this file go by names: of paths, of ports and of the app's flags.

var (
	livenessPaths  = []string{"livez", "live", "liveness", "alive"}
	readinessPaths = []string{"readyz", "ready", "readiness"}
)

func (c *container) checkSwappedPaths() {
	endsIn := func(h *handler, names []string) bool {
		if h == nil || h.HTTPGet == nil {
			return false
		}
		withoutQuery, _, _ := strings.Cut(h.HTTPGet.Path, "?")
		return slices.Contains(names, strings.ToLower(path.Base(withoutQuery)))
	}
	if liveness := c.probes[health.Liveness]; endsIn(liveness, readinessPaths) && endsIn(c.probes[health.Readiness], livenessPaths) {
		liveness.report(swappedEndpoints, liveness.at.Key("httpGet", "path"),
			"requests the readiness path, and the readiness probe the liveness path: a container that is only unready is killed, and keeps getting traffic until then",
			"swap the two paths")
	}
}

// checkPortProtocol compares an httpGet probe with the name of its port.
func (h *handler) checkPortProtocol(number int) {
	ports := h.container.Ports
	i := slices.IndexFunc(ports, func(p corev1.ContainerPort) bool { return int(p.ContainerPort) == number })
	if i < 0 || h.HTTPGet == nil || h.HTTPGet.Scheme != corev1.URISchemeHTTP || h.HTTPGet.Protocol != nil {
		return
	}
	at, name := h.at.Key("httpGet", "port"), ports[i].Name
	switch words := strings.Split(name, "-"); {
	case slices.Contains(words, "http") || slices.Contains(words, "web"):
	case slices.Contains(words, "https") || slices.Contains(words, "tls"):
		h.report(portProtocol, at, fmt.Sprintf("speaks plain HTTP to the port named %q; if that port needs TLS, %s", name, h.effectOfFailures()), "set scheme: HTTPS")
	case slices.Contains(words, "grpc"):
		h.report(portProtocol, at, fmt.Sprintf("speaks HTTP/1.1 to the port named %q; if that port serves only gRPC, %s", name, h.effectOfFailures()), "use a grpc probe")
	}
}

// loopbackFlag matches a flag such as --listen-address=127.0.0.1:8080, and captures its name and its port, if any.
var loopbackFlag = regexp.MustCompile(`(?i)^(--?[\w.-]*(?:listen|bind)[\w.-]*|--host)[= ](?:\w+://)?(?:127\.0\.0\.1|localhost|\[::1\])(?::(\d+))?$`)

// checkLoopbackBind looks for a flag that makes the app listen on the probe's port at loopback only.
func (h *handler) checkLoopbackBind(number int) {
	c, port := h.container, strconv.Itoa(number)
	if h.Host() != "" || c.pod.Knative() && h.kind == health.Readiness {
		return
	}
	flag, certain := c.loopbackFlag(port)
	if flag == "" {
		return
	}
	// With another mention of the port, a second listener or a proxy may serve it at the pod's IP.
	mentions := 0
	for _, other := range c.pod.running {
		for _, arg := range slices.Concat(other.Command, other.Args) {
			mentions += strings.Count(arg, ":"+port)
		}
	}
	at, hint := h.at.Key(h.Action(), "port"), "make the app listen on 0.0.0.0, or use an exec probe"
	switch {
	case certain && mentions == 1:
		h.report(loopbackBind, at,
			fmt.Sprintf("connects to port %d at the pod's IP, but %s makes the app listen only on loopback, so %s", number, flag, h.effectOfFailures()), hint)
	case !certain:
		h.report(loopbackBind, at,
			fmt.Sprintf("connects to the pod's IP; if %s makes the app listen on port %d only at loopback, %s", flag, number, h.effectOfFailures()), hint).Severity = Note
	}
}

// loopbackFlag returns the name of a flag that may bind the port to loopback, or "".
// It is certain if the flag names the port. A --host may also name a server to connect to.
func (c *container) loopbackFlag(port string) (flag string, certain bool) {
	args := slices.Concat(c.Command, c.Args)
	for i, arg := range args {
		if !strings.Contains(arg, "127.0.0.1") && !strings.Contains(arg, "localhost") && !strings.Contains(arg, "[::1]") {
			continue
		}
		if i > 0 && !strings.HasPrefix(arg, "-") {
			arg = args[i-1] + " " + arg
		}
		switch m := loopbackFlag.FindStringSubmatch(arg); {
		case m == nil:
		case m[2] == port && m[1] != "--host":
			return m[1], true
		case m[2] == "":
			flag = m[1]
		}
	}
	return flag, false
}
