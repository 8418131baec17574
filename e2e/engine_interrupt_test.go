//go:build e2e

package e2e

import (
	"bufio"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"
)

const appWithDependency = `
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: work, emptyDir: {}}]
  containers:
  - name: app
    image: puppet:1
    args: [serve, -http, "80"]
    env: [{name: DATABASE, value: "db:80"}]
    volumeMounts: [{name: work, mountPath: /work}]
    livenessProbe: {exec: {command: ["true"]}, periodSeconds: 1, timeoutSeconds: 60}
---
apiVersion: v1
kind: Pod
metadata: {name: db, labels: {app: db}}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: db, image: "bare:1", args: [serve, -http, "80"]}]
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {selector: {app: db}, ports: [{port: 80}]}
`

// testInterruptions stops sonde test at points of its setup. Each point is an
// event of the engine's, so it does not depend on the speed of the machine.
func testInterruptions(t *testing.T, e *engine) {
	empty, file := e.inventory(t), tempFile(t, "app.yaml", appWithDependency)
	for _, point := range []struct {
		event  string
		count  int
		signal syscall.Signal
	}{
		{"image import", 1, syscall.SIGINT},
		{"container create", 1, syscall.SIGINT},
		{"container start", 3, syscall.SIGINT}, // the dependency
		{"volume create", 1, syscall.SIGINT},
		{"container exec_start", 1, syscall.SIGINT},
		{"image import", 1, syscall.SIGKILL},
		{"container create", 1, syscall.SIGKILL},
		{"container exec_start", 1, syscall.SIGKILL},
	} {
		when := fmt.Sprintf("after %q at %s %d", point.signal, point.event, point.count)
		now := time.Now()
		events := e.command("events", "--since", fmt.Sprintf("%d.%09d", now.Unix(), now.Nanosecond()), "--format", "{{.Type}} {{.Action}}")
		lines, err := events.StdoutPipe()
		if err == nil {
			err = events.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		p := start(t, e.out(sonde(t, "test", file, "--workload", "web")))
		go func() {
			<-p.ended
			_ = events.Process.Kill()
		}()
		seen := 0
		for scanner := bufio.NewScanner(lines); seen < point.count && scanner.Scan(); {
			if strings.HasPrefix(scanner.Text(), point.event) {
				seen++
			}
		}
		if p.signal(point.signal); seen < point.count {
			t.Fatalf("the run ended before %s %d", point.event, point.count)
		}
		if p.wait() == 0 {
			t.Errorf("exit code 0 %s", when)
		}
		_ = events.Wait() // it was killed
		if point.signal == syscall.SIGKILL {
			runImages(t, e, oneShot, "--for", "2m").wantExit(0)
		}
		e.wantInventory(t, when, empty)
	}
}
