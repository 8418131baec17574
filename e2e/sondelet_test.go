//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// buildImage builds a Dockerfile in a folder that holds one binary.
func buildImage(t *testing.T, e *engine, tag, dockerfile, binary string) {
	t.Helper()
	dir := filepath.Dir(tempFile(t, "Dockerfile", dockerfile))
	data, err := os.ReadFile(binary)
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, filepath.Base(binary)), data, 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	e.docker(t, "build", "--quiet", "--tag", tag, dir)
}

func TestSondeletIsAHealthcheckWithoutAShell(t *testing.T) {
	e := theEngine(t)
	dockerfile, err := os.ReadFile("../Dockerfile")
	if err != nil {
		t.Fatal(err)
	}
	buildImage(t, e, "sondelet", string(dockerfile), sondeletBinary(t))
	buildImage(t, e, "checked", `FROM scratch
COPY --from=sondelet /sondelet /sondelet
COPY puppet /puppet
HEALTHCHECK --interval=500ms --retries=1 CMD ["/sondelet", "check", "--timeout=20s", "h2c://127.0.0.1:8080/seq/200,503"]
ENTRYPOINT ["/puppet"]
`, puppetBinary(t))
	id := e.docker(t, "run", "--detach", "--network=none", "checked", "serve", "-h2c", "8080")
	t.Cleanup(func() { e.docker(t, "rm", "--force", id) })

	var seen string
	err = poll("a check that passes and one that fails", func() bool {
		time.Sleep(200 * time.Millisecond)
		seen += e.docker(t, "inspect", "--format", "{{range .State.Health.Log}}exit {{.ExitCode}}: {{.Output}}{{end}}is {{.State.Health.Status}}", id)
		return strings.Contains(seen, "statuscode: 503") && strings.HasSuffix(seen, "is unhealthy")
	})
	if err != nil || !strings.Contains(seen, "exit 0: success") || !strings.Contains(seen, "exit 1: failure") {
		t.Errorf("%v\n%s", err, seen)
	}
}
