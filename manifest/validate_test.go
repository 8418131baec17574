package manifest_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/manifest"
)

// podWith returns a Pod whose one container has these further fields, on line 7.
func podWith(fields string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata: {name: p}\nspec:\n  containers:\n  - {name: app, image: i,\n    " + fields + "}\n"
}

const (
	tcp        = "tcpSocket: {port: 80}"
	headerRule = `a valid HTTP header must consist of alphanumeric characters or '-' (e.g. 'X-Header-Name', regex used for validation is '[-A-Za-z0-9]+')`
)

// The messages are a line each, without "spec.containers[0].".
var rejected = []struct{ container, messages, hint string }{
	{"livenessProbe: {}", "livenessProbe: Required value: must specify a handler type", "httpGet"},
	{"livenessProbe: {grpc: {port: 0}, " + tcp + ", exec: {command: [a]}}",
		"livenessProbe.tcpSocket: Forbidden: may not specify more than 1 handler type\nlivenessProbe.grpc: Forbidden: may not specify more than 1 handler type", "null"},
	{"readinessProbe: {" + tcp + ", periodSeconds: -1, initialDelaySeconds: -2}",
		"readinessProbe.initialDelaySeconds: Invalid value: -2: must be greater than or equal to 0\nreadinessProbe.periodSeconds: Invalid value: -1: must be greater than or equal to 0", "default"},
	{"startupProbe: {" + tcp + ", successThreshold: 2}", "startupProbe.successThreshold: Invalid value: 2: must be 1", "readiness"},
	{"livenessProbe: {" + tcp + ", terminationGracePeriodSeconds: 0}", "livenessProbe.terminationGracePeriodSeconds: Invalid value: 0: must be greater than 0", "1"},
	{"readinessProbe: {" + tcp + ", terminationGracePeriodSeconds: 5}", "readinessProbe.terminationGracePeriodSeconds: Invalid value: 5: must not be set for readinessProbes", "never kills"},
	{"livenessProbe: {exec: {}}", "livenessProbe.exec.command: Required value", "program"},
	{"livenessProbe: {httpGet: {path: /}}", "livenessProbe.httpGet.port: Invalid value: 0: must be between 1 and 65535, inclusive", "port"},
	{"livenessProbe: {grpc: {port: 65536}}", "livenessProbe.grpc.port: Invalid value: 65536: must be between 1 and 65535, inclusive", "port"},
	{`livenessProbe: {tcpSocket: {port: "8080"}}`, `livenessProbe.tcpSocket.port: Invalid value: "8080": must contain at least one letter (a-z)`, "remove the quotes"},
	{"livenessProbe: {tcpSocket: {port: -a--b}}", `livenessProbe.tcpSocket.port: Invalid value: "-a--b": must not contain consecutive hyphens` + "\n" +
		`livenessProbe.tcpSocket.port: Invalid value: "-a--b": must not begin or end with a hyphen`, "name"},
	{"livenessProbe: {httpGet: {port: 80, scheme: http}}", `livenessProbe.httpGet.scheme: Unsupported value: "http": supported values: "HTTP", "HTTPS"`, "write HTTP"},
	{"livenessProbe: {httpGet: {port: 80, protocol: h2}}", `livenessProbe.httpGet.protocol: Unsupported value: "h2": supported values: "HTTP1", "HTTP2"`, "one of"},
	{"livenessProbe: {grpc: {port: 80, mode: tls}}", `livenessProbe.grpc.mode: Unsupported value: "tls": supported values: "Plaintext", "TLS"`, "write TLS"},
	{"livenessProbe: {httpGet: {port: 80, httpHeaders: [{name: a_b, value: c}]}}", `livenessProbe.httpGet.httpHeaders: Invalid value: "a_b": ` + headerRule, "hyphens"},
	{"livenessProbe: {httpGet: {port: 80, httpHeaders: [{name: 'Key: hunter2'}]}}", `livenessProbe.httpGet.httpHeaders: Invalid value: "Key: …": ` + headerRule, "separate value"},
	{"livenessProbe: {httpGet: {port: 80, protocol: HTTP2, scheme: HTTPS, host: h}}", `livenessProbe.httpGet.protocol: Invalid value: "HTTP2": is only supported with HTTP (H2C)`, "negotiates"},
	{"livenessProbe: {httpGet: {port: 80, protocol: HTTP2, host: h}}", "livenessProbe.httpGet.host: Invalid value: \"h\": must be empty when `protocol` is \"HTTP2\"", "remove host"},
	{"lifecycle: {postStart: {}}", "lifecycle.postStart: Required value: must specify a handler type", "sleep"},
	{"lifecycle: {preStop: {sleep: {seconds: 31}}}", "lifecycle.preStop.sleep: Invalid value: 31: must be non-negative and less than terminationGracePeriodSeconds (30)", "shorten"},
	{"lifecycle: {stopSignal: SIGINT}", "lifecycle.stopSignal: Forbidden: may not be set for containers with empty `spec.os.name`", "linux"},
	{"restartPolicy: always", `restartPolicy: Unsupported value: "always": supported values: "Always", "Never", "OnFailure"`, "write Always"},
	{"restartPolicyRules: [{action: Restart}]",
		"restartPolicy: Required value: must specify restartPolicy when restart rules are used\nrestartPolicyRules[0].exitCodes: Required value: must be specified", "no rule matches"},
	{"restartPolicy: Never, restartPolicyRules: [" + strings.Repeat("{action: Restart, exitCodes: {operator: In}},", 21) + "]",
		"restartPolicyRules: Too many: 21: must have at most 20 items", "merge"},
	{"ports: [{name: a, containerPort: 1}, {name: a}]", `ports[1].name: Duplicate value: "a"` + "\nports[1].containerPort: Required value", "own name"},
	{"env: [{value: a}, {name: B, value: b, valueFrom: {}}]",
		"env[0].name: Required value\nenv[1].valueFrom: Invalid value: \"\": may not be specified when `value` is not empty", "name: NAME"},

	// A wrong type is reported once, and not again as the empty value it leaves.
	{"livenessProbe: {" + tcp + ", periodSeconds: 10s}", `livenessProbe.periodSeconds: Invalid value: "10s": must be a whole number`, "no unit"},
	{"livenessProbe: {" + tcp + ", periodSeconds: '10'}", `livenessProbe.periodSeconds: Invalid value: "10": must be a whole number`, "remove the quotes"},
	{"livenessProbe: {" + tcp + ", timeoutSeconds: 0.5}", "livenessProbe.timeoutSeconds: Invalid value: 0.5: must be a whole number", "fraction"},
	{"livenessProbe: {" + tcp + ", timeoutSeconds: 3000000000}", "livenessProbe.timeoutSeconds: Invalid value: 3000000000: must be a whole number that fits in 32 bits", "smaller"},
	{"livenessProbe: {grpc: {port: grpc}}", `livenessProbe.grpc.port: Invalid value: "grpc": must be a whole number`, "name"},
	{"livenessProbe: {tcpSocket: {port: [80]}}", "livenessProbe.tcpSocket.port: Invalid value: a list: must be a port number or name", "8080"},
	{"livenessProbe: {tcpSocket: 80}", "livenessProbe.tcpSocket: Invalid value: 80: must be a mapping", "key: value"},
	{"livenessProbe: [{" + tcp + "}]", "livenessProbe: Invalid value: a list: must be a mapping", `no "- "`},
	{"livenessProbe: {exec: {command: check hunter2}}", "livenessProbe.exec.command: Invalid value: text: must be a list", "each word"},
	{"livenessProbe: {exec: {command: [true]}}", "livenessProbe.exec.command[0]: Invalid value: a boolean: must be a string", "quotes"},
	{"livenessProbe: {httpGet: {port: 80, httpHeaders: [{name: Pin, value: 1234}]}}", "livenessProbe.httpGet.httpHeaders[0].value: Invalid value: a number: must be a string", "quotes"},
	{"env: [{name: DEBUG, value: on}]", "env[0].value: Invalid value: a boolean: must be a string", "on, off"},
	{"resources: {limits: {cpu: 1e999999999}}", `resources.limits.cpu: Invalid value: "1e999999999": must be a quantity`, "500m"},
	{"livenessProbe: {grpc: {port: '${PORT:-80}'}}", `livenessProbe.grpc.port: Invalid value: "${PORT:-80}": must be a whole number`, "envsubst"},
}

func messages(errs []*manifest.Error) string {
	var lines []string
	for _, e := range errs {
		lines = append(lines, strings.TrimPrefix(e.Message, "spec.containers[0]."))
	}
	return strings.Join(lines, "\n")
}

func TestProblemsAreTheAPIServers(t *testing.T) {
	for _, test := range rejected {
		problems := only(t, podWith(test.container)).Problems
		if got := messages(problems); got != test.messages {
			t.Errorf("%s:\n got %s\nwant %s", test.container, got, test.messages)
		} else if first := problems[0]; !strings.Contains(first.Hint, test.hint) || first.Line < 6 {
			t.Errorf("%s: line %d, hint %q; want one about %q", test.container, first.Line, first.Hint, test.hint)
		}
	}
}

func TestPodLevelProblems(t *testing.T) {
	const probed = "{name: b, readinessProbe: {" + tcp + "}}"
	for text, want := range map[string]string{
		"{kind: Pod, spec: {containers: [{name: a}], initContainers: [" + probed + "]}}":      "spec.initContainers[0].readinessProbe: Forbidden: may not be set for init containers without restartPolicy=Always",
		"{kind: Pod, spec: {containers: [{name: a}], ephemeralContainers: [" + probed + "]}}": "spec.ephemeralContainers[0].readinessProbe: Forbidden: cannot be set for an Ephemeral Container",
		"{kind: Pod, spec: {containers: [{name: a}, {name: a}, {image: i}]}}":                 "spec.containers[1].name: Duplicate value: \"a\"\nspec.containers[2].name: Required value",
		"{kind: Pod, spec: {containrs: [" + probed + "]}}":                                    "spec.containers: Required value",
		"{kind: Pod, spec: {containers: []}}":                                                 "spec.containers: Required value",
		"{kind: Pod, spec: {containers: {name: a}}}":                                          "spec.containers: Invalid value: a mapping: must be a list",
		"{kind: Pod, metadata: {labels: {v: 1.0}}, spec: {containers: [{name: a}]}}":          "metadata.labels.v: Invalid value: 1.0: must be a string",

		"{kind: Deployment, spec: {template: {spec: {restartPolicy: Never, containers: [{name: a}]}}}}": `spec.template.spec.restartPolicy: Unsupported value: "Never": supported values: "Always"`,
		"{kind: Job, spec: {template: {spec: {containers: [{name: a, image: i}]}}}}":                    `spec.template.spec.restartPolicy: Required value: valid values: "OnFailure", "Never"`,
		"{kind: Deployment, spec: {template: {containers: [{name: a}]}}}":                               `unknown field "spec.template.containers"`,
		"{kind: Deployment, spec: {livenessProbe: {}, template: {spec: {containers: [{name: a}]}}}}":    `unknown field "spec.livenessProbe"`,
		"{kind: Pod, spec: {containers: [{name: a}], livenessProbe: {}}}":                               `unknown field "spec.livenessProbe"`,
	} {
		if got := messages(only(t, text).Problems); got != want {
			t.Errorf("%s:\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestUnknownKeysGetTheRightSpelling(t *testing.T) {
	for fields, hint := range map[string]string{
		"livenessProbe: {_exec: {command: [a]}}":                      "write exec;",
		"liveness_probe: {}":                                          "write livenessProbe;",
		"livenessProbe: {http_get: {port: 80}}":                       "write httpGet;",
		"livenessProbe: {httpGet: {port: 80, http_headers: []}}":      "write httpHeaders;",
		"livenessProbe: {" + tcp + ", initial_delay_seconds: 1}":      "write initialDelaySeconds;",
		"livenessProbe: {" + tcp + ", initialDelaySecond: 1}":         "did you mean initialDelaySeconds?",
		"livenessProbe: {" + tcp + ", failureTreshold: 1}":            "did you mean failureThreshold?",
		"livenessProbe: {" + tcp + ", interval: 1}":                   "did you mean periodSeconds?",
		"livenessProbe: {HTTPGet: {port: 80}}":                        "did you mean httpGet?",
		"livelinessProbe: {}":                                         "did you mean livenessProbe?",
		"readynessprobe: {}":                                          "did you mean readinessProbe?",
		"startUpProbe: {}":                                            "did you mean startupProbe?",
		"livenessProbe: {initializationFailureThreshold: 9}":          "became startupProbe",
		"livenessProbe: {httpGet: {port: 80, periodSeconds: 1}}":      "periodSeconds belongs directly under",
		"periodSeconds: 1":                                            "periodSeconds belongs directly under",
		"livenessProbe: {httpGet: {port: 80}, path: /}":               "path belongs under httpGet",
		"livenessProbe: {" + tcp + ", readinessProbe: {}}":            "readinessProbe belongs in a container",
		"ports: [{containerPort: 80, livenessProbe: {}}]":             "livenessProbe belongs in a container",
		"livenessProbe: {" + tcp + ", resources: {}}":                 "resources belongs in a container",
		"livenessProbe: {" + tcp + ", enabled: true}":                 "chart's switch",
		"livenessProbe: {tcpSocket: {port: 80, path: /}}":             "the fields here are host, port",
		"lifecycle: {prestop: {sleep: {seconds: 1}}}":                 "did you mean preStop?",
		"livenessProbe: {httpGet: {port: 80, headers: [{name: a}]}} ": "did you mean httpHeaders?",
	} {
		problems := only(t, podWith(fields)).Problems
		if len(problems) == 0 || problems[0].Cause != manifest.UnknownField || problems[0].Line != 7 || !strings.Contains(problems[0].Hint, hint) {
			t.Errorf("%s: want an unknown field with a hint about %q", fields, hint)
			for _, p := range problems {
				t.Log(p, p.Hint)
			}
		}
	}
}

func TestWhatDoesNotStopAPod(t *testing.T) {
	for fields, warnings := range map[string]string{
		"futureField: 1": `unknown field "spec.containers[0].futureField"`,
		"livenessProbe: {}, livenessProbe: {" + tcp + "}":                                      `duplicate field "spec.containers[0].livenessProbe"`,
		"livenessProbe: {tcpSocket: {port: nosuch, host: 'a b'}}":                              "",
		"readinessProbe: {" + tcp + ", successThreshold: 2, timeoutSeconds: 1e2}":              "",
		"livenessProbe: {httpGet: {port: 80, path: '//x'}, terminationGracePeriodSeconds: 99}": "",
		"lifecycle: {preStop: {sleep: {seconds: 30}}, postStart: {" + tcp + "}}":               "",
	} {
		if w := only(t, podWith(fields)); w.Problems != nil || messages(w.Warnings) != warnings {
			t.Errorf("%s: problems %v, warnings %v", fields, w.Problems, w.Warnings)
		}
	}
}

func TestDefaults(t *testing.T) {
	pod := only(t, podWith("livenessProbe: {httpGet: {port: 80}}, resources: {limits: {cpu: 1}}")).Pod
	want := &corev1.Probe{
		ProbeHandler:   corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/", Port: intstr.FromInt32(80), Scheme: "HTTP"}},
		TimeoutSeconds: 1, PeriodSeconds: 10, SuccessThreshold: 1, FailureThreshold: 3,
	}
	c := pod.Spec.Containers[0]
	if !reflect.DeepEqual(c.LivenessProbe, want) || c.Resources.Requests.Cpu().Value() != 1 || c.ImagePullPolicy != corev1.PullAlways {
		t.Errorf("got %v", c)
	}
	if pod.Namespace != "default" || pod.Spec.RestartPolicy != "Always" || *pod.Spec.TerminationGracePeriodSeconds != 30 {
		t.Errorf("got %v", pod)
	}
	negative := only(t, "{kind: Pod, spec: {terminationGracePeriodSeconds: -5, containers: [{name: a}]}}")
	if got := *negative.Pod.Spec.TerminationGracePeriodSeconds; got != 1 {
		t.Errorf("a negative grace period became %d", got)
	}
}

// The decoder is ours, so every field of the API must be shown to get through it.
func TestEveryFieldOfAPodSpecDecodes(t *testing.T) {
	fill := randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1).Funcs(
		func(q *resource.Quantity, _ randfill.Continue) { *q = resource.MustParse("250m") },
		func(port *intstr.IntOrString, _ randfill.Continue) { *port = intstr.FromInt32(80) },
		func(meta *metav1.ObjectMeta, _ randfill.Continue) { meta.Name = "claim" },
		func(s *string, _ randfill.Continue) { *s = "text" },
	)
	want := &corev1.Pod{TypeMeta: metav1.TypeMeta{Kind: "Pod"}}
	fill.Fill(&want.Spec)
	want.Spec.TerminationGracePeriodSeconds = new(int64(5))
	text, err := yaml.Marshal(want)
	if err != nil {
		t.Fatal(err)
	}
	if got := only(t, string(text)); got.Warnings != nil || !equality.Semantic.DeepDerivative(want.Spec, got.Pod.Spec) {
		t.Errorf("warnings %v\n got %v\nwant %v", got.Warnings, &got.Pod.Spec, &want.Spec)
	}
}

// anyProbe makes probes with every field set, so that no default changes them.
func anyProbe(t *rapid.T) *corev1.Probe {
	text := rapid.OneOf(rapid.StringOfN(rapid.RuneFrom([]rune("aé😀 \t\n\"'\\#:{}$-")), 1, 12, -1),
		rapid.SampledFrom([]string{"yes", "null", "010", "1e3", "2001-01-01", "{{ .x }}", "a\n---\nb", "*a"}))
	number, port := rapid.Int32Min(1), rapid.Int32Range(1, 65535)
	portOrName := rapid.OneOf(rapid.Map(port, intstr.FromInt32), rapid.Map(rapid.SampledFrom([]string{"http", "on", "1e3"}), intstr.FromString))
	p := &corev1.Probe{
		InitialDelaySeconds: number.Draw(t, "delay"), TimeoutSeconds: number.Draw(t, "timeout"), PeriodSeconds: number.Draw(t, "period"),
		SuccessThreshold: number.Draw(t, "success"), FailureThreshold: number.Draw(t, "failure"),
		TerminationGracePeriodSeconds: rapid.Ptr(rapid.Int64Min(1), true).Draw(t, "grace"),
	}
	switch rapid.IntRange(0, 3).Draw(t, "handler") {
	case 0:
		p.Exec = &corev1.ExecAction{Command: rapid.SliceOfN(text, 1, 4).Draw(t, "command")}
	case 1:
		p.TCPSocket = &corev1.TCPSocketAction{Port: portOrName.Draw(t, "port"), Host: text.Draw(t, "host")}
	case 2:
		p.GRPC = &corev1.GRPCAction{
			Port: port.Draw(t, "port"), Service: new(text.Draw(t, "service")),
			Mode: rapid.Ptr(rapid.SampledFrom([]corev1.GRPCProbeMode{"Plaintext", "TLS"}), true).Draw(t, "mode"),
		}
	default:
		p.HTTPGet = &corev1.HTTPGetAction{
			Path: text.Draw(t, "path"), Port: portOrName.Draw(t, "port"), Host: text.Draw(t, "host"),
			Scheme:   rapid.SampledFrom([]corev1.URIScheme{"HTTP", "HTTPS"}).Draw(t, "scheme"),
			Protocol: rapid.Ptr(rapid.SampledFrom([]corev1.HTTPProtocol{"HTTP1", "HTTP2"}), true).Draw(t, "protocol"),
		}
		for value := range slices.Values(rapid.SliceOfN(text, 0, 3).Draw(t, "headers")) {
			p.HTTPGet.HTTPHeaders = append(p.HTTPGet.HTTPHeaders, corev1.HTTPHeader{Name: "X-Same", Value: value})
		}
	}
	return p
}

func TestProbeSurvivesReadingAndWriting(t *testing.T) {
	for seed := range 300 {
		want := rapid.Custom(anyProbe).Example(seed)
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", LivenessProbe: want}}}}
		pod.Kind = "Pod"
		for _, marshal := range []func(any) ([]byte, error){yaml.Marshal, json.Marshal, yaml.Marshal} {
			text, err := marshal(pod)
			if err != nil {
				t.Fatal(err)
			}
			pod = only(t, string(text)).Pod
			if got := pod.Spec.Containers[0].LivenessProbe; !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: got %v, want %v, from:\n%s", seed, got, want, text)
			}
		}
	}
}
