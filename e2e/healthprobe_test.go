//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sonde/sonde/internal/puppet"
)

var realHealthProbe = shared(func() (string, error) {
	cmd := exec.Command("go", "install", "github.com/grpc-ecosystem/grpc-health-probe@v0.4.63")
	cmd.Env = append(os.Environ(), "GOBIN="+filepath.Join(scratch, "bin"), "CGO_ENABLED=0")
	_, err := output(cmd)
	return filepath.Join(scratch, "bin", "grpc-health-probe"), err
})

// echoHealth fails every call with a description of the request.
type echoHealth struct {
	healthpb.UnimplementedHealthServer
}

func (echoHealth) Check(ctx context.Context, r *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	agent, _, _ := strings.Cut(md["user-agent"][0], " ")
	return nil, status.Errorf(codes.Aborted, "%q %q %s %q", r.Service, md[":authority"], agent, md["x-a"])
}

func serveEcho(options ...grpc.ServerOption) func(net.Listener) error {
	return func(l net.Listener) error {
		server := grpc.NewServer(options...)
		defer server.Stop()
		healthpb.RegisterHealthServer(server, echoHealth{})
		return server.Serve(l)
	}
}

// testCertificate returns net/http's test certificate, which is valid for 127.0.0.1
// and example.com, and the PEM files of it and its key.
func testCertificate(t *testing.T) (pair tls.Certificate, certFile, keyFile string) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	pair = server.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	write := func(kind string, der []byte) string {
		return tempFile(t, "file.pem", string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return pair, write("CERTIFICATE", pair.Certificate[0]), write("PRIVATE KEY", key)
}

var measuredTime = regexp.MustCompile(`(took |connect=|rpc=)[0-9.]+[µm]?s`)

// healthProbeResult runs a program, and returns its exit code and outputs. If the
// arguments end in SIGTERM, it sends that once the program is connecting.
func healthProbeResult(t *testing.T, program string, args []string) string {
	cmd := exec.Command(program, args...)
	cmd.Env = []string{} // no proxy
	var stdout, stderr strings.Builder
	cmd.Stdout = &stdout
	pipe, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(io.TeeReader(pipe, &stderr)); lines.Scan(); {
		if lines.Text() == "establishing connection" && args[len(args)-1] == "SIGTERM" {
			_ = cmd.Process.Signal(syscall.SIGTERM)
		}
	}
	_ = cmd.Wait() // the exit code is part of the result
	return fmt.Sprintf("exit %d\nstdout: %s\nstderr: %s", cmd.ProcessState.ExitCode(), &stdout, measuredTime.ReplaceAllString(stderr.String(), "$1"))
}

func TestSondeletActsAsGRPCHealthProbe(t *testing.T) {
	t.Parallel()
	theirs, ours := realHealthProbe(t), filepath.Join(t.TempDir(), "grpc_health_probe")
	if err := os.Symlink(sondeletBinary(t), ours); err != nil {
		t.Fatal(err)
	}
	pair, cert, key := testCertificate(t)
	socket := filepath.Join(scratch, "health.sock")
	l, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	go func() { _ = serveEcho()(l) }()
	address := func(serve func(net.Listener) error) string { return fmt.Sprint("127.0.0.1:", puppet.Start(t, serve)) }
	secure := func(auth tls.ClientAuthType) string {
		return address(serveEcho(grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: auth}))))
	}
	echo := address(serveEcho())
	expand := strings.NewReplacer(
		"PLAIN", address(puppet.ServeGRPC), "ECHO", echo, "PORT", strings.TrimPrefix(echo, "127.0.0.1:"), "HTTP1", address(puppet.ServeHTTP),
		"MUTUAL", secure(tls.RequireAnyClientCert), "SECURE", secure(tls.NoClientCert), "SOCKET", socket, "CERT", cert, "KEY", key,
		"CLOSED", "unix://"+socket+".absent", "SHORT", "-connect-timeout=200ms",
	)
	for code, cases := range [][]string{
		0: {"-addr=PLAIN", "--addr PLAIN -v", "-addr PLAIN ignored -service=unknown"},
		1: {
			"", "PLAIN", "-addr=PLAIN -connect-timeout=0", "-addr=PLAIN -rpc-timeout=-1s",
			"-addr=PLAIN -tls-no-verify", "-addr=PLAIN -tls-ca-cert=x", "-addr=PLAIN -tls-client-cert=x", "-addr=PLAIN -tls-server-name=x",
			"-addr=PLAIN -tls -tls-client-cert=x", "-addr=PLAIN -tls-client-key=x",
			"-addr=PLAIN -tls -tls-no-verify -tls-ca-cert=x", "-addr=PLAIN -tls -tls-no-verify -tls-server-name=x",
			"-addr=PLAIN -tls -tls-ca-cert=absent", "-addr=PLAIN -tls -tls-ca-cert=KEY", "-addr=PLAIN -tls -tls-client-cert=KEY -tls-client-key=KEY",
		},
		2: {
			"-addr=CLOSED SHORT", "-addr=HTTP1 SHORT", "-addr=SECURE SHORT", "-addr=SECURE -tls SHORT", "-addr=PLAIN -tls SHORT",
			"-addr=SECURE -tls -tls-ca-cert=CERT -tls-server-name=other.test SHORT", "-addr=MUTUAL -tls -tls-no-verify SHORT",
			"-addr=CLOSED -v SIGTERM",
		},
		3: {
			"-addr=PLAIN -service=absent", "-addr=PLAIN -service=unimplemented", "-addr=PLAIN -service=slow -rpc-timeout=200ms", "-addr=PLAIN -gzip",
			"-addr=ECHO -service=a.B -user-agent=me -rpc-header X-A:1 -rpc-header x-a:2:3", "-addr=ECHO -rpc-header a/b:c",
			"-addr=:PORT", "-addr=localhost:PORT", "-addr=dns:///ECHO", "-addr=unix://SOCKET", "-addr=unix:SOCKET",
			"-addr=SECURE -tls -tls-no-verify -v", "-addr=SECURE -tls -tls-ca-cert=CERT -tls-server-name=example.com",
			"-addr=MUTUAL -tls -tls-ca-cert=CERT -tls-client-cert=CERT -tls-client-key=KEY",
		},
		4: {"-addr=PLAIN -service=not-serving", "-addr=PLAIN -service=unknown"},
	} {
		for _, line := range cases {
			args := strings.Fields("-connect-timeout=1m -rpc-timeout=1m " + expand.Replace(line))
			want, got := healthProbeResult(t, theirs, args), healthProbeResult(t, ours, args)
			if got != want || !strings.HasPrefix(want, fmt.Sprint("exit ", code)) {
				t.Errorf("%s should exit %d\ngrpc-health-probe: %s\nsondelet: %s", line, code, want, got)
			}
		}
	}
}
