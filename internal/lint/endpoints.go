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

// loopbackFlag matches a flag such as --listen-address=127.0.0.1:8080, and captures its name and port.
var loopbackFlag = regexp.MustCompile(`(?i)^(--?[\w.-]*(?:listen|bind)[\w.-]*)[= ](?:\w+://)?(?:127\.0\.0\.1|localhost|\[::1\]):(\d+)$`)

// checkLoopbackBind looks for a flag that makes the app listen on the probe's port at loopback only.
func (h *handler) checkLoopbackBind(number int) {
	c, port := h.container, strconv.Itoa(number)
	if h.Host() != "" || c.pod.Knative() && h.kind == health.Readiness {
		return
	}
	flag, mentions := loopbackFlagFor(c, port)
	if flag == "" {
		return
	}
	for _, other := range c.pod.running {
		if other != c {
			_, n := loopbackFlagFor(other, port)
			mentions += n
		}
	}
	// With another mention, a second listener or a proxy may serve that port at the pod's IP.
	if mentions == 1 {
		h.report(loopbackBind, h.at.Key(h.Action(), "port"),
			fmt.Sprintf("connects to port %d at the pod's IP, but %s makes the app listen only on loopback, so %s", number, flag, h.effectOfFailures()),
			fmt.Sprintf("make the app listen on 0.0.0.0:%d, or use an exec probe", number))
	}
}

// loopbackFlagFor returns the name of the container's flag that binds the port to
// loopback, or "". It also counts the arguments that mention the port.
func loopbackFlagFor(c *container, port string) (flag string, mentions int) {
	args := slices.Concat(c.Command, c.Args)
	for i, arg := range args {
		if !strings.Contains(arg, ":"+port) {
			continue
		}
		if mentions++; i > 0 && !strings.HasPrefix(arg, "-") {
			arg = args[i-1] + " " + arg
		}
		if m := loopbackFlag.FindStringSubmatch(arg); m != nil && m[2] == port {
			flag = m[1]
		}
	}
	return flag, mentions
}
