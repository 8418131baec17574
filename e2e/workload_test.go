//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// verdicts returns "drill=Reason" for each result of a sonde test -o json that has ended.
func verdicts(t *testing.T, p *process) string {
	t.Helper()
	var report struct {
		Drills []struct{ Name, Reason string }
	}
	if err := json.Unmarshal([]byte(p.stdout.String()), &report); err != nil {
		t.Fatal(err)
	}
	var all []string
	for _, d := range report.Drills {
		all = append(all, d.Name+"="+d.Reason)
	}
	return strings.Join(all, " ")
}

// TestTheWholeWorkload covers what needs a real engine: names, addresses and shared volumes.
func TestTheWholeWorkload(t *testing.T) {
	const input = `
apiVersion: apps/v1
kind: %s
metadata: {name: web}
spec:
  %s
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
      containers:
      - name: app
        image: puppet:1
        command: [sh, -c, '%s; exec puppet app']
        volumeMounts: [{name: data, mountPath: /data}]
        readinessProbe: {exec: {command: [sh, -c, '%s']}, periodSeconds: 1, timeoutSeconds: 9, failureThreshold: 1}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 8080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {clusterIP: None, selector: {app: db}, ports: [{port: 80}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: db, labels: {app: db}}
spec: {containers: [{name: db, image: "puppet:1", args: [serve, -http, "80"]}]}`
	run := func(kind, fields, first, probe, want string, flags ...string) func(*testing.T) {
		return func(t *testing.T) {
			file := tempFile(t, "app.yaml", fmt.Sprintf(input, kind, fields, first, probe))
			drill, _, _ := strings.Cut(want, "=")
			p := start(t, theEngine(t).out(sonde(t, append([]string{"test", file, "-o", "json", "--workload", "web",
				"--volume", "data=", "--starts", "1", "--watch", "3s", "--drills", drill}, flags...)...)))
			if p.wait(); verdicts(t, p) != want {
				t.Errorf("got %s, want %s", verdicts(t, p), want)
			}
		}
	}
	outage := []string{"--fault", "db=down", "--outage-for", "3s", "--recover-limit", "1s"}
	const resolveOnce = `grep -m1 "\sdb$" /etc/hosts | cut -f1 >/tmp/db`
	runTogether(t, map[string]func(*testing.T){
		"a new address": run("Deployment", "", "true", "wget -qO- http://db/", "outage=Recovers", outage...),
		"a stale address": run("Deployment", "", resolveOnce, "wget -qO- http://$$(cat /tmp/db)/", "outage=NoRecovery",
			append(outage, "--with", "db")...),
		"a lock on a claim": run("Deployment", "", "test -s /data/held && exit 1; echo >/data/held",
			"true", "rollout=ClaimHeld"),
		"its own resolver": run("Deployment", "", "timeout 1 nslookup db", "true", "start=NeedsDNS", "--with", "db"),
		"the API":          run("Deployment", "", "wget https://$$KUBERNETES_SERVICE_HOST/", "true", "start=NeedsAPI"),
		"its peers": run("StatefulSet", "replicas: 3\n  serviceName: web", "i=1", "i=1; wget http://web-$$i.web/",
			"start=NeedsPeers", "--start-limit", "5s"),
		"a job": run("Deployment", "", "true", "true", "shutdown=ExitsInTime", "--request", "{exec: [wget, -qO-, 'http://db/']}",
			"--with", "db"),
	})
}
