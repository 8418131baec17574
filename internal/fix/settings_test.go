package fix_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/manifest"
)

func tcp(port int32) *corev1.ProbeHandler {
	return &corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(port)}}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func load(t *testing.T, path string) *source.Input {
	t.Helper()
	in := source.Read(t.Context(), []string{path}, nil, source.Options{})
	if len(in.Errors) > 0 {
		t.Fatal(in.Errors)
	}
	return in
}

func save(t *testing.T, content string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "pod.yaml")
	if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

func newFix(in *source.Input, workload int, suggestions ...*fix.Suggestion) *fix.Fix {
	w := in.Workloads[workload]
	f := fix.New(&podspec.Spec{Pod: w.Pod.DeepCopy(), Workload: w, Set: in.Set})
	f.Add(suggestions...)
	return f
}

func checkPod(t *testing.T, what string, data []byte, want *corev1.Pod) {
	t.Helper()
	w := manifest.Parse(what, data).Workloads[0]
	if len(w.Problems) > 0 || !equality.Semantic.DeepEqual(w.Pod.Spec, want.Spec) {
		t.Errorf("%s gives %v\n%s\nwant\n%s", what, w.Problems, data, must(yaml.Marshal(want.Spec)))
	}
}

func TestTheEditThePatchAndTheSpecAgree(t *testing.T) {
	suggestions := map[string]*fix.Suggestion{
		"startup":       startup,
		"timeout":       timeout,
		"sleep":         {Container: "app", PreStopSleep: 5},
		"grace":         {PodGrace: 45},
		"readiness":     {Container: "app", NewReadiness: tcp(81), Changes: []fix.Change{{Probe: health.Readiness, Field: fix.Period, To: 2}}},
		"given startup": {Container: "app", NewStartup: true, StartupHandler: &corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(80)}}},
	}
	for _, lifecycle := range []string{
		"",
		"    lifecycle: {postStart: {sleep: {seconds: 1}}}\n",
		"    lifecycle:\n      preStop:\n        exec:\n          command: [slep, '5']\n",
		"    lifecycle: {preStop: {sleep: {seconds: 1}}}\n",
	} {
		for _, kind := range []string{"apiVersion: v1\nkind: Pod", "apiVersion: example.com/v1\nkind: Custom"} {
			pod := kind + "\nmetadata: {name: web}\nspec:\n  containers:\n  - {name: first, image: a}\n  - name: app\n    image: b\n    livenessProbe: {grpc: {port: 80}}\n" + lifecycle
			for name, s := range suggestions {
				path := save(t, pod)
				in := load(t, path)
				f := newFix(in, 0, s)
				written, err := fix.NewEditor(in).Write(t.Context(), f)
				if err != nil {
					t.Fatal(name, err)
				}
				checkPod(t, name+": the edit", []byte(read(t, path)), written.Spec.Pod)
				checkPod(t, name+": the patch", applyPatch(must(yaml.YAMLToJSON([]byte(pod))), f.Patch()), written.Spec.Pod)
			}
		}
	}
}

func applyPatch(pod []byte, patch fix.Patch) []byte {
	text := must(yaml.YAMLToJSON([]byte(patch.Text)))
	if patch.Type == fix.JSON {
		return must(must(jsonpatch.DecodePatch(text)).Apply(pod))
	}
	return must(strategicpatch.StrategicMergePatch(pod, text, corev1.Pod{}))
}

func TestPatchForAnItemOfAJSONArray(t *testing.T) {
	for _, handler := range []string{"tcpSocket: {port: 80}", "httpGet: {port: 80, httpHeaders: [{name: X-Key, value: k}]}"} {
		pod := must(yaml.YAMLToJSON([]byte(head + "  - {name: app, image: a, livenessProbe: {" + handler + "}}\n")))
		f := newFix(load(t, save(t, string(must(json.Marshal([]json.RawMessage{pod}))))), 0, startup)
		checkPod(t, handler, applyPatch(pod, f.Patch()), f.Spec().Pod)
	}
}

func TestTwoWorkloadsInOneFile(t *testing.T) {
	const pod = head + "  - {name: app, image: a, livenessProbe: {tcpSocket: {port: 80}}}\n"
	path := save(t, pod+"---\n"+strings.Replace(pod, "web", "api", 1))
	in := load(t, path)
	editor, first, second := fix.NewEditor(in), newFix(in, 0, startup), newFix(in, 1, timeout)
	must(editor.Write(t.Context(), first))
	must(editor.Write(t.Context(), second))
	first.Add(&fix.Suggestion{PodGrace: 40})
	must(editor.Write(t.Context(), first))
	for i, f := range []*fix.Fix{first, second} {
		if !equality.Semantic.DeepEqual(load(t, path).Workloads[i].Pod.Spec, f.Spec().Pod.Spec) {
			t.Errorf("workload %d lacks its fix:\n%s", i, read(t, path))
		}
	}
}

func TestANewProbeIsWrittenWithTheManifestsPort(t *testing.T) {
	in := load(t, save(t, head+"  - {name: app, image: a, ports: [{containerPort: 80}]}\n"))
	w := in.Workloads[0]
	spec := &podspec.Spec{Pod: w.Pod.DeepCopy(), Workload: w, Set: in.Set}
	spec.Pod.Spec.Containers[0].Ports[0].ContainerPort = 3000 // as --port 80=3000 does
	f := fix.New(spec)
	f.Add(&fix.Suggestion{Container: "app", NewReadiness: tcp(3000)})
	if patch := f.Patch().Text; !strings.Contains(patch, "port: 80\n") {
		t.Errorf("the patch is\n%s", patch)
	}
	if port := f.Spec().Pod.Spec.Containers[0].ReadinessProbe.TCPSocket.Port; port.IntVal != 3000 {
		t.Errorf("the proof would dial port %v", port)
	}
}
