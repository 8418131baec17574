package check

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/puppet"
)

// want runs check, and compares its exit code. It returns both outputs, which must contain text.
func want(t *testing.T, code int, text string, args ...string) string {
	t.Helper()
	var out bytes.Buffer
	streams := &cli.Streams{Out: &out, Err: &out}
	root := &cobra.Command{Use: "sonde"}
	root.AddCommand(New(streams))
	got := cli.Execute(t.Context(), root, streams, append([]string{"check", "--timeout=1m"}, args...))
	if got != code || !strings.Contains(out.String(), text) {
		t.Errorf("%q: exit %d, want %d and %q in\n%s", args, got, code, text, &out)
	}
	return out.String()
}

// serveApp answers with the status and body that the query names, or repeats a header.
func serveApp(l net.Listener) error {
	return http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		echoed := r.Header.Get(query.Get("echo"))
		w.Header().Set("Location", query.Get("to")+echoed)
		if code, err := strconv.Atoi(query.Get("status")); err == nil {
			w.WriteHeader(code)
		}
		padding, _ := strconv.Atoi(query.Get("pad"))
		fmt.Fprint(w, strings.Repeat(" ", padding), query.Get("body"), echoed)
	}))
}

// tokenServer is healthy for callers with the right token, and tells the others what they sent.
type tokenServer struct {
	healthpb.UnimplementedHealthServer
}

func (tokenServer) Check(ctx context.Context, _ *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	md, _ := metadata.FromIncomingContext(ctx)
	if strings.Join(md["authorization"], ",") != "Bearer right-token" {
		return nil, status.Errorf(codes.Unauthenticated, "%s for %s from %s", md["authorization"], md[":authority"], md["user-agent"])
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}, nil
}

func serveTokens(l net.Listener) error {
	server := grpc.NewServer()
	defer server.Stop()
	healthpb.RegisterHealthServer(server, tokenServer{})
	return server.Serve(l)
}

func start(t *testing.T, scheme string, serve func(net.Listener) error) string {
	return fmt.Sprintf("%s://127.0.0.1:%d", scheme, puppet.Start(t, serve))
}

func writeFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestExpectStatus(t *testing.T) {
	app := start(t, "http", serveApp) + "/?"
	for _, list := range []string{"401", "200, 401", "400-403", "4xx", "4XX"} {
		if out := want(t, 0, "success", "--expect-status", list, app+"status=401"); strings.Contains(out, "hint") {
			t.Errorf("an expected status has a hint:\n%s", out)
		}
	}
	want(t, 1, "the status is 200, and --expect-status is 204", "--expect-status=204", app)
	// A redirect is followed, unless it is expected.
	want(t, 0, "success", "--expect-status=302", app+"status=302&to=/?status=500")
	want(t, 1, "the status is 500", "--expect-status=200", app+"status=302&to=/?status=500")
	want(t, 1, "the status is 302", "--expect-status=200", app+"status=302&to=http://localhost/")
	// A broken body is an error whatever the status.
	want(t, 1, "unexpected EOF", "--expect-status=200", start(t, "http", puppet.ServeHTTP)+"/short")
	for _, list := range []string{"", "ok", "99", "600", "300-200", "200,", "2x", "-200"} {
		want(t, 1, "is not a status", "--expect-status", list, app)
	}
	want(t, 1, "--expect-status applies to none of the targets", "--expect-status=200", "tcp://127.0.0.1:1")
}

func TestExpectBody(t *testing.T) {
	app := start(t, "http", serveApp) + "/?"
	want(t, 0, "success", "--expect-body=^UP$", app+"body=UP%0d%0a")
	want(t, 0, "success", "--expect-body=^$", app)
	want(t, 1, "does not match the body: DOWN", "--expect-body=UP", app+"body=DOWN")
	want(t, 1, "the body is empty", "--expect-body=UP", app)
	want(t, 1, "the first 10 KiB", "--expect-body=UP", app+"body=UP&pad=20000")
	want(t, 1, "statuscode: 503", "--expect-body=UP", app+"body=UP&status=503")
	want(t, 0, "success", "--expect-body=paused", "--expect-status=503", app+"body=paused&status=503")
	// The kubelet's own words for a redirect are not part of the body.
	want(t, 1, "does not match", "--expect-body=redirects", app+"status=302&to=http://localhost/")
	want(t, 1, "missing closing )", "--expect-body=(", app)
	want(t, 1, "would match every body", "--expect-body=", app)
	want(t, 1, "--expect-body applies to none of the targets", "--expect-body=UP", "grpc://127.0.0.1:1")
}

func TestCredentials(t *testing.T) {
	echo := start(t, "http", serveApp) + "/?echo=Authorization"
	t.Setenv("TOKEN", "s3cret/+\n")
	file := writeFile(t, "\ufeffs3cret/+\r\n")
	basic := base64.StdEncoding.EncodeToString([]byte("me:s3cret/+"))
	for _, tt := range []struct{ flag, sent string }{
		{"--header=Authorization: Bearer s3cret/+", `Bearer s3cret/\+`},
		{"--header-from=Authorization: Bearer env:TOKEN", `Bearer s3cret/\+`},
		{"--header-from=Authorization:file:" + file, `s3cret/\+`},
		{"--basic-auth=me:env:TOKEN", `Basic \Q` + basic + `\E`},
		{"--basic-auth=me:file:" + file, `Basic \Q` + basic + `\E`},
	} {
		out := want(t, 0, "[hidden]", tt.flag, "-ojson", "--expect-body=^"+tt.sent+"$", echo)
		out += want(t, 1, "[hidden]", tt.flag, "--expect-body=other", echo)
		out += want(t, 0, "[hidden]", tt.flag, echo+"&status=302&to=http://localhost/?")
		if strings.Contains(out, "s3cret") || strings.Contains(out, basic) {
			t.Errorf("%s shows its secret:\n%s", tt.flag, out)
		}
	}
}

func TestBadCredentialsAreRefusedAndNotShown(t *testing.T) {
	t.Setenv("EMPTY", "")
	for flag, text := range map[string]string{
		"--header-from=X-Key: hunter2":                                        "is not a header with a source",
		"--header-from=X-Key: env:SONDE_TEST_UNSET":                           `the variable "SONDE_TEST_UNSET" is not set`,
		"--header-from=X-Key: env:EMPTY":                                      "env:EMPTY is empty",
		"--header-from=X-Key: file:" + filepath.Join(t.TempDir(), "absent"):   "hint: name a file",
		"--header-from=X-Key: file:" + writeFile(t, "hunter2\nhunter2"):       "has several lines",
		"--header-from=X-Key: file:" + writeFile(t, strings.Repeat("x", 1e5)): "over the limit of 64 KiB",
		"--basic-auth=me:hunter2":                                             "must come from a variable or a file",
		"me:hunter2@localhost:1":                                              "has no scheme",
		"http://me:hunter2/x@localhost:1":                                     "has a user name",
	} {
		if out := want(t, 1, text, flag, "http://127.0.0.1:1"); strings.Contains(out, "hunter2") {
			t.Errorf("%s shows its secret:\n%s", flag, out)
		}
	}
}

func TestHeadersAreGRPCMetadata(t *testing.T) {
	app := start(t, "grpc", serveTokens)
	want(t, 0, "success", "-H", "Authorization: Bearer right-token", "-H", "Connection: close", app)
	want(t, 1, "[[hidden]] for [shop.test] from [me grpc-go", "-H", "Authorization: Bearer wrong-token", "-H", "Host: shop.test", "-H", "User-Agent: me", app)
	want(t, 0, "success", "-H", "Host: a.test", "--server-name=b.test", start(t, "grpcs", puppet.ServeGRPCTLS))
}

func TestFlagWithoutEffectGetsANote(t *testing.T) {
	want(t, 0, "note: --header has no effect", "-H", "A: b", start(t, "tcp", puppet.ServeTCP))
	want(t, 0, "note: --verify has no effect", "--verify", start(t, "grpc", puppet.ServeGRPC))
}

func TestUnixSocket(t *testing.T) {
	// A socket's path must be short, and that of t.TempDir holds the test's name.
	t.Chdir(t.TempDir())
	for scheme, serve := range map[string]func(net.Listener) error{
		"http": puppet.ServeHTTP, "https": puppet.ServeHTTPS, "h2c": puppet.ServeH2C,
		"grpc": puppet.ServeGRPC, "grpcs": puppet.ServeGRPCTLS, "tcp": puppet.ServeTCP,
	} {
		l, err := net.ListenUnix("unix", &net.UnixAddr{Name: scheme})
		if err != nil {
			t.Fatal(err)
		}
		go func() { _ = serve(l) }()
		want(t, 0, "success", "--unix-socket", scheme, scheme+"://localhost")
		l.SetUnlinkOnClose(false)
		_ = l.Close()
	}
	want(t, 1, "hint: no process listens on the socket", "--unix-socket=http", "http://localhost")
	want(t, 1, "hint: the socket does not exist", "--unix-socket=absent", "--timeout=500ms", "grpc://localhost")
	want(t, 1, "hint: write --unix-socket PATH", "unix:///run/app.sock")
}
