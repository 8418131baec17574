package fix_test

import (
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/fix"
	"github.com/sonde/sonde/internal/source"
)

const base = `
-- base/kustomization.yaml --
resources: [web.yaml]
-- base/web.yaml --
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    spec:
      containers:
      - {name: proxy, image: proxy}
      - name: app
        image: app
        livenessProbe:
          httpGet: {path: /, port: 80}
          timeoutSeconds: 1
        lifecycle: {preStop: {exec: {command: [slep]}}}
`

// enter makes a new working folder with the files of a txtar archive.
func enter(t *testing.T, archive string) {
	t.Helper()
	t.Chdir(t.TempDir())
	if err := os.CopyFS(".", must(txtar.FS(txtar.Parse([]byte(archive))))); err != nil {
		t.Fatal(err)
	}
}

func snapshot(t *testing.T) map[string]string {
	t.Helper()
	files := map[string]string{}
	if err := fs.WalkDir(os.DirFS("."), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = read(t, path)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return files
}

func TestKustomizations(t *testing.T) {
	everything := []*fix.Suggestion{startup, timeout, {Container: "app", PreStopSleep: 40, PodGrace: 60}}
	for name, c := range map[string]struct {
		files, dir  string
		suggestions []*fix.Suggestion
		changed     []string
	}{
		"the folder's own resource": {"", "base", everything, []string{"base/web.yaml"}},
		"a base's field": {
			"-- prod/kustomization.yaml --\nnamePrefix: prod-\nnamespace: shop\nresources: [../base] # ours\n",
			"prod", everything,
			[]string{"prod/kustomization.yaml", "prod/web-probes.yaml"},
		},
		"the overlay's patch": {
			`-- prod/kustomization.yaml --
resources: [../base]
patches: [{path: patch.yaml}]
-- prod/patch.yaml --
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    spec:
      containers:
      - name: app
        livenessProbe: {timeoutSeconds: 2}
`, "prod", []*fix.Suggestion{startup, timeout}, []string{"prod/patch.yaml"},
		},
		"a JSON patch": {
			`-- prod/kustomization.yaml --
resources: [../base]
patches: [{path: patch.yaml, target: {kind: Deployment}}]
-- prod/patch.yaml --
- {op: replace, path: /spec/template/spec/containers/1/livenessProbe/timeoutSeconds, value: 2}
`, "prod", []*fix.Suggestion{timeout}, []string{"prod/patch.yaml"},
		},
		"a base in the folder that another overlay shares": {
			"-- kustomization.yaml --\nresources: [base]\n-- dev/kustomization.yaml --\nresources: [../base]\n",
			".", everything,
			[]string{"kustomization.yaml", "web-probes.yaml"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			enter(t, base+c.files)
			before, in := snapshot(t), load(t, c.dir)
			editor, f := fix.NewEditor(in), newFix(in, 0)
			var written fix.Written
			for _, s := range c.suggestions { // each round builds on the last
				f.Add(s)
				written = must(editor.Write(t.Context(), f))
			}
			after := snapshot(t)
			maps.DeleteFunc(after, func(name, content string) bool { return before[name] == content })
			if got := slices.Sorted(maps.Keys(after)); !slices.Equal(got, c.changed) || !slices.Equal(got, slices.Sorted(slices.Values(written.Files))) {
				t.Errorf("changed %v, and reported %v", after, written.Files)
			}
			if got := load(t, c.dir).Workloads[0].Pod; !equality.Semantic.DeepEqual(got, written.Spec.Pod) {
				t.Errorf("the build gives\n%v\nfrom %v", got, after)
			}
		})
	}
}

func TestAPatchThatIsOverriddenIsNotWritten(t *testing.T) {
	enter(t, base+`-- prod/kustomization.yaml --
resources: [../base]
patchesJson6902:
- target: {kind: Deployment, name: web}
  patch: |
    - {op: replace, path: /spec/template/spec/containers/1/livenessProbe/timeoutSeconds, value: 2}
`)
	before, in := snapshot(t), load(t, "prod")
	if _, err := fix.NewEditor(in).Write(t.Context(), newFix(in, 0, timeout)); err == nil || !maps.Equal(before, snapshot(t)) {
		t.Errorf("%v: %v", err, snapshot(t))
	}
}

func TestFilesThatAreNotEditedInSilence(t *testing.T) {
	const pod = head + "  - {name: app, image: a, livenessProbe: {tcpSocket: {port: 80}}}\n"
	in := load(t, save(t, "---\n# Source: web/templates/pod.yaml\n"+pod))
	if written := must(fix.NewEditor(in).Write(t.Context(), newFix(in, 0, timeout))); !strings.Contains(written.Note, "output of helm template") {
		t.Errorf("Helm's output: %v", written)
	}

	path := save(t, pod)
	if err := os.Chmod(path, 0o400); err != nil {
		t.Fatal(err)
	}
	in = load(t, path)
	if _, err := fix.NewEditor(in).Write(t.Context(), newFix(in, 0, timeout)); err == nil || !strings.Contains(err.Error(), "read-only") || read(t, path) != pod {
		t.Errorf("a read-only file: %v", err)
	}
}

func TestKnativeAcceptsTheFix(t *testing.T) {
	const service = `apiVersion: serving.knative.dev/v1
kind: Service
metadata: {name: web}
spec:
  template:
    spec:
      containers:
      - name: app
        image: a
        ports: [{containerPort: 8000}]
        livenessProbe: {httpGet: {path: /}}
        readinessProbe: {httpGet: {path: /}}
`
	path := save(t, service)
	in := load(t, path)
	f := newFix(in, 0, startup, &fix.Suggestion{Container: "app", Changes: []fix.Change{{Probe: health.Readiness, Field: fix.Timeout, To: 3}}})
	written := must(fix.NewEditor(in).Write(t.Context(), f))
	checkPod(t, "the edit", []byte(read(t, path)), written.Spec.Pod)
	checkPod(t, "the patch", applyPatch(must(yaml.YAMLToJSON([]byte(service))), f.Patch()), written.Spec.Pod)

	for _, s := range []*fix.Suggestion{{Container: "app", PreStopSleep: 5}, {PodGrace: 400}} {
		path = save(t, service)
		in = load(t, path)
		if _, err := fix.NewEditor(in).Write(t.Context(), newFix(in, 0, s)); err == nil || !strings.Contains(err.Error(), "Knative") || read(t, path) != service {
			t.Errorf("%v: %v", s, err)
		}
	}
}

func TestAFixInABaseReachesItsOverlays(t *testing.T) {
	for name, c := range map[string]struct {
		patch      string
		hasStartup bool
	}{
		"the same probe": {"{op: add, path: /spec/replicas, value: 2}", true},
		"another port":   {"{op: add, path: /spec/template/spec/containers/1/livenessProbe/httpGet/port, value: 90}", false},
	} {
		enter(t, base+"-- prod/kustomization.yaml --\nresources: [../base]\npatches: [{target: {name: web}, patch: '- "+c.patch+"'}]\n")
		in := source.Read(t.Context(), []string{"base", "prod"}, nil, source.Options{})
		editor := fix.NewEditor(in)
		written := must(editor.Write(t.Context(), newFix(in, 0, startup)))
		app := must(editor.Reread(t.Context(), in.Workloads[1])).Pod.Spec.Containers[1]
		if (app.StartupProbe != nil) != c.hasStartup || (app.LivenessProbe.InitialDelaySeconds == 0) != c.hasStartup {
			t.Errorf("%s: the note is %q, and prod has %v", name, written.Note, app)
		}
	}
}
