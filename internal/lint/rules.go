package lint

import (
	"fmt"
	"slices"

	"github.com/agnivade/levenshtein"
)

// Severity ranks findings.
type Severity int

// The severities, lowest first. Only a Policy uses Off.
const (
	Off Severity = iota
	Note
	Warning
	Error
)

var severityNames = []string{Off: "off", Note: "note", Warning: "warning", Error: "error"}

func (s Severity) String() string { return severityNames[s] }

// MarshalText writes s as String does.
func (s Severity) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// SeverityNamed returns the severity that String writes as name.
func SeverityNamed(name string) (Severity, bool) {
	i := slices.Index(severityNames, name)
	return Severity(i), i >= 0
}

// A Rule is a kind of finding. Its name never changes, because people put it in
// annotations, baselines and CI settings.
type Rule struct {
	Name string `json:"rule"`
	// Severity is that of a typical finding. A milder case can be a note.
	Severity Severity `json:"severity"`
	Summary  string   `json:"summary"`
	// Help says what to do in general. Each finding has a more exact hint.
	Help string `json:"help"`
}

// Rules lists every rule, in the order of the manual.
var Rules = []*Rule{
	invalidValue, wrongType, unknownField, unfilledVariable, noHandler, strayField, duplicateKey, partialPatch,

	unknownPort, unsendableRequest, nodeLoopback, foreignHost, loopbackBind, misreadPath, literalVariable, swappedEndpoints,
	nonTCPPort, portProtocol, undeclaredPort, siblingPort, relativePath,

	shellLine, emptyVariable, sondeletUsage, unexpandedVariable, noShell, brokenScript, maskedFailure, unreachableCommand,
	shellNotInImage, innerTimeout, heldHook, curlWithoutFail, emptyCheck, scriptTooLarge,

	killBeforeUnready, killBeforeReady, slowReady, slowRecovery, spentDelay, progressDeadline,
	noStartupProbe, shortTimeout, singleFailure, sharedEndpoint,

	unsupportedField, podSecurity, droppedField, unsafeSysctl, meshTCP, meshHost, meshRelay, knativeOverride, knativeReadiness,

	unknownTargetPort, tcpLiveness, unprobedServicePort, noProbes, noReadiness, noPreStop, orderedReady, unknownRule,

	blockedEviction, overlappingBudgets, autoscaledReplicas, heldClaim, serviceSelectsJob, sleepUsesGrace,
	hiddenPeers, noRoomToSurge,
}

// What the API server rejects.
var (
	invalidValue = &Rule{"invalid-value", Error, "The API server rejects a value.",
		"Change the value as the message says."}
	wrongType = &Rule{"wrong-type", Error, "A value has the wrong type, such as text for a number.",
		"Write times as whole seconds and commands as lists, and put quotes around text that looks like a number or a boolean."}
	unknownField = &Rule{"unknown-field", Error, "A key in or around a probe is misspelt or misplaced.",
		"Correct the key's spelling or indentation."}
	unfilledVariable = &Rule{"unfilled-variable", Error, "A template's variable was never filled in.",
		"Render the template, and lint the result."}
	noHandler = &Rule{"no-handler", Error, "A probe or hook names no action.",
		"Add an action, or remove the probe or hook."}
	strayField = &Rule{"stray-field", Warning, "A key elsewhere in the pod spec is unknown.",
		"Correct the key, or remove it."}
	duplicateKey = &Rule{"duplicate-key", Warning, "A key is written twice, and the first is lost.",
		"Keep one of the two."}
	partialPatch = &Rule{"partial-patch", Note, "A patch cannot be judged without the object that it is merged into.",
		"Lint the merged result."}
)

// Where a probe goes.
var (
	unknownPort = &Rule{"unknown-port", Error, "A port name is not among the container's ports.",
		"Use a name that this container declares, or the port's number."}
	unsendableRequest = &Rule{"unsendable-request", Error, "The kubelet cannot send the request at all.",
		"Give the scheme, host, port and path each in its own field, and each header on one line."}
	nodeLoopback = &Rule{"node-loopback", Error, "A loopback host means the node, not the pod.",
		"Remove host, and make the app listen on 0.0.0.0."}
	foreignHost = &Rule{"foreign-host", Warning, "The host field sends the probe to another machine.",
		"Remove host. To set the Host header, use httpHeaders."}
	loopbackBind = &Rule{"loopback-bind", Warning, "The app is told to listen on loopback, where the kubelet cannot reach it.",
		"Make the app listen on 0.0.0.0, or use an exec probe."}
	misreadPath = &Rule{"misread-path", Warning, "The kubelet requests another path than the one written.",
		"Write the path alone, with one leading slash."}
	literalVariable = &Rule{"literal-variable", Warning, "A variable in a path, host or header is sent as written.",
		"Write the value itself, or use an exec probe with a shell."}
	swappedEndpoints = &Rule{"swapped-endpoints", Warning, "Liveness requests the readiness path, and readiness the liveness path.",
		"Swap the two paths."}
	nonTCPPort = &Rule{"non-tcp-port", Warning, "A port name belongs to a UDP or SCTP port.",
		"Probe a TCP port, or use an exec probe."}
	portProtocol = &Rule{"port-protocol", Note, "A port's name suggests another protocol than the probe speaks.",
		"Set scheme: HTTPS, or use a grpc probe, or rename the port."}
	undeclaredPort = &Rule{"undeclared-port", Note, "A port number is not among the container's ports.",
		"Check the number."}
	siblingPort = &Rule{"sibling-port", Note, "A probe's port belongs to another container of the pod.",
		"If that is intended, give the other container a quicker liveness probe."}
	relativePath = &Rule{"relative-path", Note, "A path has no leading slash.",
		"Add the slash."}
)

// Commands of probes and hooks.
var (
	shellLine = &Rule{"shell-line", Error, "A whole command line stands where a program should.",
		"Give each word its own item, or run the line with sh -c."}
	emptyVariable = &Rule{"empty-variable", Error, "A $(VARIABLE) from valueFrom becomes empty in a probe.",
		"Let a shell read the variable, or give it a literal value."}
	sondeletUsage = &Rule{"sondelet-usage", Error, "sondelet is run without anything to check.",
		"Write sondelet check and a target such as grpc://127.0.0.1:9000."}
	unexpandedVariable = &Rule{"unexpanded-variable", Warning, "A $(VARIABLE) with no literal value stays as written.",
		"Let a shell read the variable, or give it a literal value."}
	noShell = &Rule{"no-shell", Warning, "A command uses shell syntax, and there is no shell.",
		"Run the line with sh -c, or use an httpGet or grpc probe."}
	brokenScript = &Rule{"broken-script", Warning, "The shell does not get the script that was meant.",
		"Pass one complete script after -c."}
	maskedFailure = &Rule{"masked-failure", Warning, "A script exits 0 whatever its check finds.",
		"Let the check's exit code be the script's."}
	unreachableCommand = &Rule{"unreachable-command", Warning, "A script has commands after exec or exit, which never run.",
		"Remove the exec or exit, or the commands after it."}
	shellNotInImage = &Rule{"shell-not-in-image", Warning, "A probe or hook needs a shell or sleep, and the image is distroless.",
		"Use an action that needs no program, such as httpGet or sleep."}
	innerTimeout = &Rule{"inner-timeout", Warning, "A command's own timeout does not fit the probe's.",
		"Make the command's timeout a little shorter than timeoutSeconds."}
	heldHook = &Rule{"held-hook", Warning, "A background command keeps a postStart hook from ending.",
		"Redirect the standard output and standard error of the background command."}
	curlWithoutFail = &Rule{"curl-without-fail", Note, "Without --fail, curl passes on any HTTP status.",
		"Add --fail, or use an httpGet probe."}
	emptyCheck = &Rule{"empty-check", Note, "A command passes for as long as the container runs.",
		"Check something that the app must answer, or remove the probe."}
	scriptTooLarge = &Rule{"script-too-large", Note, "A script is too large for Sonde to check.",
		"Move the script to a file in the image or in a ConfigMap."}
)

// Timings.
var (
	killBeforeUnready = &Rule{"kill-before-unready", Warning, "Liveness kills before readiness removes traffic.",
		"Give liveness a higher failureThreshold, or an endpoint that checks less."}
	killBeforeReady = &Rule{"kill-before-ready", Warning, "Liveness kills a slow start before readiness first runs.",
		"Add a startupProbe that covers the start."}
	slowReady = &Rule{"slow-ready", Warning, "A long period keeps a healthy pod unready.",
		"Shorten periodSeconds, and raise failureThreshold to match."}
	slowRecovery = &Rule{"slow-recovery", Warning, "A long grace period delays the restart of a hung container.",
		"Set terminationGracePeriodSeconds on the liveness probe."}
	spentDelay = &Rule{"spent-delay", Warning, "The startup probe uses up the liveness probe's delay.",
		"Remove the delay, and let the startup probe pass only when liveness would."}
	progressDeadline = &Rule{"progress-deadline", Warning, "A pod can need longer to become Ready than its Deployment waits.",
		"Raise progressDeadlineSeconds, or shorten the start."}
	noStartupProbe = &Rule{"no-startup-probe", Note, "The liveness probe limits how long a start may take.",
		"Measure the start with sonde test, and add a startupProbe if it is close to the limit."}
	shortTimeout = &Rule{"short-timeout", Note, "The timeout is one second.",
		"Measure the probe's latency with sonde test."}
	singleFailure = &Rule{"single-failure", Note, "One failed liveness attempt kills the container.",
		"Raise failureThreshold."}
	sharedEndpoint = &Rule{"shared-endpoint", Note, "Liveness and readiness make the same check.",
		"Keep checks of dependencies out of that endpoint."}
)

// Clusters and meshes.
var (
	unsupportedField = &Rule{"unsupported-field", Error, "The cluster's version of Kubernetes does not have a field.",
		"Remove the field, or upgrade the cluster."}
	podSecurity = &Rule{"pod-security", Error, "The namespace's Pod Security level refuses a probe's host or a sysctl.",
		"Remove the field."}
	droppedField = &Rule{"dropped-field", Warning, "The cluster drops a field unless a feature gate is on.",
		"Do without the field. For h2c and gRPC over TLS, use sonde inject."}
	unsafeSysctl = &Rule{"unsafe-sysctl", Warning, "A default kubelet refuses a pod with this sysctl.",
		"Remove the sysctl, or allow it with the kubelet's allowedUnsafeSysctls."}
	meshTCP = &Rule{"mesh-tcp", Warning, "A mesh's proxy answers a TCP probe instead of the app.",
		"Use an httpGet, grpc or exec probe."}
	meshHost = &Rule{"mesh-host", Warning, "Istio changes where a probe with a host goes.",
		"Remove host, or use an exec probe."}
	meshRelay = &Rule{"mesh-relay", Warning, "The relay's startup probe can keep a pod with Istio from starting.",
		"Run sonde inject again."}
	knativeOverride = &Rule{"knative-override", Warning, "Knative replaces a probe's port or host.",
		"Serve the probe on the serving port, and remove the field."}
	knativeReadiness = &Rule{"knative-readiness", Note, "Knative probes readiness on its own schedule.",
		"No change is needed."}
)

// Services, coverage and annotations.
var (
	unknownTargetPort = &Rule{"unknown-target-port", Warning, "A Service's targetPort names a port that none of its pods declares.",
		"Use a name that a container declares, or the port's number."}
	tcpLiveness = &Rule{"tcp-liveness", Note, "A TCP liveness probe cannot see a frozen process.",
		"Probe something that the app must answer."}
	unprobedServicePort = &Rule{"unprobed-service-port", Note, "No probe checks the ports that a Service targets.",
		"If the app can serve a health path on that port, point readiness at it."}
	noProbes = &Rule{"no-probes", Note, "A long-running pod has no probe.",
		"Add a readinessProbe if the pod serves requests."}
	noReadiness = &Rule{"no-readiness", Note, "A pod that serves requests has no readiness probe.",
		"Add a readinessProbe."}
	noPreStop = &Rule{"no-prestop", Note, "A pod behind a Service has no preStop hook.",
		"Add a preStop sleep of a few seconds."}
	orderedReady = &Rule{"ordered-ready", Note, "A StatefulSet deadlocks if readiness waits for the other pods.",
		"Set podManagementPolicy: Parallel, or let readiness pass without the other pods."}
	unknownRule = &Rule{"unknown-rule", Warning, "The ignore annotation names a rule that does not exist.",
		"Take the name from sonde lint --list-rules."}
)

// Rollouts, and the objects beside the pod.
var (
	blockedEviction = &Rule{"blocked-eviction", Warning, "A disruption budget allows no eviction.",
		"Give the budget maxUnavailable: 1, or run more replicas."}
	overlappingBudgets = &Rule{"overlapping-budgets", Warning, "Several disruption budgets select one pod.",
		"Narrow the selectors, or keep one budget."}
	autoscaledReplicas = &Rule{"autoscaled-replicas", Warning, "The manifest sets replicas, and so does an autoscaler.",
		"Remove replicas."}
	heldClaim = &Rule{"held-claim", Warning, "A rolling update needs a claim that only one node or pod can hold.",
		"Use the Recreate strategy, or a StatefulSet."}
	serviceSelectsJob = &Rule{"service-selects-job", Warning, "A server's Service also selects a Job's pods.",
		"Add a label to the selector that only the serving pods have."}
	sleepUsesGrace = &Rule{"sleep-uses-grace", Warning, "A preStop sleep uses up the grace period.",
		"Shorten the sleep, or raise terminationGracePeriodSeconds."}
	hiddenPeers = &Rule{"hidden-peers", Note, "A StatefulSet's pods cannot find one another until they are Ready.",
		"If readiness needs the other pods, set publishNotReadyAddresses on the headless Service."}
	noRoomToSurge = &Rule{"no-room-to-surge", Note, "A rollout needs one more node or zone than there are replicas.",
		"Set maxUnavailable: 1, or limit the anti-affinity to one revision."}
)

// RulesHint is the hint for an error from RuleNamed.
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
