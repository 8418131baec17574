package why

import (
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sonde/sonde/internal/puppet"
)

// greet speaks first, so that no test waits to learn that its port is open.
func greet(l net.Listener) error {
	for {
		conn, err := l.Accept()
		if err != nil {
			return err
		}
		_, _ = conn.Write([]byte("SSH-2.0-x\r\n"))
		defer conn.Close()
	}
}

func serve(t *testing.T, server func(net.Listener) error) (address string) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	go func() { _ = server(l) }()
	return l.Addr().String()
}

func TestARepeatStandsInForExpiredEvents(t *testing.T) {
	pod := testPod{container: liveness, state: running(5) + ", " + restarted(60, 33, 143)}
	cluster := &fakeCluster{ports: map[int]string{8080: serve(t, puppet.ServeHTTP)}}
	wantFinding(t, investigate(t, Options{Cluster: cluster, Probe: true}, pod), Unknown, "cannot tell")
	cluster.ports[8080], cluster.loopbackOnly = serve(t, greet), true
	wantFinding(t, investigate(t, Options{Cluster: cluster, Probe: true}, pod), LoopbackOnly, "may have been killed")
}

func TestARewrittenProbeIsRepeatedAsTheTemplateHasIt(t *testing.T) {
	objects := in(testPod{container: "livenessProbe: {httpGet: {port: 15020, path: /app-health/app/livez}}", state: running(5) + ", " + restarted(60, 33, 143)},
		killedBy("liveness", 5, 600, 35), failed("Liveness", "HTTP probe failed with statuscode: 500", 15, 620, 35),
		"{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: shop, name: web}, spec: {template: {spec: {containers: [{name: app, "+liveness+"}]}}}}")
	cluster := &fakeCluster{}
	wantFinding(t, investigate(t, Options{Cluster: cluster}, objects...), Unknown, "sidecar", "add --probe")
	synctest.Test(t, func(t *testing.T) {
		wantFinding(t, investigate(t, Options{Cluster: cluster, Probe: true}, objects...), SlowStart, "port 8080",
			`"port":8080`, "!15020")
	})
}

func TestProbeWaitsForAContainerInBackOff(t *testing.T) {
	const tcp = "livenessProbe: {tcpSocket: {port: 8080}}"
	objects := in(testPod{container: tcp, state: backOff(60, 143)}, killedBy("liveness", 5, 600, 35),
		failed("Liveness", refusedOutput, 15, 620, 35))
	const restart = 4 * time.Minute
	for name, tt := range map[string]struct {
		cluster fakeCluster
		cause   Cause
		phrase  string
	}{
		"loopback, after a while": {fakeCluster{restartsAt: restart, opensAt: restart + 9*time.Second,
			ports: map[int]string{8080: silent}, loopbackOnly: true}, LoopbackOnly, "!kubectl patch"},
		"another port": {fakeCluster{restartsAt: restart, opensAt: restart + 9*time.Second,
			ports: map[int]string{3000: silent}}, WrongPort, "!kubectl patch"},
		"closed to the end": {fakeCluster{restartsAt: restart}, SlowStart, "kubectl patch"},
		"it never starts":   {fakeCluster{}, Unknown, "no instance could be watched"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began, notes := time.Now(), 0
				wantFinding(t, investigate(t, Options{Cluster: &tt.cluster, Probe: true, Waiting: func() { notes++ }},
					objects...), tt.cause, tt.phrase)
				if took := time.Since(began); took > ProbeLimit || notes != 1 {
					t.Errorf("it took %s, with %d notes", took, notes)
				}
			})
		})
	}
}

func TestProbeJudgesAYoungPodOnlyIfWaitingCannotHelp(t *testing.T) {
	pod := testPod{container: "startupProbe: {tcpSocket: {port: 8080}, failureThreshold: 60}",
		state: "state: {running: {startedAt: @40}}"}
	synctest.Test(t, func(t *testing.T) {
		cluster := &fakeCluster{ports: map[int]string{3000: silent}}
		wantFinding(t, investigate(t, Options{Cluster: cluster, Probe: true}, pod), "")
		cluster.ports[8080], cluster.loopbackOnly = silent, true
		wantFinding(t, investigate(t, Options{Cluster: cluster, Probe: true}, pod), LoopbackOnly)
	})
}

func TestRepeatedProbes(t *testing.T) {
	const grpcOutput = `timeout: failed to connect service "10.0.0.1:8080" within 1s: context deadline exceeded`
	const grpc = "readinessProbe: {grpc: {port: 8080}}"
	for _, tt := range []struct {
		name, container, output string
		port                    int
		serve                   func(net.Listener) error
		loopbackOnly            bool
		cause                   Cause
		phrases                 []string
	}{
		{"loopback", "readinessProbe: {tcpSocket: {port: 8080}}", refusedOutput, 8080, greet, true, LoopbackOnly, says("!inferred")},
		{"another port", readiness + ", ports: [{containerPort: 3000}]", refusedOutput, 3000, greet, false, WrongPort, says("port 3000 is open", "!inferred")},
		{"a usual port", readiness, refusedOutput, 8000, greet, false, WrongPort, says("port 8000 is open")},
		{"a declared port that is closed too", readiness + ", ports: [{containerPort: 3000}]", refusedOutput, 1, greet, false, Unknown, says("has not opened")},
		{"a port that has opened since", "readinessProbe: {httpGet: {port: 8080, path: /status/503}}", refusedOutput, 8080, puppet.ServeHTTP, false, HTTPStatus, nil},
		{"h2c", readiness, resetOutput, 8080, puppet.ServeH2C, false, ProtocolMismatch, says("h2c")},
		{"TLS", readiness, "HTTP probe failed with statuscode: 400", 8080, puppet.ServeHTTPS, false, ProtocolMismatch, says("scheme: HTTPS")},
		{"gRPC on a closed port", grpc, grpcOutput, 1, greet, false, Unknown, says("has not opened")},
		{"a slow answer", "readinessProbe: {httpGet: {port: 8080, path: /sleep/1500ms}}", timeoutOutput, 8080, puppet.ServeHTTP, false, Timeout, says("the app takes", "times the measured")},
		{"a quick answer", "readinessProbe: {httpGet: {port: 8080}, timeoutSeconds: 20}", timeoutOutput, 8080, puppet.ServeHTTP, false, Timeout, says("slow only at times")},
		{"no event", "readinessProbe: {grpc: {port: 8080, service: not-serving}}", "", 8080, puppet.ServeGRPC, false, NotServing, nil},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			objects := in(testPod{container: tt.container, state: running(130)})
			if tt.output != "" {
				objects = append(objects, failed("Readiness", tt.output, 9, 95, 5))
			}
			cluster := &fakeCluster{ports: map[int]string{tt.port: serve(t, tt.serve)}, loopbackOnly: tt.loopbackOnly}
			wantFinding(t, investigate(t, Options{Cluster: cluster, Probe: true}, objects...), tt.cause, tt.phrases...)
		})
	}
}
