//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/puppet"
)

func unusedPort(t *testing.T) int {
	t.Helper()
	port, err := puppet.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	return port
}

func runLocally(t *testing.T, container string, flags ...string) *process {
	t.Helper()
	manifest := tempFile(t, "pod.yaml", `{apiVersion: v1, kind: Pod, metadata: {name: real}, spec: {terminationGracePeriodSeconds: 2, containers: [{name: app, `+container+`}]}}`)
	return start(t, sonde(t, append([]string{"run", "--local", "-o", "json", manifest}, flags...)...))
}

// below returns the processes with that name that pid has started.
func below(t *testing.T, pid int, name string) (pids []int) {
	t.Helper()
	all, err := proc.All()
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range proc.Descendants(all, pid, 0) {
		if p.Name == name {
			pids = append(pids, p.PID)
		}
	}
	return pids
}

func TestFrozenNginxIsRestarted(t *testing.T) {
	t.Parallel()
	plain, h2c, dir := unusedPort(t), unusedPort(t), t.TempDir()
	config := tempFile(t, "nginx.conf", fmt.Sprintf(`daemon off; pid nginx.pid; error_log stderr; events {}
http {
  access_log off;
  server { listen %d; location / { return 200; } }
  server { listen %d http2; location / { if ($server_protocol != "HTTP/2.0") { return 500; } return 200; } }
}`, plain, h2c))
	run := runLocally(t, fmt.Sprintf(`command: [nginx, -e, stderr, -p, %q, -c, %q],
		startupProbe: {tcpSocket: {port: %d}, periodSeconds: 1, failureThreshold: 60},
		livenessProbe: {httpGet: {port: %[3]d}, periodSeconds: 1, timeoutSeconds: 2, failureThreshold: 2},
		readinessProbe: {httpGet: {port: %d, protocol: HTTP2}, periodSeconds: 1}`, dir, config, plain, h2c), "--feature-gates=H2CContainerProbe=true")
	run.await("Ready", "")

	frozen := below(t, run.cmd.Process.Pid, "nginx")
	if len(frozen) != 2 {
		t.Fatalf("%d nginx processes, want a master and a worker", len(frozen))
	}
	for _, pid := range frozen {
		if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
			t.Fatal(err)
		}
	}
	run.await("Unhealthy", "Liveness probe failed: Get")
	run.await("Killing", "failed liveness probe, will be restarted")
	run.until("a second Ready", func() bool { return len(run.events("Ready")) == 2 })
	for _, pid := range frozen {
		if syscall.Kill(pid, 0) == nil {
			t.Errorf("process %d outlived its container", pid)
		}
	}
	if code := run.interrupt(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestRedisUnderTCPAndExecProbes(t *testing.T) {
	t.Parallel()
	port := strconv.Itoa(unusedPort(t))
	run := runLocally(t, fmt.Sprintf(`command: [redis-server, --port, "$(PORT)", --protected-mode, "no", --save, ""], workingDir: %q,
		env: [{name: PORT, value: "%s"}],
		startupProbe: {tcpSocket: {port: %[2]s}, periodSeconds: 1, failureThreshold: 60},
		livenessProbe: {tcpSocket: {port: %[2]s}, periodSeconds: 1},
		readinessProbe: {exec: {command: [redis-cli, -e, -p, "$(PORT)", ping]}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 1}`, t.TempDir(), port))
	run.await("Ready", "")

	// With a password, ping fails, and the port stays open.
	if _, err := output(exec.Command("redis-cli", "-p", port, "config", "set", "requirepass", "x")); err != nil {
		t.Fatal(err)
	}
	run.await("Unhealthy", "Readiness probe failed: NOAUTH")
	run.await("NotReady", "")
	if kills := run.events("Killing"); len(kills) > 0 {
		t.Errorf("readiness killed: %+v", kills)
	}
}

func TestSondeAsPID1(t *testing.T) {
	t.Parallel()
	manifest := tempFile(t, "pod.yaml", `{apiVersion: v1, kind: Pod, metadata: {name: one}, spec: {containers: [{name: app,
		command: [sh, -c, 'while :; do (true &); sleep 0.1; done'], readinessProbe: {exec: {command: [sh, -c, 'sleep 600 >/dev/null 2>&1 &']}, periodSeconds: 1, timeoutSeconds: 10}}]}}`)
	run := start(t, exec.Command("unshare", "--pid", "--fork", "--mount-proc", "--kill-child", sondeBinary(t), "run", "--local", "-o", "json", manifest))
	run.await("Ready", "")
	pid := below(t, run.cmd.Process.Pid, "sonde")[0]

	// An orphan from outside, as docker exec leaves them.
	if _, err := output(exec.Command("nsenter", "--target", strconv.Itoa(pid), "--pid", "sh", "-c", "sleep 1 >/dev/null 2>&1 &")); err != nil {
		t.Fatal(err)
	}
	run.until("the orphan being reaped", func() bool {
		all, _ := proc.All()
		return !slices.ContainsFunc(all, func(p proc.Process) bool { return p.Parent == pid && (p.Name == "sleep" || p.Name == "sh") })
	})
	if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	run.wantExit(0)
	run.await("Exited", "")
}
