// Package quirk describes the kubelet's surprising rules, so that lint, explain, inject
// and diagnosis detect and word them in the same way. It imports nothing from k8s.io,
// because sondelet uses it too.
package quirk

import (
	"net/url"
	"strings"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/text"
)

// A Mistake is something that the kubelet reads differently than its author meant.
type Mistake struct {
	// Why says what goes wrong, and Fix what to write instead. Each is a clause in lower case.
	Why, Fix string
}

// Path reports whether the kubelet requests something other than an httpGet path as
// written. formatURL in pkg/probe/http parses the path as a URL.
func Path(path string) (Mistake, bool) {
	switch u, err := url.Parse(path); {
	case err != nil:
		return Mistake{"the path is not a valid URL, so the kubelet escapes all of it", "write % as %25, and remove control characters"}, true
	case u.Scheme != "":
		return Mistake{"the kubelet drops the scheme, host and port of a URL in path, and asks the pod", "write the path alone, and use the scheme and port fields"}, true
	case u.Host != "" || u.User != nil:
		return Mistake{"the kubelet takes what follows // for a host, and drops it", "start the path with one slash"}, true
	case u.Fragment != "":
		return Mistake{"the kubelet drops what follows #", "remove the fragment, or put a space before a comment"}, true
	case strings.Contains(u.RawQuery, " "):
		return Mistake{"the kubelet sends the space in the query unescaped, which servers answer with 400", "write it as %20"}, true
	case strings.TrimSpace(path) != path:
		return Mistake{"the space around the path is part of it", "remove the space"}, true
	}
	return Mistake{}, false
}

// IsComposeWord reports whether the first word of a command is the marker of a Compose
// healthcheck. The kubelet takes it for the name of a program.
func IsComposeWord(program string) bool { return program == "CMD" || program == "CMD-SHELL" }

// ComposeWordFix says how to correct a command that starts with a Compose word.
const ComposeWordFix = `remove CMD, or replace CMD-SHELL with "sh", "-c"`

// IsShellLine reports whether the first word of a command looks like a whole command
// line. The kubelet does not split it, and uses no shell.
func IsShellLine(program string) bool { return strings.ContainsAny(program, " \t\n|;&<>") }

// ShellLineFix says how to correct a command whose first word is a whole line.
const ShellLineFix = `give each word its own item, or write ["sh", "-c", "THE LINE"]`

// UnknownPortFix says how to correct a port name that is not among the container's.
// ResolveContainerPort in pkg/probe looks in that container only.
func UnknownPortFix(declared []string) string {
	if len(declared) == 0 {
		return "the container names no ports: use the number, or name a port under ports"
	}
	return "the container declares " + text.QuotedList(declared) + ": use one of its names, or the number"
}

// ErrorEffect says what comes of a probe whose attempts are all errors. The clause can
// follow "so". doProbe in pkg/kubelet/prober counts an error as neither pass nor
// failure. Kind 0 means any probe.
func ErrorEffect(kind health.Kind) string {
	switch kind {
	case health.Startup:
		return "the container never counts as started, and the pod is never Ready"
	case health.Liveness:
		return "a hung container is never restarted"
	case health.Readiness:
		return "the pod is never Ready"
	}
	return "a liveness probe can never fire on it, and no other probe passes"
}

// Discarded is [ErrorEffect] with its reason, for a pod that may already be running.
func Discarded(kind health.Kind) string {
	if kind == health.Readiness {
		return "the kubelet discards such an attempt, so readiness stays as it was, and a new pod is never ready"
	}
	return "the kubelet discards such an attempt, so " + ErrorEffect(kind)
}
