//go:build e2e

// Package e2e tests the built binaries against real engines, kubelets and
// servers. It needs Linux and root: go test -tags e2e ./e2e/
package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const module = "github.com/sonde/sonde"

// patience bounds every wait. It is far longer than any wait should take.
const patience = 2 * time.Minute

// scratch is a folder that lasts as long as the test binary.
var scratch string

var cleanups struct {
	sync.Mutex
	list []func() error
}

// atExit runs f after the last test, latest first. It is for what tests share.
func atExit(f func() error) {
	cleanups.Lock()
	defer cleanups.Unlock()
	cleanups.list = append(cleanups.list, f)
}

func TestMain(m *testing.M) {
	var err error
	// The name is short because sockets go below it, and their paths are limited.
	if scratch, err = os.MkdirTemp("", "e2e"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	atExit(func() error { return os.RemoveAll(scratch) })
	code := m.Run()
	for _, f := range slices.Backward(cleanups.list) {
		if err := f(); err != nil {
			fmt.Fprintln(os.Stderr, "clean-up:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// shared returns a getter for something that is made once, when a test first needs it.
func shared[T any](create func() (T, error)) func(testing.TB) T {
	once := sync.OnceValues(create)
	return func(t testing.TB) T {
		t.Helper()
		value, err := once()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// The paths of the binaries. The puppet is static, so that it runs in any image.
var (
	sondeBinary  = shared(func() (string, error) { return goBuild("cmd/sonde") })
	puppetBinary = shared(func() (string, error) { return goBuild("internal/puppet/cmd/puppet", "CGO_ENABLED=0") })
)

// goBuild builds one of the module's programs, and returns its path.
func goBuild(pkg string, env ...string) (string, error) {
	path := filepath.Join(scratch, "bin", filepath.Base(pkg))
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", path, module+"/"+pkg)
	cmd.Env = append(os.Environ(), env...)
	_, err := output(cmd)
	return path, err
}

// output runs cmd and returns its trimmed standard output. An error quotes its standard error.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

// tempFile writes a file that lasts as long as the test, and returns its path.
func tempFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// poll returns once done does, or with an error when patience runs out.
func poll(what string, done func() bool) error {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up waiting for %s", what)
		}
	}
	return nil
}

// sonde returns a command that runs the binary under test.
func sonde(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(sondeBinary(t), args...)
	cmd.Env = os.Environ()
	return cmd
}

// An event is one line of sonde run -o json.
type event struct {
	Time                                  time.Time
	Pod, Container, Type, Reason, Message string
	Hint, Probe, Outcome                  string
	Seconds                               float64
	Streak, Threshold                     int
}

// A process is a command that a test started, and what it has written so far.
type process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr lockedBuffer
	ended          chan struct{}
}

// start starts cmd. At the end of the test it is interrupted if it still runs,
// and its output is logged if the test failed.
func start(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &p.stdout, &p.stderr, 5*time.Second
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.ended)
		_ = cmd.Wait() // wait reads the exit code
	}()
	t.Cleanup(func() {
		defer func() {
			if t.Failed() {
				t.Logf("%s\nstdout:\n%s\nstderr:\n%s", cmd, &p.stdout, &p.stderr)
			}
		}()
		p.interrupt()
	})
	return p
}

// wait returns the exit code, which is -1 if a signal ended the process.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.signal(syscall.SIGQUIT) // a Go program then prints its stacks
		defer time.AfterFunc(5*time.Second, func() { _ = p.cmd.Process.Kill() }).Stop()
		<-p.ended
		p.t.Fatalf("%s did not end", p.cmd)
	}
	return p.cmd.ProcessState.ExitCode()
}

// wantExit waits for the process to end with that code.
func (p *process) wantExit(want int) {
	p.t.Helper()
	if got := p.wait(); got != want {
		p.t.Fatalf("exit code %d, want %d", got, want)
	}
}

func (p *process) signal(signal syscall.Signal) {
	if err := p.cmd.Process.Signal(signal); err != nil && !errors.Is(err, os.ErrProcessDone) {
		p.t.Error(err)
	}
}

// interrupt is Ctrl-C. It returns the exit code.
func (p *process) interrupt() int {
	p.t.Helper()
	p.signal(syscall.SIGINT)
	return p.wait()
}

// events returns the events so far that have one of these reasons, or all of them.
func (p *process) events(reasons ...string) []event {
	p.t.Helper()
	var events []event
	for line := range strings.Lines(p.stdout.String()) {
		if !strings.HasSuffix(line, "\n") {
			break
		}
		var e event
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			p.t.Fatalf("standard output has a line that is not an event: %q", line)
		}
		if len(reasons) == 0 || slices.Contains(reasons, e.Reason) {
			events = append(events, e)
		}
	}
	return events
}

// await waits for an event with that reason whose message holds text, and returns the first.
func (p *process) await(reason, text string) event {
	p.t.Helper()
	var found event
	p.until(fmt.Sprintf("a %s event with %q", reason, text), func() bool {
		events := p.events(reason)
		i := slices.IndexFunc(events, func(e event) bool { return strings.Contains(e.Message, text) })
		if i >= 0 {
			found = events[i]
		}
		return i >= 0
	})
	return found
}

// until waits for done, and fails the test if the process ends first.
func (p *process) until(what string, done func() bool) {
	p.t.Helper()
	err := poll(what, func() bool {
		select {
		case <-p.ended:
			if !done() {
				p.t.Fatalf("the process ended without %s", what)
			}
			return true
		default:
			return done()
		}
	})
	if err != nil {
		p.t.Fatal(err)
	}
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
