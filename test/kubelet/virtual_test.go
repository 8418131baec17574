package kubelet_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/test/bufconn"
	corev1 "k8s.io/api/core/v1"
	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/interp"
	"mvdan.cc/sh/v3/syntax"

	"github.com/sonde/sonde/internal/puppet"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// TestRecordingsInVirtualTime runs the real manifest, pod, health and probe packages
// against real HTTP, TLS and gRPC servers. The clock, the sockets and the processes
// are simulated.
func TestRecordingsInVirtualTime(t *testing.T) {
	for _, r := range readRecordings(t, func(text string) string { return text }) {
		t.Run(r.name, func(t *testing.T) {
			set := manifest.Parse(r.name+".json", r.Pod)
			if len(set.Workloads) != 1 {
				t.Fatal(set.Errors)
			}
			synctest.Test(t, func(t *testing.T) {
				node := &virtualNode{began: time.Now(), listeners: map[string]*bufconn.Listener{}}
				runner := &pod.Runner{Pod: set.Workloads[0].Pod, Runtime: node, OnEvent: func(e pod.Event) {
					node.record(puppet.Fields{"reason": e.Reason, "message": e.Message})
				}}
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(r.Seconds+2)*time.Second)
				defer cancel()
				if err := runner.Run(ctx); err != nil {
					t.Fatal(err)
				}
				time.Sleep(time.Minute) // for the servers to close their connections
				synctest.Wait()
				var got []line
				for _, text := range node.log {
					got = append(got, decode[line](t, withoutRunDetails(text)))
				}
				r.compare(t, got)
			})
		})
	}
}

// A virtualNode is a pod.Runtime whose processes are goroutines.
type virtualNode struct {
	began time.Time

	mu        sync.Mutex
	log       []string
	listeners map[string]*bufconn.Listener
}

func (n *virtualNode) record(f puppet.Fields) {
	f["at"] = time.Since(n.began).Seconds()
	text, _ := json.Marshal(f) // the fields are strings, numbers and headers
	n.mu.Lock()
	defer n.mu.Unlock()
	n.log = append(n.log, string(text))
}

func (*virtualNode) IP() string { return "192.0.2.7" }

func (n *virtualNode) listen(_, address string) (net.Listener, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners[address] = bufconn.Listen(64 << 10)
	return n.listeners[address], nil
}

// Dial reaches only listeners on every address, as the kubelet cannot reach a pod's loopback.
func (n *virtualNode) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	to := netip.MustParseAddrPort(address)
	n.mu.Lock()
	l := n.listeners[fmt.Sprint(":", to.Port())]
	n.mu.Unlock()
	if l != nil {
		if conn, err := l.DialContext(ctx); err == nil {
			return conn, nil
		}
	}
	return nil, &net.OpError{Op: "dial", Net: network, Addr: net.TCPAddrFromAddrPort(to), Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
}

func (n *virtualNode) Start(_ context.Context, c *corev1.Container, output io.Writer) (pod.Instance, error) {
	time.Sleep(10 * time.Millisecond) // so that a start never ties with a probe's tick
	i := &virtualInstance{node: n, term: make(chan os.Signal, 1), exit: make(chan int, 1)}
	for _, v := range c.Env {
		i.env = append(i.env, v.Name+"="+v.Value)
	}
	ctx, kill := context.WithCancel(context.Background())
	i.kill = kill
	go func() { i.exit <- i.run(ctx, c.Command, output) }()
	return i, nil
}

type virtualInstance struct {
	node *virtualNode
	env  []string
	term chan os.Signal
	kill context.CancelFunc
	exit chan int
}

// run knows two programs: puppet, and "sh -c".
func (i *virtualInstance) run(ctx context.Context, argv []string, stdout io.Writer) int {
	if argv[0] == "puppet" {
		p := puppet.Process{Stdout: stdout, Listen: i.node.listen, Term: i.term, Log: func(event string, f puppet.Fields) {
			f["event"] = event
			i.node.record(f)
		}}
		return p.Run(ctx, argv[1:])
	}
	script, err := syntax.NewParser().Parse(strings.NewReader(argv[2]), "")
	if err != nil {
		panic(err)
	}
	shell, err := interp.New(interp.Env(expand.ListEnviron(i.env...)), interp.ExecHandlers(func(interp.ExecHandlerFunc) interp.ExecHandlerFunc {
		return func(ctx context.Context, argv []string) error {
			if code := i.run(ctx, argv, stdout); code != 0 {
				return interp.ExitStatus(code)
			}
			return nil
		}
	}))
	if err != nil {
		panic(err)
	}
	if shell.Run(ctx, script) != nil {
		return 1
	}
	return 0
}

func (i *virtualInstance) Exec(ctx context.Context, argv []string, stdout, _ io.Writer) (func() (int, error), error) {
	if argv[0] != "puppet" && argv[0] != "sh" {
		return nil, &exec.Error{Name: argv[0], Err: exec.ErrNotFound}
	}
	return func() (int, error) { return i.run(ctx, argv, stdout), nil }, nil
}

func (i *virtualInstance) ExecHook(ctx context.Context, argv []string, stdout, stderr io.Writer) (func() (int, error), error) {
	return i.Exec(ctx, argv, stdout, stderr)
}

func (i *virtualInstance) Stop() { i.term <- syscall.SIGTERM }
func (i *virtualInstance) Kill() { i.kill() }

func (i *virtualInstance) Wait() (pod.Exit, error) { return pod.Exit{Code: <-i.exit}, nil }
