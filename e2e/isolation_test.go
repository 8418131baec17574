//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

// An outsideServer serves HTTP and counts datagrams, on every address of the engine's host.
type outsideServer struct {
	// ip is one of those addresses, and is on none of the engine's networks.
	ip, port            string
	requests, datagrams atomic.Int32
}

func serveOutside(t *testing.T, e *engine, ip string) *outsideServer {
	t.Helper()
	if _, err := output(e.in(exec.Command("ip", "address", "add", ip+"/32", "dev", "lo"))); err != nil {
		t.Fatal(err)
	}
	var tcp net.Listener
	var dns net.PacketConn
	e.inNamespace(t, func() (err error) {
		if tcp, err = net.Listen("tcp4", ":0"); err == nil {
			dns, err = net.ListenPacket("udp4", ip+":53")
		}
		return err
	})
	t.Cleanup(func() { _, _ = tcp.Close(), dns.Close() })
	s := &outsideServer{ip: ip, port: fmt.Sprint(tcp.Addr().(*net.TCPAddr).Port)}
	go func() {
		_ = http.Serve(tcp, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { s.requests.Add(1) }))
	}()
	go func() {
		for buffer := make([]byte, 512); ; s.datagrams.Add(1) {
			if _, _, err := dns.ReadFrom(buffer); err != nil {
				return
			}
		}
	}()
	return s
}

// tryOutside is a script that prints, for each NAME=ADDRESS, whether it answers. It also sends a DNS query.
func tryOutside(dns string, targets ...string) string {
	return `for t in ` + strings.Join(targets, " ") + `; do timeout 20 wget -qO/dev/null http://${t#*=}/ && ` +
		`echo ${t%=*} open || echo ${t%=*} closed; done; timeout 1 nslookup example.test ` + dns + `; true`
}

func testIsolation(t *testing.T) {
	e := theEngine(t)
	outside := serveOutside(t, e, "198.51.100.10")
	neighbour := e.docker(t, "run", "--detach", "--network", "bridge", "--stop-signal", "KILL", "--pids-limit", "-1", "puppet:1", "serve", "-http", "80")
	defer e.docker(t, "rm", "--force", neighbour)
	neighbourIP := e.docker(t, "inspect", "--format", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", neighbour)
	e.docker(t, "network", "create", "users")
	defer e.docker(t, "network", "rm", "users")
	spec := fmt.Sprintf("\n  containers: [{name: app, image: 'puppet:1', command: [sh, -c, %q]}]", tryOutside(outside.ip,
		"server="+outside.ip+":"+outside.port, `gateway=$$(ip route | awk '/^default/ {print $3}'):`+outside.port, "neighbour="+neighbourIP))

	for _, flags := range [][]string{nil, {"--publish", freePort(t) + ":80"}, {"--network", "users"}} {
		wantPrinted(t, spec, flags, "server closed", "gateway closed", "neighbour closed")
	}
	if requests, queries := outside.requests.Load(), outside.datagrams.Load(); requests+queries > 0 {
		t.Errorf("%d requests and %d DNS queries left the run", requests, queries)
	}
	wantPrinted(t, spec, []string{"--allow-network"}, "server open", "gateway open", "neighbour open")
	if requests, queries := outside.requests.Load(), outside.datagrams.Load(); requests != 2 || queries == 0 {
		t.Errorf("with --allow-network, the server got %d requests and %d DNS queries", requests, queries)
	}
}

func testPodsReachEachOther(t *testing.T) {
	p := start(t, theEngine(t).out(sonde(t, "run", "--workload", "client", "--for", "2m", tempFile(t, "app.yaml", `
{apiVersion: v1, kind: Service, metadata: {name: broker}, spec: {selector: {app: broker}, ports: [{port: 80}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: broker, labels: {app: broker}}
spec: {containers: [{name: app, image: "puppet:1", command: [sh, -c, 'hostname -i >/tmp/address; exec httpd -f -h /tmp']}]}
---
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  restartPolicy: Never
  containers: [{name: app, image: "puppet:1", command: [sh, -c, 'wget -qO- http://$$(wget -qO- http://broker/address)/address']}]
`))))
	p.wantExit(0)
}

func TestAnAppThatNeedsAnOutsideHostIsNotBlamed(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]string{
		"env: [{name: DB, value: 'db.example.test:5432'}]": "--dependency db.example.test:5432=HOST:PORT",
		"env: []": "tried to reach a host outside the run",
	} {
		app := podFile(t, `
  containers:
  - {name: app, image: "puppet:1", command: [sh, -c, 'h=db.example; wget $h.test'], readinessProbe: {tcpSocket: {port: 80}}, `+setting+`}`)
		p := start(t, theEngine(t).out(sonde(t, "test", app, "--drills", "start", "--starts", "1", "--start-limit", "20s")))
		p.wantExit(2)
		if got := strings.Join(strings.Fields(p.stdout.String()), " "); !strings.Contains(got, want) || !strings.Contains(got, "--allow-network") {
			t.Errorf("the report lacks %q or --allow-network:\n%s", want, got)
		}
	}
}

func testComposeCopies(t *testing.T) {
	e := theEngine(t)
	outside := serveOutside(t, e, "198.51.100.11")
	report := strings.ReplaceAll(tryOutside(outside.ip, "server="+outside.ip+":"+outside.port, "named=api:8000"), "$", "$$")
	compose := tempFile(t, "compose.yaml", fmt.Sprintf(`
services:
  db:
    image: puppet:1
    restart: always
    expose: ["80"]
    volumes: [./data:/data, ./data/rows:/file, ./absent:/new]
    entrypoint: [sh, -c, %q]
`, `echo theirs | tee -a /data/rows /file /new/x; { cat /data/rows; stat -c '%u %a' /data; `+report+`; } >/tmp/report; exec httpd -f -h /tmp`))
	dir := filepath.Dir(compose)
	rows := filepath.Join(dir, "data", "rows")
	for _, err := range []error{os.Mkdir(dir+"/data", 0o700), os.Chown(dir+"/data", 999, 999), os.WriteFile(rows, []byte("mine\n"), 0o600)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	api, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer api.Close()
	go func() { _ = http.Serve(api, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) }()
	const spec = "\n  containers: [{name: app, image: 'puppet:1', command: [wget, -qO-, 'http://db/report']}]"
	flags := []string{"--compose", compose, "--dependency", "api:8000=" + api.Addr().String()}

	wantPrinted(t, spec, flags, "mine", "theirs", "999 700", "server closed", "named open")
	if requests, queries := outside.requests.Load(), outside.datagrams.Load(); requests+queries > 0 {
		t.Errorf("%d requests and %d DNS queries left the run", requests, queries)
	}
	wantPrinted(t, spec, append(flags, "--allow-network"), "server open")
	if _, err := os.Stat(dir + "/absent"); err == nil || readFile(t, rows) != "mine\n" {
		t.Errorf("the service changed the user's files: %q", readFile(t, rows))
	}

	if err := os.Truncate(rows, 1<<30); err != nil {
		t.Fatal(err)
	}
	p := runImages(t, e, spec, flags...)
	p.wantExit(2)
	p.awaitOutput("past the limit of 1GiB")
}
