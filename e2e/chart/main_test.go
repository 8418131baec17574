//go:build e2e

// Package chart_test holds charts as input, and fixes to their values, against
// real versions of Helm.
package chart_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"

	"github.com/sonde/sonde/internal/source"
)

// eachHelm runs the test with each program in the path list SONDE_HELM, or else
// with the helm on the PATH.
func eachHelm(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	programs := filepath.SplitList(os.Getenv("SONDE_HELM"))
	if len(programs) == 0 {
		program, err := exec.LookPath("helm")
		if err != nil {
			t.Fatal("install helm, or set SONDE_HELM")
		}
		programs = []string{program}
	}
	for _, program := range programs {
		version, _, _ := strings.Cut(run(t, program, "version", "--short"), ".")
		t.Run(version, func(t *testing.T) {
			t.Setenv("PATH", filepath.Dir(program)+string(filepath.ListSeparator)+os.Getenv("PATH"))
			test(t)
		})
	}
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, &stderr)
	}
	return string(out)
}

// enter makes a new working folder with the files of a txtar archive.
func enter(t *testing.T, archive string) {
	t.Helper()
	t.Chdir(t.TempDir())
	files, err := txtar.FS(txtar.Parse([]byte(archive)))
	if err == nil {
		err = os.CopyFS(".", files)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, options source.Options, paths ...string) *source.Input {
	t.Helper()
	in := source.Read(t.Context(), paths, nil, options)
	if len(in.Errors) > 0 {
		t.Fatal(in.Errors)
	}
	return in
}

func content(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// chart returns the archive of a chart in dir with one Pod, whose container ends
// with the given lines of template. They start on line 8 of templates/pod.yaml.
func chart(dir, lines, values string) string {
	return "-- " + dir + "/Chart.yaml --\n{apiVersion: v2, name: " + filepath.Base(dir) + ", version: 1.0.0}\n" +
		"-- " + dir + "/values.yaml --\n" + values +
		"-- " + dir + `/templates/pod.yaml --
apiVersion: v1
kind: Pod
metadata: {name: {{ .Release.Name }}-{{ .Chart.Name }}, labels: {app: web}}
spec:
  containers:
  - name: app
    image: app
` + lines
}

// Ways in which charts write probes.
const (
	blocks = `    {{- range list "startupProbe" "livenessProbe" "lifecycle" }}
    {{- if index $.Values . }}
    {{ . }}: {{- toYaml (index $.Values .) | nindent 6 }}
    {{- end }}
    {{- end }}
`
	fixedLiveness = "    livenessProbe:\n      httpGet: {path: /livez, port: 80}\n"
	liveness      = "livenessProbe:\n  httpGet: {path: /livez, port: 80}\n"
)
