package plan

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// workload returns a Deployment with a probe. container holds further keys of its container.
func workload(name, container string) string {
	return fmt.Sprintf(`---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {template: {metadata: {labels: {app: %[1]s}},
 spec: {containers: [{name: app, image: x, readinessProbe: {tcpSocket: {port: 1}}, %s}]}}}}
`, name, container)
}

func uses(value string) string { return fmt.Sprintf("env: [{name: TO, value: %q}]", value) }

func service(name, app, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app: %s}, %s}}\n", name, app, spec)
}

// served returns a workload, and a Service of the same name from port 80 to 8080.
func served(name, container string) string {
	return workload(name, container) + service(name, name, "ports: [{port: 80, targetPort: 8080}]")
}

const statefulDB = `---
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {serviceName: dbs, template: {metadata: {labels: {app: db}},
 spec: {containers: [{name: app, image: x, ports: [{name: sql, containerPort: 5432}]}]}}}}
`

const migration = `---
{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {template: {spec: {restartPolicy: Never,
 containers: [{name: app, image: x, args: ["db:80"]}]}}}}
`

// describe writes each dependency of the first pod as NAME[PORT>TARGET…]<AFTER…, and
// then the notes. A dependency that cannot run ends in "!".
func describe(p *Plan) string {
	var words []string
	for _, d := range p.Links(p.Specs[0]).Dependencies {
		word := d.Name
		for _, r := range d.Routes {
			var ports []string
			for _, port := range slices.Sorted(maps.Keys(r.Ports)) {
				ports = append(ports, fmt.Sprintf("%d>%s%d", port, r.Ports[port].Host, r.Ports[port].Port))
			}
			word += fmt.Sprint(ports)
		}
		for _, earlier := range d.After {
			word += "<" + earlier.Name
		}
		if d.Err != nil {
			word += "!"
		}
		words = append(words, word)
	}
	return strings.Join(append(words, p.Notes...), " ")
}

func TestDependencies(t *testing.T) {
	web := func(value string) string { return served("web", uses(value)) }
	db := served("db", "")
	for name, c := range map[string]struct {
		input   string
		options Options
		want    string
	}{
		"not named":              {input: web("other") + db},
		"named":                  {input: web("db:80") + db, want: "db[80>8080]"},
		"named by its variable":  {input: web("$(DB_SERVICE_HOST)") + db, want: "db[80>8080]"},
		"another cluster domain": {input: web("db.default.svc.k8s.example") + db, want: "db[80>8080]"},
		"a public name":          {input: web("db.example.com") + db},
		"only itself":            {input: web("http://web") + db},
		"through another":        {input: web("api") + served("api", uses("db")) + db, want: "api[80>8080]<db db[80>8080]"},
		"a cycle":                {input: web("a") + served("a", uses("b")) + served("b", uses("a")), want: "a[80>8080] b[80>8080]"},
		"a call back":            {input: web("api") + served("api", uses("web")), want: "api[80>8080]"},
		"in a mounted file": {
			input: strings.Replace(workload("web", "volumeMounts: [{name: c, mountPath: /c}]"), "containers:", "volumes: [{name: c, configMap: {name: c}}], containers:", 1) +
				"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a.conf: \"# host old\\nhost db\"}}\n" + db + served("old", ""),
			want: "db[80>8080]",
		},
		"a headless Service keeps the pod's ports": {
			input: web("db-0.dbs:9999") + statefulDB + service("dbs", "db", "clusterIP: None, ports: [{port: 1, targetPort: sql}]"),
			want:  "dbs[5432>5432][5432>5432 9999>9999]",
		},
		"a worker with the server's labels": {
			input: web("db") + strings.Replace(workload("worker", uses("nothing")), "app: worker", "app: db", 1) + statefulDB + service("db", "db", "ports: [{port: 1, targetPort: sql}]"),
			want:  "db[1>5432]",
		},
		"a missing Secret":      {input: web("db") + served("db", "envFrom: [{secretRef: {name: s}}]"), want: "db[80>8080]!"},
		"a Service with no pod": {input: web("db") + service("db", "none", ""), want: "db[]!"},
		"asked for, and cannot run": {
			input: web("db") + served("db", "envFrom: [{secretRef: {name: s}}]"), options: Options{With: []string{"db"}},
			want: `dependency db cannot run here: in:8:\d+: .*Secret "s".*: pass the missing object's file too.*`,
		},
		"--with":             {input: web("other") + db, options: Options{With: []string{"deployment/db"}}, want: "db[80>8080]"},
		"--without":          {input: web("api") + served("api", uses("db")) + db, options: Options{Without: []string{"api"}}},
		"--with a typo":      {input: web("db") + db, options: Options{With: []string{"bd"}}, want: `--with: no Service or workload is named "bd": the input has db and web`},
		"--add-host wins":    {input: web("db") + db, options: Options{AddedHosts: []string{"db"}}},
		"--network":          {input: web("db") + db, options: Options{JoinsNetwork: true}, want: "web names db in TO, and it is not started; add --with db to start it"},
		"--local":            {input: web("db") + db, options: Options{Mode: Local}, want: "web names db in TO, and it is not started; add --with db to start it"},
		"--local and --with": {input: web("api") + served("api", uses("db")) + db, options: Options{Mode: Local, With: []string{"api"}}, want: "api[80>8080]<db db[80>8080]"},
		"a dependency from its image keeps its exec probe": {
			input: web("db") + served("db", "livenessProbe: {exec: {command: [check]}}"), want: "db[80>8080]",
			options: Options{Mode: Command, Command: []string{"app"}, With: []string{"db"}},
		},
		"hostNetwork": {
			input: strings.Replace(web("db"), "containers:", "hostNetwork: true, containers:", 1) + db,
			want:  "web names db, and a pod with hostNetwork cannot reach Services here",
		},
		"--dependency that the app does not use": {
			input: web("localhost:1"), options: Options{External: []string{"db=localhost:1"}},
			want: "db[1>localhost1] no variable or argument has the host name db; only connections to that name pass through Sonde",
		},
		"--dependency": {input: web("db") + db, options: Options{External: []string{"db=h:1"}}, want: "db[80>h1]"},
		"--dependency outside the input": {
			input: web("pg://db.example.com:5432"), options: Options{External: []string{"db.example.com=h:1"}}, want: "db.example.com[5432>h1]",
		},
		"--dependency with two ports": {
			input: web("mq:1 mq:2"), options: Options{External: []string{"mq=h:9"}},
			want: "--dependency mq=h:9: mq has several ports: 1 2: say which one it is: --dependency mq:1=h:9",
		},
		"--dependency for each port": {input: web("mq:1 mq:2"), options: Options{External: []string{"mq:1=h:8", "mq=h:9"}}, want: "mq[1>h8 2>h9]"},
		"--compose wins, and skips the app": {
			input: web("db:80 web") + db, options: Options{Compose: []ComposeService{{Name: "db"}, {Name: "web"}, {Name: "unused"}}}, want: "db[80>8080]",
		},
		"--compose follows depends_on": {
			input: web("other"), want: "db[1>1] migrate", options: Options{Compose: []ComposeService{
				{Name: "db", Ports: []int{1}}, {Name: "migrate", RunsOnce: true}, {Name: "web", DependsOn: []string{"db", "migrate"}},
			}},
		},
		"--compose has no effect": {
			input: web("other"), options: Options{Compose: []ComposeService{{Name: "db"}}},
			want: "--compose: the app names no service of the file: choose with --with NAME; the file has db",
		},
		"a migration is offered": {
			input: web("db") + db + migration,
			want:  "db[80>8080] Job/migrate also uses db, and is not run; if the app needs its work, add --with migrate",
		},
		"a migration runs between its database and the rest": {
			input: web("api") + served("api", uses("db")) + db + migration, options: Options{With: []string{"migrate"}},
			want: "api[80>8080]<db<migrate db[80>8080] migrate<db",
		},
	} {
		c.options.Workloads = []string{"web"}
		p, err := New(manifest.Parse("in", []byte(c.input)), nil, c.options)
		if err != nil {
			if got := err.Error() + ": " + text.HintOf(err); !regexp.MustCompile("^" + c.want + "$").MatchString(got) {
				t.Errorf("%s: got the error %s", name, got)
			}
		} else if got := describe(p); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}

func TestAWorkloadUnderTestThatIsAlsoADependency(t *testing.T) {
	set := manifest.Parse("in", []byte(served("web", uses("api"))+served("api", "")))
	options := Options{All: true, Images: []string{"app=new"}, Overrides: []manifest.Variable{{Name: "A", Value: "1"}}}
	p, err := New(set, nil, options)
	if err != nil {
		t.Fatal(err)
	}
	api := p.Links(p.Specs[0]).Dependencies[0].Spec
	if len(p.Specs) != 2 || api == p.Specs[1] || api.Pod.Spec.Containers[0].Image != "x" || api.Overrides != nil {
		t.Errorf("tested one by one, the dependency must be an unchanged copy: %+v", api)
	}

	options.Together = true
	if p, err = New(set, nil, options); err != nil {
		t.Fatal(err)
	}
	if after := p.Links(p.Specs[0]).After; len(after) != 1 || after[0].Spec != p.Specs[1] {
		t.Errorf("run together, web must wait for the one pod of api: %+v", after)
	}
}

func TestChoosingWorkloads(t *testing.T) {
	set := manifest.Parse("in", []byte(workload("a", "")+workload("b", "")+workload("c", "")+statefulDB))
	for want, options := range map[string]Options{
		"c a":   {Workloads: []string{"c", "a", "deployment/c"}},
		"a b c": {All: true},
		"c":     {All: true, Except: []string{"a"}, Without: []string{"b"}},
		"":      {All: true, Except: []string{"a", "b", "c"}},
	} {
		p, err := New(set, nil, options)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, spec := range p.Specs {
			got = append(got, spec.Workload.Name)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%+v: got %v, want %s", options, got, want)
		}
	}
}

func hook(name, events, weight, container string) string {
	return fmt.Sprintf(`---
{apiVersion: batch/v1, kind: Job, metadata: {name: %s, annotations: {helm.sh/hook: %q, helm.sh/hook-weight: %q}},
 spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: x, %s}]}}}}
`, name, events, weight, container)
}

func TestHooksRunInHelmsOrder(t *testing.T) {
	input := served("web", "") + served("db", "") + hook("a", "pre-install", "10", "") +
		hook("c", "pre-install,pre-upgrade", "2", uses("db")) + hook("b", "pre-install", "2", "") +
		hook("late-x7k2p", "post-install", "0", "") + hook("check", "test", "0", "")
	for want, options := range map[string]Options{
		"b c<b<db a<b<c": {},
		"b a<b":          {Without: []string{"c"}},
		"":               {Mode: Local},
		"late-x7k2p<b b": {With: []string{"late-plo0f"}, Without: []string{"a", "c"}},
		"late-x7k2p":     {With: []string{"late"}, Mode: Local},
	} {
		options.Workloads = []string{"web"}
		p, err := New(manifest.Parse("in", []byte(input)), nil, options)
		if err != nil {
			t.Fatal(err)
		}
		if got := describe(p); got != want {
			t.Errorf("%+v: got %s, want %s", options, got, want)
		}
	}
}

func TestAPodHasItsOwnNames(t *testing.T) {
	input := strings.Replace(statefulDB, "serviceName:", "ordinals: {start: 1}, serviceName:", 1) +
		service("dbs", "db", "clusterIP: None")
	p, err := New(manifest.Parse("in", []byte(input)), nil, Options{})
	if err != nil {
		t.Fatal(err)
	}
	var hosts []string
	for _, r := range p.Links(p.Specs[0]).Own {
		hosts = append(hosts, p.Hosts(p.Specs[0], r)...)
	}
	for _, want := range []string{"dbs", "db-1.dbs", "db-1.dbs.default.svc.cluster.local."} {
		if !slices.Contains(hosts, want) {
			t.Errorf("%s is not among %v", want, hosts)
		}
	}
}
