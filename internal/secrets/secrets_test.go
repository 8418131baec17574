package secrets

import (
	"testing"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

func TestRedactor(t *testing.T) {
	set := manifest.Parse("in.yaml", []byte(`
{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {a: aHVudGVyMg==}, stringData: {b: swordfish, user: postgres, role: admin, pw: postgres-pw, port: "5432"}}
---
{apiVersion: v1, kind: Service, metadata: {name: shop-admin}}
---
apiVersion: v1
kind: Pod
metadata: {name: db}
spec:
  containers:
  - name: postgres
    livenessProbe: {httpGet: {port: 5432, httpHeaders: [{name: X-Forwarded-Proto, value: https}]}}
    lifecycle: {preStop: {httpGet: {port: 80, httpHeaders: [{name: Authorization, value: Bearer t0ken}]}}}
`))
	w := set.Workloads[0]
	r := Redactor(&podspec.Spec{Pod: w.Pod, Workload: w, Set: set, Overrides: []manifest.Variable{{Name: "A", Value: "from-a-flag"}, {Name: "B", Value: "true"}}})
	const public = " shop-admin postgres 5432 https true"
	if got, want := r.String("admin postgres-pw hunter2 swordfish t0ken from-a-flag"+public), "[hidden] [hidden] [hidden] [hidden] [hidden] [hidden]"+public; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
