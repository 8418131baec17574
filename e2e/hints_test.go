//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"
)

// TestHintsInImages has the faults that only an image can show.
func TestHintsInImages(t *testing.T) {
	const idle = `args: [pause], `
	const lowPortsPrivileged = `
  securityContext: {sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "1024"}]}`
	tests := map[string]func(*testing.T){}
	for name, tc := range map[string]struct{ container, reasons, want string }{
		"no such program": {`image: "puppet:1", ` + idle + `livenessProbe: {exec: {command: [curl, localhost]}, OFTEN}`,
			"Unhealthy", `no such program as "curl" in the image`},
		"no shell": {`image: "bare:1", ` + idle + `livenessProbe: {exec: {command: [sh, -c, "true"]}, OFTEN}`,
			"Unhealthy", `no shell "sh" in the image`},
		"no interpreter": {`image: "puppet:1", command: [sh, -c, 'echo "#!/bin/bash" >/tmp/ok; chmod +x /tmp/ok; exec puppet pause'], readinessProbe: {exec: {command: [/tmp/ok]}, OFTEN}`,
			"Unhealthy", "the shell or loader that it needs is not in the image"},
		"a stray child": {`image: "puppet:1", ` + idle + `livenessProbe: {exec: {command: [sh, -c, "sleep 600 >/dev/null 2>&1 & sleep 1"]}, OFTEN}`,
			"Probed", `"sleep" outlived it`},
		"a kill that the engine does not explain": {`image: "puppet:1", command: [sh, -c, "exit 137"], resources: {limits: {memory: 64Mi}}`,
			"Exited", "probably went past its memory limit of 64Mi"},
		"a probe that needs too much memory": {`image: "puppet:1", ` + idle + `resources: {limits: {memory: 32Mi}}, livenessProbe: {exec: {command: [sh, -c, "sleep 1; dd if=/dev/zero of=/dev/null bs=64M count=1"]}, OFTEN}`,
			"Unhealthy Exited", "liveness probe's command was killed while it ran, so it probably takes the container past its memory limit of 32Mi"},
		"loopback only": {`image: "bare:1", args: [serve, -bind, 127.0.0.1, -http, "8080"], livenessProbe: {tcpSocket: {port: 8080}, OFTEN, failureThreshold: 1, initialDelaySeconds: 1}`,
			"Unhealthy", "loopback only (127.0.0.1:8080)"},
		"another port": {`image: "bare:1", args: [serve, -http, "3000"], readinessProbe: {httpGet: {port: 8080}, OFTEN}`,
			"Unhealthy", ":3000, and not on 8080"},
		"not listening yet": {`image: "bare:1", ` + idle + `readinessProbe: {httpGet: {port: 8080}, OFTEN}`,
			"Unhealthy", "not listening on port 8080 yet"},
		"the image's user may not bind": {`image: "unprivileged:1", args: [serve, -http, "80"], readinessProbe: {httpGet: {port: 80}, OFTEN}`,
			"Exited", "port 80 is privileged"},
	} {
		tests[name] = func(t *testing.T) {
			p := runImages(t, theEngine(t), lowPortsPrivileged+"\n  containers: [{name: app, "+tc.container+"}]")
			p.until("the hint "+tc.want, func() bool {
				return slices.ContainsFunc(p.events(strings.Fields(tc.reasons)...), func(e event) bool { return strings.Contains(e.Hint, tc.want) })
			})
			p.interrupt()
		}
	}
	tests["a sound app"] = func(t *testing.T) {
		p := runImages(t, theEngine(t), `
  containers:
  - name: app
    image: puppet:1
    args: [serve, -http, "80", -delay, 2s]
    startupProbe: {httpGet: {port: 80}, OFTEN, failureThreshold: 100}
    readinessProbe: {exec: {command: [sh, -c, "puppet exec | cat"]}, OFTEN}`)
		p.await("Ready", "")
		p.interrupt()
		for _, e := range p.events("Probed", "Unhealthy", "Exited") {
			if e.Hint != "" {
				t.Errorf("%s has the hint %q", e.Reason, e.Hint)
			}
		}
	}
	theEngine(t).loadImage(t, "unprivileged:1", puppetBinary(t), "USER 1000")
	runTogether(t, tests)
}
