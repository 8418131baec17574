package docker

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/moby/api/types/container"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

const objects = `
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: map}, data: {key: value}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: empty}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: own}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: restored}, spec: {dataSource: {name: snapshot}}}
`

// specOf reads a Pod whose spec has these fields, and whose one container has those.
func specOf(t *testing.T, pod, container string) *podspec.Spec {
	t.Helper()
	set := manifest.Parse("pod.yaml", []byte("{apiVersion: v1, kind: Pod, metadata: {name: web},\n spec: {containers: [{name: app, image: app,\n"+
		container+"}],\n"+pod+"}}"+objects))
	if len(set.Workloads) != 1 {
		t.Fatal(set.Errors)
	}
	return &podspec.Spec{Pod: set.Workloads[0].Pod, Workload: set.Workloads[0], Set: set}
}

const mounted = "volumeMounts: [{name: v, mountPath: /v}]"

func TestPrivilegesNeedTheFlag(t *testing.T) {
	for _, test := range []struct{ pod, container, want string }{
		{"hostNetwork: true", "", "pod.yaml:4:1: hostNetwork"},
		{"hostPID: true", "", "pod.yaml:4:1: hostPID"},
		{"hostIPC: true", "", "pod.yaml:4:1: hostIPC"},
		{"", "securityContext: {privileged: true}", "pod.yaml:3:19: privileged"},
		{"initContainers: [{name: init, image: app, securityContext: {privileged: true}}]", "", "pod.yaml:4:61: privileged"},
		{"", "securityContext: {capabilities: {add: [CHOWN, sys_admin]}}", "the capability SYS_ADMIN"},
		{"", "securityContext: {capabilities: {add: [ALL]}}", "the capability ALL"},
		{"securityContext: {sysctls: [{name: net/core/somaxconn, value: '1'}]}", "", "the sysctl net.core.somaxconn is not a safe one"},
		{"volumes: [{name: v, hostPath: {path: /srv}}]", mounted, `volume "v" is the path /srv`},
	} {
		spec := specOf(t, test.pod, test.container)
		errs := newReview(spec, Options{AllowNetwork: true}).errors
		if len(errs) != 1 || !strings.Contains(errs[0].Error(), test.want) || !strings.Contains(text.HintOf(errs[0]), "--allow-privileged") {
			t.Errorf("%s%s: %v, want %q and the flag", test.pod, test.container, errs, test.want)
		}
		if errs := newReview(spec, Options{AllowPrivileged: true, AllowNetwork: true}).errors; len(errs) > 0 {
			t.Errorf("%s%s: %v in spite of the flag", test.pod, test.container, errs)
		}
	}
}

func TestAClaimTemplateReplacesAVolume(t *testing.T) {
	set := manifest.Parse("db.yaml", []byte(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {
		volumeClaimTemplates: [{metadata: {name: v}}], template: {spec: {
		volumes: [{name: v, persistentVolumeClaim: {claimName: v}}], containers: [{name: app, image: app, `+mounted+`}]}}}}`))
	spec := &podspec.Spec{Pod: set.Workloads[0].Pod, Workload: set.Workloads[0], Set: set}
	if err := Review(spec, Options{}); err != nil {
		t.Error(err)
	}
}

func TestVolumeFaults(t *testing.T) {
	for _, test := range []struct{ source, want string }{
		{"emptyDir: {}", ""},
		{"", ""},
		{"ephemeral: {}", ""},
		{"configMap: {name: empty}", ""},
		{"configMap: {name: absent, optional: true, items: [{key: a, path: a}]}", ""},
		{"configMap: {name: absent}", `needs ConfigMap "absent", which is not in the input`},
		{"secret: {secretName: map}", `needs Secret "map", which is not in the input`},
		{"configMap: {name: map, items: [{key: other, path: a}]}", `needs key "other"`},
		{"downwardAPI: {items: [{path: a, fieldRef: {fieldPath: metadata.nom}}]}", `no field "metadata.nom"`},
		{"hostPath: {path: /srv, type: DirectoryOrCreate}", ""},
		{"persistentVolumeClaim: {claimName: own}", ""},
		{"persistentVolumeClaim: {claimName: restored}", "needs storage from a cluster"},
		{"persistentVolumeClaim: {claimName: c}", "needs storage from a cluster"},
		{"nfs: {server: s, path: /}", "needs storage from a cluster"},
	} {
		spec := specOf(t, "volumes: [{name: v, "+test.source+"}]", mounted)
		err := errors.Join(newReview(spec, Options{}).errors...)
		if (err == nil) != (test.want == "") || err != nil && (!strings.Contains(err.Error(), test.want) || !strings.Contains(text.HintOf(err), "--volume v=PATH")) {
			t.Errorf("%s: %v, want %q and the flag", test.source, err, test.want)
		}
		if errs := newReview(spec, Options{Volumes: map[string]string{"v": t.TempDir()}}).errors; len(errs) > 0 {
			t.Errorf("%s: %v in spite of the flag", test.source, errs)
		}
	}
}

func TestOtherFaults(t *testing.T) {
	const scratch = "volumes: [{name: v}]"
	for _, test := range []struct {
		pod, container string
		options        Options
		want           string
	}{
		{"", mounted, Options{}, `the pod has no volume named "v"`},
		{scratch, mounted, Options{Volumes: map[string]string{"v": "no/such/folder"}}, "no/such/folder"},
		{scratch, "volumeMounts: [{name: v, mountPath: /v, subPath: a/../..}]", Options{}, "leads out of"},
		{"volumes: [{name: v, configMap: {name: map, items: [{key: key, path: ../a}]}}]", mounted, Options{}, `"../a" is not the name of a file`},
		{"initContainers: [{name: init}]", "", Options{}, `container "init" has no image`},
		{"initContainers: [{name: init, image: '${IMAGE}'}]", "", Options{}, `"${IMAGE}" is not the name of an image`},
		{"securityContext: {sysctls: [{name: vm.max_map_count, value: '1'}]}", "", Options{AllowPrivileged: true}, "every kubelet refuses"},
		{"hostIPC: true, securityContext: {sysctls: [{name: kernel.shm_rmid_forced, value: '1'}]}", "", Options{AllowPrivileged: true}, "every kubelet refuses"},
		{"hostNetwork: true", "", Options{AllowPrivileged: true, AllowNetwork: true, Network: "n"}, "no network of its own"},
		{"hostNetwork: true", "", Options{AllowPrivileged: true}, "all that the engine's host reaches"},
	} {
		errs := newReview(specOf(t, test.pod, test.container), test.options).errors
		if len(errs) != 1 || !strings.Contains(errs[0].Error(), test.want) || text.HintOf(errs[0]) == "" {
			t.Errorf("%v, want %q and a hint", errs, test.want)
		}
	}
}

func TestIgnoredFieldsAreListedOnce(t *testing.T) {
	const both = "tty: true, securityContext: {seccompProfile: {type: RuntimeDefault}}, resources: {limits: {cpu: 1, nvidia.com/gpu: 1}}"
	got := newReview(specOf(t, "initContainers: [{name: init, image: app, "+both+"}]", both), Options{}).ignored
	if want := []string{"tty", "the limit on nvidia.com/gpu"}; !slices.Equal(got, want) {
		t.Errorf("%q, want %q", got, want)
	}
}

func TestUser(t *testing.T) {
	for _, test := range []struct{ pod, container, image, want, refusal string }{
		{"", "", "app", "app", ""},
		{"", "", "1000:2000", "1000", ""},
		{"runAsUser: 1", "runAsUser: 0", "app", "0", ""},
		{"runAsUser: 1, runAsGroup: 2", "runAsGroup: 3", "", "1:3", ""},
		{"runAsGroup: 2", "", "app:staff", "app:2", ""},
		{"runAsGroup: 2", "", "", "0:2", ""},
		{"runAsNonRoot: true", "", "65532:65532", "65532", ""},
		{"runAsNonRoot: true", "runAsNonRoot: false", "", "", ""},
		{"runAsNonRoot: true", "", "", "", "will run as root"},
		{"runAsNonRoot: true", "", "node", "node", "non-numeric user (node)"},
		{"runAsNonRoot: true", "runAsUser: 0", "7", "0", "breaks non-root policy"},
	} {
		pod := &specOf(t, "securityContext: {"+test.pod+"}", "securityContext: {"+test.container+"}").Pod.Spec
		img := image{user: test.image}
		got, _ := identity(pod, &pod.Containers[0], img)
		err := checkNonRoot(pod, &pod.Containers[0], img)
		if got != test.want || (err == nil) != (test.refusal == "") || (err != nil && !strings.Contains(err.Error(), test.refusal)) {
			t.Errorf("%+v: %q, %v", test, got, err)
		}
	}
}

func TestCapabilities(t *testing.T) {
	for spec, want := range map[string]string{
		"add: [chown], drop: [all]":     "[CHOWN] [ALL]",
		"add: [CAP_CHOWN], drop: [ALL]": "[] [ALL]",
		"drop: [CAP_NET_RAW]":           "[] []",
		"add: [KILL], drop: [KILL]":     "[] [KILL]",
		"add: [FOO], drop: [BAR, BPF]":  "[] [BPF]",
		"add: [ALL], drop: [ALL]":       "[] [ALL]",
		"add: [ALL], drop: [KILL]":      "[ALL] [KILL]",
	} {
		c := specOf(t, "", "securityContext: {capabilities: {"+spec+"}}").Pod.Spec.Containers[0]
		if got := fmt.Sprint(capabilities(c.SecurityContext)); got != want {
			t.Errorf("%s: %s, want %s", spec, got, want)
		}
	}
}

func TestExtraHosts(t *testing.T) {
	pod := specOf(t, "hostname: db-0, subdomain: db, hostAliases: [{ip: 192.0.2.1, hostnames: [flag, alias]}, {ip: '::1', hostnames: [alias]}]", "").Pod
	var services []Host
	for _, name := range []string{"flag", "alias", "db-0.db.default.svc.cluster.local", "db"} {
		services = append(services, Host{name, "10.96.1.1"})
	}
	got := extraHosts(pod, []Host{{"flag", "192.0.2.2"}}, services)
	if want := []string{"flag:192.0.2.2", "alias:192.0.2.1", "alias:::1", "db:10.96.1.1"}; !slices.Equal(got, want) {
		t.Errorf("%q, want %q", got, want)
	}
}

func TestServiceAddresses(t *testing.T) {
	ip := func(last byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, last}) }
	a := serviceAddresses{subnet: netip.PrefixFrom(ip(5), 28), taken: map[netip.Addr]bool{ip(1): true, ip(3): true}, used: map[netip.Addr]bool{}}
	var got []netip.Addr
	for next, err := a.take(); err == nil; next, err = a.take() {
		got = append(got, next)
	}
	if want := []netip.Addr{ip(13), ip(14), ip(2), ip(4)}; !slices.Equal(got, want) {
		t.Errorf("%v, want %v", got, want)
	}
	a.release(ip(14))
	if a.checkPod(ip(14)) == nil || a.checkPod(ip(6)) != nil {
		t.Error("a pod may have the address of a Service, or may not have a free one")
	}
	if again, err := a.take(); again != ip(14) {
		t.Errorf("after a release: %v, %v", again, err)
	}
}

func TestParsePlatform(t *testing.T) {
	for text, want := range map[string]string{"linux/amd64": "amd64", "aarch64": "arm64", "linux/arm/v7": "arm", "windows/amd64": "", "linux/": "", "pdp11": ""} {
		if got, err := ParsePlatform(text); (err != nil) != (want == "") || (err == nil && (got.OS != "linux" || got.Architecture != want)) {
			t.Errorf("%s: %+v, %v", text, got, err)
		}
	}
}

func TestLimits(t *testing.T) {
	for _, test := range []struct {
		pod, container string
		want           container.Resources
	}{
		{"", "requests: {cpu: 1, memory: 1Gi}", container.Resources{}},
		{"", "limits: {cpu: 64, memory: 1M}", container.Resources{CPUPeriod: 100_000, CPUQuota: 6_400_000, Memory: 1e6, MemorySwap: 1e6}},
		{"limits: {cpu: 1, memory: 1Mi}", "limits: {cpu: 1m}", container.Resources{CPUPeriod: 100_000, CPUQuota: 1000, Memory: 1 << 20, MemorySwap: 1 << 20}},
	} {
		pod := &specOf(t, "resources: {"+test.pod+"}", "resources: {"+test.container+"}").Pod.Spec
		if got := limits(pod, &pod.Containers[0]); !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: %+v", test.container, got)
		}
	}
}

func TestSubPathExpr(t *testing.T) {
	env := []string{"POD=web", "EMPTY=", "UP=../.."}
	for expr, want := range map[string]string{"": ".", "logs/$(POD)/": "logs/web", "$(EMPTY)": "", "$(UNSET)": "", "a/$(UP)": ""} {
		if got, err := subPath(corev1.VolumeMount{SubPathExpr: expr}, env); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: %q, %v; want %q", expr, got, err, want)
		}
	}
}

func TestAbandoned(t *testing.T) {
	now := time.Unix(1e9, 0)
	old := now.Add(-time.Hour)
	exited := thisMachine() + "-99999999" // above any PID
	for name, test := range map[string]struct {
		run  runResources
		want bool
	}{
		"running for long":        {runResources{nodeState: container.StateRunning, lastCreated: old}, false},
		"paused":                  {runResources{nodeState: container.StatePaused, lastCreated: old}, false},
		"just killed":             {runResources{nodeState: container.StateExited, lastCreated: now}, true},
		"about to start":          {runResources{nodeState: container.StateCreated, lastCreated: now}, false},
		"killed before the start": {runResources{nodeState: container.StateCreated, lastCreated: old}, true},
		"started by this process": {runResources{nodeState: container.StateCreated, owner: thisProcess(), lastCreated: now}, false},
		"its process has exited":  {runResources{nodeState: container.StateCreated, owner: exited, lastCreated: now}, true},
		"on another machine":      {runResources{nodeState: container.StateCreated, owner: "x" + exited, lastCreated: now}, false},
		"just imported":           {runResources{images: []string{"i"}, lastCreated: now}, false},
		"killed after the import": {runResources{images: []string{"i"}, lastCreated: old}, true},
		"node helper pruned":      {runResources{volumes: []string{"v"}, lastCreated: now}, true},
	} {
		if got := test.run.abandoned(now); got != test.want {
			t.Errorf("%s: %t", name, got)
		}
	}
}

func TestParsePort(t *testing.T) {
	for text, want := range map[string]string{
		"80": "127.0.0.1:80", "80/tcp": "127.0.0.1:80", "8080:80": "127.0.0.1:8080", "0.0.0.0:8080:80": "0.0.0.0:8080", "[::1]:8080:80": "[::1]:8080",
	} {
		if got, err := ParsePort(text); got != (Port{netip.MustParseAddrPort(want), 80}) {
			t.Errorf("%s: %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "http", "0", "65536", "80/udp", ":80", "80:", "localhost:1:2", "1-2:1-2"} {
		if got, err := ParsePort(text); err == nil {
			t.Errorf("%q: %v", text, got)
		}
	}
}

func TestParseHost(t *testing.T) {
	for text, want := range map[string]string{
		"db=192.0.2.1": "192.0.2.1", "db:192.0.2.1": "192.0.2.1", "db:::1": "::1", "db=[::1]": "::1", "db=host-gateway": "host-gateway",
	} {
		if got, err := ParseHost(text); got != (Host{"db", want}) {
			t.Errorf("%s: %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "db", "db=", "=192.0.2.1", "db=other", "a\nb=192.0.2.1"} {
		if got, err := ParseHost(text); err == nil {
			t.Errorf("%q: %v", text, got)
		}
	}
}
