//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// runImages starts sonde run on a Pod with that spec, with only the engine's socket in reach.
func runImages(t *testing.T, e *engine, spec string, args ...string) *process {
	t.Helper()
	return start(t, e.out(sonde(t, append([]string{"run", podFile(t, strings.ReplaceAll(spec, "OFTEN", often)), "-o", "json", "-v"}, args...)...)))
}

// wantPrinted runs a pod to its end, and checks that its containers printed these lines.
func wantPrinted(t *testing.T, spec string, args []string, lines ...string) *process {
	t.Helper()
	p := runImages(t, theEngine(t), "\n  restartPolicy: Never"+spec, append(args, "--for", "2m")...)
	p.wantExit(0)
	for _, line := range lines {
		if !strings.Contains("\n"+p.stderr.String(), "\n"+line+"\n") {
			t.Errorf("no line %q", line)
		}
	}
	return p
}

func TestImages(t *testing.T) { runTogether(t, imageTests) }

var imageTests = map[string]func(*testing.T){
	"command and arguments": testCommand,
	"security context":      testSecurityContext,
	"groups":                testGroups,
	"termination log":       testTerminationLog,
	"refused by the kernel": testRefusedSysctl,
	"limits":                testLimits,
	"stop signal":           testStopSignal,
	"volumes":               testVolumes,
	"link as subPath":       testLinkAsSubPath,
	"network":               testNetwork,
	"isolated network":      testIsolatedNetwork,
	"isolation":             testIsolation,
	"pods reach each other": testPodsReachEachOther,
	"Compose copies":        testComposeCopies,
	"published port":        testPublishedPort,
	"privileges":            testPrivileges,
	"cannot start":          testCannotStart,
	"what the image has":    testImageContent,
}

func testCommand(t *testing.T) {
	theEngine(t).loadImage(t, "echo:1", puppetBinary(t),
		`ENTRYPOINT ["echo", "entrypoint"]`, `CMD ["cmd"]`, "ENV KEPT=image", "ENV REPLACED=image", "WORKDIR /bin", "USER 7")
	wantPrinted(t, `
  containers:
  - {name: neither, image: "echo:1"}
  - {name: args, image: "echo:1", args: [args]}
  - {name: command, image: "echo:1", command: [echo, command]}
  - name: both
    image: echo:1
    command: [sh, -c]
    args: ['echo $(REPLACED) $KEPT $REPLACED $PWD $HOSTNAME $$$$; id -u']
    env: [{name: REPLACED, value: manifest}]
    workingDir: /tmp`, nil,
		"entrypoint cmd", "entrypoint args", "command", "manifest image manifest /tmp web 1", "7")
}

func testSecurityContext(t *testing.T) {
	p := wantPrinted(t, `
  securityContext: {runAsUser: 1, runAsGroup: 20, fsGroup: 30, supplementalGroups: [40], sysctls: [{name: net.ipv4.tcp_fin_timeout, value: "77"}, {name: kernel.shm_rmid_forced, value: "1"}]}
  dnsConfig: {nameservers: [192.0.2.1]}
  containers:
  - name: app
    image: puppet:1
    tty: true
    securityContext: {runAsUser: 10, runAsNonRoot: true, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
    command: [sh, -c, 'id -u; id -G; touch /tmp/x; cat /proc/self/status /proc/sys/net/ipv4/tcp_fin_timeout /proc/sys/kernel/shm_rmid_forced; puppet serve -http 80 -exit-after 1ms']
  - {name: other, image: "puppet:1", tty: true, securityContext: {runAsUser: 0}, command: [grep, CapEff, /proc/self/status]}`, nil,
		"10", "20 30 40", "touch: /tmp/x: Read-only file system", "NoNewPrivs:\t1", "CapBnd:\t0000000000000000", "77", "1",
		"CapEff:\t00000000a80425fb", "note: ignored: dnsConfig and tty")
	if strings.Contains(p.stderr.String(), "permission denied") {
		t.Error("a user other than root cannot bind port 80")
	}
}

// Without the policy, these are the lines that a kubelet with containerd gave.
func testGroups(t *testing.T) {
	theEngine(t).loadImage(t, "accounts:1", puppetBinary(t), "USER app")
	const containers = `
  containers:
  - {name: named, image: "accounts:1", command: &id [sh, -c, 'echo $NAME $(id -u) $(id -g) / $(id -G | xargs -n1 | sort -n)'], env: [{name: NAME, value: named}]}
  - {name: group, image: "accounts:1", command: *id, env: [{name: NAME, value: group}], securityContext: {runAsUser: 1500, runAsGroup: 7}}
  - {name: stranger, image: "accounts:1", command: *id, env: [{name: NAME, value: stranger}], securityContext: {runAsUser: 5, runAsGroup: 7}}
  - {name: no-files, image: "bare:1", args: [serve, -exit-after, 1ms], securityContext: {runAsUser: 5, runAsGroup: 7}}`
	wantPrinted(t, "\n  securityContext: {supplementalGroups: [8]}"+containers, nil,
		"named 1500 1501 / 8 1501 1600", "group 1500 7 / 7 8 1600", "stranger 5 7 / 7 8")
	wantPrinted(t, "\n  securityContext: {supplementalGroups: [8], supplementalGroupsPolicy: Strict}"+containers, nil,
		"named 1500 1501 / 8 1501", "group 1500 7 / 7 8", "stranger 5 7 / 7 8")
}

func testTerminationLog(t *testing.T) {
	wantPrinted(t, `
  securityContext: {runAsUser: 1000}
  containers:
  - {name: usual, image: "puppet:1", securityContext: &strict {readOnlyRootFilesystem: true}, command: [sh, -ec, 'echo x >/dev/termination-log; echo usual']}
  - {name: moved, image: "puppet:1", securityContext: *strict, terminationMessagePath: /tmp/last, command: [sh, -ec, 'echo x >/tmp/last; echo moved']}`,
		nil, "usual", "moved")
}

// Podman gives no reason when it cannot set up a container that is being attached to.
func testRefusedSysctl(t *testing.T) {
	p := runImages(t, theEngine(t), `
  securityContext: {sysctls: [{name: net.ipv4.tcp_fin_timeout, value: soon}]}
  containers: [{name: app, image: "puppet:1", args: [pause]}]`)
	p.wantExit(2)
	p.awaitOutput("tcp_fin_timeout: invalid argument")
}

func testImageContent(t *testing.T) {
	theEngine(t).loadImage(t, "grouped:1", puppetBinary(t), "USER 1000:2000")
	folder := looseDir(t)
	wantPrinted(t, `
  hostname: db-0
  subdomain: db
  volumes:
  - {name: empty, emptyDir: {}}
  - {name: file, hostPath: {path: `+folder+`/new, type: FileOrCreate}}
  containers:
  - name: app
    image: grouped:1
    volumeMounts: [{name: empty, mountPath: /tmp}, {name: file, mountPath: /file}]
    securityContext: {readOnlyRootFilesystem: true}
    command: [sh, -ec, 'echo $(id -u) $(id -g) $(stat -c "%a %u" /tmp) $(hostname) $(stat -c "%F %a" /file); touch /tmp/x; grep -o db-0.db.default.svc.cluster.local /etc/hosts || true']
  - name: hidden
    image: bare:1
    volumeMounts: [{name: empty, mountPath: /bin}, {name: tools, mountPath: /tools}]
    command: [/tools/busybox, sh, -c, '/tools/busybox test -e /bin/puppet || echo hidden']`,
		[]string{"--allow-privileged", "--volume", "tools=" + busyboxDir(t)}, "1000 0 777 0 db-0 regular empty file 644", "hidden",
		map[bool]string{false: "db-0.db.default.svc.cluster.local", true: "note: ignored on Podman: subdomain"}[onPodman(t)])
}

// busyboxDir returns a folder that holds only busybox.
func busyboxDir(t *testing.T) string {
	folder := looseDir(t)
	if _, err := output(exec.Command("sh", "-c", `cp "$(command -v busybox)" "$0"`, folder)); err != nil {
		t.Fatal(err)
	}
	return folder
}

func testLimits(t *testing.T) {
	// Only the child goes over the limit. On a node, the shell is killed with it.
	p := runImages(t, theEngine(t), `
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  containers:
  - name: app
    image: puppet:1
    resources: {limits: {cpu: 750m, memory: 32Mi}}
    command: [sh, -c, 'cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us; dd if=/dev/zero of=/dev/null bs=200M count=1; sleep 600']`, "--for", "2m")
	p.awaitOutput("75000")
	if onPodman(t) {
		p.awaitOutput("Killed")
		p.awaitOutput("note: on Podman, going over the memory limit kills one process")
		return
	}
	p.wantExit(1)
	p.await("Exited", "code 137 (OOMKilled)")
}

func testStopSignal(t *testing.T) {
	e := theEngine(t)
	if onPodman(t) { // its commit drops the signal
		e.loadImage(t, "signalled:1", puppetBinary(t), "STOPSIGNAL SIGUSR1")
	} else { // its import has no such instruction
		e.docker(t, "create", "--name", "template", "--stop-signal", "SIGUSR1", "--health-cmd", "touch /tmp/checked", "--health-interval", "10ms", "puppet:1")
		e.docker(t, "commit", "template", "signalled:1")
	}
	const command = `[sh, -c, 'for s in USR1 USR2; do trap "echo $0 got $s; ls /tmp; exit" $s; done; echo $0 waits; while :; do sleep 0.1; done', `
	p := runImages(t, e, `
  os: {name: linux}
  containers:
  - {name: a, image: "signalled:1", command: `+command+`a], readinessProbe: {exec: {command: ["true"]}, OFTEN, successThreshold: 2}}
  - {name: b, image: "signalled:1", command: `+command+`b], lifecycle: {stopSignal: SIGUSR2}}`, "--feature-gates=ContainerStopSignals=true")
	p.awaitOutput("a waits")
	p.awaitOutput("b waits")
	p.await("Ready", "")
	p.interrupt()
	p.awaitOutput("a got USR1")
	p.awaitOutput("b got USR2")
	if strings.Contains(p.stderr.String(), "checked") {
		t.Error("the image's HEALTHCHECK ran")
	}
}

func testVolumes(t *testing.T) {
	objects := tempFile(t, "objects.yaml", `
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {app.conf: "from the map\n", unused: x}
binaryData: {blob: YmluYXJ5Cg==}
---
apiVersion: v1
kind: Secret
metadata: {name: keys}
stringData: {token: "sesame\n"}`)
	local := tempFile(t, "seed", "from this machine\n")
	if err := os.Chmod(local, 0o600); err != nil {
		t.Fatal(err)
	}
	wantPrinted(t, `
  securityContext: {runAsUser: 1000, fsGroup: 2000}
  volumes:
  - {name: settings, configMap: {name: settings}}
  - {name: keys, secret: {secretName: keys, defaultMode: 0400}}
  - {name: optional, configMap: {name: absent, optional: true}}
  - {name: scratch, emptyDir: {}}
  - {name: data, persistentVolumeClaim: {claimName: data}}
  - {name: one, hostPath: {path: /etc/one}}
  - name: all
    projected:
      sources:
      - configMap: {name: settings, items: [{key: blob, path: deep/down}]}
      - downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}
  containers:
  - name: app
    image: puppet:1
    env: [{name: PART, value: mine}]
    volumeMounts:
    - {name: settings, mountPath: /etc/app}
    - {name: keys, mountPath: /etc/app/keys}
    - {name: settings, mountPath: /bin/app.conf, subPath: app.conf}
    - {name: optional, mountPath: /optional}
    - {name: all, mountPath: /all}
    - {name: scratch, mountPath: /scratch}
    - {name: scratch, mountPath: /part, subPathExpr: of/$(PART)}
    - {name: data, mountPath: /data}
    - {name: one, mountPath: /one}
    command: [sh, -ec]
    args:
    - |
      exec 2>&1
      cat /bin/app.conf /all/deep/down /all/labels; echo
      echo $(ls /etc/app) / $(ls /all/deep) / $(ls /optional) / $(tr s z </etc/app/keys/token) $(stat -c '%a %g' /etc/app/keys/token)
      touch /etc/app/new || touch /part/new
      find /scratch -type f
      echo changed >>/data/seed
      echo $(cat /data/seed /one)`,
		[]string{objects, "--volume", "data=" + filepath.Dir(local), "--volume", "one=" + local},
		"from the map", "binary", `tier="front"`, "app.conf blob keys unused / down / / zezame 440 2000",
		"touch: /etc/app/new: Read-only file system", "/scratch/of/mine/new", "from this machine changed from this machine")
	if content, _ := os.ReadFile(local); string(content) != "from this machine\n" {
		t.Errorf("the user's file now holds %q", content)
	}
}

func testLinkAsSubPath(t *testing.T) {
	runImages(t, theEngine(t), `
  volumes: [{name: work, emptyDir: {}}]
  initContainers:
  - {name: init, image: "puppet:1", command: [ln, -s, ., /work/link], volumeMounts: [{name: work, mountPath: /work}]}
  containers:
  - {name: app, image: "puppet:1", args: [pause], volumeMounts: [{name: work, mountPath: /work, subPath: link}]}`,
	).await("Failed", `"link" in volume "work" is a symbolic link`)
}

func testNetwork(t *testing.T) {
	e := theEngine(t)
	e.docker(t, "network", "create", "project")
	e.docker(t, "run", "--detach", "--pids-limit", "-1", "--network", "project", "--network-alias", "db", "puppet:1", "serve", "-http", "80")
	wantPrinted(t, `
  hostAliases: [{ip: 192.0.2.1, hostnames: [kept, replaced]}]
  containers:
  - {name: app, image: "puppet:1", command: [sh, -c, 'cat /etc/hosts; until wget -qO- http://db/; do sleep 0.1; done; echo']}`,
		[]string{"--network", "project", "--add-host", "replaced=192.0.2.2"}, "ok", "192.0.2.1\tkept", "192.0.2.2\treplaced")

	p := runImages(t, e, "\n  containers: [{name: app, image: 'puppet:1'}]", "--network", "projcet")
	p.wantExit(2)
	p.awaitOutput(`no network "projcet"`)
	p.awaitOutput(`"project"`)
}

func testIsolatedNetwork(t *testing.T) {
	if onPodman(t) {
		t.Skip("Podman has no such option")
	}
	e := theEngine(t)
	e.docker(t, "network", "create", "--opt", "com.docker.network.bridge.enable_icc=false", "apart")
	runImages(t, e, `
  containers:
  - {name: app, image: "bare:1", args: [serve, -http, "80"], readinessProbe: {httpGet: {port: 80}, OFTEN}}`,
		"--network", "apart", "--until-ready", "--for", "2m").wantExit(0)
}

// The engine's proxy accepts connections to a published port even if the app does not.
func testPublishedPort(t *testing.T) {
	e, open, closed := theEngine(t), freePort(t), freePort(t)
	const spec = `
  containers:
  - name: app
    image: bare:1
    args: [serve, -http, "80"]
    readinessProbe: {httpGet: {port: 80}, OFTEN}
    livenessProbe: {tcpSocket: {port: 81}, OFTEN, failureThreshold: 1000}`
	p := runImages(t, e, spec, "--publish", open+":80", "--publish", closed+":81")
	p.await("Ready", "")
	wantOutcomes(t, p.attempts("liveness", 1), "failure")
	if got, err := output(e.in(exec.Command("busybox", "wget", "-qO-", "http://127.0.0.1:"+open))); got != "ok" {
		t.Errorf("the published port answers %q, %v", got, err)
	}
	second := runImages(t, e, spec, "--publish", open+":80")
	second.wantExit(2)
	second.awaitOutput("hint: choose a free port")
}

func testPrivileges(t *testing.T) {
	file := tempFile(t, "file", "on the engine's host\n")
	spec := fmt.Sprintf(`
  hostNetwork: true
  volumes: [{name: host, hostPath: {path: %q}}]
  containers:
  - {name: app, image: "puppet:1", command: [sh, -c, 'cat /host/file; ls /sys/class/net'], volumeMounts: [{name: host, mountPath: /host}]}`, filepath.Dir(file))
	p := runImages(t, theEngine(t), spec)
	p.wantExit(2)
	p.awaitOutput("pod.yaml:5:3: hostNetwork")
	p.awaitOutput("--allow-privileged")
	wantPrinted(t, spec, []string{"--allow-privileged", "--allow-network"}, "on the engine's host", map[bool]string{false: "docker0", true: "podman0"}[onPodman(t)])
}

func testCannotStart(t *testing.T) {
	p := runImages(t, theEngine(t), `
  containers:
  - {name: root, image: "puppet:1", args: [pause], securityContext: {runAsNonRoot: true}}
  - {name: missing, image: "bare:1", command: [sh]}`)
	p.await("Failed", "container has runAsNonRoot and image will run as root")
	p.await("Failed", `"sh": executable file not found`)
}
