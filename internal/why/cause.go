package why

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/kube"
	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// An analysis finds the cause of a probe's failure.
type analysis struct {
	*trouble
	peers peers
	log   []kube.LogLine
	// repeat is nil unless Sonde has repeated the probe.
	repeat *repeat
	// live is true if there is a cluster, so that --probe can be offered.
	live bool
}

// conclude completes the trouble's Diagnosis.
func (a *analysis) conclude() {
	p := a.probe
	seen := p.failure
	if r := a.repeat; r != nil && r.overrides(p) {
		seen = r.failure
	}
	switch {
	case p.effect == flaps:
		a.flaps()
	case a.repeat != nil && a.repeat.finding.Mismatch:
		a.set(ProtocolMismatch, a.repeat.finding.Cause, a.repeat.finding.Hint)
	case p.effect == mayKill && (a.repeat == nil || !a.repeat.showsFault()):
		a.set(Unknown, "Sonde cannot tell whether that probe killed it, or why", "read its log, and run this again soon after its next restart"+a.offerProbe("repeat the probe now"))
	case p.relay != nil && p.symptom.portClosed():
		a.set(Unknown, "the probe goes through a sidecar, and that sidecar does not listen", "check why: %s", p.relay.logCommand)
	case p.relay != nil && p.relay.hidesError && !a.repeat.findsCause(p):
		a.set(Unknown, "the probe goes through a sidecar, which answers 500 whenever it gets no answer from the app",
			"the sidecar's log has the real error (%s)%s", p.relay.logCommand, a.offerProbe("repeat the app's own probe"))
	case seen.symptom.portClosed(), a.repeat != nil && (a.repeat.loopbackOnly || (a.repeat.closed() && seen.symptom == noSymptom)):
		a.closedPort(seen)
	default:
		a.answered(seen)
	}
	if discarded := quirk.Discarded(p.kind); p.errored && !strings.Contains(a.Hint, discarded) {
		a.Hint += "; " + discarded
	}
}

func (a *analysis) flaps() {
	const hint = "check its log for what comes and goes, such as load or a dependency"
	switch p := a.probe; p.symptom {
	case timedOut:
		limit := text.Seconds(a.container.check(p.kind).Timeout)
		a.set(Flapping, "at times the app does not answer within "+limit, hint)
	case badStatus:
		a.set(Flapping, fmt.Sprintf("at times the app answers with status %d", p.status), hint)
	default:
		a.set(Flapping, "its readiness probe fails at times", hint)
	}
}

// set states what the probe does to the container, and then why.
func (a *analysis) set(cause Cause, why, hint string, args ...any) {
	if len(args) > 0 {
		hint = fmt.Sprintf(hint, args...)
	}
	a.Cause, a.Message, a.Hint = cause, a.effect()+": "+why, hint
}

func (a *analysis) effect() string {
	p := a.probe
	switch {
	case p.effect == kills:
		return fmt.Sprintf("its %s probe kills it after %s", p.kind, age(p.lasted))
	case p.effect == mayKill:
		return fmt.Sprintf("it ends after %s, and may have been killed by its %s probe", age(p.lasted), p.kind)
	case p.effect == flaps:
		return "it keeps turning unready and ready again"
	case p.effect == becameUnready:
		return fmt.Sprintf("it was ready, but has failed its %s probe for %s", p.kind, age(p.lasted))
	case p.effect == neverReady:
		return fmt.Sprintf("it has run for %s without passing its %s probe", age(p.lasted), p.kind)
	case p.kind == health.Liveness:
		return "its liveness probe can never restart it, so a hang would go unnoticed"
	}
	return fmt.Sprintf("its %s probe gives no result, so the container stays ready whatever happens", p.kind)
}

func (a *analysis) port() int { return a.container.port(a.probe.kind) }

// offerProbe returns words that suggest --probe, where that could help.
func (a *analysis) offerProbe(purpose string) string {
	if !a.live || a.repeat != nil || a.probe.tried || !a.container.canRepeat(a.probe.kind) {
		return ""
	}
	return "; add --probe to " + purpose
}

// answered finds the cause of every symptom but a closed port.
func (a *analysis) answered(seen failure) {
	found := a.diagnose(seen)
	switch seen.symptom {
	case timedOut:
		a.timedOut(seen)
	case badStatus:
		a.set(HTTPStatus, cmp.Or(found.Cause, fmt.Sprintf("the app answers with status %d", seen.status)), cmp.Or(found.Hint, a.saysNoHint()))
		if seen.status == http.StatusBadRequest {
			a.Hint += a.offerProbe("see whether the port speaks TLS, or rejects the Host header")
		}
	case redirectLoop:
		a.set(HTTPStatus, "the app redirects in a loop", "probe a path that does not redirect")
	case notServing:
		a.set(NotServing, cmp.Or(found.Cause, "its gRPC health service does not answer SERVING"), cmp.Or(found.Hint, a.saysNoHint()))
	case commandFailed:
		a.set(ExecFailed, cmp.Or(found.Cause, "the probe's command exits with an error"), cmp.Or(found.Hint, a.saysNoHint()))
	case commandNotRun:
		a.set(ExecError, cmp.Or(found.Cause, "the probe's command cannot be run"), cmp.Or(found.Hint, "check the command against the image"))
	case unknownPort:
		a.unknownPort()
	case wrongProtocol:
		a.wrongProtocol(seen)
	case hungUp:
		a.hungUp(found)
	case noSymptom:
		a.set(Unknown, "no event says how the probe fails", "run this again after the next failure"+a.offerProbe("repeat the probe now"))
		a.addCaveat(eventsAreLost)
	default:
		a.set(Unknown, "Sonde knows no cause for the kubelet's message", "see whether the node can reach the pod's address and any host that the probe names")
	}
}

func (a *analysis) saysNoHint() string {
	hint := "the app itself reports that it is not healthy; check its log"
	if a.probe.effect == kills && a.probe.neverPassed {
		hint += "; if it only needs longer to start, " + a.longerStartWords()
	}
	return hint
}

func (a *analysis) longerStartWords() string {
	if a.container.spec.StartupProbe != nil {
		return "raise the startupProbe's failureThreshold"
	}
	return "add a startupProbe"
}

// diagnose returns the words that sonde check has for such an attempt.
func (a *analysis) diagnose(seen failure) diagnose.Finding {
	if a.repeat != nil && a.repeat.failure.symptom == seen.symptom && a.repeat.finding.Hint != "" {
		return a.repeat.finding
	}
	c, kind := a.container, a.probe.kind
	attempt := diagnose.Case{
		Prober: manifest.Prober(c.spec, c.probe(kind).ProbeHandler, manifest.Target{IP: c.pod.Status.PodIP}),
		Result: probe.Result{Outcome: probe.Failure, Message: seen.output, Code: seen.status}, Timeout: c.check(kind).Timeout, Kind: kind,
	}
	r := &attempt.Result
	switch seen.symptom {
	case badStatus, commandFailed:
	case notServing:
		r.Phases.FirstByte = 1 // the call was made
		if strings.Contains(seen.output, "does not implement") {
			r.Err = status.Error(codes.Unimplemented, "")
		}
		for _, code := range []codes.Code{codes.NotFound, codes.Unauthenticated, codes.PermissionDenied} {
			if strings.Contains(seen.output, "code = "+code.String()) {
				r.Err = status.Error(code, "")
			}
		}
	case commandNotRun:
		attempt.Place = diagnose.InImage
		if strings.HasSuffix(seen.output, "not found") {
			r.Code = 127 // a shell's; events do not give exit codes
		} else if !strings.HasPrefix(seen.output, "exec ") {
			r.Outcome = probe.Error
		}
	default:
		return diagnose.Finding{}
	}
	return attempt.ExplainPassively()
}

func (a *analysis) timedOut(seen failure) {
	limit := text.Seconds(a.container.check(a.probe.kind).Timeout)
	why, hint := "the app does not answer within "+limit, "the handler is slow, or waits for a dependency or a free worker, or the app is frozen or short of CPU"
	switch r := a.repeat; {
	case a.container.probe(a.probe.kind).Exec != nil:
		why, hint = "the probe's command does not end within "+limit, "the time to start the command counts too, and is long under a low CPU limit"
	case seen.errored:
		why, hint = "the app sends a status, but not the whole body within "+limit, "make the handler finish its checks before it writes"
	case r != nil && r.failure.symptom == timedOut && r.answeredIn == 0:
		why, hint = fmt.Sprintf("the app does not answer within its timeout of %s, or even within %s", limit, text.Seconds(r.limit)),
			"a longer timeout would not help; the app is frozen, or waits for a dependency, or the port speaks another protocol"
	case r != nil && r.failure.symptom == timedOut:
		why = fmt.Sprintf("the app takes %s to answer, and timeoutSeconds allows %s", text.Seconds(r.answeredIn), limit)
		hint = "raise timeoutSeconds, or make the handler do less"
	case r != nil && r.answeredIn > 0:
		hint = "it answers in time now, so it is slow only at times, as under load or while it starts; or packets from the node do not reach it"
	case !a.mayBeSlow():
		hint = "it answered in time before, so it is frozen, or waits for a dependency or a free worker; read its log" +
			a.offerProbe("see whether it answers at all")
	default:
		hint += a.offerProbe("measure how long it takes")
	}
	a.set(Timeout, why, hint)
	if cpu := a.container.spec.Resources.Limits.Cpu(); !cpu.IsZero() && cpu.MilliValue() < 1000 {
		a.addEvidence("its CPU limit is %s, so it may be throttled", cpu)
	}
}

// These servers hang up on an HTTP request.
var notHTTP = map[int]string{3306: "MySQL", 5432: "PostgreSQL", 5672: "AMQP", 6379: "Redis", 9092: "Kafka"}

func (a *analysis) hungUp(found diagnose.Finding) {
	const why = "the app accepts the connection, and closes it without an answer"
	switch server := notHTTP[a.port()]; {
	case found.Cause != "": // some servers refuse a Host header in this way
		a.set(HTTPStatus, found.Cause, found.Hint)
	case server != "":
		a.set(ProtocolMismatch, fmt.Sprintf("%s; port %d is usually %s's, which does not speak HTTP", why, a.port(), server), "use tcpSocket, or an exec probe with the server's own client")
		a.addCaveat("the protocol is inferred from the port's number")
	default:
		a.set(Unknown, why, "the port may speak another protocol, such as TLS, h2c or gRPC, or the handler may crash"+a.offerProbe("try the other protocols"))
	}
}

func (a *analysis) unknownPort() {
	name := a.container.handler(a.probe.kind).UnknownPortName(a.container.spec)
	var names []string
	for _, declared := range a.container.spec.Ports {
		if declared.Name != "" {
			names = append(names, declared.Name)
		}
	}
	a.set(UnknownPort, fmt.Sprintf("the container has no port named %q", name), quirk.UnknownPortFix(names))
}

func (a *analysis) wrongProtocol(seen failure) {
	port := fmt.Sprintf("port %d ", a.port())
	switch out := seen.output; {
	case strings.Contains(out, "HTTP response to HTTPS client"):
		a.set(ProtocolMismatch, port+"speaks plain HTTP, and the probe speaks HTTPS", "set httpGet.scheme: HTTP")
	case strings.Contains(out, "remote error: tls: "):
		a.set(ProtocolMismatch, port+"refuses the kubelet's TLS handshake",
			"the server may require a client certificate or a server name (SNI), and the kubelet sends neither; serve health on a port that asks for neither")
	case strings.Contains(out, `response "\x15\x03`): // a TLS alert
		a.set(ProtocolMismatch, port+"speaks TLS, and the probe speaks plain HTTP", "set httpGet.scheme: HTTPS")
	case strings.Contains(out, `response "\x00\x00`): // an HTTP/2 frame
		a.set(ProtocolMismatch, port+"speaks only HTTP/2, and the probe speaks HTTP/1.1", "if it is a gRPC server, replace httpGet with grpc"+a.offerProbe("find out"))
	default:
		a.set(ProtocolMismatch, port+"does not speak the probe's protocol",
			"check the port, or use tcpSocket to test only that it accepts connections"+a.offerProbe("try the other protocols"))
	}
}
