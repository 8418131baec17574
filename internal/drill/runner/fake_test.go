//go:build unix

package runner_test

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/backend/local"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/record"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/proc"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

// A fakeNode runs fakeApps.
type fakeNode struct {
	traits       node.Traits
	dependencies []string
	indirect     []string
	trouble      error
	noCPULimit   bool
	missing      *record.Missing
	// others is how many of the machine's two processors other programs use, and freeMemory is in bytes.
	others     float64
	freeMemory int64
	// removed is true while no dependency works for any pod.
	removed atomic.Bool

	mu               sync.Mutex
	pods, mostAtOnce int
	starts           map[string]int
	instances        []*fakeInstance
	// queue holds the jobs that wait for a worker. Each is closed when it is done.
	queue chan chan struct{}
}

func (n *fakeNode) DependencyTrouble(time.Time) error { return n.trouble }

func (n *fakeNode) Missing() *record.Missing { return n.missing }

func (n *fakeNode) Environment() drill.Environment {
	t := n.traits
	return drill.Environment{
		Image: t.Image, OwnCommand: t.OwnCommand, SideBySide: t.OwnAddress, Dependencies: n.dependencies,
		Indirect: n.indirect,
	}
}

func (n *fakeNode) NewSandbox(context.Context, *podspec.Spec) (local.Sandbox, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pods++
	n.mostAtOnce = max(n.mostAtOnce, n.pods)
	p := &fakePod{
		node: n, born: time.Now(),
		latest: map[string]*fakeInstance{}, faults: map[string]node.Fault{}, used: map[string]node.Use{},
		listeners: map[int]*fakeListener{},
	}
	return local.Sandbox{Node: p, SetFault: p.setFault, Uses: p.uses, Close: p.Close}, nil
}

func (n *fakeNode) anyAwake() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.ContainsFunc(n.instances,
		func(i *fakeInstance) bool { return i.alive.Err() == nil && !i.frozen.Load() })
}

type fakePod struct {
	node *fakeNode
	born time.Time

	mu        sync.Mutex
	latest    map[string]*fakeInstance
	faults    map[string]node.Fault
	listeners map[int]*fakeListener
	used      map[string]node.Use
}

var _ node.Inspector = (*fakePod)(nil)

func (p *fakePod) Close() error {
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	p.node.pods--
	return nil
}

func (p *fakePod) IP() string                  { return "10.0.0.1" }
func (p *fakePod) Strays(string) []string      { return nil }
func (p *fakePod) HookHolders(string) []string { return nil }

func (p *fakePod) Traits() node.Traits {
	traits := p.node.traits
	traits.NoCPULimit = p.node.noCPULimit
	return traits
}

// Usage has an app with -computes take what other programs leave of one processor.
func (p *fakePod) Usage(context.Context) (node.Usage, error) {
	age, own := time.Since(p.born), 0.0
	if i := p.instance("app"); i != nil && i.computes {
		own = min(2-p.node.others, 1)
	}
	busy := time.Duration(float64(age) * (own + p.node.others))
	machine := proc.Machine{Busy: busy, Idle: 2*age - busy, FreeMemory: p.node.freeMemory}
	return node.Usage{Pod: time.Duration(float64(age) * own), Machine: machine}, nil
}

func (p *fakePod) setFault(_ context.Context, dependency string, fault node.Fault) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults[dependency] = fault
	return nil
}

func (p *fakePod) uses(context.Context) (map[string]node.Use, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.used), nil
}

func (p *fakePod) use(dependency string, use node.Use) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used[dependency] = p.used[dependency].Add(use)
}

func (p *fakePod) faultOf(dependency string) node.Fault {
	if p.node.removed.Load() {
		return node.Fault{Kind: node.FaultDown}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.faults[dependency]
}

func (p *fakePod) instance(name string) *fakeInstance {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.latest[name]
}

func (p *fakePod) Freeze(_ context.Context, name string) error {
	p.instance(name).setFrozen(true)
	return nil
}

func (p *fakePod) Thaw(_ context.Context, name string) error {
	p.instance(name).setFrozen(false)
	return nil
}

func (p *fakePod) Processes(_ context.Context, name string) ([]proc.Process, error) {
	const handlesTerm = 1 << (syscall.SIGTERM - 1)
	i := p.instance(name)
	server := proc.Process{PID: 1, Name: "server", Handled: handlesTerm, Pending: i.pending.Load()}
	switch {
	case i.alive.Err() != nil:
		return nil, errors.New("the container is not running")
	case i.pid1 == "":
		if time.Since(i.born) < i.handlerAfter {
			server.Handled = 0
		}
		return []proc.Process{server}, nil
	}
	parent := proc.Process{PID: 1, Name: i.pid1, Handled: handlesTerm}
	if i.pid1 == "sh" {
		parent.Handled = 0
	}
	server.PID, server.Parent = 2, 1
	return []proc.Process{parent, server}, nil
}

func (p *fakePod) Servers(ctx context.Context, name string) ([]proc.Process, error) {
	all, err := p.Processes(ctx, name)
	return all[max(len(all)-1, 0):], err
}

func (p *fakePod) Zombies(_ context.Context, name string) ([]proc.Process, error) {
	return make([]proc.Process, p.instance(name).zombieCount.Load()), nil
}

func (p *fakePod) SignalProcess(_ context.Context, name string, _ int, signal syscall.Signal) error {
	p.instance(name).setFrozen(signal == syscall.SIGSTOP)
	return nil
}

func (p *fakePod) Start(_ context.Context, c *corev1.Container, output io.Writer) (pod.Instance, error) {
	b, err := parseBehaviour(c.Command)
	if err != nil {
		return nil, err
	}
	a := &fakeApp{behaviour: *b, pod: p, born: time.Now(), thawed: make(chan struct{}), cachedAt: map[string]time.Time{},
		pool: make(chan struct{}, b.workers)}
	close(a.thawed)
	a.alive, a.end = context.WithCancel(context.Background())
	a.server = &http.Server{Handler: a}
	i := &fakeInstance{fakeApp: a}
	p.node.mu.Lock()
	if p.node.starts[c.Name]++; b.slowStart != 0 && b.slowStart != p.node.starts[c.Name] {
		a.delay, a.slow = 0, window{}
	}
	if b.slowIfCrowded && p.node.pods > 1 {
		a.takes = 1500 * time.Millisecond
	}
	p.node.instances = append(p.node.instances, i)
	p.node.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if before := p.latest[c.Name]; before != nil && before.killed.Load() {
		a.delay += b.recovery
	}
	p.latest[c.Name] = i
	go a.run(output)
	return i, nil
}

type fakeInstance struct {
	*fakeApp
	killed      atomic.Bool
	pending     atomic.Uint64
	zombieCount atomic.Int64
}

func (i *fakeInstance) Stop() {
	switch {
	case i.pid1 == "sh", time.Since(i.born) < i.handlerAfter:
	case i.pid1 == "npm":
		i.exit(0)
	default:
		i.pending.Store(1 << (syscall.SIGTERM - 1))
		go i.terminate()
	}
}

func (i *fakeInstance) Kill() {
	i.killed.Store(true)
	i.exit(137)
}

func (i *fakeInstance) Wait() (pod.Exit, error) {
	<-i.alive.Done()
	i.mu.Lock()
	defer i.mu.Unlock()
	return pod.Exit{Code: i.code, OOMKilled: i.code == 137 && i.exitCode == 137}, nil
}

func (i *fakeInstance) StopSignal() syscall.Signal { return syscall.SIGTERM }

func (i *fakeInstance) ExecHook(
	ctx context.Context, argv []string, stdout, stderr io.Writer,
) (func() (int, error), error) {
	return i.Exec(ctx, argv, stdout, stderr)
}

// Exec knows: true; false; up, which passes once the app listens; sleep SECONDS; holds, whose child keeps the output
// open;
// ping, which any running instance answers; and check-age FILE AGE, which checks the heartbeat.
func (i *fakeInstance) Exec(ctx context.Context, argv []string, _, _ io.Writer) (func() (int, error), error) {
	takes, code := time.Millisecond, 0
	switch argv[0] {
	case "true":
	case "false":
		code = 1
	case "sleep":
		takes, _ = time.ParseDuration(argv[1] + "s")
	case "holds":
		takes = never
	case "ping":
		if !i.pod.node.anyAwake() {
			code = 1
		}
	case "up":
		if i.execs.Add(1); !i.listening.Load() {
			code = 1
		}
	case "check-age":
		if age, _ := time.ParseDuration(argv[2]); i.beatAt.Load() == nil || time.Since(*i.beatAt.Load()) > age {
			code = 1
		}
	default:
		return nil, &exec.Error{Name: argv[0], Err: exec.ErrNotFound}
	}
	if time.Since(i.born) < i.noExecBefore {
		i.exit(9)
	}
	if i.zombies {
		i.zombieCount.Add(1)
	}
	return func() (int, error) {
		select {
		case <-time.After(takes):
			return code, nil
		case <-i.alive.Done():
		case <-ctx.Done():
			if argv[0] == "holds" {
				return 0, probe.ErrOutputHeld
			}
		}
		return 137, nil
	}, nil
}

type fakeListener struct {
	addr   netip.AddrPort
	conns  chan net.Conn
	closed context.Context
	close  context.CancelFunc
}

func (p *fakePod) listen(port int, ipv6 bool) net.Listener {
	ip := netip.IPv4Unspecified()
	if ipv6 {
		ip = netip.IPv6Unspecified()
	}
	l := &fakeListener{addr: netip.AddrPortFrom(ip, uint16(port)), conns: make(chan net.Conn)}
	l.closed, l.close = context.WithCancel(context.Background())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listeners[port] = l
	return l
}

func (l *fakeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed.Done():
		return nil, net.ErrClosed
	}
}

func (l *fakeListener) Close() error {
	l.close()
	return nil
}

func (l *fakeListener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }

type serverConn struct {
	net.Conn
	local net.Addr
}

func (c serverConn) LocalAddr() net.Addr { return c.local }

func (p *fakePod) Dial(_ context.Context, _, address string) (net.Conn, error) {
	p.mu.Lock()
	l := p.listeners[int(netip.MustParseAddrPort(address).Port())]
	p.mu.Unlock()
	if l != nil && l.closed.Err() == nil {
		client, server := net.Pipe()
		select {
		case l.conns <- serverConn{server, l.Addr()}:
			return client, nil
		case <-l.closed.Done():
		}
	}
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
}

func (p *fakePod) Listeners(context.Context) (addrs []netip.AddrPort, _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, port := range slices.Sorted(maps.Keys(p.listeners)) {
		if l := p.listeners[port]; l.closed.Err() == nil {
			addrs = append(addrs, l.addr)
		}
	}
	return addrs, nil
}
