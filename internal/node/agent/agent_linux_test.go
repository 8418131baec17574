package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/nettest"

	"github.com/sonde/sonde/internal/node/agent/server"
	"github.com/sonde/sonde/internal/node/agent/wire"
	"github.com/sonde/sonde/internal/puppet"
	"github.com/sonde/sonde/probe"
)

// TestMain makes the test binary an agent if it is started with a role.
func TestMain(m *testing.M) {
	if role := os.Getenv(wire.RoleVariable); role != "" {
		<-server.Serve(wire.Role(role), struct {
			io.Reader
			io.WriteCloser
		}{os.Stdin, os.Stdout}).Done()
		os.Exit(0)
	}
	goleak.VerifyTestMain(m)
}

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

// A child is an agent that runs as a process of this machine.
type child struct {
	*Agent
	cmd *exec.Cmd
}

func startChild(t testing.TB, role wire.Role) child {
	t.Helper()
	cmd := exec.Command(must(os.Executable())(t))
	cmd.Env = append(cmd.Environ(), wire.RoleVariable+"="+string(role), "GORACE=atexit_sleep_ms=0")
	stream := struct {
		io.Reader
		io.WriteCloser
	}{must(cmd.StdoutPipe())(t), must(cmd.StdinPipe())(t)}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	c := child{New(stream), cmd}
	t.Cleanup(func() {
		c.Close()
		_ = cmd.Wait() // some tests kill it
	})
	check(t, c.Ping())
	return c
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c child) dial(ctx context.Context, _, address string) (net.Conn, error) {
	return c.Dial(ctx, netip.MustParseAddrPort(address))
}

func TestConn(t *testing.T) {
	c := startChild(t, wire.Node)
	l := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer l.Close()
	nettest.TestConn(t, func() (ours, theirs net.Conn, stop func(), err error) {
		if ours, err = c.dial(context.Background(), "tcp", l.Addr().String()); err == nil {
			theirs, err = l.Accept()
		}
		return ours, theirs, func() { ours.Close(); theirs.Close() }, err
	})
}

// hangUp serves by ending each connection, after its request or at once.
func hangUp(read, reset bool) func(net.Listener) error {
	return func(l net.Listener) error {
		for {
			conn, err := l.Accept()
			if err != nil {
				return err
			}
			if read {
				_, _ = conn.Read(make([]byte, 4096))
			}
			if reset {
				_ = conn.(*net.TCPConn).SetLinger(0)
			}
			_ = conn.Close()
		}
	}
}

// verdict tries again, as the kubelet does, if a busy machine made the agent late.
func verdict(t *testing.T, p probe.Prober, timeout time.Duration) (result probe.Result) {
	for range 10 {
		if result = p.Probe(t.Context(), timeout); !errors.Is(result.Err, errLate) {
			break
		}
	}
	return result
}

func TestProbesReadAsWithADirectDial(t *testing.T) {
	const host = "127.0.0.1"
	closed, web := must(puppet.FreePort())(t), puppet.Start(t, puppet.ServeHTTP)
	secure, rpc := puppet.Start(t, puppet.ServeHTTPS), puppet.Start(t, puppet.ServeGRPC)
	type maker = func(probe.DialFunc) probe.Prober
	tcp := func(port int) maker {
		return func(d probe.DialFunc) probe.Prober { return &probe.TCP{Host: host, Port: port, Dial: d} }
	}
	get := func(scheme probe.Scheme, port int, path string) maker {
		return func(d probe.DialFunc) probe.Prober {
			return &probe.HTTP{Scheme: scheme, Host: host, Port: port, Path: path, Dial: d}
		}
	}
	grpc := func(port int) maker {
		return func(d probe.DialFunc) probe.Prober { return &probe.GRPC{Host: host, Port: port, Dial: d} }
	}
	tests := map[string]struct {
		prober maker
		want   probe.Outcome
	}{
		"tcp":          {tcp(web), probe.Success},
		"tcp refused":  {tcp(closed), probe.Failure},
		"http":         {get(probe.Plain, web, "/hops/3"), probe.Success},
		"http endless": {get(probe.Plain, web, "/endless"), probe.Success},
		"http 503":     {get(probe.Plain, web, "/status/503"), probe.Failure},
		"http refused": {get(probe.Plain, closed, "/"), probe.Failure},
		"http EOF":     {get(probe.Plain, puppet.Start(t, hangUp(true, false)), "/"), probe.Failure},
		"http reset":   {get(probe.Plain, puppet.Start(t, hangUp(true, true)), "/"), probe.Failure},
		"http timeout": {get(probe.Plain, web, "/sleep/1m"), probe.Failure},
		"https":        {get(probe.HTTPS, secure, "/"), probe.Success},
		"grpc":         {grpc(rpc), probe.Success},
		"grpc refused": {grpc(closed), probe.Failure},
	}
	sourcePort := regexp.MustCompile(`:\d+->`)
	c := startChild(t, wire.Node)
	for name, test := range tests {
		timeout := time.Minute
		if name == "http timeout" || name == "grpc refused" { // these last as long as they may
			timeout = 500 * time.Millisecond
		}
		direct, got := test.prober(nil).Probe(t.Context(), timeout), verdict(t, test.prober(c.dial), timeout)
		if got.Outcome != test.want || sourcePort.ReplaceAllString(got.Message, "") != sourcePort.ReplaceAllString(direct.Message, "") {
			t.Errorf("%s: %v %.200q, want %v %.200q", name, got.Outcome, got.Message, test.want, direct.Message)
		}
	}
}

func TestResetRightAfterTheHandshakeIsAConnection(t *testing.T) {
	c, port := startChild(t, wire.Node), puppet.Start(t, hangUp(false, true))
	for range 200 {
		conn := must(c.dial(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", port)))(t)
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
			t.Fatalf("read: %v, want a reset", err)
		}
		conn.Close()
	}
}

func TestDialTimeout(t *testing.T) {
	// Linux drops the handshakes that a full backlog has no room for.
	fd := must(syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0))(t)
	defer syscall.Close(fd)
	if err := errors.Join(syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), syscall.Listen(fd, 0)); err != nil {
		t.Fatal(err)
	}
	port := must(syscall.Getsockname(fd))(t).(*syscall.SockaddrInet4).Port
	defer must(net.Dial("tcp", fmt.Sprint("127.0.0.1:", port)))(t).Close()

	got := verdict(t, &probe.TCP{Host: "127.0.0.1", Port: port, Dial: startChild(t, wire.Node).dial}, 500*time.Millisecond)
	if want := fmt.Sprintf("dial tcp 127.0.0.1:%d: i/o timeout", port); got.Outcome != probe.Failure || got.Message != want {
		t.Errorf("%v %q, want a failure with %q", got.Outcome, got.Message, want)
	}
}

func TestTroubleWithTheStreamIsNotTheTargets(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			c := startChild(t, wire.Node)
			defer c.cmd.Process.Signal(syscall.SIGCONT) //nolint:errcheck // it may be dead
			conn := must(c.dial(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", puppet.Start(t, puppet.ServeHTTP))))(t)
			defer conn.Close()
			if err := c.cmd.Process.Signal(signal); err != nil {
				t.Fatal(err)
			}
			for !strings.ContainsAny(strings.Fields(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", c.cmd.Process.Pid)))(t)))[2], "TZ") {
				time.Sleep(time.Millisecond)
			}

			defer time.AfterFunc(3*lateAnswer, func() { _ = c.cmd.Process.Signal(syscall.SIGCONT) }).Stop()
			var probing sync.WaitGroup
			defer probing.Wait()
			probing.Go(func() {
				tcp := probe.TCP{Host: "127.0.0.1", Port: conn.RemoteAddr().(*net.TCPAddr).Port, Dial: c.dial}
				if got := tcp.Probe(t.Context(), 100*time.Millisecond); got.Outcome != probe.Error || !errors.Is(got.Err, probe.ErrLocal) {
					t.Errorf("probe: %v %q, want an error of our own", got.Outcome, got.Message)
				}
			})
			_ = conn.SetDeadline(time.Now().Add(10 * time.Millisecond))
			if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, probe.ErrLocal) || errors.Is(err, io.EOF) {
				t.Errorf("read: %v, want an error of our own", err)
			}
		})
	}
}

func TestSlowTargetDelaysNoOtherAndNothingLeaks(t *testing.T) {
	c, port := startChild(t, wire.Node), puppet.Start(t, puppet.ServeHTTP)
	descriptors := func() int {
		return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", c.cmd.Process.Pid)))(t))
	}
	before := descriptors()
	ctx, cancel := context.WithCancel(t.Context())
	var slow, quick sync.WaitGroup
	for range 20 {
		slow.Go(func() { (&probe.HTTP{Host: "127.0.0.1", Port: port, Path: "/sleep/1h", Dial: c.dial}).Probe(ctx, 0) })
		quick.Go(func() {
			for range 20 {
				if got := (&probe.HTTP{Host: "127.0.0.1", Port: port, Dial: c.dial}).Probe(ctx, time.Minute); got.Outcome != probe.Success {
					t.Error(got.Message)
				}
			}
		})
	}
	quick.Wait()
	cancel()
	slow.Wait()
	for deadline := time.Now().Add(time.Minute); descriptors() != before; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d descriptors, want %d", descriptors(), before)
		}
	}
}

func TestProcesses(t *testing.T) {
	c, victim := startChild(t, wire.Watcher), startChild(t, wire.Pause)
	pid, others := victim.cmd.Process.Pid, must(c.PIDs())(t)
	if !slices.Contains(others, pid) {
		t.Fatalf("%d is not among %v", pid, others)
	}
	others = slices.DeleteFunc(others, func(other int) bool { return other == pid || other == os.Getpid() || other == c.cmd.Process.Pid })
	marked := map[int]bool{}
	for _, p := range must(c.Processes(wire.Filter{Skip: others, Variable: wire.RoleVariable + "=pause"}))(t) {
		if p.PID == os.Getpid() || p.Parent == os.Getpid() {
			marked[p.PID] = p.HasVariable
		}
	}
	if want := map[int]bool{os.Getpid(): false, pid: true}; !maps.Equal(marked, want) {
		t.Errorf("processes %v, want %v", marked, want)
	}
	if got := must(c.Processes(wire.Filter{Cgroup: "no such group"}))(t); len(got) > 0 {
		t.Errorf("%d processes in a group that does not exist", len(got))
	}
	// Signal 0 only asks whether the process exists.
	if c.Kill(0, 0) == nil || c.Kill(-1, 0) == nil {
		t.Error("the agent signals a group of processes")
	}
	if victim.Kill(pid, 0) == nil {
		t.Error("a pause helper signals processes")
	}
	check(t, c.Kill(pid, SIGKILL))
	<-victim.Done()
}

func TestTakingOverAPipe(t *testing.T) {
	c := startChild(t, wire.Watcher)
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	fd := int(w.Fd())
	want := wire.Descriptor{FD: fd, Name: must(os.Readlink(fmt.Sprint("/proc/self/fd/", fd)))(t), WriteOnly: true}
	if open := must(c.Descriptors(os.Getpid()))(t); !slices.Contains(open, want) {
		t.Errorf("%v is not among %v", want, open)
	}
	pipe := must(c.OpenPipe(os.Getpid(), fd))(t)
	defer pipe.Close()
	_ = r.Close()
	for range 4 { // more than fits in it
		must(w.Write(make([]byte, 30<<10)))(t)
		if pipe.Drain() {
			t.Fatal("it ended while it had a writer")
		}
	}
	_ = w.Close()
	for deadline := time.Now().Add(time.Minute); !pipe.Drain(); {
		if time.Now().After(deadline) {
			t.Fatal("it never ended")
		}
	}
}

func TestAgentExitsWhenItsStreamCloses(t *testing.T) {
	c := startChild(t, wire.Node)
	c.Close()
	if err := c.cmd.Wait(); err != nil {
		t.Error(err)
	}
}
