package manifest_test

import (
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/manifest"
)

func TestExpand(t *testing.T) {
	values := map[string]string{"A": "1", "EMPTY": "", "REF": "$(A)", "A$(B": "odd"}
	for in, want := range map[string]string{
		"$(A)-$(A)": "1-1", "<$(EMPTY)>": "<>", "$(B)": "$(B)", "$(REF)": "$(A)", "$()": "$()",
		"$$(A)": "$(A)", "$$$(A)": "$1", "kill $$": "kill $", "$A ${A}": "$A ${A}",
		"$(A": "$(A", "$(A$$": "$(A$", "a$": "a$", "$(A$(B))": "odd)", "$é": "$é",
	} {
		got := manifest.Expand(in, func(name string) (string, bool) { v, ok := values[name]; return v, ok })
		if got != want {
			t.Errorf("Expand(%q) = %q, want %q", in, got, want)
		}
	}
}

const envInput = `{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {B: "2", A: $(B)}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: other}, data: {B: wrong}}
---
{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {k: aGk=, both: b2xk}, stringData: {both: new}}
---
kind: Pod
metadata: {name: p, labels: {app: web}}
spec:
  containers:
  - name: found
    resources: {limits: {cpu: 1500m, memory: 1Gi}}
    envFrom:
    - configMapRef: {name: c}
    - {secretRef: {name: s}, prefix: S_}
    - secretRef: {name: absent, optional: true}
    env:
    - {name: B, value: "$(B)$(S_k)$(LATER)"}
    - {name: LATER, valueFrom: {configMapKeyRef: {name: c, key: B}}}
    - {name: UNSET, valueFrom: {secretKeyRef: {name: s, key: absent, optional: true}}}
    - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
    - {name: APP, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
    - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
    - {name: MB, valueFrom: {resourceFieldRef: {resource: requests.memory, divisor: 1Mi}}}
  initContainers:
  - name: missing
    envFrom: [{configMapRef: {name: absent}}]
    env:
    - {name: X, valueFrom: {secretKeyRef: {name: absent, key: k}}}
    - {name: Z, valueFrom: {configMapKeyRef: {name: c, key: absent}}}
    - {name: F, valueFrom: {fieldRef: {fieldPath: spec.nosuch}}}
    - {name: URL, value: "$(X)/$(MORE)"}
`

func environment(t *testing.T, input, container string, overrides ...manifest.Variable) (string, []*manifest.Error) {
	t.Helper()
	set := parse(t, input)
	pod := set.Workloads[0].Pod.DeepCopy()
	pod.Status.PodIP = "10.0.0.7"
	variables, errs := set.Environment(set.Workloads[0], pod, container, overrides)
	return fmt.Sprint(variables), errs
}

func TestEnvironment(t *testing.T) {
	got, errs := environment(t, envInput, "found")
	if want := "[A=$(B) B=2hi$(LATER) S_both=new S_k=hi LATER=2 IP=10.0.0.7 APP=web CPU=2 MB=1024]"; got != want || errs != nil {
		t.Errorf("got %s, %v\nwant %s", got, errs, want)
	}
}

func TestEveryUnresolvedReferenceIsListed(t *testing.T) {
	_, errs := environment(t, envInput, "missing")
	want := []struct {
		line int
		hint string
	}{{27, "--env-file"}, {29, "--env X=VALUE"}, {30, "--env Z=VALUE"}, {31, "--env F=VALUE"}}
	if len(errs) != len(want) {
		t.Fatalf("got %v", errs)
	}
	for i, e := range errs {
		if e.Line != want[i].line || !strings.Contains(e.Hint, want[i].hint) {
			t.Errorf("got %v (%s), want %v", e, e.Hint, want[i])
		}
	}
}

func TestOverridesNeedNoSource(t *testing.T) {
	overrides := []manifest.Variable{{Name: "X", Value: "$(Z)"}, {Name: "Z", Value: "z"}, {Name: "F"}}
	if _, errs := environment(t, envInput, "missing", overrides...); len(errs) != 1 || errs[0].Line != 27 {
		t.Errorf("got %v, want only the envFrom", errs)
	}
	got, errs := environment(t, envInput, "missing", append(overrides, manifest.Variable{Name: "MORE", Value: "m"})...)
	if want := "[X=$(Z) Z=z F= URL=$(Z)/m MORE=m]"; got != want || errs != nil {
		t.Errorf("got %s, %v\nwant %s", got, errs, want)
	}
}

func TestDoublingVariablesAreRefused(t *testing.T) {
	_, errs := environment(t, podWith("env: [{name: A, value: x}"+strings.Repeat(", {name: A, value: $(A)$(A)}", 60)+"]"), "app")
	if len(errs) == 0 || !strings.Contains(errs[0].Message, "limit of 1 MiB") {
		t.Errorf("got %v", errs)
	}
}

func TestDownwardVolumeValues(t *testing.T) {
	pod := only(t, `{kind: Pod, metadata: {annotations: {b: "x\"y", a: "1"}}, spec: {containers: [{name: app}]}}`).Pod
	if got, err := manifest.FieldValue(pod, "metadata.annotations"); err != nil || got != "a=\"1\"\nb=\"x\\\"y\"" {
		t.Errorf("annotations: %q, %v", got, err)
	}
	for name, want := range map[string]string{"limits.cpu": strconv.Itoa(runtime.NumCPU()), "requests.cpu": "0", "limits.gpu": ""} {
		got, err := manifest.ResourceValue(pod, "", &corev1.ResourceFieldSelector{ContainerName: "app", Resource: name})
		if got != want || (err != nil) != (want == "") {
			t.Errorf("%s: %q, %v; want %q", name, got, err, want)
		}
	}
}
