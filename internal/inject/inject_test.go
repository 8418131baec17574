package inject

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	kyaml "sigs.k8s.io/yaml"
	flow "sigs.k8s.io/yaml/kyaml"

	"github.com/sonde/sonde/internal/relay"
	"github.com/sonde/sonde/manifest"
)

var (
	needed     = Options{Image: "sondelet:1"}
	everything = Options{Image: "sondelet:1", All: true, Hooks: true}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func testdata(name string) string { return string(must(os.ReadFile("testdata/" + name))) }

// podWith returns a Pod whose one container has these lines.
func podWith(lines string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata:\n  name: p\nspec:\n  containers:\n  - name: web\n    image: web:1\n    " +
		strings.ReplaceAll(lines, "\n", "\n    ") + "\n"
}

const h2c = "readinessProbe:\n  httpGet:\n    path: /up\n    port: 80\n    protocol: HTTP2"

func injected(t *testing.T, text string, o Options) string {
	t.Helper()
	result, err := Inject("in.yaml", []byte(text), o)
	if err != nil {
		t.Fatalf("%v\nin\n%s", err, text)
	}
	return string(result.Text)
}

func undone(t *testing.T, text string) string {
	t.Helper()
	result, err := Undo("in.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\nin\n%s", err, text)
	}
	return string(result.Text)
}

// roundTrip injects, and checks that injecting again changes nothing and that undo gives text back.
func roundTrip(t *testing.T, text string, o Options) string {
	t.Helper()
	once := injected(t, text, o)
	if twice := injected(t, once, needed); twice != once {
		t.Errorf("injecting twice changed\n%s\nto\n%s", once, twice)
	}
	if back := undone(t, once); back != text {
		t.Errorf("undoing\n%s\ngave\n%s\nwant\n%s", once, back, text)
	}
	return once
}

func specOf(t *testing.T, text string) *corev1.PodSpec {
	t.Helper()
	set := manifest.Parse("out.yaml", []byte(text))
	if len(set.Errors) > 0 || len(set.Workloads[0].Problems)+len(set.Workloads[0].Warnings) > 0 {
		t.Fatalf("%v %v\nin\n%s", set.Errors, set.Workloads, text)
	}
	return &set.Workloads[0].Pod.Spec
}

// stored returns the configuration that the kubelet would hand to the relay.
func stored(t *testing.T, text string) string {
	t.Helper()
	for _, variable := range specOf(t, text).InitContainers[0].Env {
		if variable.Name == relay.EnvProbers {
			return must(relay.ParseConfig(manifest.Expand(variable.Value, func(string) (string, bool) { return "EXPANDED", true }))).String()
		}
	}
	t.Fatalf("the first init container is no relay:\n%s", text)
	return ""
}

// testdata/injected-v1.yaml is what the first release wrote. Never change it:
// people keep such files, and every later release must read them.
func TestFirstStoredFormat(t *testing.T) {
	v1 := testdata("injected-v1.yaml")
	if got := undone(t, v1); got != testdata("original.yaml") {
		t.Errorf("undo gave\n%s", got)
	}
	// Injecting again gives the relay's container today's probes.
	if got := injected(t, v1, everything); got != testdata("injected.yaml") {
		t.Errorf("injecting again gave\n%s", got)
	}
	const web = `{"httpGet":{"path":"/healthz?price=$(PRICE)","port":8080,"httpHeaders":[{"name":"Host","value":"shop.example"}],"protocol":"HTTP2"},"timeoutSeconds":2}`
	want := `{"/app-health/cart/readyz":{"grpc":{"port":9000,"service":"shop.Cart","mode":"TLS"},"timeoutSeconds":1},` +
		`"/app-health/cart/startupz":{"tcpSocket":{"port":9000},"timeoutSeconds":1},"/app-health/web/livez":` + web + `,"/app-health/web/readyz":` + web +
		`,"/app-lifecycle/web/prestopz":{"httpGet":{"path":"/drain","port":8443,"scheme":"HTTPS"}}}`
	if got := stored(t, v1); got != want {
		t.Errorf("the relay reads\n%s\nwant\n%s", got, want)
	}
}

// The first release stored port 0 for a port that was still a placeholder.
func TestUndoOfStoredPortZero(t *testing.T) {
	if got := undone(t, testdata("injected-v1-port-0.yaml")); got != testdata("unfilled-port.yaml") {
		t.Errorf("undo gave\n%s", got)
	}
}

// Istio sends these probes through a proxy that may start only after the init containers.
func TestRelayDoesNotDependOnAMeshProxy(t *testing.T) {
	c := specOf(t, injected(t, podWith(h2c), needed)).InitContainers[0]
	if c.StartupProbe != nil || c.Lifecycle != nil || c.LivenessProbe.InitialDelaySeconds < 600 {
		t.Errorf("got %+v", c)
	}
}

func TestOriginal(t *testing.T) {
	podOf := func(name string) *corev1.Pod { return manifest.Parse(name, []byte(testdata(name))).Workloads[0].Pod }
	want := podOf("original.yaml")
	if got, relayed := Original(want); got != want || relayed != nil {
		t.Errorf("a pod without a relay gave %v", relayed)
	}
	for _, name := range []string{"injected-v1.yaml", "injected.yaml"} {
		pod := podOf(name)
		got, relayed := Original(pod)
		if !reflect.DeepEqual(got.Spec.Containers, want.Spec.Containers) || !reflect.DeepEqual(pod, podOf(name)) {
			t.Errorf("%s: got\n%s", name, must(kyaml.Marshal(got.Spec.Containers)))
		}
		const paths = "[containers[0].livenessProbe containers[0].readinessProbe containers[0].lifecycle.preStop containers[1].startupProbe containers[1].readinessProbe]"
		if fmt.Sprint(relayed) != paths {
			t.Errorf("%s: relayed %v", name, relayed)
		}
	}
}

// If what inject writes is meant to change, keep a copy of the released file, as with v1.
func TestWhatIsWritten(t *testing.T) {
	if got := roundTrip(t, testdata("original.yaml"), everything); got != testdata("injected.yaml") {
		t.Errorf("got\n%s", got)
	}
}

func TestEveryWayOfSaving(t *testing.T) {
	original := testdata("original.yaml")
	compact := must(kyaml.YAMLToJSON([]byte(original)))
	var indented, kyamlText bytes.Buffer
	if json.Indent(&indented, compact, "", "\t") != nil || (&flow.Encoder{}).FromYAML(bytes.NewReader(compact), &kyamlText) != nil {
		t.Fatal("cannot convert")
	}
	crlf := strings.ReplaceAll(original, "\n", "\r\n")
	sorted := string(must(kyaml.JSONToYAML(compact)))
	want := specOf(t, testdata("injected-v1.yaml"))
	for name, text := range map[string]string{
		"CRLF and BOM":     "\ufeff" + crlf,
		"UTF-16":           must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)),
		"no final newline": strings.TrimSpace(original),
		"kubectl's order":  sorted,
		"documents":        "---\n" + original + "---\n# none\n---\nkind: Service\n---\n" + sorted + "...\n",
		"JSON":             indented.String(),
		"JSON stream":      string(compact) + "\n" + string(compact),
		"KYAML":            kyamlText.String(),
		"List":             "kind: List\nitems:\n" + strings.Repeat("- "+strings.ReplaceAll(strings.TrimSpace(sorted), "\n", "\n  ")+"\n", 2),
		"JSON List":        fmt.Sprintf(`{"kind":"List","items":[%s,%[1]s]}`, compact),
	} {
		t.Run(name, func(t *testing.T) {
			out := roundTrip(t, text, everything)
			for _, w := range manifest.Parse(name, []byte(out)).Workloads {
				if !reflect.DeepEqual(w.Pod.Spec.Containers, want.Containers) || w.Pod.Spec.InitContainers[0].Env[0] != want.InitContainers[0].Env[0] {
					t.Errorf("got\n%s", out)
				}
			}
		})
	}
	if got := injected(t, crlf, everything); got != strings.ReplaceAll(testdata("injected.yaml"), "\n", "\r\n") {
		t.Errorf("line ends changed what is stored:\n%s", got)
	}
}

func TestUndoGivesEverySpellingBack(t *testing.T) {
	for _, text := range []string{
		podWith(h2c),
		podWith(h2c + " # alpha\n    # below\n# between\nlivenessProbe: {grpc: {mode: TLS, port: 0x50, service: ''}}"),
		podWith("readinessProbe:\n  httpGet:\n    port: 80\n\n# far left\n    protocol: 'HTTP2'\n\nargs: [x]"),
		podWith("readinessProbe:\n  httpGet: {path: '', port: 80, scheme: ~, protocol: HTTP2, httpHeaders: []}"),
		podWith("readinessProbe:\n  httpGet: null\n  \"grpc\":\n    service: null\n    mode: TLS\n    port: 80"),
		podWith("readinessProbe:\n  httpGet:\n    protocol: HTTP2\n    port: 80\n    path: >-\n      /a$$b$(C)$"),
		podWith("livenessProbe: &p\n  grpc: {port: 80, mode: TLS}\nreadinessProbe:\n  <<: *p\n  periodSeconds: 5 # often\nstartupProbe: *p"),
		podWith("startupProbe:\n  httpGet: &get\n    port: &port 80\n    protocol: &h2 HTTP2\nreadinessProbe:\n  httpGet: *get\nlivenessProbe:\n  httpGet: {port: *port, protocol: *h2}"),
		podWith("livenessProbe: &p\n  grpc: {port: 80, mode: TLS}") + "  - name: second\n    livenessProbe: *p\n",
		podWith(h2c) + "  initContainers: []\n",
		podWith(h2c) + "  initContainers: # none\n  volumes: ~\n",
		podWith(h2c) + "  initContainers:\n  # first\n  - {name: migrate, image: m}\n",
		podWith(h2c) + "  initContainers: [{name: migrate, image: m}]\n",
		strings.TrimSpace(podWith(h2c + "\nargs:\n- |\n  text")),
	} {
		out := roundTrip(t, text, needed)
		left := must(json.Marshal(specOf(t, out).Containers))
		if bytes.Contains(left, []byte("HTTP2")) || bytes.Contains(left, []byte("TLS")) || !strings.Contains(stored(t, out), `"port":80`) {
			t.Errorf("got\n%s", out)
		}
	}
}

func TestOrdinaryProbesNeedNoRecord(t *testing.T) {
	if out := injected(t, podWith(h2c+"\nlivenessProbe:\n  grpc:\n    port: 90 # admin\n    mode: TLS"), needed); strings.Contains(out, envUndo) || !strings.Contains(out, "port: 15099 # admin") {
		t.Errorf("got\n%s", out)
	}
}

func TestWhatIsRewritten(t *testing.T) {
	text := podWith(h2c+"\nlivenessProbe: {tcpSocket: {port: 81}}\nstartupProbe: {exec: {command: [x]}}\n"+
		"lifecycle: {postStart: {httpGet: {port: 82, protocol: HTTP2}}, preStop: {sleep: {seconds: 1}}}") +
		"  initContainers:\n  - {name: migrate, image: m}\n  - {name: proxy, restartPolicy: Always, startupProbe: {grpc: {port: 83}}}\n"
	const ready = `"/app-health/web/readyz":{"httpGet":{"path":"/up","port":80,"protocol":"HTTP2"},"timeoutSeconds":1}`
	for o, want := range map[Options]string{
		needed:                    `{` + ready + `}`,
		{Image: "i", Hooks: true}: `{` + ready + `,"/app-lifecycle/web/poststartz":{"httpGet":{"port":82,"protocol":"HTTP2"}}}`,
		{Image: "i", All: true}: `{"/app-health/proxy/startupz":{"grpc":{"port":83,"service":null},"timeoutSeconds":1},` +
			`"/app-health/web/livez":{"tcpSocket":{"port":81},"timeoutSeconds":1},` + ready + `}`,
	} {
		out := injected(t, text, o)
		if got := stored(t, out); got != want || undone(t, out) != text || strings.Count(out, "15099") != 2+strings.Count(want, `"/app-`) {
			t.Errorf("%+v stored\n%s\nwant\n%s\nin\n%s", o, got, want, out)
		}
	}
	if plain := podWith("livenessProbe: {httpGet: {port: 81, protocol: HTTP1}}"); injected(t, plain, needed) != plain {
		t.Error("a pod that needs no relay was changed")
	}
}

func TestEditsWinOverWhatIsStored(t *testing.T) {
	once := injected(t, podWith("ports: [{name: h, containerPort: 80}]\n"+strings.Replace(h2c, "80", "h", 1)), needed)
	const rewritten = "httpGet:\n        path: /app-health/web/readyz\n        port: 15099\n"
	entry := func(kind, text string) string { return `"/app-health/web/` + kind + `":` + text }
	unchanged := entry("readyz", `{"httpGet":{"path":"/up","port":80,"protocol":"HTTP2"},"timeoutSeconds":1}`)
	changed := func(from, to string) string { return strings.Replace(unchanged, from, to, 1) }
	for name, tt := range map[string]struct{ from, to, want, undone string }{
		"whole probe": {rewritten, "grpc: {port: 90, mode: TLS}\n", entry("readyz", `{"grpc":{"port":90,"service":null,"mode":"TLS"},"timeoutSeconds":1}`), "grpc: {port: 90, mode: TLS}"},
		"path":        {"path: /app-health/web/readyz", "path: /new", changed("/up", "/new"), "path: /new\n        port: h\n"},
		"port":        {"readyz\n        port: 15099", "readyz\n        port: 81", changed("80", "81"), "path: /up\n        port: 81\n"},
		"named port":  {"containerPort: 80", "containerPort: 82", changed("80", "82"), "port: h\n"},
		"timeout":     {rewritten, rewritten + "      timeoutSeconds: 7\n", changed(":1}", ":7}"), "timeoutSeconds: 7"},
		"scheme":      {rewritten, rewritten + "        scheme: HTTPS\n", changed(`"protocol":"HTTP2"`, `"scheme":"HTTPS"`), "scheme: HTTPS"},
		"headers":     {rewritten, rewritten + "        httpHeaders: [{name: A, value: b}]\n", changed(`"protocol"`, `"httpHeaders":[{"name":"A","value":"b"}],"protocol"`), "value: b"},
		"container":   {"- name: web", "- name: api", changed("web", "api"), "path: /up\n        port: h\n"},
		"copied":      {rewritten, rewritten + "    livenessProbe:\n      " + rewritten, changed("readyz", "livez") + "," + unchanged, "livenessProbe:\n      httpGet:\n        path: /up"},
		"new probe":   {rewritten, rewritten + "    startupProbe: {grpc: {port: 9, mode: TLS}}\n", unchanged + "," + entry("startupz", `{"grpc":{"port":9,"service":null,"mode":"TLS"},"timeoutSeconds":1}`), "{grpc: {port: 9, mode: TLS}}"},
		"resources":   {"cpu: 10m", "cpu: 20m", unchanged, "path: /up"},
	} {
		t.Run(name, func(t *testing.T) {
			edited := strings.Replace(once, tt.from, tt.to, 1)
			again := injected(t, edited, needed)
			get := specOf(t, again).Containers[0].ReadinessProbe.HTTPGet
			if got := stored(t, again); got != "{"+tt.want+"}" || !strings.Contains(got, get.Path) || get.Port.IntVal != relay.DefaultPort || get.Scheme != "HTTP" {
				t.Errorf("stored %s\nwant   {%s}\nin\n%s", got, tt.want, again)
			}
			if edited == once || injected(t, again, needed) != again || (name == "resources" && again != edited) {
				t.Errorf("got\n%s", again)
			}
			for _, text := range []string{edited, again} {
				if back := undone(t, text); !strings.Contains(back, tt.undone) || strings.Contains(back, "15099") {
					t.Errorf("undo gave\n%s", back)
				}
			}
		})
	}
	if out := injected(t, strings.Replace(once, rewritten, "tcpSocket: {port: 80}\n", 1), needed); strings.Contains(out, "initContainers") {
		t.Errorf("the relay outlived its last route:\n%s", out)
	}
}

// The API server fills in defaults and sorts the keys.
func TestManifestReadBackFromACluster(t *testing.T) {
	original := testdata("original.yaml")
	text := string(must(kyaml.Marshal(&corev1.Pod{Spec: *specOf(t, injected(t, original, everything))})))
	text = "apiVersion: v1\nkind: Pod\n" + text
	again := injected(t, text, needed)
	if !reflect.DeepEqual(specOf(t, again).Containers, specOf(t, text).Containers) || injected(t, again, needed) != again {
		t.Errorf("got\n%s", again)
	}
	if back := undone(t, text); !reflect.DeepEqual(specOf(t, back), specOf(t, original)) {
		t.Errorf("undo gave\n%s", back)
	}
}

func TestRelayPortAndImageCanChange(t *testing.T) {
	text := podWith(h2c)
	moved := Options{Image: "other:2", Port: 15100}
	out := injected(t, injected(t, text, needed), moved)
	if out != injected(t, text, moved) || strings.Contains(out, "15099") || !strings.Contains(out, "- --listen=:15100") {
		t.Errorf("got\n%s", out)
	}
	if injected(t, out, Options{Image: "other:2"}) != out || undone(t, out) != text {
		t.Errorf("the port was forgotten in\n%s", out)
	}
}

func TestRelayStartsBeforeTheSidecarsThatNeedIt(t *testing.T) {
	const sidecar = "  - {name: proxy, restartPolicy: Always, startupProbe: {grpc: {port: 83, mode: TLS}}}\n"
	out := injected(t, strings.Replace(injected(t, podWith(h2c), needed), "  initContainers:\n", "  initContainers:\n"+sidecar, 1), needed)
	if !strings.Contains(stored(t, out), "/app-health/proxy/startupz") || !strings.Contains(undone(t, out), sidecar) {
		t.Errorf("got\n%s", out)
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		podWith(h2c + "\nlivenessProbe: {httpGet: {host: db, port: 81}}"):   `in.yaml:14:5: livenessProbe is left as it is: it has the host "db"`,
		podWith(h2c + "\nlivenessProbe: {tcpSocket: {host: db, port: 81}}"): `in.yaml:14:5: livenessProbe is left as it is: it has the host "db"`,
		podWith(h2c) + "  hostNetwork: true\n":                              "in.yaml:14:3: with hostNetwork the relay takes port 15099 of the node",
	} {
		result := must(Inject("in.yaml", []byte(text), everything))
		if len(result.Warnings) != 1 || !strings.HasPrefix(result.Warnings[0].Error(), want) || strings.Contains(string(result.Text), "web/livez") {
			t.Errorf("got %v, want %s", result.Warnings, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	once := injected(t, podWith(strings.Replace(h2c, "HTTP2", "HTTP2 # alpha", 1)), needed)
	for text, want := range map[string]string{
		podWith(strings.Replace(h2c, "80", "htpp", 1)) + "  - {name: b, ports: [{name: htpp, containerPort: 1}]}\n": `in.yaml:12:9: readinessProbe: container "web" has no port named "htpp"`,

		podWith(strings.Replace(h2c, "80", "15099", 1)):                                            "readinessProbe has port 15099, on which the relay would listen",
		podWith(h2c + "\nlivenessProbe: {tcpSocket: {port: 15099}}"):                               "livenessProbe has port 15099",
		podWith(h2c + "\nports: [{containerPort: 15099}]"):                                         `container "web" has port 15099`,
		podWith(strings.Replace(h2c, "protocol", "proto", 1)):                                      "unknown field",
		podWith(strings.Replace(h2c, "HTTP2", "h2c", 1)):                                           "Unsupported value",
		testdata("unfilled-port.yaml"):                                                             `in.yaml:10:7: livenessProbe of container "app" uses the port "http", whose containerPort is not a number`,
		podWith("ports: [{name: h, containerPort: 70000}]\n" + strings.Replace(h2c, "80", "h", 1)): "whose containerPort is not a number",
		podWith(h2c) + "  - {name: sonde-relay}\n":                                                 "this container is not a relay",
		podWith(h2c) + "  - {name: web}\n":                                                         `two containers are named "web"`,
		podWith(h2c) + "  - {name: a/b}\n":                                                         "cannot be used in a URL path",
		podWith(h2c) + "  os: {name: windows}\n":                                                   "the relay runs only on Linux",
		podWith(h2c) + "---\n: [":                                                                  "not valid YAML",

		strings.Replace(podWith(h2c), "- name", "- &c\n    name", 1) + "  - {<<: *c, name: b}\n":               "shared with other places through the anchor &c",
		strings.Replace(podWith(h2c), "v1\nkind: Pod", "serving.knative.dev/v1\nkind: Service", 1):             "needs the relay, but Knative",
		"kind: Task\nspec:\n  steps:\n  - {name: s, image: i, readinessProbe: {grpc: {port: 1, mode: TLS}}}\n": "outside a pod spec",
		strings.Replace(once, "path: /app-health/web/readyz", "path: /app-health/gone/readyz", 1):              "the relay, which has no route for its path",
		strings.Replace(once, `"timeoutSeconds":1`, `"version":2`, 1):                                          "it has version 2",
		strings.Replace(once, `{"version":1`, `{"version":2`, 1):                                               "SONDE_UNDO is damaged, or from a later release",
	} {
		if result, err := Inject("in.yaml", []byte(text), needed); result != nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s, for\n%s", err, want, text)
		}
	}
}

func TestProbeOfTheRelaysOwnReadinessIsLeftAlone(t *testing.T) {
	text := injected(t, podWith(h2c), needed) + "  - {name: b, readinessProbe: {httpGet: {path: /healthz/ready, port: 15099}}}\n"
	if got := injected(t, text, everything); got != text {
		t.Errorf("got\n%s", got)
	}
	if _, err := Undo("in.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), "checks the relay itself") {
		t.Errorf("undo: %v", err)
	}
}

func BenchmarkInject(b *testing.B) {
	data := []byte(testdata("original.yaml"))
	for b.Loop() {
		must(Inject("in.yaml", data, needed))
	}
}
