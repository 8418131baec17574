//go:build e2e

package e2e

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const servingPod = `
  volumes: [{name: work, emptyDir: {}}]
  containers:
  - name: app
    image: puppet:1
    args: [serve, -http, "80"]
    volumeMounts: [{name: work, mountPath: /work}]
    readinessProbe: {httpGet: {port: 80}, OFTEN}
    livenessProbe: {exec: {command: ["true"]}, OFTEN}`

func TestEngine(t *testing.T) {
	runTogether(t, map[string]func(*testing.T){
		"leftovers": testLeftovers,
		"killed":    func(t *testing.T) { testEngineEnds(t, syscall.SIGKILL) },
		"shut down": func(t *testing.T) { testEngineEnds(t, syscall.SIGTERM) },
		"context":   testContext,
		"pull":      testPull,
	})
}

// inventory lists the engine's containers, volumes, networks and images. It sorts them, as
// the engine orders those of the same second by chance.
func (e *engine) inventory(t *testing.T) string {
	lines := slices.Concat(
		strings.Split(e.docker(t, "ps", "--all", "--format", "container {{.Names}} {{.State}}"), "\n"),
		strings.Split(e.docker(t, "volume", "ls", "--format", "volume {{.Name}}"), "\n"),
		strings.Split(e.docker(t, "network", "ls", "--format", "network {{.Name}}"), "\n"),
		strings.Split(e.docker(t, "images", "--all", "--format", "image {{.Repository}}"), "\n"),
	)
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// resources lists what runs of Sonde have in the engine.
func (e *engine) resources(t *testing.T) string {
	return strings.Join(slices.DeleteFunc(strings.Split(e.inventory(t), "\n"), func(line string) bool { return !strings.Contains(line, "sonde-") }), "\n")
}

func (e *engine) wantInventory(t *testing.T, when, want string) {
	t.Helper()
	if got := e.inventory(t); got != want {
		t.Errorf("%s, the engine has\n%s\nwant\n%s", when, got, want)
	}
}

func startServing(t *testing.T, e *engine) *process {
	p := runImages(t, e, servingPod)
	p.await("Ready", "")
	p.attempts("liveness", 1)
	return p
}

func testLeftovers(t *testing.T) {
	e := ownEngine(t)
	e.docker(t, "run", "--detach", "--name", "the-users", "puppet:1", "pause")
	empty := e.inventory(t)
	live := startServing(t, e)
	withLive := e.inventory(t)

	killed := startServing(t, e)
	killed.signal(syscall.SIGKILL)
	killed.wait()
	next := runImages(t, e, servingPod, "--until-ready", "--for", "2m")
	next.wantExit(0)
	next.awaitOutput("removed what 1 earlier run left")
	e.wantInventory(t, "after the next run", withLive)

	if code := live.interrupt(); code != 0 || len(live.events("Started")) != 1 {
		t.Errorf("the live run was disturbed: exit code %d", code)
	}
	e.wantInventory(t, "after the last run", empty)
	testInterruptions(t, e)
}

func testEngineEnds(t *testing.T, signal syscall.Signal) {
	e := ownEngine(t)
	empty := e.inventory(t)
	p := startServing(t, e)
	e.stopDaemon(signal)
	p.wantExit(2)
	p.awaitOutput("error: the container runtime is gone: the engine")

	if err := e.startDaemon(); err != nil {
		t.Fatal(err)
	}
	runImages(t, e, servingPod, "--until-ready", "--for", "2m").wantExit(0)
	e.wantInventory(t, "after the next run", empty)
}

const oneShot = "\n  restartPolicy: Never\n  containers: [{name: app, image: 'bare:1', args: [exec]}]"

func testContext(t *testing.T) {
	e, config := theEngine(t), t.TempDir()
	e.docker(t, "--config", config, "context", "create", "real", "--docker", "host="+e.host())
	e.docker(t, "--config", config, "context", "create", "stale", "--docker", "host=unix://"+config+"/none.sock")
	if err := os.WriteFile(filepath.Join(config, "config.json"), []byte(`{"currentContext": "real"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	run := func(env ...string) *process {
		cmd := sonde(t, "run", podFile(t, oneShot), "--for", "2m")
		cmd.Env = append(append(cmd.Env, "DOCKER_CONFIG="+config, "DOCKER_HOST=", "DOCKER_CONTEXT="), env...)
		return start(t, cmd)
	}
	run().wantExit(0)
	run("DOCKER_CONTEXT=stale", "DOCKER_HOST="+e.host()).wantExit(0)
	stale := run("DOCKER_CONTEXT=stale")
	stale.wantExit(2)
	stale.awaitOutput("no container engine answers at unix://" + config)
	stale.awaitOutput("--local")
}

func testPull(t *testing.T) {
	e, config := theEngine(t), t.TempDir()
	registry := serveRegistry(t, e)
	run := func(image string, env ...string) *process {
		cmd := e.out(sonde(t, "run", podFile(t, oneShot), "--for", "2m", "--image", registry+image))
		cmd.Env = append(append(cmd.Env, env...), "DOCKER_CONFIG="+config, "PATH="+config+":"+os.Getenv("PATH"))
		return start(t, cmd)
	}
	refused := run("/app:1")
	refused.wantExit(2)
	refused.awaitOutput("cannot pull image")
	refused.awaitOutput("docker login")

	for name, content := range map[string]string{
		"config.json":            fmt.Sprintf(`{"credHelpers": {%q: "test"}}`, registry),
		"docker-credential-test": "#!/bin/sh\necho '{\"Username\": \"user\", \"Secret\": \"sesame\"}'\n",
	} {
		if err := os.WriteFile(filepath.Join(config, name), []byte(content), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	pulled := run("/app:1")
	pulled.wantExit(0)
	pulled.awaitOutput("note: pulling " + registry + "/app:1")

	again := run("/app:1")
	if again.wantExit(0); strings.Contains(again.stderr.String(), "pulling") {
		t.Error("an image that is present was pulled")
	}
	// The registry has the image for this processor only.
	other := map[bool]string{true: "linux/amd64", false: "linux/arm64"}[runtime.GOARCH == "arm64"]
	foreign := run("/app:1", "DOCKER_DEFAULT_PLATFORM="+other)
	foreign.wantExit(2)
	foreign.awaitOutput(`/app:1" for ` + other)
	run("/app:1", "DOCKER_DEFAULT_PLATFORM=linux/"+runtime.GOARCH).wantExit(0)

	missing := run("/app:2")
	missing.wantExit(2)
	missing.awaitOutput("manifest unknown")
}

// serveRegistry serves app:1 to the user who knows the password, and returns its address.
func serveRegistry(t *testing.T, e *engine) string {
	const manifestType = "application/vnd.docker.distribution.manifest.v2+json"
	layer, err := imageLayer(false, puppetBinary(t))
	if err != nil {
		t.Fatal(err)
	}
	layer = append(layer, make([]byte, 1024)...) // so that it is not bare:1's, which the engine has
	var zipped bytes.Buffer
	z, _ := gzip.NewWriterLevel(&zipped, gzip.NoCompression)
	_, _ = z.Write(layer)
	_ = z.Close()

	objects := map[string][]byte{}
	digest := func(content []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(content)) }
	store := func(kind string, content []byte) string {
		objects[digest(content)] = content
		return fmt.Sprintf(`{"mediaType": "application/vnd.docker.%s", "size": %d, "digest": %q}`, kind, len(content), digest(content))
	}
	config := fmt.Appendf(nil, `{"os": "linux", "architecture": %q, "config": {"Entrypoint": ["/bin/puppet"]}, "rootfs": {"type": "layers", "diff_ids": [%q]}}`,
		runtime.GOARCH, digest(layer))
	objects["1"] = fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q, "config": %s, "layers": [%s]}`,
		manifestType, store("container.image.v1+json", config), store("image.rootfs.diff.tar.gzip", zipped.Bytes()))
	objects[digest(objects["1"])], objects["v2"] = objects["1"], []byte("{}")

	l := e.listen(t)
	go http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // it ends when l closes
		content, found := objects[path.Base(r.URL.Path)]
		switch user, password, _ := r.BasicAuth(); {
		case user != "user" || password != "sesame":
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case !found:
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusNotFound)
			fmt.Fprint(w, `{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}`)
		default:
			w.Header().Set("Content-Type", manifestType)
			w.Header().Set("Content-Length", fmt.Sprint(len(content)))
			w.Header().Set("Docker-Content-Digest", digest(content))
			_, _ = w.Write(content)
		}
	}))
	return l.Addr().String()
}
