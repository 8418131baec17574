package why

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/kube/kubetest"
)

func pod(namespace, app string, n int, state string) string {
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": %q, "name": "%s-1-%d", "labels": {"app": %[2]q, "pod-template-hash": "1"},
 "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "%[2]s-1", "controller": true}]}, "spec": {"containers": [{"name": "app"}]},
 "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}], "containerStatuses": [{"name": "app", %[4]s}]}}`, namespace, app, n, state)
}

const (
	healthy  = `"ready": true, "state": {"running": {}}`
	crashing = `"restartCount": 2, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 3}}`
)

type result struct {
	exit           int
	stdout, stderr string
}

func run(t *testing.T, stdin string, args ...string) result {
	t.Helper()
	var stdout, stderr strings.Builder
	streams := &cli.Streams{In: strings.NewReader(stdin), Out: &stdout, Err: &stderr}
	root := &cobra.Command{Use: "sonde"}
	root.AddCommand(New(streams))
	exit := cli.Execute(t.Context(), root, streams, append([]string{"why"}, args...))
	return result{exit, stdout.String(), stderr.String()}
}

func (r result) want(t *testing.T, exit int, phrases ...string) {
	t.Helper()
	if r.exit != exit || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(r.stdout+r.stderr, p) }) {
		t.Errorf("want exit %d and %q, got exit %d:\n%s%s", exit, phrases, r.exit, r.stdout, r.stderr)
	}
}

func useServer(t *testing.T, url string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(path, kubetest.Kubeconfig(url), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBECONFIG", path)
}

// shop has the crashing Deployment web, and that many healthy pods of api.
func shop(t *testing.T, healthyPods int) *kubetest.Server {
	t.Helper()
	server := kubetest.New()
	t.Cleanup(server.Close)
	useServer(t, server.URL)
	objects := []string{pod("other", "batch", 0, crashing)}
	for n := range healthyPods {
		objects = append(objects, pod("shop", "api", n, healthy))
	}
	for _, object := range append(objects, pod("shop", "web", 0, crashing), pod("shop", "web", 1, crashing)) {
		if err := server.Add(object); err != nil {
			t.Fatal(err)
		}
	}
	server.Handle("pods/log", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "%s no \x1b]0;title\adatabase\n", time.Now().Format(time.RFC3339Nano))
	})
	return server
}

func TestScope(t *testing.T) {
	shop(t, 1)
	run(t, "").want(t, 1, `Deployment shop/web, container "app": crash`, "web-1-0 and web-1-1 (4 restarts)", "| no ]0;titledatabase", "1 finding in 3 pods")
	run(t, "", "-A").want(t, 1, "2 findings in 4 pods")
	run(t, "", "-n", "other", "--context", "test").want(t, 1, "other/batch", "-n other --context test -o yaml")
	run(t, "", "-l", "app=api").want(t, 0, "No finding in 1 pod.")
	run(t, "", "deployments.apps/api").want(t, 0, "No finding in 1 pod.")
	run(t, "", "po/web-1-1").want(t, 1, "web-1-1 (2 restarts)")
	run(t, "", "deploy/api", "deploy/wbe").want(t, 2, `deployment/wbe has no pods in namespace "shop"`)
	run(t, "", "-n", "empty").want(t, 2, "there are no pods")
	run(t, "", "web").want(t, 2, "neither KIND/NAME nor a file")
	run(t, "", "dumps/night.yaml").want(t, 2, "neither KIND/NAME nor a file")
	run(t, "", "-A", "-n", "shop").want(t, 2, "cannot be used together")
	run(t, "", "-l", "a b").want(t, 2, `-l "a b"`)
	run(t, "", "--context", "nope").want(t, 2, `"nope"`)
}

func TestJSON(t *testing.T) {
	shop(t, 1)
	var report struct{ Findings []map[string]any }
	if err := json.Unmarshal([]byte(run(t, "", "-o", "json").stdout), &report); err != nil || len(report.Findings) != 1 {
		t.Fatalf("%v: %v", report, err)
	}
	for key, want := range map[string]string{
		"namespace": "shop", "kind": "Deployment", "workload": "web", "container": "app", "pods": "[web-1-0 web-1-1]", "restarts": "4", "cause": "crash", "suggestion": "<nil>",
	} {
		if got, ok := report.Findings[0][key]; !ok || fmt.Sprint(got) != want {
			t.Errorf("%s is %v, want %s", key, got, want)
		}
	}
	run(t, "", "-o", "json", "deploy/api").want(t, 0, `"findings": []`)
}

func TestHealthyPodsCostOnlyPages(t *testing.T) {
	requests := func(pods int) []string {
		server := shop(t, pods)
		run(t, "").want(t, 1, fmt.Sprintf("1 finding in %d pods", pods+2))
		return server.Requests()
	}
	few, many := requests(1), requests(1100)
	if len(many) != len(few)+2 {
		t.Errorf("want two more pages, got\n%q and\n%q", few, many)
	}
	for _, request := range many {
		if !strings.HasPrefix(request, "GET ") || strings.Contains(request, "secret") || strings.Contains(request, "proxy") || strings.Contains(request, "portforward") {
			t.Errorf("it sent %s", request)
		}
	}
}

func addAll(t *testing.T, server *kubetest.Server, objects ...string) {
	t.Helper()
	for _, object := range objects {
		if err := server.Add(object); err != nil {
			t.Fatal(err)
		}
	}
}

func TestSixtyWorkloadsBehindOneCauseFitOnAScreen(t *testing.T) {
	server := shop(t, 1)
	addAll(t, server, "{kind: Service, metadata: {namespace: data, name: db}, spec: {selector: {app: db}}}",
		"{kind: Deployment, metadata: {namespace: data, name: db}, spec: {replicas: 0, template: {metadata: {labels: {app: db}}}}}",
		"{kind: ConfigMap, metadata: {namespace: shop, name: c}, data: {DB: db.data.svc}}")
	for n := range 60 {
		addAll(t, server, strings.Replace(pod("shop", fmt.Sprint("client", n), 0, crashing),
			`[{"name": "app"}]`, `[{"name": "app", "envFrom": [{"configMapRef": {"name": "c"}}]}]`, 1))
	}
	r := run(t, "")
	r.want(t, 1, "shop/client59", `Deployment shop/web, container "app": crash`)
	if !strings.HasPrefix(r.stdout,
		"2 findings in 63 pods. Worst: dependency-down at Service data/db, which affects 60 workloads.\n") ||
		strings.Count(r.stdout, "\n") > 24 {
		t.Errorf("got:\n%s", r.stdout)
	}
	run(t, "", "deploy/client7").want(t, 1, "1 finding in 1 pod.", "Service data/db: dependency-down")
	run(t, "", "-A", "svc/db").want(t, 1, "1 finding", "Service data/db: dependency-down")
	run(t, "", "-n", "data", "deploy/db").want(t, 0, "No finding")
	run(t, "", "svc/nope").want(t, 2, "found no service/nope")
}

func TestImpersonation(t *testing.T) {
	shop(t, 0).Handle("pods/log", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, time.Now().Format(time.RFC3339), r.Header.Get("Impersonate-User"),
			r.Header.Get("Impersonate-Group"))
	})
	run(t, "", "--as", "jo", "--as-group", "ops").want(t, 1, "| jo ops", "-n shop --as jo --as-group ops -o yaml")
}

func TestNoPassWithoutTheRightToSee(t *testing.T) {
	for _, resource := range []string{"services", "poddisruptionbudgets", "statefulsets"} {
		shop(t, 1).Handle(resource, kubetest.Status(http.StatusForbidden, "forbidden"))
		run(t, "", "deploy/api").want(t, 2, "you may not list "+resource)
		run(t, "").want(t, 1, "shop/web")
	}
}

func TestMissingPermissions(t *testing.T) {
	server := shop(t, 1)
	for _, resource := range []string{"events", "replicasets", "pods/log"} {
		server.Handle(resource, kubetest.Status(http.StatusForbidden, "forbidden"))
	}
	run(t, "").want(t, 1, "shop/web", `you may not list events in namespace "shop"`, "you may not get replicasets.apps", "you may not get pods/log")
	run(t, "", "deploy/api").want(t, 2, "without events")
	server.Handle("pods", kubetest.Status(http.StatusForbidden, "forbidden"))
	run(t, "", "-A").want(t, 2, "you may not list pods in all namespaces", "-n")
}

func TestServerFaults(t *testing.T) {
	server := shop(t, 1)
	var calls atomic.Int32
	server.Handle("events", func(w http.ResponseWriter, r *http.Request) {
		if calls.Add(1) > 1 {
			fmt.Fprint(w, `{"items": []}`)
			return
		}
		w.Header().Set("Retry-After", "0")
		kubetest.Status(http.StatusTooManyRequests, "busy")(w, r)
	})
	run(t, "", "deploy/api").want(t, 0)
	for want, handler := range map[string]http.HandlerFunc{
		"does not accept your credentials": kubetest.Status(http.StatusUnauthorized, "Unauthorized"),
		"answers 500: etcd is down":        kubetest.Status(http.StatusInternalServerError, "etcd is down"),
		"answers 302":                      http.RedirectHandler("/login", http.StatusFound).ServeHTTP,
		"not from a Kubernetes API server": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
		"cut short":                        func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"items": [`) },
	} {
		server.Handle("pods", handler)
		run(t, "").want(t, 2, want)
	}
	server.Close()
	run(t, "").want(t, 2, "cannot reach the cluster at "+server.URL)
}

func TestSavedLists(t *testing.T) {
	web := pod("shop", "web", 0, crashing)
	list := "apiVersion: v1\nkind: List\nitems:\n- " + web + "\n- {apiVersion: events.k8s.io/v1, kind: Event, reason: BackOff}\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(list, "\n", "\r\n"))
	for _, saved := range []string{
		list, utf16, "\ufeff" + list, list + "---\n# again\n---\n" + list, web + web,
		`{"apiVersion": "v1", "kind": "PodList", "items": [` + strings.Replace(web, `"apiVersion": "v1", "kind": "Pod",`, "", 1) + "]}",
	} {
		run(t, saved, "-").want(t, 1, "shop/web", "1 finding in 1 pod.")
	}
	run(t, web, "-").want(t, 1, "holds no events")
	run(t, list, "-", "-n", "other").want(t, 2, "there are no pods")
	run(t, list, "-", "--probe").want(t, 2, "--probe needs a cluster")
	run(t, "", "-").want(t, 2, "no pod with a status")
	run(t, "{apiVersion: v1, kind: Pod, metadata: {name: manifest}}", "-").want(t, 2, "sonde lint")
	run(t, "NAME READY STATUS\nweb 0/1 Running", "-").want(t, 2, "not a Kubernetes object", "-o yaml")
	run(t, "a: b\n c: d", "-").want(t, 2, "standard input", "line 2")
}

func TestADamagedListIsRefused(t *testing.T) {
	item := func(app, state string) string {
		data, err := yaml.JSONToYAML([]byte("[" + pod("shop", app, 0, state) + "]"))
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	web, before, after := item("web", crashing), "apiVersion: v1\nitems:\n"+item("api", healthy), "kind: List\n"
	run(t, before+web+after, "-").want(t, 1, "shop/web")
	run(t, before+web, "-").want(t, 2, "cut short")
	withoutStatus, _, _ := strings.Cut(web, "  status:")
	for want, damaged := range map[string]string{
		`"apiVersion" comes twice`:   strings.Replace(web, "- ", "  ", 1),
		"it has no kind":             strings.Replace(web, "  kind: Pod\n", "", 1),
		`its kind is "Pd"`:           strings.Replace(web, "kind: Pod", "kind: Pd", 1),
		"no status with a phase":     withoutStatus,
		"no status of its container": strings.Replace(web, "containerStatuses", "containerStatus", 1),
		"cannot unmarshal":           strings.Replace(web, "restartCount: 2", "restartCount: x", 1),
	} {
		run(t, before+damaged+after, "-").want(t, 2, "standard input, line", want)
	}
}

func TestAFileOverTheLimitIsNotRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "big.yaml")
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 1<<40)); err != nil {
		t.Skip("the file system has no sparse files:", err)
	}
	run(t, "", path).want(t, 2, "over the limit of 256 MiB")
}

func TestSecretsStayInTheCluster(t *testing.T) {
	server := shop(t, 0)
	if err := server.Add(strings.Replace(pod("shop", "db", 0, crashing), `[{"name": "app"}]`,
		`[{"name": "app", "envFrom": [{"secretRef": {"name": "s"}}], "env": [{"name": "URL", "value": "x://u:CANARY1@h"}]}]`, 1)); err != nil {
		t.Fatal(err)
	}
	server.Handle("pods/log", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "%s CANARY1 DB_PASS=CANARY2\n", time.Now().Format(time.RFC3339Nano))
	})
	run(t, "", "deploy/db").want(t, 1, "| [hidden] DB_PASS=[hidden]\n", "kubectl get deploy,sts,svc,cm -n shop ")
}
