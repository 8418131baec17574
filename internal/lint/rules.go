package lint

import (
	"fmt"
	"slices"

	"github.com/agnivade/levenshtein"
)

// Severity ranks findings.
type Severity int

// The severities, least first.
const (
	Off Severity = iota
	Note
	Warning
	Error
)

var severityNames = []string{Off: "off", Note: "note", Warning: "warning", Error: "error"}

func (s Severity) String() string { return severityNames[s] }

// SeverityNamed returns the severity that String writes as name.
func SeverityNamed(name string) (Severity, bool) {
	i := slices.Index(severityNames, name)
	return Severity(i), i >= 0
}

// MarshalText writes s as String does.
func (s Severity) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// A Rule is a kind of finding. Its name is a contract: people put it in
// annotations and CI settings.
type Rule struct {
	Name     string   `json:"rule"`
	Severity Severity `json:"severity"`
	Summary  string   `json:"summary"`
}

var (
	invalidValue     = &Rule{"invalid-value", Error, "The API server rejects a value."}
	wrongType        = &Rule{"wrong-type", Error, "A value has the wrong type, such as text for a number."}
	unknownField     = &Rule{"unknown-field", Error, "A key in or around a probe is misspelt or misplaced."}
	unfilledVariable = &Rule{"unfilled-variable", Error, "A template's variable was never filled in."}
	noHandler        = &Rule{"no-handler", Error, "A probe or hook names no action."}
	strayField       = &Rule{"stray-field", Warning, "A key elsewhere in the pod spec is unknown."}
	duplicateKey     = &Rule{"duplicate-key", Warning, "A key is written twice, and the first is lost."}
	partialPatch     = &Rule{"partial-patch", Note, "A patch leaves out something that is required."}

	unknownPort       = &Rule{"unknown-port", Error, "A port name is not among the container's ports."}
	unsendableRequest = &Rule{"unsendable-request", Error, "The kubelet cannot send the request at all."}
	nodeLoopback      = &Rule{"node-loopback", Error, "A loopback host means the node, not the pod."}
	foreignHost       = &Rule{"foreign-host", Warning, "The host field sends the probe to another machine."}
	misreadPath       = &Rule{"misread-path", Warning, "The kubelet requests another path than the one written."}
	literalVariable   = &Rule{"literal-variable", Warning, "A variable in a path, host or header is sent as written."}
	nonTCPPort        = &Rule{"non-tcp-port", Warning, "A port name belongs to a UDP or SCTP port."}
	undeclaredPort    = &Rule{"undeclared-port", Note, "A port number is not among the container's ports."}
	siblingPort       = &Rule{"sibling-port", Note, "A probe's port belongs to another container of the pod."}
	relativePath      = &Rule{"relative-path", Note, "A path has no leading slash."}

	shellLine          = &Rule{"shell-line", Error, "A whole command line stands where a program should."}
	emptyVariable      = &Rule{"empty-variable", Error, "A $(VARIABLE) from valueFrom becomes empty in a probe."}
	unexpandedVariable = &Rule{"unexpanded-variable", Warning, "A $(VARIABLE) with no literal value stays as written."}
	noShell            = &Rule{"no-shell", Warning, "A command uses shell syntax, and there is no shell."}
	brokenScript       = &Rule{"broken-script", Warning, "The shell does not get the script that was meant."}
	maskedFailure      = &Rule{"masked-failure", Warning, "A script exits 0 whatever its check finds."}
	shellNotInImage    = &Rule{"shell-not-in-image", Warning, "A probe needs a shell, and the image is distroless."}
	innerTimeout       = &Rule{"inner-timeout", Warning, "A command's own timeout is not below the probe's."}
	heldHook           = &Rule{"held-hook", Warning, "A background command keeps a postStart hook from ending."}
	curlWithoutFail    = &Rule{"curl-without-fail", Note, "Without --fail, curl passes on any HTTP status."}

	killBeforeUnready = &Rule{"kill-before-unready", Warning, "Liveness can kill no later than readiness removes traffic."}
	killBeforeReady   = &Rule{"kill-before-ready", Warning, "Liveness kills a slow start before readiness first asks."}
	slowReady         = &Rule{"slow-ready", Warning, "A long period keeps a healthy pod unready."}
	slowRecovery      = &Rule{"slow-recovery", Warning, "A long grace period delays the restart of a hung container."}
	spentDelay        = &Rule{"spent-delay", Warning, "The startup probe uses up the liveness probe's delay."}
	noStartupProbe    = &Rule{"no-startup-probe", Note, "The liveness probe limits how long a start may take."}
	shortTimeout      = &Rule{"short-timeout", Note, "The timeout is one second."}
	sharedEndpoint    = &Rule{"shared-endpoint", Note, "Liveness and readiness ask the same question."}

	droppedField        = &Rule{"dropped-field", Warning, "Most clusters drop h2c and gRPC TLS from a probe."}
	meshTCP             = &Rule{"mesh-tcp", Warning, "A mesh's proxy answers a TCP probe in the app's place."}
	meshHost            = &Rule{"mesh-host", Warning, "Istio changes where a probe with a host goes."}
	knativeReadiness    = &Rule{"knative-readiness", Note, "Knative probes readiness on its own schedule."}
	tcpLiveness         = &Rule{"tcp-liveness", Note, "A TCP liveness probe cannot see a frozen process."}
	unprobedServicePort = &Rule{"unprobed-service-port", Note, "No probe touches the ports that a Service targets."}
	noProbes            = &Rule{"no-probes", Note, "A long-running pod has no probe."}
	unknownRule         = &Rule{"unknown-rule", Warning, "The ignore annotation names a rule that does not exist."}
)

// Rules lists every rule, in the order of the manual.
var Rules = []*Rule{
	invalidValue, wrongType, unknownField, unfilledVariable, noHandler, strayField, duplicateKey, partialPatch,
	unknownPort, unsendableRequest, nodeLoopback, foreignHost, misreadPath, literalVariable, nonTCPPort, undeclaredPort, siblingPort, relativePath,
	shellLine, emptyVariable, unexpandedVariable, noShell, brokenScript, maskedFailure, shellNotInImage, innerTimeout, heldHook, curlWithoutFail,
	killBeforeUnready, killBeforeReady, slowReady, slowRecovery, spentDelay, noStartupProbe, shortTimeout, sharedEndpoint,
	droppedField, meshTCP, meshHost, knativeReadiness, tcpLiveness, unprobedServicePort, noProbes, unknownRule,
}

// RulesHint is the way out of an error from RuleNamed.
const RulesHint = "sonde lint --list-rules shows them all"

// RuleNamed returns the rule of that name.
func RuleNamed(name string) (*Rule, error) {
	if i := slices.IndexFunc(Rules, func(r *Rule) bool { return r.Name == name }); i >= 0 {
		return Rules[i], nil
	}
	for _, r := range Rules {
		if len(name) < 2*len(r.Name) && levenshtein.ComputeDistance(name, r.Name) <= 2 {
			return nil, fmt.Errorf("no rule is named %q, but one is named %q", name, r.Name)
		}
	}
	return nil, fmt.Errorf("no rule is named %q", name)
}
