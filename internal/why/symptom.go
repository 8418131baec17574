package why

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/manifest"
)

// A symptom is the way in which an attempt at a probe went wrong.
type symptom uint8

const (
	noSymptom symptom = iota
	// unrelated is an error that says nothing about the app, such as an exec in a
	// container that has just stopped.
	unrelated
	refused
	// noGRPCConnection is all that the kubelet says of a gRPC port that is closed,
	// that speaks another protocol, or whose server is frozen.
	noGRPCConnection
	timedOut
	hungUp
	wrongProtocol
	badStatus
	redirectLoop
	notServing
	commandFailed
	commandNotRun
	unknownPort
	otherFailure
)

// portClosed reports whether a closed port would give the symptom.
func (s symptom) portClosed() bool { return s == refused || s == noGRPCConnection }

// A failure is the kubelet's message about an attempt.
type failure struct {
	kind    health.Kind
	symptom symptom
	// errored is true if the kubelet discards the attempt, and does not count it.
	errored bool
	// output is the message without the words that name the probe.
	output string
	// status is the HTTP status, or 0.
	status int
}

// The forms are those of prober.probe in the kubelet's pkg/kubelet/prober.
var unhealthyMessage = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?s)^(Startup|Liveness|Readiness) probe (failed|errored)(?: and resulted in \w+ state)?: ?(.*)`)
})

// parseFailure reads the message of an Unhealthy event. It returns false if that
// is not about one of the probes, which handler returns.
func parseFailure(message string, handler func(health.Kind) *corev1.Probe) (failure, bool) {
	m := unhealthyMessage().FindStringSubmatch(message)
	if m == nil {
		return failure{}, false
	}
	kind := map[string]health.Kind{"Startup": health.Startup, "Liveness": health.Liveness, "Readiness": health.Readiness}[m[1]]
	p := handler(kind)
	if p == nil {
		return failure{}, false
	}
	return classify(kind, p.ProbeHandler, m[2] == "errored", m[3]), true
}

// An Attempt is a run of a probe that the kubelet has reported.
type Attempt struct {
	Kind                       health.Kind
	Errored, TimedOut, Refused bool
	// Status is the HTTP status, or 0.
	Status int
	Output string
}

// ReadAttempt reads the message of an Unhealthy event. It returns false if that says nothing about the app.
func ReadAttempt(message string, c *corev1.Container) (Attempt, bool) {
	f, ok := parseFailure(message, func(kind health.Kind) *corev1.Probe { return manifest.ProbeOf(c, kind) })
	return Attempt{f.kind, f.errored, f.symptom == timedOut, f.symptom == refused, f.status, f.output},
		ok && f.symptom != unrelated
}

func classify(kind health.Kind, h corev1.ProbeHandler, errored bool, output string) failure {
	f := failure{kind: kind, errored: errored, output: strings.TrimSpace(output)}
	switch {
	case h.Exec != nil:
		f.symptom = execSymptom(f.output, errored)
	case h.GRPC != nil:
		f.symptom = grpcSymptom(f.output)
	default:
		if rest, ok := strings.CutPrefix(f.output, "HTTP probe failed with statuscode: "); ok {
			f.symptom = badStatus
			f.status, _ = strconv.Atoi(rest[:min(len(rest), 3)]) // a status has three digits
		} else {
			f.symptom = networkSymptom(f.output)
		}
	}
	return f
}

func containsAny(s string, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(s, phrase) })
}

func networkSymptom(output string) symptom {
	// The URL comes first, and its path may hold any words.
	if _, rest, ok := strings.Cut(output, `": `); ok && strings.HasPrefix(output, `Get "`) {
		output = rest
	}
	switch {
	case strings.HasPrefix(output, "strconv.Atoi: "):
		return unknownPort
	case containsAny(output, "malformed HTTP", "HTTP response to HTTPS client", "tls: ", "http2: frame too large"):
		return wrongProtocol
	case containsAny(output, "connection refused", "actively refused"):
		return refused
	case containsAny(output, "deadline exceeded", "Client.Timeout", "i/o timeout", "handshake timeout"):
		return timedOut
	case containsAny(output, "EOF", "connection reset", "broken pipe", "server closed idle connection"):
		return hungUp
	case strings.HasSuffix(output, "redirects"):
		return redirectLoop
	}
	return otherFailure
}

func grpcSymptom(output string) symptom {
	switch {
	case strings.HasPrefix(output, "timeout: failed to connect"):
		return noGRPCConnection
	case strings.HasPrefix(output, "timeout: "):
		return timedOut
	case containsAny(output, "unexpected HTTP status code", "unexpected content-type", "missing HTTP content-type"):
		return wrongProtocol
	case containsAny(output, "error reading from server", "connection error"):
		return hungUp
	case containsAny(output, "service unhealthy", "does not implement", "rpc probe failed"):
		return notServing
	}
	return otherFailure
}

// The forms are those of dash, BusyBox and bash, and of runc for a missing interpreter.
var shellCannotRun = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^\S+: (?:(?:line )?\d+: )?(?:exec: )?(?:line \d+: )?\S+: (?:command )?not found$|^exec \S+: (?:no such file or directory|exec format error|permission denied)$`)
})

func execSymptom(output string, errored bool) symptom {
	// Older runtimes report their own errors as the command's output.
	fromRuntime := errored || strings.HasPrefix(output, "OCI runtime exec failed") || strings.HasPrefix(output, "rpc error: ")
	switch lower := strings.ToLower(output); {
	case strings.HasPrefix(output, "command ") && strings.Contains(output, "timed out"),
		fromRuntime && containsAny(output, "DeadlineExceeded", "deadline exceeded"):
		return timedOut
	case fromRuntime && containsAny(lower, "setns", "/proc/", "stopped", "not running", "exited", "container not found", "task not found"):
		return unrelated
	case fromRuntime && containsAny(lower, "executable file", "no such file or directory", "permission denied", "exec format error", "is a directory"):
		return commandNotRun
	case fromRuntime:
		return unrelated
	case shellCannotRun().MatchString(output):
		return commandNotRun
	}
	return commandFailed
}
