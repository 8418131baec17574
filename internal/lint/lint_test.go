package lint

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sonde/sonde/manifest"
)

// A scenario is a Deployment with one container. Its fields are flow YAML.
type scenario struct {
	name      string
	container string
	spec      string // more of the pod spec
	metadata  string // of the template
	input     string // further documents, or with no container the whole input
	// want has every error and warning, and the notes that matter here.
	want string
	// says is in one of the messages or hints.
	says string
}

func (s scenario) text() string {
	if s.container == "" {
		return s.input
	}
	return fmt.Sprintf("{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {metadata: {%s}, spec: {\ncontainers: [{name: app, image: i,\n%s}],\n%s}}}}\n---\n%s",
		s.metadata, s.container, s.spec, s.input)
}

const (
	get     = "httpGet: {port: 80, path: /healthz}"
	tcp     = "tcpSocket: {port: 80}"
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

var scenarios = []scenario{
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
	{name: "a repeated probe", container: live(get) + live(tcp), want: "warning:duplicate-key"},
	{name: "an operator's override", input: "{kind: Prometheus, spec: {containers: [{name: a, startupProbe: {failureThreshold: 99}}]}}", want: "note:partial-patch"},
	{name: "an overlay's init container", input: "{kind: Deployment, spec: {template: {spec: {initContainers: [{name: a, image: i}]}}}}", want: "note:partial-patch"},

	{name: "misspelt port on liveness", container: live("httpGet: {port: htpp}") + "ports: [{name: http, containerPort: 80}, {name: metrics, containerPort: 81}]",
		want: "error:unknown-port", says: `never restarted it declares "http" and "metrics"`},
	{name: "misspelt port on readiness", container: ready("tcpSocket: {port: htpp}"), want: "error:unknown-port", says: "never Ready"},
	{name: "another container's port name", container: ready("httpGet: {port: admin}"), want: "error:unknown-port", says: "write 9901",
		spec: "initContainers: [{name: proxy, restartPolicy: Always, ports: [{name: admin, containerPort: 9901}]}]"},
	{name: "a checking sidecar", container: live("httpGet: {port: 9901}"), want: "note:sibling-port", says: "if that one dies, the container is killed",
		spec: "initContainers: [{name: checker, restartPolicy: Always, ports: [{containerPort: 9901}]}]"},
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
	{name: "fragment", container: fetch("/a#b"), want: "warning:misread-path"},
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

	{name: "identical probes", container: live(get) + ready(get), want: "warning:kill-before-unready", says: "failureThreshold to 5"},
	{name: "identical but for the port's name", want: "warning:kill-before-unready", says: "make readiness fail sooner",
		container: live("httpGet: {port: 80}") + ready("httpGet: {port: http}, failureThreshold: 9") + "ports: [{name: http, containerPort: 80}]"},
	{name: "liveness can win the race", container: live(get+", periodSeconds: 25, failureThreshold: 2") + ready(get), want: "warning:kill-before-unready"},
	{name: "liveness is more patient", container: live(get+", failureThreshold: 4") + ready(get), want: "note:shared-endpoint"},
	{name: "separate endpoints", container: live(tcp) + ready(get)},
	{name: "readiness expects a longer start", container: live(get+", failureThreshold: 5") + ready(get+", initialDelaySeconds: 60"), want: "warning:kill-before-ready"},
	{name: "hourly readiness", container: ready(get + ", periodSeconds: 3600"), want: "warning:slow-ready", says: "3600 s (1 h)"},
	{name: "slow startup probe", container: start(get+", periodSeconds: 300") + ready(get), want: "warning:slow-ready", says: "the startup probe runs every 300 s"},
	{name: "readiness each minute", container: ready(get + ", periodSeconds: 60")},
	{name: "long drain", container: live(get), spec: "terminationGracePeriodSeconds: 3600", want: "warning:slow-recovery", says: "3631 s"},
	{name: "long drain, short kill", container: live(get + ", terminationGracePeriodSeconds: 10"), spec: "terminationGracePeriodSeconds: 3600"},
	{name: "delay spent during startup", container: start(get+", initialDelaySeconds: 60") + live(get+", initialDelaySeconds: 30"), want: "warning:spent-delay", says: "from container start"},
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

	{name: "switched off", container: fetch("//a") + ready("httpGet: {port: web}"), metadata: "annotations: {sonde/ignore: 'misread-path, app/unknown-port'}"},
	{name: "switched off for another container", container: fetch("//a"), metadata: "annotations: {sonde/ignore: db/misread-path}", want: "warning:misread-path"},
	{name: "misspelt switch", container: fetch("//a"), metadata: "annotations: {sonde/ignore: misred-path}", want: "warning:misread-path warning:unknown-rule", says: `"misread-path"`},
}

func TestScenarios(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			set := manifest.Parse("in.yaml", []byte(s.text()))
			if len(set.Errors) > 0 || len(set.Workloads) != 1 {
				t.Fatalf("%d workloads, and %v", len(set.Workloads), set.Errors)
			}
			var got []string
			var said string
			for _, f := range Run(set, Options{}).Findings {
				if name := f.Severity.String() + ":" + f.Rule.Name; f.Severity > Note || strings.Contains(s.want, name) {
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
	for _, entry := range regexp.MustCompile(`(?m)^### (.*)\s+\*\*(\w+)\.\*\*[^#]*?Fix:`).FindAllStringSubmatch(string(page), -1) {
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
