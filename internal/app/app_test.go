//go:build unix

package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/pod"
)

// A fakeNode runs containers whose image is their behaviour: "crash", or the time
// after which they listen.
type fakeNode struct {
	began time.Time
	// isolated is true if pods cannot reach Services.
	isolated bool

	mu        sync.Mutex
	started   map[string]time.Duration // the first start of each workload
	instances map[string]*fakeInstance
	open      int // sandboxes and sets of Services
}

func (*fakeNode) Traits() node.Traits { return node.Traits{Image: true} }
func (*fakeNode) Close() error        { return nil }

func (n *fakeNode) count(change int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.open += change
}

func (n *fakeNode) instance(workload string) *fakeInstance {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.instances[workload]
}

func (n *fakeNode) NewSandbox(_ context.Context, spec *podspec.Spec) (node.Sandbox, error) {
	n.count(1)
	return &fakeSandbox{node: n, spec: spec}, nil
}

func (n *fakeNode) NewServices(context.Context, []node.Service) (node.Services, error) {
	if n.isolated {
		return nil, fmt.Errorf("no Services: %w", errors.ErrUnsupported)
	}
	n.count(1)
	return &fakeServices{fakeNode: n}, nil
}

type fakeServices struct {
	*fakeNode
	backends, faults sync.Map
}

func (*fakeServices) Address(_ string, port int) netip.AddrPort {
	return netip.MustParseAddrPort(fmt.Sprint("10.0.0.1:", port))
}

func (s *fakeServices) SetBackend(_ context.Context, service string, _ int, backend node.Backend) error {
	s.backends.Store(service, backend.Address)
	return nil
}

func (s *fakeServices) SetFault(_ context.Context, service string, fault node.Fault) error {
	s.faults.Store(service, fault.String())
	return nil
}

func (s *fakeServices) Close() error { s.count(-1); return nil }

type fakeSandbox struct {
	node.Sandbox
	node *fakeNode
	spec *podspec.Spec
}

func (s *fakeSandbox) IP() string   { return s.spec.Workload.Name }
func (s *fakeSandbox) Close() error { s.node.count(-1); return nil }

func (s *fakeSandbox) Dial(context.Context, string, string) (net.Conn, error) {
	if i := s.node.instance(s.IP()); i == nil || i.ended.Err() != nil || time.Now().Before(i.listens) {
		return nil, syscall.ECONNREFUSED
	}
	conn, _ := net.Pipe()
	return conn, nil
}

func (s *fakeSandbox) Start(_ context.Context, c *corev1.Container, output io.Writer) (pod.Instance, error) {
	delay, err := time.ParseDuration(c.Image)
	i := &fakeInstance{listens: time.Now().Add(delay)}
	i.ended, i.end = context.WithCancel(context.Background())
	if err != nil {
		fmt.Fprintln(output, "starting\nFATAL: password correct-horse-1 is wrong")
		i.end()
	}
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	if s.node.instances[s.IP()] == nil {
		s.node.started[s.IP()] = time.Since(s.node.began).Truncate(time.Second)
	}
	s.node.instances[s.IP()] = i
	return i, nil
}

type fakeInstance struct {
	pod.Instance
	listens time.Time
	ended   context.Context
	end     context.CancelFunc
}

func (i *fakeInstance) Stop() { i.end() }
func (i *fakeInstance) Kill() { i.end() }

func (i *fakeInstance) Wait() (pod.Exit, error) {
	<-i.ended.Done()
	return pod.Exit{Code: 1}, nil
}

const probed = "readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}"

func served(name, image, uses, more string) string {
	return fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {template: {metadata: {labels: {app: %[1]s}},
 spec: {containers: [{name: app, image: %q, env: [{name: TO, value: %q}], %s}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {selector: {app: %[1]s}, ports: [{port: 80, targetPort: 8080}]}}
`, name, image, uses, more)
}

type fixture struct {
	*App
	node     *fakeNode
	specs    []*podspec.Spec
	warnings []string
}

// isolated, in an input, makes the node one whose pods cannot reach Services.
const isolated = "# isolated\n"

// begin starts the dependencies. At the end of the test it checks that nothing is left.
func begin(t *testing.T, input string, options plan.Options) (*fixture, error) {
	t.Helper()
	if !options.All {
		options.Workloads = []string{"web"}
	}
	planned, err := plan.New(manifest.Parse("in", []byte(input)), nil, options)
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{specs: planned.Specs, node: &fakeNode{began: time.Now(), started: map[string]time.Duration{}, instances: map[string]*fakeInstance{}}}
	f.node.isolated = strings.Contains(input, isolated)
	if f.App, err = Start(t.Context(), f.node); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := f.Close(); err != nil || f.node.open != 0 {
			t.Errorf("Close: %v, and %d sandboxes and Services are left", err, f.node.open)
		}
	})
	return f, f.StartDependencies(t.Context(), Options{
		Plan: planned, Node: f.node, Note: func(string) {}, Warn: func(err error) { f.warnings = append(f.warnings, err.Error()) },
	})
}

func (f *fixture) pod(t *testing.T, spec *podspec.Spec) (*Pod, *fakeServices) {
	t.Helper()
	p, err := f.NewPod(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = p.Close() })
	services, _ := p.services.(*fakeServices)
	return p, services
}

func TestDependenciesStartSideBySideAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// cache has no probe, so only its open port shows that it has started.
		f, err := begin(t, served("web", "0s", "api", "")+served("api", "2500ms", "db cache", probed)+
			served("db", "4500ms", "", probed)+served("cache", "7s", "", ""), plan.Options{})
		if got := fmt.Sprint(f.node.started); err != nil || got != "map[api:7s cache:0s db:0s]" {
			t.Errorf("started %s, %v", got, err)
		}
		if took := time.Since(f.node.began); took < 9500*time.Millisecond || took > 11*time.Second {
			t.Errorf("returned after %v, and api listens after 9.5 s", took)
		}
	})
}

func TestEveryServiceGivesItsVariables(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, err := begin(t, served("web", "0s", "", "")+served("other", "0s", "", "")+`---
{apiVersion: v1, kind: Service, metadata: {name: dns}, spec: {ports: [{port: 53, protocol: UDP}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: far, namespace: far}, spec: {ports: [{port: 80}]}}`, plan.Options{})
		if err != nil {
			t.Fatal(err)
		}
		p, _ := f.pod(t, f.specs[0])
		for name, want := range map[string]string{
			"WEB_PORT": "tcp://10.0.0.1:80", "OTHER_PORT": "tcp://192.0.2.1:80", "DNS_PORT_53_UDP_PROTO": "udp",
			"FAR_PORT": "",
		} {
			if got, _ := p.Sandbox.(*fakeSandbox).spec.Variable(name); got != want {
				t.Errorf("%s is %q, want %q", name, got, want)
			}
		}
	})
}

func TestAFaultTouchesOnePod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, err := begin(t, served("web", "0s", "db", "")+served("db", "0s", "", probed), plan.Options{})
		if err != nil {
			t.Fatal(err)
		}
		fixed := *f.specs[0]
		fixed.Pod = fixed.Pod.DeepCopy()
		p, broken := f.pod(t, &fixed)
		_, other := f.pod(t, f.specs[0])
		if err := p.SetFault(t.Context(), f.Dependencies(&fixed)[0], node.Fault{Kind: node.FaultHang}); err != nil {
			t.Fatal(err)
		}
		got, _ := broken.faults.Load("db.default")
		if _, touched := other.faults.Load("db.default"); got != "hang" || touched {
			t.Errorf("the pod has the fault %v; the other pod has one: %v", got, touched)
		}
		spec := p.Sandbox.(*fakeSandbox).spec
		if inv, _ := spec.Invocation(&spec.Pod.Spec.Containers[0], "ip"); !slices.Contains(inv.Env, "DB_SERVICE_HOST=10.0.0.1") {
			t.Errorf("the environment is %v", inv.Env)
		}
	})
}

func TestARestartOfADependencyIsTrouble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, err := begin(t, served("web", "0s", "db", "")+served("db", "4500ms", "", probed), plan.Options{})
		if err != nil {
			t.Fatal(err)
		}
		web, before := f.specs[0], time.Now()
		_, services := f.pod(t, web)
		check := func(when string, since time.Time, wantBackend string, wantTrouble bool) {
			t.Helper()
			backend, _ := services.backends.Load("db.default")
			if err := f.DependencyTrouble(web, since); backend != wantBackend || (err != nil) != wantTrouble {
				t.Errorf("%s: the backend is %q, and the trouble %v", when, backend, err)
			}
		}
		check("at first", before, "db:8080", false)
		time.Sleep(time.Minute)
		f.node.instance("db").Kill()
		time.Sleep(2 * time.Second)
		during := time.Now()
		check("while it restarts", during, "", true)
		time.Sleep(time.Minute)
		check("since before the restart", before, "db:8080", true)
		check("since the middle of the restart", during, "db:8080", true)
		check("since the recovery", time.Now().Add(-time.Second), "db:8080", false)
	})
}

func TestADependencyThatCannotRun(t *testing.T) {
	const secret = "---\n{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {P: correct-horse-1}}\n"
	for db, want := range map[string]string{
		served("db", "crash", "", "envFrom: [{secretRef: {name: s}}]"): `it keeps crashing: container "app" exited with code 1; its last output was: FATAL: password`,
		served("db", "1h", "", probed):                                 "it was not Ready after 120 s: Readiness probe failed",
		served("db", "1h", "", ""):                                     "nothing listens on its port 8080",
	} {
		synctest.Test(t, func(t *testing.T) {
			input := served("web", "0s", "db", "") + db + secret
			f, err := begin(t, input, plan.Options{})
			if got := strings.Join(f.warnings, "\n"); err != nil || !strings.Contains(got, want) || strings.Contains(got, "horse") {
				t.Errorf("got %v and the warnings %q, want %q", err, got, want)
			}
			if web := f.specs[0]; f.Dependencies(web) != nil || f.MissingDependency(web) == nil || f.node.open != 0 {
				t.Errorf("it must be left out, and removed at once")
			}
			if _, err := begin(t, input, plan.Options{With: []string{"db"}}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("with --with: got %v, want %q", err, want)
			}
		})
	}
}

func TestPodsThatRunTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, err := begin(t, served("web", "0s", "db", probed)+served("db", "4500ms", "", probed), plan.Options{All: true, Together: true})
		if err != nil {
			t.Fatal(err)
		}
		web, services := f.pod(t, f.specs[0])
		db, _ := f.pod(t, f.specs[1])
		if backend, _ := services.backends.Load("db.default"); backend != "" {
			t.Errorf("db is not ready, and its Service leads to %q", backend)
		}
		runner := &pod.Runner{Pod: f.specs[1].Pod, Runtime: db, OnEvent: db.Observe}
		var running sync.WaitGroup
		running.Go(func() { _ = runner.Run(t.Context()) })
		web.WaitForDependencies(t.Context())
		if backend, _ := services.backends.Load("db.default"); backend != "db:8080" || time.Since(f.node.began) > 6*time.Second {
			t.Errorf("after %v, the Service leads to %q", time.Since(f.node.began), backend)
		}
		runner.Kill()
		running.Wait()
	})
}

func TestWithoutServicesTheAppRunsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, err := begin(t, served("web", "0s", "db", "")+served("db", "0s", "", probed)+isolated, plan.Options{})
		if err != nil || len(f.warnings) != 1 || len(f.Dependencies(f.specs[0])) != 0 {
			t.Fatalf("%v, with the warnings %q", err, f.warnings)
		}
		if _, services := f.pod(t, f.specs[0]); services != nil {
			t.Error("the pod has Services")
		}
	})
}

func (*fakeServices) Use(context.Context, string) (node.Use, error) { return node.Use{}, nil }
