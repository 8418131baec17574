package why

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// The kubelet says "connection refused" alike of a slow start, of an app on
// loopback and of one on another port. This file tells them apart.

func (a *analysis) closedPort(seen failure) {
	c, p, r, port := a.container, a.probe, a.repeat, a.port()
	if host := c.handler(p.kind).Host(); host != "" && (!c.pod.Spec.HostNetwork || !manifest.IsLoopback(host)) {
		a.set(WrongPort, fmt.Sprintf("the probe dials %s from the node, and not the pod", host), "remove host, since the default is the pod's IP, and make the app listen on 0.0.0.0")
		return
	}
	peer := a.peers.passing(c, p.kind)
	switch {
	case r != nil && r.loopbackOnly:
		a.loopbackOnly()
		return
	case !p.neverPassed && p.effect != mayKill:
		a.set(Unknown, fmt.Sprintf("port %d was open, and now refuses connections although the container still runs", port), "check its log for why the server stopped")
		if seen.symptom == noGRPCConnection {
			a.set(Timeout, fmt.Sprintf("port %d no longer sets up a gRPC connection in time", port), "the server has stopped, or is frozen or short of CPU; see its log")
		}
		return
	case peer != nil:
		a.addEvidence("pod %s has the same spec and passes this probe, so the port and the address are right", peer.pod.Name)
	case r != nil && len(r.otherPorts) > 0 && (p.effect != kills || !c.expects(port, r.otherPorts[0])):
		a.wrongPort(r.otherPorts[0])
		if p.effect == kills {
			a.addCaveat("if the app opens port %d first and port %d later, it is only slow to start", r.otherPorts[0], port)
		}
		return
	case r != nil && !r.closed():
	case a.guessAddress(), a.saysItListens(seen):
		return
	}
	switch waits := a.waitsFor(); {
	case waits != "":
		a.set(Unknown,
			fmt.Sprintf("port %d has not opened, and the app seems to wait for something that it cannot reach", port),
			"more time would not help; correct the address that its log names, or bring that dependency back")
		a.addEvidence("its log says: %s", waits)
	case p.effect == kills && (peer != nil || a.addressIsRight()):
		why := fmt.Sprintf("port %d has not opened by then", port)
		if r != nil && !r.closed() && c.runningFor() < p.lasted {
			a.addCaveat("this instance opened the port sooner, so either its start time varies, or its server stops after a while")
		}
		a.set(SlowStart, why, "give it longer to start; if the port still does not open, check its log for what the app waits for")
	case p.effect == kills:
		const fits = "which fits a slow start, a loopback bind and a wrong port alike"
		a.set(Unknown, fmt.Sprintf("port %d refuses connections, %s", port, fits),
			"find out where the app listens, and how long it takes to start"+a.offerProbe("have Sonde do that"))
	case r != nil && !r.closed():
		a.set(Unknown, fmt.Sprintf("port %d was closed, but is open now", port), "it may be ready at its next probe, so run this again")
	case r != nil || peer != nil:
		a.set(Unknown, fmt.Sprintf("port %d has not opened", port), "check its log; the app may still be starting, wait for something, or listen on another port or on IPv6 only")
	default:
		a.set(Unknown, fmt.Sprintf("port %d refuses connections", port),
			"the app is still starting or waits for something, or it listens on loopback or on another port"+a.offerProbe("find out"))
	}
	if seen.symptom == noGRPCConnection && r == nil {
		if a.Cause == Unknown {
			a.Message = fmt.Sprintf("%s: the kubelet gets no gRPC connection on port %d", a.effect(), port)
		}
		a.addCaveat("for gRPC, the kubelet's message is the same for a closed port as for one that speaks another protocol")
	}
}

// addressIsRight reports whether something rules out a loopback bind and a wrong port.
func (a *analysis) addressIsRight() bool {
	c, port := a.container, a.port()
	if r := a.repeat; r != nil && (!r.closed() || r.closedLate) {
		return true
	}
	for _, kind := range health.Kinds() {
		answered := func(r record) bool { return r.symptom == badStatus || r.symptom == notServing }
		if c.port(kind) == port && slices.ContainsFunc(c.failures(kind, time.Time{}, c.now), answered) {
			a.addEvidence("the app has answered on port %d at other times, so the port and the address are right", port)
			return true
		}
	}
	all := slices.Concat(loggedAddresses(a.log), c.configuredAddresses())
	everywhere := slices.IndexFunc(all, func(l address) bool { return l.everywhere && (l.port == port || l.port == 0) })
	if everywhere < 0 || !slices.ContainsFunc(all, func(l address) bool { return l.port == port }) {
		return false
	}
	if all[everywhere].source != "" {
		a.addEvidence("%s", all[everywhere].source)
	}
	return true
}

// waitsFor returns a line at the end of the log that says that the app cannot reach something, or "".
func (a *analysis) waitsFor() string {
	const lastLines = 3
	for _, line := range a.log[max(len(a.log)-lastLines, 0):] {
		if failedLookup().MatchString(line.Text) ||
			containsAny(strings.ToLower(line.Text), "connection refused", "econnrefused", "no route to host",
				"network is unreachable", "i/o timeout") {
			return line.Text
		}
	}
	return ""
}

// listens hedges unless --probe has seen the port.
func (a *analysis) listens() string {
	if a.repeat == nil {
		return "the app seems to listen"
	}
	return "the app listens"
}

func (a *analysis) loopbackOnly() {
	where, everywhere := "loopback only", "0.0.0.0"
	if strings.Contains(a.pod.Status.PodIP, ":") {
		where, everywhere = "loopback or IPv4 only", "[::]"
	}
	a.set(LoopbackOnly, fmt.Sprintf("%s on port %d on %s, and the kubelet dials the pod's IP", a.listens(), a.port(), where), "make it listen on %s:%d", everywhere, a.port())
}

func (a *analysis) wrongPort(actual int) {
	a.set(WrongPort, fmt.Sprintf("%s on port %d, and the probe dials port %d", a.listens(), actual, a.port()),
		"aim the probe at port %d, or make the app listen on %d", actual, a.port())
}

// saysItListens reports whether the log rules out a slow start.
func (a *analysis) saysItListens(seen failure) bool {
	for _, l := range loggedAddresses(a.log) {
		if l.port != a.port() || !a.saidBeforeFailure(l) || !strings.Contains(strings.ToLower(l.source), "listening") {
			continue
		}
		a.set(Unknown, fmt.Sprintf("the app says that it listens on port %d, but the kubelet cannot connect", l.port),
			"the app may listen on loopback only, or on IPv6 only, or have stopped listening"+a.offerProbe("find out"))
		if seen.symptom == noGRPCConnection {
			a.Hint = "the port may not speak gRPC in plain text, or the app may listen on loopback only" + a.offerProbe("find out")
		}
		a.addEvidence("%s", l.source)
		return true
	}
	return false
}

// saidBeforeFailure matters because only a failure after the app has said that it
// listens proves anything.
func (a *analysis) saidBeforeFailure(l address) bool {
	return l.at.Before(a.probe.lastFailed.Add(-time.Second))
}

// guessAddress reports whether the log or the spec shows that the app listens elsewhere.
func (a *analysis) guessAddress() bool {
	c, port := a.container, a.port()
	logged, configured := loggedAddresses(a.log), c.configuredAddresses()
	said := slices.DeleteFunc(slices.Clone(logged), func(l address) bool { return !a.saidBeforeFailure(l) })
	onPort := func(l address) bool { return l.port == port }
	onLoopback := func(l address) bool { return l.loopback && (l.port == port || l.port == 0) }
	elsewhere := func(l address) bool {
		return l.port != 0 && l.port != port && !c.expects(port, l.port) && !slices.Contains(c.siblingPorts(), l.port)
	}
	everywhere := slices.ContainsFunc(slices.Concat(logged, configured), func(l address) bool { return l.everywhere && (l.port == port || l.port == 0) })
	// Another container may be meant to serve the same port at the pod's IP.
	proxied := slices.Contains(c.siblingPorts(), port)
	named := slices.ContainsFunc(logged, onPort) || c.mentions(port)

	for _, clues := range [][]address{said, configured} {
		// If --probe found loopback closed too, the app has not got as far as listening.
		if i := slices.IndexFunc(clues, onLoopback); i >= 0 && !everywhere && a.repeat == nil && !proxied && c.handler(a.probe.kind).Host() == "" {
			a.loopbackOnly()
			a.addEvidence("%s", clues[i].source)
			a.addCaveat("that address is inferred, and was not tested%s", a.offerProbe("test it"))
			return true
		}
	}
	if named || a.repeat != nil {
		return false
	}
	clues := slices.Concat(said, configured)
	if declared := podspec.DeclaredPorts(c.spec); !slices.Contains(declared, port) && !proxied && len(declared) > 0 {
		clues = append(clues, address{port: declared[0], source: fmt.Sprintf("the container declares port %d, and nothing in its spec names port %d", declared[0], port)})
	}
	i := slices.IndexFunc(clues, elsewhere)
	if i < 0 {
		return false
	}
	a.wrongPort(clues[i].port)
	a.addEvidence("%s", clues[i].source)
	a.addCaveat("that port is inferred, and the app may yet open port %d too%s", port, a.offerProbe("test it"))
	return true
}

// expects reports whether the spec suggests that the app opens both ports, in
// which case the other may only be the first to open.
func (c *container) expects(probed, other int) bool {
	declared := podspec.DeclaredPorts(c.spec)
	return c.mentions(probed) || (slices.Contains(declared, probed) && slices.Contains(declared, other))
}

// siblingPorts returns the ports that the pod's other containers declare, probe
// or are configured with.
func (c *container) siblingPorts() (ports []int) {
	for _, spec := range podspec.Containers(&c.pod.Spec) {
		if spec.Name == c.spec.Name {
			continue
		}
		sibling := &container{pod: c.pod, spec: spec}
		ports = append(ports, podspec.DeclaredPorts(spec)...)
		for _, kind := range health.Kinds() {
			ports = append(ports, sibling.port(kind))
		}
		for _, l := range sibling.configuredAddresses() {
			ports = append(ports, l.port)
		}
	}
	return ports
}

// An address is where the app seems to listen.
type address struct {
	// port is 0 if only the host is given.
	port                 int
	loopback, everywhere bool
	// source says where this is from, and at when the log said it.
	source string
	at     time.Time
}

const (
	hostPattern = `(127\.\d+\.\d+\.\d+|localhost|\[::1\]|0\.0\.0\.0|\[::\]|\*|\+)`
	portPattern = `(\d{2,5})\b`
)

func newAddress(host, port, source string) address {
	l := address{source: source}
	l.loopback = strings.HasPrefix(host, "127.") || strings.EqualFold(host, "localhost") || host == "[::1]"
	l.everywhere = host != "" && !l.loopback
	if n, err := strconv.ParseUint(port, 10, 16); err == nil {
		l.port = int(n)
	}
	return l
}

var (
	announcement = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)\b(?:listen\w*|serving|bound to|(?:running|started|starting)(?: \S+){0,2} (?:on|at))\b.*?(?:` + hostPattern + `:|\s:+|\bport(?:\(s\))?[ =:"]+)` + portPattern)
	})
	// An app opens these ports besides its main one, or fails to open one.
	otherAnnouncement = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)metric|prometheus|debug|pprof|admin|jmx|dt_socket|connect(?:ing|ed)|waiting|fail|error|unable|cannot|could not|in use|denied|\?`)
	})
	addressFlag = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)(?:^|\s)(--?(?:b|p|bind|listen|host|addr|address|port|http)(?:[-_.](?:addr|address|port))?[= ]` +
			`(?:` + hostPattern + `?:` + portPattern + `|` + hostPattern + `|` + portPattern + `))(?:$|[\s;])`)
	})
	addressVariable = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^(?:(?:HTTP_|SERVER_|APP_)?(?:HOST|PORT|ADDR|ADDRESS)|(?:BIND|LISTEN)(?:_ADDR|_ADDRESS|_HOST|_PORT)?|ASPNETCORE_URLS)=(?:https?://)?` +
			`(?:` + hostPattern + `?:` + portPattern + `|` + hostPattern + `|` + portPattern + `)$`)
	})
)

// loggedAddresses reads lines such as "Listening at: http://127.0.0.1:8000".
func loggedAddresses(log []kube.LogLine) (all []address) {
	for _, line := range log {
		said := strings.TrimSpace(colourCode().ReplaceAllString(line.Text, ""))
		m := announcement().FindStringSubmatch(said)
		switch {
		case strings.Contains(said, "on all addresses"): // Flask, which then names 127.0.0.1 as one of them
			all = append(all, address{everywhere: true})
		case m != nil && !otherAnnouncement().MatchString(said):
			l := newAddress(m[1], m[2], "its log says: "+said)
			l.at = line.Time
			all = append(all, l)
		}
	}
	return all
}

func (c *container) commandLine() string {
	return strings.Join(slices.Concat(c.spec.Command, c.spec.Args), " ")
}

// configuredAddresses reads flags such as --bind 127.0.0.1:8000, and variables such as PORT.
func (c *container) configuredAddresses() (all []address) {
	for rest := c.commandLine(); ; {
		at := addressFlag().FindStringSubmatchIndex(rest)
		if at == nil {
			break
		}
		m := addressFlag().FindStringSubmatch(rest)
		all = append(all, newAddress(m[2]+m[4], m[3]+m[5], "its command has "+m[1]))
		rest = rest[at[3]:]
	}
	for _, variable := range c.spec.Env {
		if m := addressVariable().FindStringSubmatch(variable.Name + "=" + variable.Value); m != nil {
			all = append(all, newAddress(m[1]+m[3], m[2]+m[4], "its environment has "+m[0]))
		}
	}
	return all
}

// mentions reports whether the container's command or environment holds the number.
func (c *container) mentions(port int) bool {
	settings := c.commandLine()
	for _, variable := range c.spec.Env {
		settings += " " + variable.Value
	}
	return slices.Contains(strings.FieldsFunc(settings, func(r rune) bool { return r < '0' || r > '9' }), strconv.Itoa(port))
}
