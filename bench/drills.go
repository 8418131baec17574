//go:build linux

package main

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

const drillImage = "sonde-bench-drills:1"

// drillManifests is a sound app whose probes have the default timings, and its
// dependency. The verbs are the app's command and its environment.
const drillManifests = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: web
        image: ` + drillImage + `
        command: [%s]
        env: [%s]
        livenessProbe: {httpGet: {path: /livez, port: 8080}}
        readinessProbe: {httpGet: {path: /readyz, port: 8080}}
        lifecycle: {preStop: {sleep: {seconds: 5}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: store}
spec:
  template:
    metadata: {labels: {app: store}}
    spec:
      containers:
      - {name: store, image: '` + drillImage + `', command: [/dependency, store], readinessProbe: {tcpSocket: {port: 7070}}}
---
{apiVersion: v1, kind: Service, metadata: {name: store}, spec: {selector: {app: store}, ports: [{port: 7070}]}}
`

// drillTimes times whole runs of sonde test. It needs a Docker engine.
func (l *lab) drillTimes() error {
	if err := l.goTool([]string{"CGO_ENABLED=0"}, "install", module+"/examples/app", module+"/examples/dependency"); err != nil {
		return err
	}
	if err := l.importPrograms(drillImage, "app", "dependency"); err != nil {
		return err
	}
	defer func() { _ = exec.Command("docker", "rmi", drillImage).Run() }() // a leftover image does no harm
	slowStart, err := os.ReadFile("examples/slow-start.yaml")
	if err != nil {
		return fmt.Errorf("run this from the repository's root: %w", err)
	}
	heading("Wall time of sonde test")
	for _, run := range []struct {
		name, manifests, want string
		limit                 time.Duration
		args                  []string
	}{
		{"the README's example", string(slowStart), "fail pass pass skipped pass skipped skipped", time.Minute, []string{"--local"}},
		{"a sound app", fmt.Sprintf(drillManifests, "/app", ""), "pass pass pass skipped pass pass skipped", 90 * time.Second, []string{"--workload", "web"}},
		{"with a dependency", fmt.Sprintf(drillManifests, "/dependency, web", "{name: STORE_URL, value: 'http://store:7070'}"),
			"pass pass pass pass pass pass skipped", 70 * time.Second, []string{"--workload", "web"}},
	} {
		cmd := exec.CommandContext(l.ctx, l.path("sonde"), append([]string{"test", "-", "-o", "json"}, run.args...)...)
		var stderr bytes.Buffer
		cmd.Dir, cmd.Stdin, cmd.Stderr = l.dir, strings.NewReader(run.manifests), &stderr
		began := time.Now()
		out, _ := cmd.Output() // the outcomes say more than the exit code
		took := time.Since(began)
		if got := outcomesOf(out); got != run.want {
			return fmt.Errorf("%s: got %q, want %q\n%s", run.name, got, run.want, &stderr)
		}
		row(run.name, "%.0f s", took.Seconds())
		l.target(took < run.limit, "under %.0f s", run.limit.Seconds())
	}
	return nil
}

func outcomesOf(report []byte) string {
	var parsed struct{ Drills []struct{ Outcome string } }
	_ = json.Unmarshal(report, &parsed) // a report that does not parse has no outcomes
	var outcomes []string
	for _, d := range parsed.Drills {
		outcomes = append(outcomes, d.Outcome)
	}
	return strings.Join(outcomes, " ")
}

// importPrograms makes an image of static programs that the benchmark has built.
func (l *lab) importPrograms(image string, names ...string) error {
	var layer bytes.Buffer
	archive := tar.NewWriter(&layer)
	for _, name := range names {
		program, err := os.ReadFile(l.path(name))
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(program))})
		}
		if err == nil {
			_, err = archive.Write(program)
		}
		if err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	cmd := exec.CommandContext(l.ctx, "docker", "import", "-", image)
	cmd.Stdin = &layer
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}
