package manifest_test

import (
	"fmt"
	"strings"

	"github.com/sonde/sonde/manifest"
)

func ExampleParse() {
	set := manifest.Parse("pod.yaml", []byte(`apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
  - name: app
    livenessProbe:
      httpGet: {port: 8080}
      periodSecond: 5
`))
	for _, w := range set.Workloads {
		fmt.Println(w.Kind, w.Name, "is probed every", w.Pod.Spec.Containers[0].LivenessProbe.PeriodSeconds, "s")
		for _, problem := range w.Problems {
			fmt.Println(problem)
			fmt.Println(problem.Hint)
		}
	}
	// Output:
	// Pod web is probed every 10 s
	// pod.yaml:9:7: unknown field "spec.containers[0].livenessProbe.periodSecond"
	// did you mean periodSeconds?
}

func ExampleLoad() {
	stdin := strings.NewReader("kind: Pod\nmetadata:\n  name: {{ .Release.Name }}\n")
	for _, err := range manifest.Load([]string{"-"}, stdin).Errors {
		fmt.Println(err)
		fmt.Println(err.Hint)
	}
	// Output:
	// -:3:9: an unrendered Helm template, not YAML
	// name the chart's folder, or pass the output of helm template
}

func ExampleSet_Environment() {
	set := manifest.Parse("pod.yaml", []byte(`kind: Pod
spec:
  containers:
  - name: app
    env:
    - {name: HOST, valueFrom: {configMapKeyRef: {name: db, key: host}}}
    - {name: URL, value: "postgres://$(HOST)/shop"}
`))
	w := set.Workloads[0]
	_, unresolved := set.Environment(w, w.Pod, "app", nil)
	fmt.Println(unresolved[0])

	env, _ := set.Environment(w, w.Pod, "app", []manifest.Variable{{Name: "HOST", Value: "localhost"}})
	fmt.Println(env)
	// Output:
	// pod.yaml:6:20: variable HOST needs ConfigMap "db", which is not in the input for namespace "default"
	// [HOST=localhost URL=postgres://localhost/shop]
}

func ExampleExpand() {
	lookup := func(name string) (string, bool) { return "8080", name == "PORT" }
	fmt.Println(manifest.Expand("$(PORT) $$(PORT) $PORT $(OTHER)", lookup))
	// Output: 8080 $(PORT) $PORT $(OTHER)
}
