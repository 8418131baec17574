package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// brood is a pod whose app, hook and probe each leave children behind. Its first
// verb is what the app does about SIGTERM.
const brood = `
apiVersion: v1
kind: Pod
metadata: {name: brood}
spec:
  terminationGracePeriodSeconds: 600
  containers:
    - name: app
      command: [sh, -c, 'trap %q TERM; sleep 600 & (setsid sleep 600 &); while :; do sleep 0.1; done']
      lifecycle: {postStart: {exec: {command: [sh, -c, 'sleep 600 >/dev/null 2>&1 &']}}}
      readinessProbe: {exec: {command: [sh, -c, 'sleep 600 >/dev/null 2>&1 & exit 0']}, periodSeconds: 1, timeoutSeconds: 60}
      livenessProbe: {exec: {command: [sh, -c, 'sleep 600; :']}, periodSeconds: 1, timeoutSeconds: 600}
`

// A family is a running sonde. All that it starts inherits a mark in its environment.
type family struct {
	t      *testing.T
	cmd    *exec.Cmd
	mark   string
	stdout io.ReadCloser
	lines  *bufio.Scanner
}

func startFamily(t *testing.T, onTerm string) *family {
	t.Helper()
	dir := t.TempDir()
	f := &family{t: t, mark: "FAMILY=" + dir}
	f.cmd = exec.Command("sonde", "run", "--local", "-")
	f.cmd.Stdin = strings.NewReader(fmt.Sprintf(brood, onTerm))
	f.cmd.Env = append(os.Environ(), f.mark, "GORACE=atexit_sleep_ms=0")
	var err error
	if f.stdout, err = f.cmd.StdoutPipe(); err != nil {
		t.Fatal(err)
	}
	if err := f.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	watchdog := time.AfterFunc(time.Minute, func() { _ = f.cmd.Process.Kill() })
	t.Cleanup(func() {
		watchdog.Stop()
		_ = f.cmd.Process.Kill()
	})
	f.lines = bufio.NewScanner(f.stdout)
	f.await("Pod is ready")
	if n := f.members(); n < 5 {
		t.Fatalf("%d processes, want sonde, the app, its two children and the hook's", n)
	}
	return f
}

func (f *family) await(text string) {
	f.t.Helper()
	for f.lines.Scan() {
		if strings.Contains(f.lines.Text(), text) {
			return
		}
	}
	f.t.Fatalf("sonde ended without saying %q", text)
}

func (f *family) members() (n int) {
	files, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, file := range files {
		if env, _ := os.ReadFile(file); strings.Contains(string(env), f.mark+"\x00") {
			n++
		}
	}
	return n
}

func (f *family) signal(signal syscall.Signal) {
	if err := f.cmd.Process.Signal(signal); err != nil {
		f.t.Fatal(err)
	}
}

func (f *family) wantEnd(code int) {
	f.t.Helper()
	_ = f.cmd.Wait() // the code is checked below
	// A sonde that was killed cannot wait for its shims to finish.
	for giveUp := time.Now().Add(time.Minute); code < 0 && f.members() > 0 && time.Now().Before(giveUp); {
		time.Sleep(20 * time.Millisecond)
	}
	if got, left := f.cmd.ProcessState.ExitCode(), f.members(); got != code || left > 0 {
		f.t.Errorf("exit %d with %d processes left, want exit %d and none", got, left, code)
	}
}

func TestNothingOutlivesSonde(t *testing.T) {
	for signal, code := range map[syscall.Signal]int{syscall.SIGINT: 0, syscall.SIGTERM: 0, syscall.SIGHUP: 0, syscall.SIGKILL: -1} {
		t.Run("signal "+strconv.Itoa(int(signal)), func(t *testing.T) {
			t.Parallel()
			f := startFamily(t, "exit")
			f.signal(signal)
			if code == 0 {
				f.await("Pod brood was ready")
			}
			f.wantEnd(code)
		})
	}
	t.Run("closed stdout", func(t *testing.T) {
		t.Parallel()
		f := startFamily(t, "exit")
		_ = f.stdout.Close()
		f.wantEnd(0)
	})
	t.Run("second Ctrl-C", func(t *testing.T) {
		t.Parallel()
		f := startFamily(t, "echo deaf")
		f.signal(syscall.SIGINT)
		f.await("│ deaf")
		time.Sleep(200 * time.Millisecond) // or it would be taken for a copy of the first
		f.signal(syscall.SIGINT)
		f.await("Sent SIGKILL")
		f.wantEnd(1)
	})
}

func TestAStoppedSondeDoesNotBlameTheTarget(t *testing.T) {
	t.Parallel()
	asked := make(chan struct{})
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			close(asked)
			<-r.Context().Done()
		}
	}))
	defer server.Close()

	const timeout = 3 * time.Second
	var out bytes.Buffer
	cmd := exec.Command("sonde", "run", "--attach", "127.0.0.1", "--until-ready", "--for", "1m", "-")
	cmd.Stdout, cmd.Stderr = &out, &out
	cmd.Stdin = strings.NewReader(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
    - {name: app, image: app, readinessProbe: {httpGet: {port: %d}, periodSeconds: 1, timeoutSeconds: %.0f}}
`, netip.MustParseAddrPort(server.Listener.Addr().String()).Port(), timeout.Seconds()))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case <-asked:
	case err := <-ended:
		t.Fatalf("sonde ended with %v before it probed:\n%s", err, &out)
	}
	f := family{t: t, cmd: cmd}
	f.signal(syscall.SIGSTOP)
	time.Sleep(timeout)
	f.signal(syscall.SIGCONT)
	if err := <-ended; err != nil || !strings.Contains(out.String(), "Sonde is behind") || !strings.Contains(out.String(), " 0 failed") {
		t.Errorf("sonde ended with %v, want it to own the delay and count no failure:\n%s", err, &out)
	}
}
