package plan

import (
	"strings"
	"testing"

	"github.com/sonde/sonde/manifest"
)

func unprobed(objects string) string {
	return strings.Replace(objects, "readinessProbe: {tcpSocket: {port: 1}}, ", "", 1)
}

func inSubchart(objects string) string {
	return strings.ReplaceAll(objects, "---\n", "---\n# Source: shop/charts/other/templates/all.yaml\n")
}

func planEach(t *testing.T, input string, options Options) *Plan {
	t.Helper()
	options.Each = true
	p, err := New(manifest.Parse("in", []byte(input)), nil, options)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestChoosingEachWorkload(t *testing.T) {
	web, db := served("web", uses("db")), served("db", "")
	const testPod = "---\n{apiVersion: v1, kind: Pod, metadata: {name: check, annotations: {helm.sh/hook: test}}, " +
		"spec: {containers: [{name: app, image: x}]}}\n"
	for name, c := range map[string]struct {
		input   string
		options Options
		want    string
	}{
		"a worker with no probes":       {input: web + unprobed(workload("worker", "")), want: "web worker"},
		"no Job, and no Helm test":      {input: web + migration + testPod, want: "web"},
		"a Job alone":                   {input: migration, want: "migrate"},
		"the chart's own dependency":    {input: web + db, want: "web db"},
		"a dependency with no probes":   {input: web + unprobed(db), want: "web"},
		"a dependency from a subchart":  {input: web + inSubchart(db), want: "web"},
		"a subchart that nothing needs": {input: web + inSubchart(served("other", "")), want: "web other"},
		"subcharts that need each other": {
			input: workload("web", "") + inSubchart(served("a", uses("b"))+served("b", uses("a"))), want: "web a b",
		},
		"a dependency that runs elsewhere": {
			input: web + inSubchart(db), options: Options{External: []string{"db=h:1"}}, want: "web",
		},
		"--all":     {input: web + unprobed(db), options: Options{All: true}, want: "web db"},
		"--without": {input: web + db, options: Options{Without: []string{"db"}}, want: "web"},
	} {
		var got []string
		for _, spec := range planEach(t, c.input, c.options).Specs {
			got = append(got, spec.Workload.Name)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestAnImageWithNoNameIsTheApps(t *testing.T) {
	cache := strings.Replace(unprobed(workload("cache", "")), "image: x", "image: redis", 1)
	var got []string
	for _, spec := range planEach(t, workload("web", "")+unprobed(workload("worker", ""))+cache,
		Options{Images: []string{"new"}}).Specs {
		got = append(got, spec.Pod.Spec.Containers[0].Image)
	}
	if strings.Join(got, " ") != "new new redis" {
		t.Errorf("got %v", got)
	}
}

func TestSettingsClearTheObstaclesOfAPodAndItsDependency(t *testing.T) {
	const shared = "envFrom: [{secretRef: {name: s}, prefix: DB_}]"
	input := served("web", uses("db")+", "+shared) + unprobed(served("db", shared)) + workload("other", "") +
		"---\n{apiVersion: bitnami.com/v1alpha1, kind: SealedSecret, metadata: {name: s}, " +
		"spec: {encryptedData: {PASS: x}}}"
	p := planEach(t, input, Options{})
	lines, _ := WorkloadsSection(p)
	const want = "workloads:\n  web:\n    env:\n      DB_PASS: change-me  # from Secret \"s\"\n  other:"
	if got := strings.Join(lines, "\n"); got != want || len(p.Obstacles(p.Specs[0])) != 1 || len(p.Needed()) != 0 {
		t.Errorf("got the dependencies %v, and:\n%s", p.Needed(), got)
	}

	overrides := []manifest.Variable{{Name: "DB_PASS", Value: "x"}, {Name: "A", Value: "1"}}
	p = planEach(t, input, Options{Overrides: overrides})
	if db := p.Needed()[0]; p.Obstacles(p.Specs[0]) != nil || db.Err != nil || len(db.Spec.Overrides) != 1 {
		t.Errorf("the dependency must get only the variable that it lacks: %v, %v", db.Err, db.Spec.Overrides)
	}
}

func TestAnInitContainerThatTunesTheKernelIsLeftOut(t *testing.T) {
	for init, left := range map[string]int{
		"command: [sysctl, -w, vm.max_map_count=262144]":                             0,
		"command: [sysctl, -w, a=1], volumeMounts: [{name: data, mountPath: /data}]": 1,
		"command: [modprobe, x]": 1,
	} {
		input := strings.Replace(workload("web", ""), "containers:",
			"initContainers: [{name: i, image: x, securityContext: {privileged: true}, "+init+"}], containers:", 1)
		p := planEach(t, input, Options{})
		if spec := p.Specs[0]; len(spec.Pod.Spec.InitContainers) != left || (p.Untuned(spec) == nil) != (left == 1) {
			t.Errorf("%s: got %v and %v", init, spec.Pod.Spec.InitContainers, p.Untuned(spec))
		}
		if p = planEach(t, input, Options{AllowPrivileged: true}); len(p.Specs[0].Pod.Spec.InitContainers) != 1 {
			t.Errorf("%s: it must run where that is allowed", init)
		}
	}
}
