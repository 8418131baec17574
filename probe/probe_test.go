package probe

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sonde/sonde/internal/puppet"
)

func TestTCP(t *testing.T) {
	open, closed := puppet.Start(t, puppet.ServeTCP), closedPort(t)
	want(t, (&TCP{Host: local, Port: open}).Probe(t.Context(), patient), Success, open, "")
	want(t, (&TCP{Host: local, Port: closed}).Probe(t.Context(), patient), Failure, closed, "dial tcp 127.0.0.1:PORT: connect: connection refused")

	silent := func(ctx context.Context, _, _ string) (net.Conn, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	want(t, (&TCP{Host: local, Port: open, Dial: silent}).Probe(t.Context(), time.Millisecond), Failure, open, "context deadline exceeded")
}

func TestIPv6(t *testing.T) {
	l, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("no IPv6 loopback:", err)
	}
	defer l.Close()
	go func() { _ = puppet.ServeHTTP(l) }()
	port := l.Addr().(*net.TCPAddr).Port
	want(t, (&HTTP{Host: "::1", Port: port}).Probe(t.Context(), patient), Success, port, "ok")
	want(t, (&TCP{Host: "::1", Port: port}).Probe(t.Context(), patient), Success, port, "")
}

func networkProbers(port int, dial DialFunc) map[string]Prober {
	return map[string]Prober{
		"http":  &HTTP{Host: local, Port: port, Dial: dial},
		"https": &HTTP{Scheme: HTTPS, Host: local, Port: port, Dial: dial},
		"h2c":   &HTTP{Scheme: H2C, Host: local, Port: port, Dial: dial},
		"tcp":   &TCP{Host: local, Port: port, Dial: dial},
		"grpc":  &GRPC{Host: local, Port: port, Dial: dial},
	}
}

func TestOurOwnTroubleIsNeverTheTargetsFailure(t *testing.T) {
	exhausted := &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("socket", syscall.EMFILE)}
	probers := networkProbers(1, func(context.Context, string, string) (net.Conn, error) { return nil, exhausted })
	probers["lookup"] = &TCP{Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, &net.DNSError{Name: "pod.test", Err: exhausted.Error()}
	}}
	probers["bind"] = &TCP{Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("bind", syscall.EADDRINUSE)}
	}}
	probers["exec"] = &Exec{Command: []string{"x"}, Start: func(context.Context, []string, io.Writer, io.Writer) (func() (int, error), error) {
		return nil, exhausted
	}}
	for name, p := range probers {
		if result := p.Probe(t.Context(), brief); result.Outcome != Error || !errors.Is(result.Err, ErrLocal) {
			t.Errorf("%s: got %v %q", name, result.Outcome, result.Message)
		}
	}
}

func TestACancelledAttemptIsAnError(t *testing.T) {
	for name := range networkProbers(1, nil) {
		ctx, cancel := context.WithCancel(t.Context())
		// The server takes the connection and says nothing.
		p := networkProbers(1, func(context.Context, string, string) (net.Conn, error) {
			defer cancel()
			if name == "tcp" {
				return nil, context.Canceled
			}
			ours, _ := net.Pipe()
			return ours, nil
		})[name]
		if result := p.Probe(ctx, 0); result.Outcome != Error || !errors.Is(result.Err, context.Canceled) {
			t.Errorf("%s: got %v %q", name, result.Outcome, result.Message)
		}
	}
}

func TestExec(t *testing.T) {
	type command struct {
		toStart, toRun time.Duration
		stdout, stderr string
		code           int
		startErr       error
		held           bool // toRun is spent by a child that has the output
	}
	big := strings.Repeat("x", 10000)
	for name, tc := range map[string]struct {
		command
		outcome Outcome
		message string
	}{
		"exit 0":                   {command{stdout: "fine"}, Success, "fine"},
		"stdout before stderr":     {command{stdout: "out", stderr: "err", code: 3}, Failure, "outerr"},
		"output is capped":         {command{stdout: big, stderr: strings.ToUpper(big), code: 1}, Failure, big + strings.Repeat("X", 240)},
		"just in time":             {command{toRun: time.Second - 1}, Success, ""},
		"timeout loses the output": {command{toRun: time.Second + 1, stdout: "lost"}, Failure, `command timed out: "sh -c a b" timed out after 1s`},
		"a child holds the output": {command{toRun: time.Hour, held: true, stdout: "fine"}, Success, "fine"},
		"and the command failed":   {command{toRun: time.Hour, held: true, stdout: "no", code: 1}, Failure, "no"},
		"the start is not timed":   {command{toStart: time.Minute}, Success, ""},
		"cannot start":             {command{startErr: errors.New("no such program")}, Error, "no such program"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := func(ctx context.Context, _ []string, stdout, stderr io.Writer) (func() (int, error), error) {
					time.Sleep(tc.toStart)
					return func() (int, error) {
						_, _ = io.WriteString(stderr, tc.stderr)
						_, _ = io.WriteString(stdout, tc.stdout)
						select {
						case <-time.After(max(tc.toRun, 1)): // in a bubble, a timer that is due at once can crash the race detector
							return tc.code, nil
						case <-ctx.Done():
							if tc.held {
								return tc.code, ErrOutputHeld
							}
							return 137, nil
						}
					}, tc.startErr
				}
				result := (&Exec{Command: []string{"sh", "-c", "a b"}, Start: start}).Probe(t.Context(), time.Second)
				want(t, result, tc.outcome, 0, tc.message)
				if errors.Is(result.Err, ErrOutputHeld) != tc.held {
					t.Errorf("the cause is %v", result.Err)
				}
			})
		})
	}
}

func TestOutcomes(t *testing.T) {
	if (Result{}).Outcome.Passed() {
		t.Error("an empty result passes")
	}
	var got []Outcome
	const names = `["success","warning","failure","error"]`
	if err := json.Unmarshal([]byte(names), &got); err != nil || got[0] != Success || got[3] != Error {
		t.Fatalf("got %v, %v", got, err)
	}
	if back, _ := json.Marshal(got); string(back) != names {
		t.Errorf("got %s", back)
	}
	if json.Unmarshal([]byte(`["fine"]`), &got) == nil {
		t.Error("an unknown outcome was read")
	}
}
