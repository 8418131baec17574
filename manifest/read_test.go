package manifest_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/sonde/sonde/manifest"
)

const deployment = `apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
      - name: app
        image: web:1
        livenessProbe:
          httpGet: {port: 8080}
        readinessProbe:
          httpGet: {port: 8080}
          periodSeconds: 5
`

const deploymentJSON = `{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"template": {
	"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "app", "image": "web:1",
	"livenessProbe": {"httpGet": {"port": 8080}}, "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 5}}]}}}}`

func parse(t testing.TB, text string) *manifest.Set {
	t.Helper()
	set := manifest.Parse("in.yaml", []byte(text))
	if len(set.Errors) > 0 {
		t.Fatalf("%v in:\n%s", set.Errors, text)
	}
	return set
}

func only(t testing.TB, text string) *manifest.Workload {
	t.Helper()
	set := parse(t, text)
	if len(set.Workloads) != 1 {
		t.Fatalf("%d workloads in:\n%s", len(set.Workloads), text)
	}
	return set.Workloads[0]
}

func item(text string) string {
	return "- " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n  ") + "\n"
}

func powerShell(text string) string {
	var out []byte
	for _, u := range utf16.Encode([]rune("\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"))) {
		out = append(out, byte(u), byte(u>>8))
	}
	return string(out)
}

// savedForms are ways to write the same Deployment.
var savedForms = map[string]string{
	"BOM":             "\uFEFF" + deployment,
	"CRLF":            strings.ReplaceAll(deployment, "\n", "\r\n"),
	"UTF-16":          powerShell(deployment),
	"empty documents": "---\n# Source: a.yaml\n---\n" + deployment + "---\n---\nnull\n",
	"JSON":            deploymentJSON,
	"UTF-16 JSON":     powerShell(deploymentJSON),
	"JSON stream":     `{"kind": "Namespace"}` + deploymentJSON + "\n{}",
	"JSON array":      "[" + deploymentJSON + "]",
	"KYAML":           "---\n" + strings.NewReplacer(`"spec"`, "spec", `"kind"`, "# a comment\nkind", "}}", "},}").Replace(deploymentJSON),
	"List":            "apiVersion: v1\nitems:\n" + item(deployment) + "kind: List\n",
	"JSON List":       `{"kind": "List", "items": [{"kind": "Namespace"}, ` + deploymentJSON + "]}",
	"List in a List":  "kind: List\nitems:\n" + item("kind: List\nitems:\n"+item(deployment)),
	"typed List":      "apiVersion: apps/v1\nkind: DeploymentList\nitems:\n" + item(strings.TrimPrefix(deployment, "apiVersion: apps/v1\nkind: Deployment\n")),
	"List with an anchor across items": "kind: List\nitems:\n- {kind: Namespace, port: &port 8080}\n" +
		item(strings.ReplaceAll(deployment, "8080", "*port ")),
	"Template": "kind: Template\nparameters:\n- {name: NAME, value: web}\n- {name: PORT, value: '8080'}\nobjects:\n" +
		item(strings.NewReplacer("name: web", "name: ${NAME}", "web:1", "${NAME}:1", "8080", `"${{PORT}}"`).Replace(deployment)),
	"merge key": strings.NewReplacer("livenessProbe:", "livenessProbe: &probe",
		"httpGet: {port: 8080}\n          period", "<<: *probe\n          period").Replace(deployment),
	"nulls":          deployment + "          exec: null\n          timeoutSeconds:\n        startupProbe: ~\n",
	"explicit zeros": deployment + "          timeoutSeconds: 0\n          failureThreshold: 0\n          successThreshold: 0\n",
}

func TestSavedFormsReadAlike(t *testing.T) {
	want := only(t, deployment)
	for name, text := range savedForms {
		t.Run(name, func(t *testing.T) {
			set := parse(t, text)
			if len(set.Workloads) != 1 {
				t.Fatalf("%d workloads", len(set.Workloads))
			}
			got := set.Workloads[0]
			if !reflect.DeepEqual(got.Pod, want.Pod) || got.Kind != "Deployment" || got.Problems != nil || got.Warnings != nil {
				t.Errorf("got %s %v, with %v and %v\nwant %v", got.Kind, got.Pod, got.Problems, got.Warnings, want.Pod)
			}
			for _, keys := range [][]string{{"readinessProbe", "periodSeconds"}, {"image"}} {
				pos := got.Position(manifest.Path{}.Key("containers").Index(0).Key(keys...).Key("absent"))
				if _, rest := set.Excerpt(pos, 20); !strings.HasPrefix(strings.TrimPrefix(rest, `"`), keys[len(keys)-1]) {
					t.Errorf("%s points at %q", pos, rest)
				}
			}
		})
	}
}

func TestContainersAreFoundAnywhere(t *testing.T) {
	const c = "{name: a, image: i}"
	for text, want := range map[string]string{
		"{kind: Pod, spec: {containers: [C]}}":                                                                      "spec.containers[0]",
		"{kind: PodTemplate, template: {spec: {containers: [C]}}}":                                                  "template.spec.containers[0]",
		"{apiVersion: extensions/v1beta1, kind: DaemonSet, spec: {template: {spec: {containers: [C]}}}}":            "spec.template.spec.containers[0]",
		"{kind: CronJob, spec: {jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [C]}}}}}}": "spec.jobTemplate.spec.template.spec.containers[0]",
		"{apiVersion: x.io/v1, kind: Job, spec: {tasks: [{containers: [C]}, {containers: [C]}]}}":                   "spec.tasks[0].containers[0] spec.tasks[1].containers[0]",
		"{kind: Runtime, spec: {containers: [C], worker: {containers: [C]}}, status: {containers: [C]}}":            "spec.containers[0] spec.worker.containers[0]",
		"{kind: Workflow, spec: {templates: [{container: C, sidecars: [C]}]}}":                                      "spec.templates[0].container spec.templates[0].sidecars[0]",
		"{kind: List, items: [{kind: Namespace}, {kind: Pod, spec: {containers: [C]}}]}":                            "items[1].spec.containers[0]",
		"{kind: CustomResourceDefinition, spec: {default: {containers: [C]}}}":                                      "",
		"{kind: Policy, spec: {containers: [a, b], x: {containers: {a: C}}}}":                                       "",
	} {
		var got []string
		for _, w := range parse(t, strings.NewReplacer("[C]", "["+c+"]", ": C,", ": "+c+",").Replace(text)).Workloads {
			for i := range w.Pod.Spec.Containers {
				got = append(got, w.Locate(manifest.Path{}.Key("containers").Index(i)).String())
			}
			if w.Problems != nil {
				t.Errorf("%s: %v", text, w.Problems)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: found %q, want %q", text, got, want)
		}
	}
}

func TestTemplateParametersAreBounded(t *testing.T) {
	pods := parse(t, "{kind: Template, parameters: [{name: A, value: "+strings.Repeat("x", 1<<20)+"}], objects: ["+
		strings.Repeat(`{kind: Pod, spec: {containers: [{name: a, args: ["${A}"]}]}},`, 100)+"]}").Workloads
	if first, last := pods[0].Pod.Spec.Containers[0].Args[0], pods[99].Pod.Spec.Containers[0].Args[0]; len(first) != 1<<20 || last != "${A}" {
		t.Errorf("the first argument has %d bytes, and the last %d", len(first), len(last))
	}
}

func TestSkipped(t *testing.T) {
	var got []string
	for _, s := range parse(t, "kind: Role\nmetadata: {name: r}\n---\nreplicas: 1\n---\nimage: i\nlivenessProbe: {}\n").Skipped {
		got = append(got, fmt.Sprintf("%s %s %s %v %.22s", s.Position, s.Kind, s.Name, s.Probes, s.Reason))
	}
	want := []string{"in.yaml:1:1 Role r false no containers", "in.yaml:4:1   false not a Kubernetes objec", "in.yaml:7:1   true its livenessProbe is n"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestBrokenDocumentHidesNoOther(t *testing.T) {
	set := manifest.Parse("in.yaml", []byte("a: b: c\n---\n"+deployment))
	if len(set.Errors) != 1 || len(set.Workloads) != 1 || set.Workloads[0].Document != 1 {
		t.Errorf("got %d workloads and %v", len(set.Workloads), set.Errors)
	}
}

func TestTemplateIsRefusedWhole(t *testing.T) {
	set := manifest.Parse("in.yaml", []byte(deployment+"---\na: {{ .Values.a }}\n---\nb: {{ .Values.b }}\n"))
	if len(set.Errors) != 1 || set.Errors[0].Line != 19 || len(set.Workloads) != 0 {
		t.Errorf("got %d workloads and %v", len(set.Workloads), set.Errors)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestLoad(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"d/a.YAML", "d/sub/b.yml", "d/c.json", "d/.git/no.yaml", "d/._no.yaml", "d/no.txt", "named.txt", "empty/README"} {
		write(t, name, deployment)
	}
	write(t, "d/bad.yaml.j2", "a: {{ a }}")
	set := manifest.Load([]string{"missing.yaml", "d", "./d/c.json", "named.txt", "-", "-", "empty"}, strings.NewReader(deployment))
	var got []string
	for _, w := range set.Workloads {
		got = append(got, filepath.ToSlash(w.File))
	}
	for _, e := range set.Errors {
		got = append(got, "error "+filepath.ToSlash(e.File))
	}
	for _, s := range set.Skipped {
		got = append(got, "skipped "+s.File)
	}
	want := []string{"d/a.YAML", "d/c.json", "d/sub/b.yml", "named.txt", "-", "error missing.yaml", "error d/bad.yaml.j2", "skipped empty"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

type blanks struct{}

func (blanks) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = ' '
	}
	return len(p), nil
}

func TestSizeLimit(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"a.yaml", "b.yaml"} {
		write(t, name, "")
		if err := os.Truncate(name, 129<<20); err != nil {
			t.Fatal(err)
		}
	}
	for _, path := range []string{".", "-"} {
		set := manifest.Load([]string{path}, blanks{})
		if len(set.Errors) != 1 || !strings.Contains(set.Errors[0].Message, "limit of 256 MiB") {
			t.Errorf("%s: got %v", path, set.Errors)
		}
	}
}

func TestLongStreamArrivesWhole(t *testing.T) {
	half := len(deploymentJSON) - len("}}")
	stream := io.MultiReader(strings.NewReader(deploymentJSON[:half]), io.LimitReader(blanks{}, 33<<20), strings.NewReader(deploymentJSON[half:]))
	if set := manifest.Load([]string{"-"}, stream); len(set.Workloads) != 1 || set.Errors != nil {
		t.Errorf("got %d workloads and %v", len(set.Workloads), set.Errors)
	}
}

// FuzzParse holds that no input panics, and that every fault has a place, a
// cause in plain words and a way out.
func FuzzParse(f *testing.F) {
	for _, text := range savedForms {
		f.Add([]byte(text))
	}
	for _, test := range rejected {
		f.Add([]byte(podWith(test.container)))
	}
	for _, text := range []string{envInput, "a: {{ .b }}", "a: &a [*a]", "\ta: 1", "{\"a\": [1,", "{kind: W, steps: [{image: i, env: 1}]}"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		set := manifest.Parse("in.yaml", data)
		faults := set.Errors
		for _, w := range set.Workloads {
			faults = slices.Concat(faults, w.Problems, w.Warnings)
			for i, c := range w.Pod.Spec.Containers {
				if pos := w.Position(manifest.Path{}.Key("containers").Index(i).Key("livenessProbe")); pos.Line < 1 || pos.Column < 1 {
					t.Errorf("container %d is at %s", i, pos)
				}
				_, unresolved := set.Environment(w, w.Pod, c.Name, nil)
				faults = append(faults, unresolved...)
			}
		}
		for _, e := range faults {
			if e.Line < 1 || e.Column < 1 || e.Message == "" || e.Hint == "" {
				t.Errorf("incomplete: %#v", e)
			}
			set.Excerpt(e.Position, 20)
		}
	})
}
