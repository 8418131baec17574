package main

import (
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sonde/sonde/internal/diagnose"
)

func TestAnAppThatCrashesOnAPrivilegedPort(t *testing.T) {
	t.Parallel()
	if diagnose.FirstUnprivilegedPort() <= 987 {
		t.Skip("any user may bind the port on this machine")
	}
	if os.Geteuid() == 0 {
		// A child takes its bounding set from the thread that forks it. Left locked,
		// the thread ends with this test.
		runtime.LockOSThread()
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_NET_BIND_SERVICE, 0, 0, 0); err != nil {
			t.Skip("cannot give up the right to bind:", err)
		}
	}
	cmd := exec.Command("sonde", "run", "-", "--", "puppet", "serve", "-http", "987")
	cmd.Stdin = strings.NewReader(`{apiVersion: v1, kind: Pod, metadata: {name: low}, spec: {restartPolicy: Never,
  containers: [{name: app, image: app, livenessProbe: {httpGet: {port: 987}, initialDelaySeconds: 600}}]}}`)
	out, err := cmd.CombinedOutput()
	for _, event := range []string{`exited with code 1 \(Error\)`, `exited by itself with code 1.*`} {
		if !regexp.MustCompile(event + `\n +hint: port 987 is privileged.*--port 987=`).Match(out) {
			t.Errorf("no hint after %q (%v):\n%s", event, err, out)
		}
	}
}
