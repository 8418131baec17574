package manifest_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/manifest"
)

func knativeService(t *testing.T, spec string) *manifest.Workload {
	t.Helper()
	set := manifest.Parse("kn.yaml", []byte("{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: kn}, spec: {template: {spec: {"+spec+"}}}}"))
	if len(set.Workloads) != 1 {
		t.Fatalf("%d workloads, and %v", len(set.Workloads), set.Errors)
	}
	return set.Workloads[0]
}

func TestKnativeValidation(t *testing.T) {
	const get = "httpGet: {path: /}"
	for spec, want := range map[string]string{
		"containers: [{image: i, livenessProbe: {" + get + "}, readinessProbe: {}}]":                       "",
		"containers: [{image: i, readinessProbe: {" + get + ", timeoutSeconds: 5, failureThreshold: 5}}]":  "timeoutSeconds failureThreshold",
		"containers: [{image: i, readinessProbe: {" + get + ", timeoutSeconds: 5, periodSeconds: 1}}]":     "",
		"containers: [{image: i, startupProbe: {" + get + "}}]":                                            "port",
		"containers: [{image: i, startupProbe: {tcpSocket: {port: 8080}}}]":                                "",
		"containers: [{image: i, livenessProbe: {grpc: {}}, readinessProbe: {grpc: {}}}]":                  "port",
		"containers: [{image: i, livenessProbe: {httpGet: {port: web}}}]":                                  "port",
		"containers: [{image: i, livenessProbe: {httpGet: {port: http}}}]":                                 "",
		"containers: [{image: i, livenessProbe: {httpGet: {protocol: HTTP2}}}]":                            "protocol",
		"containers: [{image: i, lifecycle: {preStop: {sleep: {seconds: 5}}}}]":                            "lifecycle",
		"containers: [{image: i}], terminationGracePeriodSeconds: 5":                                       "terminationGracePeriodSeconds",
		"containers: [{image: i, env: [{name: PORT, value: '80'}]}]":                                       "name",
		"containers: [{image: i, ports: [{name: web, containerPort: 9090}]}]":                              "name containerPort",
		"containers: [{image: i, ports: [{containerPort: 80}, {containerPort: 81}]}]":                      "ports",
		"containers: [{image: i, ports: [{containerPort: 80, hostPort: 80, protocol: UDP}]}]":              "hostPort protocol",
		"containers: [{image: i, name: queue-proxy, stdin: true, tty: true}]":                              "stdin tty name",
		"containers: [{image: i, tty: false}], automountServiceAccountToken: false, timeoutSeconds: 900":   "",
		"containers: [{image: i}], automountServiceAccountToken: true, hostname: h, timeoutSeconds: -1":    "automountServiceAccountToken hostname timeoutSeconds",
		"containers: [{image: i}, {image: j}]":                                                             "ports",
		"containers: [{image: i, ports: [{containerPort: 80}]}, {image: j, livenessProbe: {" + get + "}}]": "port",
	} {
		var got []string
		for _, e := range knativeService(t, spec).Problems {
			got = append(got, e.Field[len(e.Field)-1].Key)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: rejected %q, want %q", spec, got, want)
		}
	}
}

func TestKnativeRewritesThePod(t *testing.T) {
	w := knativeService(t, "containers: [{image: i, ports: [{containerPort: 81}], livenessProbe: {httpGet: {port: 82}}}]")
	c := &w.Pod.Spec.Containers[0]
	if p := c.ReadinessProbe; p == nil || p.TCPSocket == nil || p.TCPSocket.Port.IntVal != 81 {
		t.Errorf("the implicit readiness probe is %v", p)
	}
	if port := c.LivenessProbe.HTTPGet.Port.IntVal; port != 81 || len(w.Warnings) != 1 {
		t.Errorf("liveness has port %d, with the warnings %v", port, w.Warnings)
	}
	if !slices.Contains(c.Env, corev1.EnvVar{Name: "PORT", Value: "81"}) {
		t.Errorf("the variables are %v", c.Env)
	}
	if grace := manifest.Grace(&w.Pod.Spec, nil); grace != 300*time.Second {
		t.Errorf("the default grace period is %v", grace)
	}
	if grace := manifest.Grace(&knativeService(t, "containers: [{image: i}], timeoutSeconds: 7").Pod.Spec, nil); grace != 7*time.Second {
		t.Errorf("with timeoutSeconds, the grace period is %v", grace)
	}
}

func TestKnativeDialsReadinessAtLoopback(t *testing.T) {
	w := knativeService(t, "containers: [{image: i, livenessProbe: {tcpSocket: {}}, readinessProbe: {tcpSocket: {host: localhost}}}]")
	var dialled []string
	checks := manifest.Checks(&w.Pod.Spec.Containers[0], manifest.Target{IP: "10.0.0.9", Dial: func(_ context.Context, _, address string) (net.Conn, error) {
		dialled = append(dialled, address)
		return nil, errors.New("not connected")
	}})
	checks.Readiness.Prober.Probe(t.Context(), time.Minute)
	checks.Liveness.Prober.Probe(t.Context(), time.Minute)
	if want := []string{"127.0.0.1:8080", "10.0.0.9:8080"}; !slices.Equal(dialled, want) {
		t.Errorf("dialled %q, want %q", dialled, want)
	}
}

func TestCloudRunKeepsItsOwnRules(t *testing.T) {
	w := only(t, `{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {annotations: {run.googleapis.com/ingress: all}},
spec: {template: {spec: {containers: [{image: i, startupProbe: {httpGet: {path: /}}}]}}}}`)
	if c := w.Pod.Spec.Containers[0]; len(w.Problems) > 0 || c.StartupProbe.HTTPGet.Port.IntVal != 8080 {
		t.Errorf("problems %v, and the probe %v", w.Problems, c.StartupProbe)
	}
}
