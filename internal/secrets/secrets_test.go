package secrets

import (
	"strings"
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

func TestRedactorKnowsPasswordsInsideValues(t *testing.T) {
	t.Setenv("CI_TOKEN", "CANARYhost")
	set := manifest.Parse("charts/mysql/templates/stable_mysql.yaml", []byte(`
apiVersion: v1
kind: Secret
metadata: {name: s}
stringData: {app: mysql, a: "u:CANARYa@tcp(h)/x", b: "host=h password=CANARYb", c: "user: a\npassword: CANARYc\n", d: "<p>CANARYd123</p>"}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {URL: "redis://:CANARYe@h", API_KEY: CANARYf, conf: "# token: name\n"}}
---
apiVersion: v1
kind: Pod
metadata: {name: db}
spec:
  containers:
  - name: app
    args: [--password, CANARYg]
    env: [{name: DB_PASSWORD, value: CANARYh}, {name: DB, value: "x://u:CANARYi@h"}, {name: AUTH, value: "true"}]
    livenessProbe: {httpGet: {port: 80, path: "/?token=CANARYj"}}
`))
	r := Redactor(&podspec.Spec{Pod: set.Workloads[0].Pod, Set: set})
	for secret := range strings.FieldsSeq("a b c d123 e f g h i j host") {
		if got := r.String("CANARY" + secret); got != "[hidden]" {
			t.Errorf("%s is shown", got)
		}
	}
	const public = "charts/mysql/templates/stable_mysql.yaml:1 charts/mysql/values.yaml name true"
	if got := r.String(public); got != public {
		t.Errorf("got %q", got)
	}
}
