//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// loadRedis makes the image redis:1 from this machine's Redis and busybox.
func loadRedis(t *testing.T, e *engine) {
	t.Helper()
	var files []string
	for _, name := range []string{"redis-server", "redis-cli", "busybox"} {
		path, err := exec.LookPath(name)
		if err != nil {
			t.Fatal(err)
		}
		libraries, _ := output(exec.Command("ldd", path)) // fails for a static program
		files = append(append(files, path), regexp.MustCompile(`/\S+`).FindAllString(libraries, -1)...)
	}
	slices.Sort(files)
	script := `tar --create --dereference --hard-dereference "$@" | docker import - redis:1`
	if _, err := output(e.out(exec.Command("sh", append([]string{"-c", script, "sh"}, slices.Compact(files)...)...))); err != nil {
		t.Fatal(err)
	}
}

// redisManifests has a Redis that listens on 6379, and is Ready until the key
// "unready" is set. Its Service cache has the port 7000.
const redisManifests = `
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: redis, namespace: shop}
spec:
  serviceName: peers
  template:
    metadata: {labels: {app: redis}}
    spec:
      containers:
      - name: redis
        image: redis:1
        # Like many charts, it binds the address of its own name.
        command: [redis-server, --bind, redis-0.peers.shop.svc.cluster.local, 127.0.0.1, --protected-mode, "no", --dir, /data, --save, ""]
        ports: [{name: redis, containerPort: 6379}]
        volumeMounts: [{name: data, mountPath: /data}]
        readinessProbe:
          exec: {command: [busybox, sh, -c, 'test "$(redis-cli exists unready)" = 0']}
          periodSeconds: 1
          timeoutSeconds: 20
          failureThreshold: 1
  volumeClaimTemplates: [{metadata: {name: data}}]
---
apiVersion: v1
kind: Service
metadata: {name: cache, namespace: shop}
spec: {selector: {app: redis}, ports: [{name: main, port: 7000, targetPort: redis}]}
---
apiVersion: v1
kind: Service
metadata: {name: peers, namespace: shop}
spec: {selector: {app: redis}, clusterIP: None, publishNotReadyAddresses: true, ports: [{port: 6379}]}
`

// redisClient returns a pod that runs the script, and is Ready once that has succeeded.
func redisClient(script string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop}
spec:
  terminationGracePeriodSeconds: 0
  restartPolicy: Never
  containers:
  - name: app
    image: redis:1
    command: [busybox, sh, -exc, %q]
    readinessProbe: {exec: {command: [busybox, test, -e, /done]}, periodSeconds: 1, timeoutSeconds: 20}
`, script+"; touch /done; trap exit TERM; sleep 600 & wait")
}

func TestDependencies(t *testing.T) {
	t.Parallel()
	e := theEngine(t)
	loadRedis(t, e)
	for name, place := range map[string]func(*exec.Cmd) *exec.Cmd{"in": e.in, "out": e.out} {
		t.Run("Services/"+name, func(t *testing.T) {
			t.Parallel()
			file := tempFile(t, "app.yaml", redisClient(`ping() { test "$(redis-cli -h $1 -p $2 ping)" = PONG; }
for name in cache cache.shop cache.shop.svc cache.shop.svc.cluster.local; do ping $name 7000; done
for name in peers redis-0.peers redis-0.peers.shop.svc.cluster.local; do ping $name 6379; done
ping $CACHE_SERVICE_HOST $CACHE_SERVICE_PORT_MAIN
test $CACHE_PORT = tcp://$CACHE_SERVICE_HOST:7000
test -z "$PEERS_SERVICE_HOST"
ping cache 6379 && exit 1
redis-cli -h cache -p 7000 set unready 1
while ping cache 7000; do sleep 0.2; done
redis-cli -h peers del unready
until ping cache 7000; do sleep 0.2; done`)+redisManifests)
			p := start(t, place(sonde(t, "run", file, "--workload", "web", "--until-ready")))
			p.wantExit(0)
			if want := "starting dependency cache (StatefulSet/redis): web names it in an argument"; !strings.Contains(p.stderr.String(), want) {
				t.Errorf("no note says %q", want)
			}
		})
	}
	t.Run("AppOnTheHost", func(t *testing.T) {
		t.Parallel()
		file := tempFile(t, "app.yaml", `
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop}
spec:
  restartPolicy: Never
  containers: [{name: app, image: none, env: [{name: URL, value: "redis://cache.shop:7000"}]}]
`+redisManifests)
		p := start(t, e.out(sonde(t, "run", file, "--workload", "web", "--with", "cache", "--", "sh", "-c", `test "$(redis-cli -u $URL ping)" = PONG`)))
		p.wantExit(0)
	})
	t.Run("Compose", func(t *testing.T) {
		t.Parallel()
		testCompose(t, e)
	})
	t.Run("LivenessAsksRedis", func(t *testing.T) {
		t.Parallel()
		testLivenessAsksRedis(t, e)
	})
}

func testLivenessAsksRedis(t *testing.T, e *engine) {
	file := tempFile(t, "app.yaml", `
apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop}
spec:
  terminationGracePeriodSeconds: 0
  containers:
  - name: app
    image: redis:1
    command: [busybox, sh, -c, 'trap exit TERM; sleep 600 & wait']
    livenessProbe: {exec: {command: [redis-cli, -h, cache, -p, "7000", ping]}, periodSeconds: 1, timeoutSeconds: 10}
`+redisManifests)
	p := start(t, e.out(sonde(t, "test", file, "--workload", "web", "--drills", "outage", "--fault", "cache=down", "-o", "json")))
	p.wantExit(1)
	var report struct {
		Drills []struct{ Name, Outcome, Message, Hint string }
	}
	if err := json.Unmarshal([]byte(p.stdout.String()), &report); err != nil {
		t.Fatal(err)
	}
	for _, d := range report.Drills {
		if said := d.Message + " " + d.Hint; d.Name == "outage" && d.Outcome == "fail" && strings.Contains(said, "cache") && strings.Contains(said, "liveness") {
			return
		}
	}
	t.Error("the outage drill does not blame liveness and name cache")
}

// testCompose checks that the services start, and that Sonde removes them after
// Ctrl-C and in the run after a SIGKILL, and nothing of the user's.
func testCompose(t *testing.T, e *engine) {
	const label, usersVolume = "label=test=compose", "users-data"
	e.docker(t, "volume", "create", usersVolume)
	compose := tempFile(t, "compose.yaml", `
services:
  web: {build: ./not-there, depends_on: {seed: {condition: service_completed_successfully}}}
  seed:
    image: redis:1
    command: [busybox, sh, -c, 'until redis-cli -h cache set seeded yes; do sleep 0.1; done']
    depends_on: [cache]
  cache:
    image: redis:1
    command: [redis-server, --protected-mode, "no"]
    labels: {test: compose}
    ports: ["6379:6379"]
    volumes: ["data:/data"]
volumes: {data: {name: `+usersVolume+`}}
`)
	app := tempFile(t, "app.yaml", redisClient(`test "$(redis-cli -h cache get seeded)" = yes`))
	project := func() string {
		return e.docker(t, "ps", "--all", "--filter", label, "--format", `{{.Label "com.docker.compose.project"}}`)
	}
	gone := func(project string) bool {
		filter := "label=com.docker.compose.project=" + project
		return e.docker(t, "ps", "--all", "--quiet", "--filter", filter)+e.docker(t, "network", "ls", "--quiet", "--filter", filter)+
			e.docker(t, "volume", "ls", "--quiet", "--filter", filter) == ""
	}
	run := func() *process { return start(t, e.out(sonde(t, "run", app, "--compose", compose, "-o", "json"))) }

	killed := run()
	killed.await("Ready", "")
	first := project()
	killed.signal(syscall.SIGKILL)
	killed.wait()

	next := run()
	var second string
	next.until("a new project", func() bool { second = project(); return second != "" && !strings.Contains(second, first) })
	next.interrupt() // while Compose is still at work
	// A run of another test may have begun to remove the first project.
	if err := poll("the killed run's project to go", func() bool { return gone(first) }); err != nil {
		t.Error(err)
	}
	if !gone(second) {
		t.Error("Ctrl-C left something of the project")
	}
	e.docker(t, "volume", "rm", usersVolume)
	e.docker(t, "image", "inspect", "redis:1")
}
