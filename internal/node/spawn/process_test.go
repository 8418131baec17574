//go:build unix

package spawn

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sonde/sonde/probe"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func sh(script string) []string { return []string{"sh", "-c", script} }

// start runs a script, and returns the number that it prints first.
func start(t *testing.T, c Command) (*Process, int) {
	t.Helper()
	r, w := io.Pipe()
	c.Stdout = w
	p, err := Start(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { p.Kill(); p.Wait() })
	var n int
	if _, err := fmt.Fscanln(bufio.NewReader(r), &n); err != nil {
		t.Fatal(err)
	}
	_ = r.Close()
	return p, n
}

// exists is true of zombies too.
func exists(pid int) bool { return syscall.Kill(pid, 0) == nil }

func TestCommandGetsWhatItWasGiven(t *testing.T) {
	dir := t.TempDir()
	script := "#!/bin/sh\nprintf '%s|' \"$1\" \"$A\" \"${GOMAXPROCS-}\"; cat here; cat; echo err >&2; [ ! -e /dev/fd/4 ] && exit 7"
	if err := errors.Join(os.WriteFile(filepath.Join(dir, "tool"), []byte(script), 0o700), os.WriteFile(filepath.Join(dir, "here"), []byte("cwd|"), 0o600)); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	p, err := Start(Command{
		Argv: []string{"tool", "a \xff\nb"}, Env: []string{"A=old", "A=new", "PATH=" + dir + ":" + os.Getenv("PATH")},
		Dir: dir, Stdout: &out, Stderr: &out,
	})
	if err != nil {
		t.Fatal(err)
	}
	if exit, want := p.Wait(), "a \xff\nb|new||cwd|err\n"; exit.Code != 7 || out.String() != want {
		t.Errorf("exit %d with %q, want 7 with %q", exit.Code, &out, want)
	}
}

func TestStartErrorsKeepTheirCause(t *testing.T) {
	for want, c := range map[error]Command{
		exec.ErrNotFound: {Argv: []string{"no-such-program"}},
		fs.ErrPermission: {Argv: []string{"./process_test.go"}},
		fs.ErrNotExist:   {Argv: []string{"true"}, Dir: "no-such-folder"},
	} {
		if _, err := Start(c); !errors.Is(err, want) {
			t.Errorf("%v: got %v, want %v", c.Argv, err, want)
		}
	}
}

func TestNothingOutlivesTheCommand(t *testing.T) {
	children := map[string]string{"child": "sleep 600 & echo $!", "orphan": "(sleep 600 & echo $!)"}
	if _, err := exec.LookPath("setsid"); err == nil && runtime.GOOS == "linux" {
		children["daemon"] = `(setsid sh -c 'echo $$; exec sleep 600' &)`
	}
	for name, child := range children {
		for how, end := range map[string]func(*Process){
			"exit": func(p *Process) { p.Signal(syscall.SIGKILL, Main) },
			"kill": (*Process).Kill,
		} {
			t.Run(name+"/"+how, func(t *testing.T) {
				p, pid := start(t, Command{Argv: sh(child + "; exec sleep 600")})
				end(p)
				if exit := p.Wait(); exit.Code != 137 || (runtime.GOOS == "linux" && exists(pid)) {
					t.Errorf("exit %d; the child exists: %v", exit.Code, exists(pid))
				}
			})
		}
	}
}

func TestScopeOfASignal(t *testing.T) {
	// The wrapper outlives the signal, and then says what became of its child.
	const wrapper = `sleep 600 & trap 'kill -USR1 $!; wait $!; exit $?' TERM; echo 0; while :; do sleep 0.05; done`
	for scope, want := range map[Scope]syscall.Signal{Main: syscall.SIGUSR1, Group: syscall.SIGTERM} {
		p, _ := start(t, Command{Argv: sh(wrapper)})
		p.Signal(syscall.SIGTERM, scope)
		if got := p.Wait().Code; got != 128+int(want) {
			t.Errorf("scope %d: the child ended with %d, want %v", scope, got, want)
		}
	}
}

func TestAWrapperThatDiesLeavesItsChildTimeToStop(t *testing.T) {
	const child = `trap "sleep 0.3; exit 5" TERM; echo 0; while :; do sleep 0.05; done`
	p, _ := start(t, Command{Argv: sh("sh -c '" + child + "'; :")})
	p.Signal(syscall.SIGTERM, Group)
	if code := p.Wait().Code; runtime.GOOS == "linux" && code != 5 {
		t.Errorf("exit %d, want the child's 5", code)
	}
}

func TestLingerKeepsChildrenUntilKill(t *testing.T) {
	p, pid := start(t, Command{Argv: sh("sleep 600 & echo $!"), Linger: true})
	if exit := p.Exited(); exit.Code != 0 || !exists(pid) {
		t.Fatalf("exit %d; the child exists: %v", exit.Code, exists(pid))
	}
	if processes, err := p.Processes(); err != nil || len(processes) != 1 || processes[0].PID != pid {
		t.Errorf("processes %+v, %v; want only %d", processes, err, pid)
	}
	p.Kill()
	if p.Wait(); runtime.GOOS == "linux" && exists(pid) {
		t.Error("the child outlived Kill")
	}
}

func TestAKilledShimTakesItsCommandAlong(t *testing.T) {
	p, _ := start(t, Command{Argv: sh("echo 0; exec sleep 600")})
	if err := p.shim.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	if code := p.Wait().Code; code != 137 {
		t.Errorf("exit %d, want 137", code)
	}
}

func TestExecProbesWaitForTheirOutputAndLeaveNoStrays(t *testing.T) {
	for script, want := range map[string]struct {
		timeout time.Duration
		outcome probe.Outcome
		message string
		held    bool
	}{
		"sleep 600 & echo no; exit 1":                          {2 * time.Second, probe.Failure, "no\n", true},
		"sleep 600 >/dev/null &":                               {2 * time.Second, probe.Success, "", true},
		"sleep 600 >/dev/null 2>&1 &":                          {time.Minute, probe.Success, "", false},
		"sleep 600 & wait":                                     {2 * time.Second, probe.Failure, `command timed out: "sh -c sleep 600 & wait" timed out after 2s`, false},
		"{ sleep 0.2; echo late; exec sleep 600 >&- 2>&-; } &": {time.Minute, probe.Success, "late\n", false},
	} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			var e Execer
			got := (&probe.Exec{Command: sh(script), Start: e.Exec}).Probe(context.Background(), want.timeout)
			if got.Outcome != want.outcome || got.Message != want.message || errors.Is(got.Err, probe.ErrOutputHeld) != want.held {
				t.Errorf("%v %q, because %v", got.Outcome, got.Message, got.Err)
			}
			// The child may not have become sleep yet.
			if strays := e.Strays(); len(strays) != 1 || !slices.Contains([]string{"sh", "sleep"}, strays[0]) {
				t.Errorf("strays %q", strays)
			}
		})
	}
}
