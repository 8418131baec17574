package generate

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/discover"
	"github.com/sonde/sonde/internal/lint"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

func findings() *discover.Findings {
	port := &discover.Port{Number: 8080, Protocol: discover.HTTP}
	get := func(role discover.Role, path string, outage discover.Outage) *discover.Check {
		return &discover.Check{
			Role: role, Port: port, Outage: outage, PassedAfter: 25 * time.Second, Slowest: 1100 * time.Millisecond,
			Handler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(8080)}},
		}
	}
	return &discover.Findings{
		Ports: []*discover.Port{port}, Dependencies: []string{"db"},
		Checks: []*discover.Check{get(discover.General, "/health", discover.Failed), get(discover.Root, "/", discover.Survived)},
	}
}

func specOf(t *testing.T, data []byte) *podspec.Spec {
	t.Helper()
	set := manifest.Parse("in.yaml", data)
	if len(set.Errors) > 0 || len(set.Workloads) == 0 || len(set.Workloads[0].Problems) > 0 {
		t.Fatalf("not a valid workload: %v\n%s", set.Errors, data)
	}
	return &podspec.Spec{Pod: set.Workloads[0].Pod.DeepCopy(), Workload: set.Workloads[0], Set: set}
}

func withProbes(t *testing.T, data []byte) (written []byte, uncommented int) {
	t.Helper()
	spec := specOf(t, data)
	written, rest, err := Write(data, spec.Workload, Probes(spec, spec.Pod.Spec.Containers[0].Name, findings()))
	if err != nil {
		t.Fatal(err)
	}
	return written, len(rest)
}

func TestGeneratedManifestPassesLint(t *testing.T) {
	data, err := (&App{Name: "web", Image: "web:1"}).Manifest(findings().Ports)
	if err != nil {
		t.Fatal(err)
	}
	written, _ := withProbes(t, data)
	spec := specOf(t, written)
	for _, f := range lint.Run(spec.Set, lint.Options{}).Findings {
		if f.Severity > lint.Note {
			t.Errorf("%s: %s", f.Rule.Name, f.Message)
		}
	}
	c := spec.Pod.Spec.Containers[0]
	got := fmt.Sprintln(c.StartupProbe.HTTPGet.Path, c.StartupProbe.PeriodSeconds*c.StartupProbe.FailureThreshold, c.LivenessProbe.HTTPGet.Path, c.LivenessProbe.TimeoutSeconds,
		c.ReadinessProbe.HTTPGet.Path, c.ReadinessProbe.HTTPGet.Port.StrVal, c.Lifecycle.PreStop.Sleep.Seconds, spec.Set.Services[0].Spec.Ports[0].TargetPort.StrVal)
	if want := "/ 130 / 5 /health http 5 http\n"; got != want {
		t.Errorf("got %q, want %q, in\n%s", got, want, written)
	}
	if want := "          # Not GET /health on port 8080: that failed without db.\n"; !strings.Contains(string(written), want) {
		t.Errorf("no line %q in\n%s", want, written)
	}
}

func TestWriteKeepsWhatIsThere(t *testing.T) {
	const block = `# my app
apiVersion: v1
kind: Pod
metadata: {name: p}
spec:
  terminationGracePeriodSeconds: 30 # enough
  containers:
  - name: app
    image: app
    readinessProbe: {tcpSocket: {port: 1}}
    args:
    - |
      echo text that a comment must not join
`
	for name, test := range map[string]struct {
		text        string
		uncommented int
	}{
		"block": {block, 0},
		"CRLF":  {strings.ReplaceAll(block, "\n", "\r\n"), 0},
		"JSON":  {`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": [{"name": "app", "image": "app", "readinessProbe": {"tcpSocket": {"port": 1}}}]}}`, 3},
	} {
		written, uncommented := withProbes(t, []byte(test.text))
		before, after := specOf(t, []byte(test.text)).Pod.Spec.Containers[0], specOf(t, written).Pod.Spec.Containers[0]
		if uncommented != test.uncommented || after.LivenessProbe == nil || after.ReadinessProbe.TCPSocket == nil || !slices.Equal(before.Args, after.Args) {
			t.Errorf("%s: %d additions have no comment in\n%s", name, uncommented, written)
		}
		if name != "JSON" && !strings.HasPrefix(string(written), test.text) {
			t.Errorf("%s: the text changed:\n%s", name, written)
		}
	}
}

func TestAShortGracePeriodMakesRoomForTheSleep(t *testing.T) {
	written, _ := withProbes(t, []byte(`{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {terminationGracePeriodSeconds: 2, containers: [{name: a, image: a}]}}`))
	if got := manifest.Grace(&specOf(t, written).Pod.Spec, nil); got != 7*time.Second {
		t.Errorf("the grace period is %v", got)
	}
}

func TestFromCompose(t *testing.T) {
	config := []byte(`{"name": "shop", "services": {"db": {"image": "db"}, "my_web": {
		"build": {"context": "."}, "entrypoint": null, "command": ["sh", "-c", "echo $$(MODE) $$HOME", ""], "user": "1000:0", "stop_grace_period": "1m0s",
		"environment": {"MODE": "off", "EMPTY": "", "UNSET": null, "DB": "postgres://u:hunter2@db/x", "API_TOKEN": "a$$b"},
		"ports": [{"target": 8080, "published": "80", "protocol": "tcp"}, {"target": 53, "protocol": "udp"}], "expose": ["9090"],
		"volumes": [{"type": "volume", "source": "data", "target": "/var/data"}], "cap_add": ["NET_ADMIN"],
		"healthcheck": {"test": ["CMD-SHELL", "test -e $$FILE"]}}}}`)
	app, notes, err := FromCompose(config, "my_web")
	if err != nil {
		t.Fatal(err)
	}
	data, err := app.Manifest(nil)
	if err != nil {
		t.Fatal(err)
	}
	spec := specOf(t, data)
	c := &spec.Pod.Spec.Containers[0]
	invocation, errs := spec.Invocation(c, "10.0.0.1")
	got := fmt.Sprintf("%s %s %q %q %v %d:%d %v %v %s %s %s", spec.Workload.Name, c.Image, invocation.Args, invocation.Env, errs,
		*c.SecurityContext.RunAsUser, *c.SecurityContext.RunAsGroup, manifest.Grace(&spec.Pod.Spec, nil), app.Ports, app.Healthcheck.Test, c.VolumeMounts[0].MountPath, notes)
	want := `my-web shop-my_web ["sh" "-c" "echo $(MODE) $HOME" ""] ["EMPTY=" "MODE=off" "API_TOKEN=a$b" "DB=postgres://u:hunter2@db/x"] [] 1000:0 1m5s [8080 9090] ` +
		`[CMD-SHELL test -e $FILE] /var/data [not carried over from service "my_web": cap_add]`
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if deployment, _, _ := strings.Cut(string(data), "---"); strings.Contains(deployment, "hunter2") {
		t.Errorf("the Deployment holds a password:\n%s", deployment)
	}
	for _, service := range []string{"", "web"} {
		if _, _, err := FromCompose(config, service); !strings.Contains(text.HintOf(err), "db and my_web") {
			t.Errorf("service %q gives %v", service, err)
		}
	}
}

func TestNameFrom(t *testing.T) {
	for from, want := range map[string]string{
		"localhost:5000/team/Shop_Web:1.2@sha256:ab": "shop-web", "redis": "redis", "2048-game": "game", "/": "app", "日本": "app",
	} {
		if got := NameFrom(from); got != want {
			t.Errorf("NameFrom(%q) = %q, want %q", from, got, want)
		}
	}
}

func TestOnlyPlainValuesAreInTheDeployment(t *testing.T) {
	app, _, err := FromCompose([]byte(`{"services": {"web": {"image": "i",
		"command": ["serve", "-p", "CANARY1", "--db=x://u:CANARY$$2@db", "--token", "CANARY3"],
		"environment": {"PORT": "80", "SMTP_PW": "CANARY1", "HOOK": "https://example.com/CANARY4",
				"ODD": "CANARY5"}}}}`), "")
	if err != nil {
		t.Fatal(err)
	}
	data, err := app.Manifest(nil)
	if err != nil {
		t.Fatal(err)
	}
	if deployment, _, _ := strings.Cut(string(data), "---"); strings.Contains(deployment,
		"CANARY") || app.Env["PORT"] != "80" {
		t.Errorf("got:\n%s", deployment)
	}
	spec := specOf(t, data)
	invocation, _ := spec.Invocation(&spec.Pod.Spec.Containers[0], "10.0.0.1")
	if got := strings.Join(invocation.Args, " "); got != "serve -p CANARY1 --db=x://u:CANARY$2@db --token CANARY3" {
		t.Errorf("the app gets %q", got)
	}
}
