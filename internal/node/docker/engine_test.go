package docker

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/docker/cli/cli/config"

	"github.com/sonde/sonde/internal/text"
)

func TestUnusableEngines(t *testing.T) {
	serve := func(api, system, arch string) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Api-Version", api)
			fmt.Fprintf(w, `{"Os": %q, "Arch": %q}`, system, arch)
		}))
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	closed := httptest.NewServer(nil)
	closed.Close()
	for _, test := range []struct{ host, context, settings, want string }{
		{host: "tcp://" + closed.Listener.Addr().String(), want: "no container engine answers at tcp://127.0.0.1"},
		{host: serve("1.40", "linux", "amd64"), want: "has API 1.40, and Sonde needs 1.41"},
		{host: serve("1.41", "windows", "amd64"), want: "runs windows containers"},
		{host: serve("1.51", "linux", "s390x"), want: "only amd64 and arm64 are supported, not s390x"},
		{context: "gone", want: `context "gone": context not found`},
		{settings: `{"currentContext": "gone"}`, want: `context "gone": context not found`},
		{settings: `{`, want: "config.json"},
	} {
		config.SetDir(t.TempDir())
		if err := os.WriteFile(filepath.Join(config.Dir(), "config.json"), []byte(test.settings), 0o600); err != nil {
			t.Fatal(err)
		}
		for name, value := range map[string]string{
			"DOCKER_HOST": test.host, "DOCKER_CONTEXT": test.context, "DOCKER_TLS": "", "DOCKER_TLS_VERIFY": "", "DOCKER_API_VERSION": "",
		} {
			t.Setenv(name, value)
		}
		if _, err := connect(t.Context()); err == nil || !strings.Contains(err.Error(), test.want) || text.HintOf(err) == "" {
			t.Errorf("%v, want %q and a hint", err, test.want)
		}
	}
}
