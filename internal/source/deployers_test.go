package source_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/source"
)

func flux(name, spec string) string {
	return "---\n{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: " + name + "}, " +
		"spec: {sourceRef: {kind: GitRepository, name: own}, " + spec + "}}\n"
}

func argo(name, from string) string {
	return "---\n{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: '" + name + "'}, " +
		"spec: {destination: {namespace: '" + name + "'}, source: {" + from + "}}}\n"
}

func file(name string, documents ...string) string {
	return "-- " + name + " --\n" + strings.Join(documents, "")
}

func podFile(name, podName string) string { return file(name, fmt.Sprintf(pod, podName)) }

// deployed lists the workloads as NAMESPACE/NAME, and then the errors.
func deployed(in *source.Input) string {
	var all []string
	for _, w := range in.Workloads {
		all = append(all, w.Namespace+"/"+w.Name)
	}
	slices.Sort(all)
	for _, e := range in.Errors {
		all = append(all, "error: "+e.Message)
	}
	return strings.Join(all, " ")
}

const probed = `apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
  - name: app
    image: app:${TAG:=1}
    livenessProbe:
      tcpSocket:
        port: ${PORT}
      periodSeconds: 5
`

func TestFluxAppliesPatchesAndEachClustersVariables(t *testing.T) {
	cluster := func(name, port string) string {
		return file("clusters/"+name+"/all.yaml", flux("flux-system", "path: ./clusters/"+name),
			"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {PORT: '"+port+"'}}\n", `---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {name: apps}
spec:
  path: ./apps
  targetNamespace: `+name+`
  postBuild: {substituteFrom: [{kind: ConfigMap, name: settings}]}
  patches:
  - patch: |
      kind: Pod
      apiVersion: v1
      metadata: {name: web}
      spec:
        containers:
        - name: app
          livenessProbe:
            periodSeconds: 7
`)
	}
	enter(t, cluster("dev", "81")+cluster("prod", "82")+file("apps/web/web.yaml", probed))
	in := read(t, source.Options{}, ".")
	if got := deployed(in); got != "dev/web prod/web" {
		t.Fatal(got)
	}
	prod := in.Workloads[1]
	c := prod.Pod.Spec.Containers[0]
	got := fmt.Sprintln(c.Image, c.LivenessProbe.TCPSocket.Port.IntVal, c.LivenessProbe.PeriodSeconds,
		in.Environments(prod),
		prod.Position(field(0, "livenessProbe periodSeconds")), prod.Position(field(0, "livenessProbe tcpSocket")))
	const want = "app:1 82 7 [apps in clusters/prod/all.yaml] clusters/prod/all.yaml:22:13 apps/web/web.yaml:9:7\n"
	if got != want {
		t.Errorf("got  %swant %s", got, want)
	}
}

func appSet(more, generators, name, path string) string {
	return file("set.yaml", "{apiVersion: argoproj.io/v1alpha1, kind: ApplicationSet, metadata: {name: set}, "+
		"spec: {"+more+
		"generators: ["+generators+"], template: {metadata: {name: '"+name+"'}, "+
		"spec: {destination: {namespace: '"+name+"'}, source: {path: '"+path+"'}}}}}\n") +
		podFile("apps/a/p.yaml", "a") + podFile("apps/b/p.yaml", "b")
}

func TestWhatIsDeployed(t *testing.T) {
	const (
		envs    = "{list: {elements: [{env: dev}, {env: prod}]}}"
		folders = "{git: {directories: [{path: 'apps/*'}]}}"
	)
	many := "{list: {elements: [" + strings.Repeat("{a: b},", 40) + "]}}"
	var chain string
	for i := range 10 {
		chain += file(fmt.Sprintf("l%d/app.yaml", i), argo(fmt.Sprint("a", i), fmt.Sprint("path: l", i+1)))
	}
	for name, c := range map[string]struct{ files, want string }{
		"an app of apps": {
			file("root.yaml", argo("root", "path: apps")) + file("apps/web.yaml", argo("shop", "path: web")) +
				podFile("web/p.yaml", "web") + podFile("web/below/p.yaml", "other"),
			"default/other shop/web",
		},
		"an Application that deploys itself": {
			file("apps/all.yaml", argo("root", "path: apps"), argo("shop", "path: web")) + podFile("web/p.yaml", "web"),
			"shop/web",
		},
		"a folder with a filter": {
			file("a.yaml", argo("shop", "path: web, directory: {recurse: true, exclude: '{*/b.yaml,c.yaml}'}")) +
				podFile("web/x/a.yaml", "a") + podFile("web/x/b.yaml", "b"),
			"default/b shop/a",
		},
		"Argo CD's changes to a kustomization": {
			file("a.yaml", argo("shop", "path: web, kustomize: {namePrefix: my-}")) +
				file("web/kustomization.yaml", "resources: [p.yaml]\n") + podFile("web/p.yaml", "web"),
			"shop/my-web",
		},
		"a matrix": {
			appSet("", "{matrix: {generators: ["+envs+", "+folders+"]}}", "{{env}}-{{ path.basename }}", "{{path}}"),
			"dev-a/a dev-b/b prod-a/a prod-b/b",
		},
		"a Go template": {
			appSet("goTemplate: true, ", "{git: {directories: [{path: 'apps/*'}, {path: apps/b, exclude: true}]}}",
				`{{ index .path.segments 1 | repeat 2 }}`, "{{.path.path}}"),
			"aa/a default/b",
		},
		"files": {
			appSet("", "{git: {files: [{path: 'apps/*.json'}]}}", "{{team.name}}", "{{path}}") +
				file("apps/a/config.json", `{"team": {"name": "red"}}`+"\n"),
			"default/b red/a",
		},
		"a selector": {
			appSet("", "{list: {elements: [{env: dev}, {env: prod}]}, selector: {matchLabels: {env: prod}}}",
				"{{env}}", "apps/a"),
			"default/b prod/a",
		},
		"a generator that needs a cluster": {
			appSet("", "{clusters: {}}", "{{name}}", "apps/a"),
			"error: ApplicationSet set was not judged: it uses the clusters generator",
		},
		"a template cannot read the environment": {
			appSet("goTemplate: true, ", envs, `{{ env "HOME" }}`, "apps/a"), `error: function "env" not defined`,
		},
		"too many Applications": {
			appSet("", "{matrix: {generators: ["+many+", "+many+"]}}", "a", "apps/a"), "error: limit of 1000 Applications",
		},
		"a cycle": {
			file("a/b.yaml", argo("b", "path: b")) + file("b/a.yaml", argo("a", "path: a")), "error: part of a cycle",
		},
		"too deep":           {chain, "error: deeper than the limit of 8"},
		"another repository": {file("a.yaml", argo("shop", "path: elsewhere")), "error: elsewhere, is not in this checkout"},
		"a path that leaves": {file("a.yaml", argo("shop", "path: ../")), "error: is not in this checkout"},
		"another repository's top": {
			file(".git/config", "url = git@example.com:us/ours.git\n") +
				file("a.yaml", argo("shop", "path: ., repoURL: 'https://example.com/them/theirs'")),
			"error: is not in this checkout",
		},
		"a variable from an encrypted Secret": {
			file("f.yaml", flux("apps", "path: apps, postBuild: {substituteFrom: [{kind: Secret, name: s}]}")) +
				file("apps/web.yaml", probed),
			"error: Pod web is a template",
		},
		"a template with no .yaml in its name": {
			podFile("web.tmpl", "a") + file("page.tmpl", "<p>{{ .Name }}: a: b\n"), "default/a",
		},
		"a name to be replaced": {
			file("p.yaml", "{kind: Pod, spec: {containers: [{name: YOUR-APP, image: i}]}}\n"), "error: is a template",
		},
		"a helmfile that is a template": {
			file("helmfile.yaml", "releases:\n- name: {{ exec \"id\" }}\n"), "error: can run commands",
		},
		"a file from the next folder": {
			file("prod/kustomization.yaml", "resources: [../shared/p.yaml]\nnamespace: prod\n") +
				podFile("shared/p.yaml", "web"),
			"prod/web",
		},
		"hidden folders and test data": {
			podFile(".k8s/p.yaml", "a") + podFile(".cache/p.yaml", "b") + podFile("pkg/testdata/p.yaml", "c"), "default/a",
		},
		"other YAML": {
			file("values.yaml", "containers: [{name: a, image: i}]\n") +
				file("role.yaml.j2", "kind: Role\napiVersion: {{ v }}\n") +
				file("policy.yaml", "{apiVersion: kyverno.io/v1, kind: Policy, spec: {containers: [{name: '*'}]}}\n") +
				podFile("p.yaml", "a"),
			"default/a",
		},
	} {
		t.Run(name, func(t *testing.T) {
			enter(t, c.files)
			in := read(t, source.Options{}, ".")
			got := deployed(in)
			// An error is given only in part.
			cause, fails := strings.CutPrefix(c.want, "error: ")
			if got != c.want && (!fails || !strings.Contains(got, cause)) {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
			if len(in.Errors) != len(in.Unjudged) {
				t.Errorf("%d errors, and %d things not judged", len(in.Errors), len(in.Unjudged))
			}
		})
	}
}

func TestAKustomizationReadsNothingOutsideTheRepository(t *testing.T) {
	enter(t, podFile("private/p.yaml", "a")+file("repo/kustomization.yaml", "resources: [../private/p.yaml]\n"))
	t.Chdir("repo")
	if got := deployed(read(t, source.Options{}, ".")); !strings.Contains(got, "is outside the repository") {
		t.Error(got)
	}
}

func TestAlternativeFilesKeepTheirOwnServices(t *testing.T) {
	const service = "---\n{apiVersion: v1, kind: Service, metadata: {name: %s}}\n"
	enter(t, podFile("a.yaml", "web")+fmt.Sprintf(service, "a")+podFile("b.yaml", "web")+
		file("shared.yaml", fmt.Sprintf(service, "shared")))
	in := read(t, source.Options{}, ".")
	if a, b := in.Scope(in.Workloads[0]), in.Scope(in.Workloads[1]); len(a.Services) != 2 || len(b.Services) != 1 {
		t.Errorf("a.yaml sees %d Services, and b.yaml %d", len(a.Services), len(b.Services))
	}
}
