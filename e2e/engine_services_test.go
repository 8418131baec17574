//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/docker"
	"github.com/sonde/sonde/pod"
	"github.com/sonde/sonde/probe"
)

func TestServicesInAnEngine(t *testing.T) {
	useEngine(t)
	testServices(t, theEngine(t))
}

// A serviceClient is a pod that binds port 80 itself, and has two Services on that port.
type serviceClient struct {
	node.Services
	t   *testing.T
	app pod.Instance
}

func newServiceClient(t *testing.T, n *docker.Node) serviceClient {
	services, err := n.NewServices(t.Context(), []node.Service{
		{Name: "db", Hosts: []string{"db", "db.default.svc.cluster.local"}, Ports: []int{80}},
		{Name: "api", Hosts: []string{"api"}, Ports: []int{80}},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := services.Close(); err != nil {
			t.Error(err)
		}
	})
	box, app := startSandbox(t, services.NewSandbox, "\n  containers: [{name: app, image: 'puppet:1', args: [serve, -http, '80']}]")
	wantListeners(t, box, "[::]:80")
	return serviceClient{services, t, app}
}

func (c serviceClient) set(service string, backend node.Backend, fault node.Fault) {
	c.t.Helper()
	if err := c.SetBackend(c.t.Context(), service, 80, backend); err != nil {
		c.t.Fatal(err)
	}
	if err := c.SetFault(c.t.Context(), service, fault); err != nil {
		c.t.Fatal(err)
	}
}

func (c serviceClient) want(host, want string) {
	c.t.Helper()
	script := fmt.Sprintf("wget -qO- http://%s/ 2>&1", host)
	if want == "no answer" {
		script = fmt.Sprintf("timeout 1 %s; [ $? = 143 ] && echo no answer", script)
	}
	if got := shell(c.app.Exec, script).Probe(c.t.Context(), patience); !strings.Contains(got.Message, want) {
		c.t.Errorf("%s gives %q, want %q", host, got.Message, want)
	}
}

func testServices(t *testing.T, e *engine) {
	e.docker(t, "network", "create", "compose")
	t.Cleanup(func() { e.docker(t, "network", "rm", "compose") })
	e.docker(t, "run", "--detach", "--name", "composed", "--network", "compose", "--stop-signal", "KILL", "--pids-limit", "-1", "puppet:1", "serve", "-http", "8080")
	t.Cleanup(func() { e.docker(t, "rm", "--force", "composed") })
	onHost := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "from the host") }))
	defer onHost.Close()

	n := openNode(t, docker.Options{})
	db, _ := startSandbox(t, n.NewSandbox, "\n  containers: [{name: app, image: 'bare:1', args: [serve, -http, '8080']}]")
	wantListeners(t, db, "[::]:8080")
	if got := (&probe.HTTP{Host: db.IP(), Port: 8080, Dial: n.Dial}).Probe(t.Context(), patience); !got.Outcome.Passed() {
		t.Errorf("the node cannot dial a pod: %s", got.Message)
	}
	inPod := node.Backend{Address: db.IP() + ":8080"}
	first, second := newServiceClient(t, n), newServiceClient(t, n)

	first.want("db", "refused")
	first.set("db", inPod, node.Fault{})
	first.set("api", node.Backend{Address: onHost.Listener.Addr().String(), Dial: new(net.Dialer).DialContext}, node.Fault{})
	first.want("db.default.svc.cluster.local", "ok")
	first.want("api", "from the host")
	first.want("db:8080", "refused")

	second.set("db", inPod, node.Fault{Kind: node.FaultDown})
	second.want("db", "refused")
	first.want("db", "ok")
	second.set("db", inPod, node.Fault{Kind: node.FaultHang})
	second.want("db", "no answer")
	second.set("db", inPod, node.Fault{Kind: node.FaultSlow, Delay: time.Millisecond})
	second.want("db", "ok")

	leave, err := n.Join(t.Context(), "compose", node.Forwards{})
	if err != nil {
		t.Fatal(err)
	}
	composed := e.docker(t, "inspect", "--format", "{{.NetworkSettings.Networks.compose.IPAddress}}", "composed")
	second.set("api", node.Backend{Address: composed + ":8080"}, node.Fault{})
	second.want("api", "ok")
	if err := leave(); err != nil {
		t.Error(err)
	}
	first.want("db", "ok")
}
