package lint

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/manifest"
)

// A scenario is a Deployment with one container. Its fields are flow YAML.
type scenario struct {
	name       string
	container  string
	spec       string // more of the pod spec
	metadata   string // of the template
	controller string // more of the Deployment's spec
	input      string // further documents, or with no container the whole input
	// want has every error and warning, and the notes that matter here.
	want string
	// not is a rule that must give no note.
	not *Rule
	// says is in one of the messages or hints.
	says    string
	version kubeversion.Version
}

func (s scenario) text() string {
	if s.container == "" {
		return s.input
	}
	return fmt.Sprintf("{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {metadata: {%s}, spec: {\ncontainers: [{name: app, image: i,\n%s}],\n%s}}, %s}}\n---\n%s",
		s.metadata, s.container, s.spec, s.controller, s.input)
}

const (
	get     = "httpGet: {port: 80, path: /healthz}"
	tcp     = "tcpSocket: {port: 80}"
	web     = "labels: {app: web}"
	istio   = "labels: {sidecar.istio.io/inject: 'true'}"
	relayed = "livenessProbe: {httpGet: {port: 15099, path: /app-health/app/livez}}"
	linkerd = "annotations: {linkerd.io/inject: enabled}"
)

func live(fields string) string  { return "livenessProbe: {" + fields + "}, " }
func ready(fields string) string { return "readinessProbe: {" + fields + "}, " }
func start(fields string) string { return "startupProbe: {" + fields + "}, " }
func run(argv string) string     { return live("timeoutSeconds: 5, exec: {command: [" + argv + "]}") }
func sh(script string) string    { return run(fmt.Sprintf("sh, -c, %q", script)) }
func postStart(script string) string {
	return fmt.Sprintf("lifecycle: {postStart: {exec: {command: [sh, -c, %q]}}}", script)
}

func fetch(p string) string { return live(fmt.Sprintf("httpGet: {port: 80, path: %q}", p)) }

func sleep(seconds int) string {
	return fmt.Sprintf("lifecycle: {preStop: {sleep: {seconds: %d}}}", seconds)
}

func sysctls(name string) string {
	return "securityContext: {sysctls: [{name: " + name + ", value: '1'}]}"
}

func baseline(version string) string {
	const label = "pod-security.kubernetes.io/enforce"
	return "{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {" + label + ": baseline, " + label + "-version: " + version + "}}}"
}

func service(port string) string {
	return "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80, " + port + "}]}}"
}

func operator(container string) string {
	return "{apiVersion: monitoring.coreos.com/v1, kind: Prometheus, spec: {containers: [{" + container + ", " + ready("httpGet: {port: web}") + "}]}}"
}

func patch(container string) string {
	return "{apiVersion: apps/v1, kind: Deployment, spec: {replicas: 2, template: {spec: {containers: [{name: app, " + container + "}]}}}}"
}

func knative(container string) string {
	return "{apiVersion: serving.knative.dev/v1, kind: Service, spec: {template: {spec: {containers: [{image: i, " + container + "}]}}}}"
}

func statefulSet(policy string) string {
	return "{kind: StatefulSet, spec: {replicas: 3, podManagementPolicy: " + policy + ", template: {spec: {containers: [{name: a, image: i, " + ready(get) + "}]}}}}"
}

func distroless(shell, more string) string {
	return "{kind: Pod, spec: {containers: [{name: a, image: 'app:1-distroless', lifecycle: {preStop: {exec: {command: [" + shell + ", -c, drain]}}}, " + more + "}]}}"
}

func relay(more string) string {
	const routes = `{"/app-health/app/livez":{"httpGet":{"path":"//healthz","port":80,"protocol":"HTTP2"}}}`
	return "initContainers: [{name: sonde-relay, image: i, restartPolicy: Always, env: [{name: SONDE_PROBERS, value: '" + routes + "'}], " + more + "}]"
}

var scenarios = slices.Concat(podScenarios, workloadScenarios)

var podScenarios = []scenario{
	{name: "default liveness guarantees 20 s", container: live(get), want: "note:no-startup-probe", says: "20 to 30 s, so only 20 s is guaranteed"},
	{name: "bare TCP liveness on a slow server", container: live(tcp), want: "note:no-startup-probe note:tcp-liveness note:undeclared-port"},
	{name: "start under a CPU limit", container: live(get) + "resources: {limits: {cpu: 200m}}", want: "note:no-startup-probe", says: "CPU limit of 200m"},
	{name: "default timeout", container: live(get), want: "note:short-timeout", says: "a stall of 21 s"},
	{name: "exec with no timeout", container: ready("exec: {command: [check]}"), want: "note:short-timeout", says: "starting its command"},
	{name: "no probes", container: "tty: false", want: "note:no-probes"},

	{name: "two handlers after a Helm merge", container: live(get + ", " + tcp), want: "error:invalid-value", says: "set the default to null"},
	{name: "a null handler is absent", container: live("httpGet: null, " + tcp)},
	{name: "the Python client's exec", container: live("_exec: {command: [a]}"), want: "error:no-handler error:unknown-field", says: "write exec"},
	{name: "the proposal that became startupProbe", container: live(get + ", initializationFailureThreshold: 9"), want: "error:unknown-field", says: "startupProbe"},
	{name: "a unit", container: live(get+", periodSeconds: 30s") + ready(get), want: "error:wrong-type"},
	{name: "two faults in one probe", container: live("httpGet: {port: web}, period: 1"), want: "error:unknown-field error:unknown-port"},
	{name: "a variable for a port", container: live(`httpGet: {port: "${PORT}"}`), want: "error:unfilled-variable"},
	{name: "a Template's required parameter", want: "note:unfilled-variable", says: "oc process",
		input: `{kind: Template, objects: [{kind: Pod, spec: {containers: [{name: a, livenessProbe: {grpc: {port: "${{PORT}}"}}}]}}]}`},
	{name: "a stray key", container: "imagePullPolcy: Always", want: "warning:stray-field", says: "imagePullPolicy"},
	{name: "a repeated probe", container: live(get) + live(tcp), want: "error:duplicate-key"},
	{name: "an operator's override", input: "{kind: Prometheus, spec: {containers: [{name: a, startupProbe: {failureThreshold: 99}}]}}", want: "note:partial-patch"},
	{name: "an overlay's init container", input: "{kind: Deployment, spec: {template: {spec: {initContainers: [{name: a, image: i}]}}}}", want: "note:partial-patch"},

	{name: "misspelt port on liveness", container: live("httpGet: {port: htpp}") + "ports: [{name: http, containerPort: 80}, {name: metrics, containerPort: 81}]",
		want: "error:unknown-port", says: `never restarted the container declares "http" and "metrics"`},
	{name: "misspelt port on readiness", container: ready("tcpSocket: {port: htpp}"), want: "error:unknown-port", says: "never Ready"},
	{name: "another container's port name", container: ready("httpGet: {port: admin}"), want: "error:unknown-port", says: "write 9901",
		spec: "initContainers: [{name: proxy, image: i, restartPolicy: Always, ports: [{name: admin, containerPort: 9901}]}]"},
	{name: "a checking sidecar", container: live("httpGet: {port: 9901}"), want: "note:sibling-port", says: "if that container dies, the container is killed",
		spec: "initContainers: [{name: checker, image: i, restartPolicy: Always, ports: [{containerPort: 9901}]}]"},
	{name: "UDP port", container: live("tcpSocket: {port: dns}") + "ports: [{name: dns, containerPort: 53, protocol: UDP}]", want: "warning:non-tcp-port"},
	{name: "UDP and TCP port", container: live("tcpSocket: {port: dns}") + "ports: [{name: dns, containerPort: 53, protocol: UDP}, {containerPort: 53}]"},
	{name: "host for the Host header", container: live("httpGet: {port: 80, host: shop.example}"), want: "warning:foreign-host", says: "{name: Host, value: shop.example}"},
	{name: "loopback is the node", container: ready("httpGet: {port: 80, host: 127.0.0.1}"), want: "error:node-loopback"},
	{name: "loopback with hostNetwork", container: ready("httpGet: {port: 80, host: localhost}"), spec: "hostNetwork: true"},
	{name: "loopback with hostPort", container: ready("httpGet: {port: 80, host: localhost}") + "ports: [{containerPort: 80, hostPort: 80}]"},
	{name: "port in host", container: live(`httpGet: {port: 80, host: "localhost:80"}`), want: "error:unsendable-request"},
	{name: "variable in host", container: live("tcpSocket: {port: 80, host: $(POD_IP)}"), want: "warning:literal-variable"},
	{name: "double slash", container: fetch("//healthz"), want: "warning:misread-path", says: `requests "/"`},
	{name: "whole URL", container: fetch("http://other:81/x?y"), want: "warning:misread-path", says: `requests "/x?y"`},
	{name: "address as path", container: fetch("localhost:80/healthz"), want: "error:unsendable-request"},
	{name: "bad escape", container: fetch("/100%?x=1"), want: "warning:misread-path", says: "/100%25%3Fx=1"},
	{name: "fragment", container: fetch("/a#b"), want: "note:misread-path", says: "remove the fragment"},
	{name: "space in query", container: fetch("/a?b=c d"), want: "warning:misread-path"},
	{name: "trailing space", container: fetch("/a "), want: "warning:misread-path", says: "/a%20"},
	{name: "variable in path", container: fetch("/$(BASE)/healthz"), want: "warning:literal-variable"},
	{name: "ordinary paths", container: fetch("/a//b:c?full=true&u=http://x")},
	{name: "no leading slash", container: fetch("healthz"), want: "note:relative-path"},
	{name: "line break in header", container: live(`httpGet: {port: 80, httpHeaders: [{name: A, value: "hunter2\n"}]}`), want: "error:unsendable-request"},
	{name: "variable in header", container: live(`httpGet: {port: 80, httpHeaders: [{name: A, value: "hunter2 $(T)"}]}`), want: "warning:literal-variable"},

	{name: "shell line in one argument", container: run(`"curl -f localhost/hunter2"`), want: "error:shell-line", says: "never restarted"},
	{name: "sh -c in one argument", container: run(`"/bin/sh -c", check`), want: "error:shell-line"},
	{name: "program and path in one argument", container: run(`"/bin/cat /tmp/ok"`), want: "error:shell-line"},
	{name: "Compose's marker", container: run("CMD-SHELL, check"), want: "error:shell-line", says: "Compose"},
	{name: "a shell's built-in", container: run(`exit, "0"`), want: "error:shell-line"},
	{name: "paths with spaces", container: run(`'C:\Program Files\app\check.exe'`) + ready("exec: {command: [/opt/my app/check]}")},
	{name: "variable with no shell", container: run(`probe, "-addr=:${PORT}"`), want: "warning:no-shell", says: "$(PORT)"},
	{name: "bare variable with no shell", container: run(`bash, /check.sh, $PORT`), want: "warning:no-shell"},
	{name: "pipe with no shell", container: run(`status, "|", grep, ok`), want: "warning:no-shell"},
	{name: "dollars that are not the shell's", container: run(`grep, -E, "^(a|b)$", /f`) + ready(`exec: {command: [python3.12, -c, "a | b; '$X1'"]}`)},
	{name: "shell behind a wrapper", container: run(`env, A=1, bash, -euo, pipefail, -c, "a $B | c $(hostname)"`)},
	{name: "variable from envFrom", container: run("check, $(PORT)") + "envFrom: [{configMapRef: {name: c}}]", want: "warning:unexpanded-variable", says: "envFrom"},
	{name: "unknown variable in a script", container: sh("check $(PORT)"), want: "warning:unexpanded-variable", says: "${PORT}"},
	{name: "variable from valueFrom", container: sh("check $(PW) $(PW)") + "env: [{name: PW, valueFrom: {secretKeyRef: {name: s, key: k}}}]", want: "error:empty-variable"},
	{name: "variable in a variable", container: run("check, $(URL)") + "env: [{name: H, value: h}, {name: URL, value: hunter2@$(H)}]", want: "warning:unexpanded-variable"},
	{name: "literal and escaped variables", container: run("check, $(PORT), $$(OTHER)") + `env: [{name: PORT, value: "80"}]`},
	{name: "script split into items", container: run("sh, -c, test, -f, /ok"), want: "warning:broken-script"},
	{name: "script with parameters", container: run(`sh, -c, 'check "$1"', sh, /ok`)},
	{name: "no -c", container: run("sh, test -f /ok"), want: "warning:broken-script"},
	{name: "open quote", container: sh("check 'hunter2"), want: "warning:broken-script"},
	{name: "halved process ID", container: sh("check >/tmp/out.$$"), want: "warning:broken-script"},
	{name: "or true", container: run("sh, -ec, check || true"), want: "warning:masked-failure"},
	{name: "final echo", container: sh("set -x; check\necho done"), want: "warning:masked-failure"},
	{name: "a daemon in postStart", container: postStart("cron -f &"), want: "warning:held-hook", says: "not Ready for as long"},
	{name: "a daemon that keeps stderr", container: postStart("nohup worker >log & echo ok"), want: "warning:held-hook"},
	{name: "redirections in the wrong order", container: postStart("worker 2>&1 >/dev/null &"), want: "warning:held-hook"},
	{name: "daemons that let go", container: postStart("a >/dev/null 2>&1 & (b; c) &>>log & d >&- 2>log & e 2>&1 | tee log >/proc/1/fd/1 2>&1 &")},
	{name: "a hook that waits", container: postStart("a & b & wait")},
	{name: "background", container: sh("check &"), want: "warning:masked-failure"},
	{name: "grep finds itself", container: sh("ps aux | grep worker"), want: "warning:masked-failure"},
	{name: "grep that does not", container: sh("ps aux | grep '[w]orker'")},
	{name: "set -e", container: sh("set -e; check; echo done")},
	{name: "explicit exits", container: sh("if ! check; then exit 1; fi; exit 0")},
	{name: "deliberate no-op", container: sh("exit 0")},
	{name: "curl passes a 500", container: sh("curl -s localhost"), want: "note:curl-without-fail"},
	{name: "distroless", want: "warning:shell-not-in-image", input: "{kind: Pod, spec: {containers: [{name: a, image: 'app:1-distroless', " + sh("check") + "}]}}"},
	{name: "script's timeout equals the probe's", container: sh("/health/ping_liveness_local.sh 5"), want: "warning:inner-timeout", says: "timeoutSeconds to 6"},
	{name: "timeout wrapper", container: run(`timeout, -s, "9", 10s, sh, -c, check`), want: "warning:inner-timeout", says: "own limit is 10 s"},
	{name: "timeout in a substitution", container: sh(`[ "$(timeout 5 redis-cli ping)" = PONG ]`), want: "warning:inner-timeout"},
	{name: "curl's timeout", container: sh("curl -f -m5 localhost"), want: "warning:inner-timeout"},
	{name: "timeout with a unit", container: run("grpc_health_probe, -rpc-timeout=1m"), want: "warning:inner-timeout"},
	{name: "shorter and unreadable timeouts", container: sh("timeout 4.5 check --timeout 3000")},
	{name: "sleep", container: sh("sleep 10; check"), want: "warning:inner-timeout", says: "sleeps for 10 s"},

	{name: "identical probes", container: live(get) + ready(get), want: "note:kill-before-unready", says: "failureThreshold to 5"},
	{name: "identical but for the port's name", controller: "replicas: 2", want: "warning:kill-before-unready", says: "make readiness fail sooner",
		container: live("httpGet: {port: 80}") + ready("httpGet: {port: http}, failureThreshold: 9") + "ports: [{name: http, containerPort: 80}]"},
	{name: "liveness can win the race", container: live(get+", periodSeconds: 25, failureThreshold: 2") + ready(get), want: "note:kill-before-unready"},
	{name: "a tie but for the timeout", container: live(get) + ready(get+", timeoutSeconds: 5"), want: "note:kill-before-unready"},
	{name: "liveness is more patient", container: live(get+", failureThreshold: 4") + ready(get), want: "note:shared-endpoint"},
	{name: "separate endpoints", container: live(tcp) + ready(get)},
	{name: "readiness expects a longer start", container: live(get+", failureThreshold: 5") + ready(get+", initialDelaySeconds: 60"), want: "warning:kill-before-ready"},
	{name: "hourly readiness", container: ready(get + ", periodSeconds: 3600"), want: "warning:slow-ready", says: "3600 s (1 h)"},
	{name: "slow startup probe", container: start(get+", periodSeconds: 300") + ready(get), want: "warning:slow-ready", says: "the startup probe runs every 300 s"},
	{name: "readiness each minute", container: ready(get + ", periodSeconds: 60")},
	{name: "long drain", container: live(get), spec: "terminationGracePeriodSeconds: 3600", want: "warning:slow-recovery", says: "3631 s"},
	{name: "long drain, short kill", container: live(get + ", terminationGracePeriodSeconds: 10"), spec: "terminationGracePeriodSeconds: 3600"},
	{name: "delay spent during startup", container: start(tcp+", initialDelaySeconds: 60") + live(get+", initialDelaySeconds: 30"), want: "warning:spent-delay", says: "from container start"},
	{name: "delay spent on the same handler", container: start(get+", initialDelaySeconds: 60") + live(get+", initialDelaySeconds: 30"), want: "note:spent-delay"},
	{name: "delay spent on the same port", container: start(get+", initialDelaySeconds: 60") + live(tcp+", initialDelaySeconds: 30"), want: "note:spent-delay"},
	{name: "ordinary drain", container: live(get), spec: "terminationGracePeriodSeconds: 300", want: "note:slow-recovery"},
	{name: "delay perhaps spent", container: start(get+", failureThreshold: 30") + live(get+", initialDelaySeconds: 30"), want: "note:spent-delay"},

	{name: "h2c", container: live("httpGet: {port: 80, protocol: HTTP2}"), want: "warning:dropped-field", says: "sonde inject"},
	{name: "gRPC over TLS", container: live("grpc: {port: 80, mode: TLS}"), want: "warning:dropped-field", says: "plain-text"},
	{name: "explicit defaults", container: live("grpc: {port: 80, mode: Plaintext}") + ready("httpGet: {port: 80, protocol: HTTP1}")},
	{name: "TCP under Linkerd", container: ready(tcp), metadata: linkerd, want: "warning:mesh-tcp"},
	{name: "Linkerd by namespace", container: ready(tcp), input: "{apiVersion: v1, kind: Namespace, metadata: {name: default, " + linkerd + "}}", want: "warning:mesh-tcp"},
	{name: "port that skips Linkerd", container: ready(tcp), metadata: "annotations: {linkerd.io/inject: enabled, config.linkerd.io/skip-inbound-ports: '25,70-90'}"},
	{name: "Istio without rewriting", container: ready(tcp), metadata: "annotations: {sidecar.istio.io/rewriteAppHTTPProbers: 'false'}", want: "warning:mesh-tcp"},
	{name: "Istio with rewriting", container: ready(tcp), metadata: "labels: {sidecar.istio.io/inject: 'true'}"},
	{name: "host under Istio", container: ready("tcpSocket: {port: 80, host: db}"), metadata: "labels: {sidecar.istio.io/inject: 'true'}", want: "warning:foreign-host warning:mesh-host"},
	{name: "Knative", want: "note:knative-readiness",
		input: "{apiVersion: serving.knative.dev/v1, kind: Service, spec: {template: {spec: {containers: [{image: i, " + live("httpGet: {}") + ready("httpGet: {}, periodSeconds: 100") + "}]}}}}"},
	{name: "only the management port is probed", container: ready(get), metadata: "labels: {app: web}", want: "note:unprobed-service-port", says: "port 8080",
		input: "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}"},

	{name: "a kind in lower case", input: "{apiVersion: v1, kind: pod, spec: {containers: [{name: a, image: i}]}}", want: "error:invalid-value", says: "write Pod"},
	{name: "a repeated key with one value", container: live(get + ", periodSeconds: 5, periodSeconds: 5"), want: "note:duplicate-key"},
	{name: "an operator's port name", input: operator("name: prometheus, image: i"), want: "note:partial-patch"},
	{name: "a container added to an operator's pod", input: operator("name: extra, image: i"), want: "warning:unknown-port", says: "unless the operator"},
	{name: "a patch's port name and missing port", input: patch(ready("httpGet: {port: admin}") + live("httpGet: {path: /}")), want: "note:partial-patch note:partial-patch"},
	{name: "a patch directive", container: "env: [{$patch: replace}, {name: A, value: b}]", want: "note:partial-patch note:partial-patch"},
	{name: "a patch's timings", input: patch(live(get) + ready(get+", failureThreshold: 9")), want: "note:partial-patch"},
	{name: "a patch that is wrong in any merge", input: patch(live("httpGet: {port: 80, path: //a}, successThreshold: 2")), want: "error:invalid-value warning:misread-path"},

	{name: "HTTP to an https port", container: ready(get) + "ports: [{name: https, containerPort: 80}]", want: "note:port-protocol", says: "scheme: HTTPS"},
	{name: "HTTP to a grpc port", container: ready(get) + "ports: [{name: grpc, containerPort: 80}]", want: "note:port-protocol", says: "grpc probe"},
	{name: "HTTPS to an https port", container: ready("httpGet: {port: 80, scheme: HTTPS}") + "ports: [{name: https, containerPort: 80}]", not: portProtocol},
	{name: "listens on loopback", container: ready(get) + "args: [--listen-address=127.0.0.1:80]", want: "warning:loopback-bind", says: "--listen-address"},
	{name: "listens on loopback, in two items", container: ready(get) + `args: [--bind, "localhost:80"]`, want: "warning:loopback-bind"},
	{name: "loopback with no port", container: ready(get) + "args: [--host, 127.0.0.1]", want: "note:loopback-bind"},
	{name: "another port on loopback", container: ready(get) + "args: [--listen=127.0.0.1:8080, --upstream=127.0.0.1:81]", not: loopbackBind},
	{name: "a proxy serves the pod's IP", container: ready(get) + "args: [--listen=127.0.0.1:80]",
		spec: `initContainers: [{name: proxy, image: i, restartPolicy: Always, args: ["--listen=$(IP):80"]}]`},
	{name: "swapped paths", container: fetch("/readyz") + ready("httpGet: {port: 80, path: /health/live}"), want: "warning:swapped-endpoints"},
	{name: "both on the readiness path", container: fetch("/readyz") + ready("httpGet: {port: 80, path: /readyz}")},

	{name: "a line after exec", container: sh("exec ping-db\ntest -f /ok"), want: "warning:unreachable-command", says: "line 1"},
	{name: "exec that redirects, and exec last", container: sh("exec 2>&1\ntest -f /ok || exit 1\nexec ping-db")},
	{name: "pgrep finds its shell", container: sh("pgrep -f worker >/dev/null || exit 1"), want: "warning:masked-failure", says: "[w]orker"},
	{name: "pgrep with brackets", container: sh("pgrep -f '[w]orker' || exit 1")},
	{name: "pgrep replaces its shell", container: sh("pgrep -f worker")},
	{name: "always true", container: run(`"true"`), want: "note:empty-check"},
	{name: "pgrep for the main process", container: run("pgrep, server") + "command: [/bin/server]", want: "note:empty-check", says: "main process"},
	{name: "pgrep for another process", container: run("pgrep, worker") + "command: [/bin/server]", not: emptyCheck},
	{name: "a timeout in milliseconds", container: run(`curl, -f, --connect-timeout, "5000", localhost`), want: "warning:inner-timeout", says: "counts in seconds"},
	{name: "a deeply nested script", container: sh(strings.Repeat("(", 2000)), want: "note:script-too-large"},
	{name: "a long script", container: sh(strings.Repeat("check\n", 2000)), not: scriptTooLarge},
	{name: "a hook's shell line", container: `lifecycle: {preStop: {exec: {command: ["sleep 5"]}}}`, want: "error:shell-line", says: "stop signal at once"},
	{name: "a hook's shell in distroless", input: distroless("/tools/sh", ""), want: "warning:shell-not-in-image", says: "preStop hook"},
	{name: "a hook's shell from a volume", input: distroless("/tools/sh", "volumeMounts: [{name: t, mountPath: /tools}]")},

	{name: "bare sondelet", container: run("/sondelet"), want: "error:sondelet-usage"},
	{name: "sondelet with another tool's flag", container: run("/sondelet, check, -addr=:9000"), want: "error:sondelet-usage"},
	{name: "sondelet is stopped first", container: ready(`exec: {command: [/sondelet, check, "grpc://127.0.0.1:9000"]}`), want: "warning:inner-timeout", says: "timeoutSeconds to 2"},
	{name: "sondelet gives up first", container: run(`/sondelet, check, "grpc://127.0.0.1:9000"`), want: "warning:inner-timeout", says: "--timeout 4s"},
	{name: "sondelet with a timeout", container: sh("sondelet check grpc://127.0.0.1:9000 --timeout=3s")},
	{name: "sondelet as grpc_health_probe", container: run("/sondelet, grpc-health-probe, -addr=:9000")},

	{name: "one failure kills", container: live(get + ", failureThreshold: 1"), want: "note:single-failure"},
	{name: "two failures kill", container: live(get + ", failureThreshold: 2"), not: singleFailure},
	{name: "a delay past the deadline", container: ready(get + ", initialDelaySeconds: 45"), controller: "progressDeadlineSeconds: 30", want: "warning:progress-deadline"},
	{name: "a budget past the default deadline", container: start(get + ", failureThreshold: 90"), want: "note:progress-deadline", says: "600 s"},
	{name: "a budget within the deadline", container: start(get + ", failureThreshold: 90"), controller: "progressDeadlineSeconds: 1200", not: progressDeadline},

	{name: "an undeclared targetPort", container: ready(get), metadata: web, input: service("targetPort: htpp"), want: "warning:unknown-target-port", says: `"htpp"`},
	{name: "a declared targetPort", container: ready(get) + "ports: [{name: http, containerPort: 80}]", metadata: web, input: service("targetPort: http")},
	{name: "a targetPort of another pod", container: ready(get), metadata: web, input: service("targetPort: http") +
		"\n---\n{kind: Pod, metadata: {" + web + "}, spec: {containers: [{name: a, image: i, ports: [{name: http, containerPort: 80}]}]}}"},
	{name: "a Service, and no readiness or preStop", container: live(get), metadata: web, input: service(""), want: "note:no-prestop note:no-readiness"},
	{name: "a Service, with readiness", container: ready(get), metadata: web, input: service(""), not: noReadiness},
	{name: "a Service, with preStop", container: sleep(5), metadata: web, input: service(""), not: noPreStop},
	{name: "preStop on an old cluster", container: live(get), metadata: web, input: service(""), version: 28, want: "note:no-prestop", says: "exec: {command: [sleep"},
	{name: "ordered pods", input: statefulSet("OrderedReady"), want: "note:ordered-ready"},
	{name: "parallel pods", input: statefulSet("Parallel"), not: orderedReady},

	{name: "sleep before it existed", container: sleep(5), version: 28, want: "error:unsupported-field", says: "added in 1.29"},
	{name: "sleep while it was alpha", container: sleep(5), version: 29, want: "error:dropped-field", says: "PodLifecycleSleepAction"},
	{name: "sleep once it was on", container: sleep(5), version: 30},
	{name: "sleep for no time", container: sleep(0), version: 32, want: "error:unsupported-field"},
	{name: "gRPC before it existed", container: live("grpc: {port: 80}"), version: 22, want: "error:unsupported-field"},
	{name: "a sidecar while it was alpha", container: live(get), spec: "initContainers: [{name: s, image: i, restartPolicy: Always}]", version: 28, want: "error:dropped-field"},
	{name: "h2c before it existed", container: live("httpGet: {port: 80, protocol: HTTP2}"), version: 34, want: "error:unsupported-field"},
	{name: "a stop signal", container: "lifecycle: {stopSignal: SIGRTMIN+3}", spec: "os: {name: linux}", want: "warning:dropped-field", says: "STOPSIGNAL"},
	{name: "a stop signal without SIG", container: "lifecycle: {stopSignal: QUIT}", spec: "os: {name: linux}", want: "error:invalid-value"},
	{name: "an unsafe sysctl", container: live(get), spec: sysctls("net.core.somaxconn"), want: "warning:unsafe-sysctl"},
	{name: "a safe sysctl", container: live(get), spec: sysctls("net.ipv4.tcp_rmem")},
	{name: "a sysctl before it was safe", container: live(get), spec: sysctls("net.ipv4.tcp_rmem"), version: 31, want: "warning:unsafe-sysctl"},
	{name: "a sysctl under Pod Security", container: live(get), spec: sysctls("net.core.somaxconn"), input: baseline("latest"), want: "error:pod-security"},
	{name: "a probe's host under Pod Security", container: live("tcpSocket: {port: 80, host: db}"), input: baseline("latest"), want: "error:pod-security"},
	{name: "a hook's host under Pod Security", container: "lifecycle: {preStop: {httpGet: {port: 80, host: db}}}", input: baseline("v1.34"), want: "error:pod-security"},
	{name: "a host under older Pod Security", container: live("tcpSocket: {port: 80, host: db}"), input: baseline("v1.33"), want: "warning:foreign-host"},

	{name: "Knative replaces the liveness port", input: knative(live("httpGet: {port: 81}")), want: "warning:knative-override"},
	{name: "Knative keeps the serving port", input: knative(live("httpGet: {port: 8080}"))},
	{name: "Knative renames the port", input: knative(start("httpGet: {port: h2c}") + "ports: [{name: h2c}]"), want: "error:unknown-port", says: "Knative renames"},
	{name: "a fault behind the relay", container: relayed, spec: relay(""), want: "warning:misread-path"},
	{name: "an old relay beside Istio", container: relayed, spec: relay(start(get)), metadata: istio, want: "warning:mesh-relay warning:misread-path"},
	{name: "a new relay beside Istio", container: relayed, spec: relay(""), metadata: istio, want: "warning:misread-path"},

	{name: "switched off", container: fetch("//a") + ready("httpGet: {port: web}"), metadata: "annotations: {sonde/ignore: 'misread-path, app/unknown-port'}"},
	{name: "switched off for another container", container: fetch("//a"), metadata: "annotations: {sonde/ignore: db/misread-path}", want: "warning:misread-path"},
	{name: "misspelt switch", container: fetch("//a"), metadata: "annotations: {sonde/ignore: misred-path}", want: "warning:misread-path warning:unknown-rule", says: `"misread-path"`},
}

func TestScenarios(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			set := manifest.Parse("in.yaml", []byte(s.text()))
			if len(set.Errors) > 0 || len(set.Workloads) == 0 {
				t.Fatalf("%d workloads, and %v", len(set.Workloads), set.Errors)
			}
			var got []string
			var said string
			for _, f := range Run(set, Options{Version: s.version}).Findings {
				if name := f.Severity.String() + ":" + f.Rule.Name; f.Severity > Note || f.Rule == s.not || strings.Contains(s.want, name) {
					got = append(got, name)
				}
				said += f.Message + " " + f.Hint + "\n"
			}
			slices.Sort(got)
			if strings.Join(got, " ") != s.want || !strings.Contains(said, s.says) || strings.Contains(said, "hunter2") {
				t.Errorf("got %q, want %q saying %q, and no secret, in:\n%s", got, s.want, s.says, said)
			}
		})
	}
}

func TestEveryRuleHasAScenario(t *testing.T) {
	for _, rule := range Rules {
		want := rule.Severity.String() + ":" + rule.Name
		if !slices.ContainsFunc(scenarios, func(s scenario) bool { return slices.Contains(strings.Fields(s.want), want) }) {
			t.Errorf("no scenario gives %s", want)
		}
	}
}

func TestManualListsTheRules(t *testing.T) {
	page, err := os.ReadFile("../../docs/lint.md")
	if err != nil {
		t.Fatal(err)
	}
	var got, want []string
	for _, entry := range regexp.MustCompile(`(?m)^### (\S+)\s+\*\*(\w+)\.\*\*.*Fix:`).FindAllStringSubmatch(string(page), -1) {
		got = append(got, strings.TrimSpace(entry[1])+" "+strings.ToLower(entry[2]))
	}
	for _, rule := range Rules {
		want = append(want, rule.Name+" "+rule.Severity.String())
	}
	if !slices.Equal(got, want) {
		t.Errorf("the manual has\n%q\nand the rules are\n%q", got, want)
	}
}

// FuzzRun holds that no manifest makes a rule panic, or give a finding with no
// place or no way out.
func FuzzRun(f *testing.F) {
	for _, s := range scenarios {
		f.Add([]byte(s.text()))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, finding := range Run(manifest.Parse("in.yaml", data), Options{}).Findings {
			if finding.Line < 1 || finding.Column < 1 || finding.Hint == "" || !slices.Contains(Rules, finding.Rule) {
				t.Errorf("incomplete: %+v", finding)
			}
		}
	})
}
