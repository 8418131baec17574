//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const kubeScore = "github.com/zegl/kube-score/cmd/kube-score@v1.20.0"

// lintSpeed times both linters on one generated repository, as whole processes.
func (l *lab) lintSpeed() error {
	const charts, workloadsPerChart, runs = 400, 2, 3
	heading("Lint of %d files with %d workloads (median of %d runs, in turn)", charts, charts*workloadsPerChart, runs)
	if err := errors.Join(l.release(module+"/cmd/sonde"), l.release(kubeScore), os.MkdirAll(l.path("charts"), 0o700)); err != nil {
		return err
	}
	var files []string
	for i := range charts {
		var rendered strings.Builder
		for j := range workloadsPerChart {
			rendered.WriteString(strings.ReplaceAll(renderedWorkload, "NAME", fmt.Sprintf("app-%d-%d", i, j)))
		}
		files = append(files, filepath.Join(l.path("charts"), fmt.Sprintf("chart-%d.yaml", i)))
		if err := os.WriteFile(files[i], []byte(rendered.String()), 0o600); err != nil {
			return err
		}
	}
	// Each prints a line that shows that it reached the last workload.
	last := fmt.Sprintf("app-%d-%d", charts-1, workloadsPerChart-1)
	linters := [][]string{
		{l.path("sonde"), "lint", "--config", "none", "--fail-on", "never"},
		{l.path("kube-score"), "score"},
	}
	times := make([][]time.Duration, len(linters))
	for range runs {
		for i, argv := range linters {
			began := time.Now()
			out, err := exec.CommandContext(l.ctx, argv[0], append(argv[1:], files...)...).Output()
			times[i] = append(times[i], time.Since(began))
			if !strings.Contains(string(out), last) { // kube-score exits 1 for its findings
				return errors.Join(fmt.Errorf("%s did not report %s", argv[0], last), err)
			}
		}
	}
	ours, theirs := median(times[0]).Seconds(), median(times[1]).Seconds()
	row("sonde lint", "%.2f s; kube-score %.2f s; ours is %.2f of it", ours, theirs, ours/theirs)
	l.target(ours/theirs < 0.25, "under 0.25 of kube-score")
	return nil
}

// lintReleases lints 20 and 200 HelmReleases of one chart. Each has a finding, so each
// is rendered twice.
func (l *lab) lintReleases() error {
	heading("Lint of HelmReleases, with the helm on the PATH")
	err := errors.Join(l.release(module+"/cmd/sonde"), os.MkdirAll(l.path("gitops/chart/templates"), 0o700))
	if err != nil {
		return err
	}
	template := strings.NewReplacer("NAME", "{{ .Release.Name }}", "//livez", "{{ .Values.livenessPath }}")
	var seconds, mebibytes []float64
	for _, count := range []int{20, 200} {
		var releases strings.Builder
		for i := range count {
			fmt.Fprintf(&releases, helmRelease, i)
		}
		for name, content := range map[string]string{
			"releases.yaml":            releases.String(),
			"chart/Chart.yaml":         "{apiVersion: v2, name: app, version: 1.0.0}",
			"chart/templates/app.yaml": template.Replace(renderedWorkload),
		} {
			if err := os.WriteFile(l.path("gitops/"+name), []byte(content), 0o600); err != nil {
				return err
			}
		}
		cmd, began := exec.CommandContext(l.ctx, l.path("sonde"), "lint", l.path("gitops")), time.Now()
		out, err := cmd.Output()
		if err != nil || !strings.Contains(string(out), fmt.Sprint(count, " warnings")) {
			return errors.Join(fmt.Errorf("sonde lint did not report %d warnings", count), err)
		}
		usage, _ := cmd.ProcessState.SysUsage().(*syscall.Rusage) // it is that on Linux
		seconds, mebibytes = append(seconds, time.Since(began).Seconds()), append(mebibytes, float64(usage.Maxrss)/1024)
		row(fmt.Sprint(count, " releases"), "%.1f s, with %.1f s of CPU; the largest process has %.0f MiB",
			seconds[len(seconds)-1], (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(),
			mebibytes[len(mebibytes)-1])
	}
	l.target(seconds[1] < 12*seconds[0] && mebibytes[1] < 10*mebibytes[0], "linear growth")
	return nil
}

const helmRelease = `---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: app-%d}
spec:
  chart: {spec: {chart: chart, sourceRef: {kind: GitRepository, name: own}}}
  values: {livenessPath: //livez}
`

// renderedWorkload has the size and the shape of a public chart's workload. Its
// liveness probe draws one warning.
const renderedWorkload = `---
apiVersion: v1
kind: Service
metadata:
  name: NAME
  labels:
    app.kubernetes.io/name: NAME
    app.kubernetes.io/instance: release
    app.kubernetes.io/managed-by: Helm
spec:
  type: ClusterIP
  ports:
    - name: http
      port: 80
      targetPort: http
  selector:
    app.kubernetes.io/name: NAME
    app.kubernetes.io/instance: release
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: NAME
  labels:
    app.kubernetes.io/name: NAME
    app.kubernetes.io/instance: release
    app.kubernetes.io/managed-by: Helm
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: NAME
      app.kubernetes.io/instance: release
  template:
    metadata:
      labels:
        app.kubernetes.io/name: NAME
        app.kubernetes.io/instance: release
        app.kubernetes.io/managed-by: Helm
      annotations:
        checksum/config: 5f0c1a7e9b3d4c2a8e6f1b0d7c9a3e5f2b4d6c8a0e1f3b5d7c9a2e4f6b8d0c1a
    spec:
      serviceAccountName: NAME
      securityContext:
        fsGroup: 1001
      containers:
        - name: app
          image: registry.example/NAME:1.2.3
          imagePullPolicy: IfNotPresent
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 1001
            capabilities:
              drop:
                - ALL
          args:
            - --config=/etc/app/config.yaml
            - --listen=:8080
          env:
            - name: LOG_LEVEL
              value: info
            - name: DATABASE_HOST
              value: NAME-database
            - name: DATABASE_PASSWORD
              valueFrom:
                secretKeyRef:
                  name: NAME
                  key: password
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: //livez
              port: http
            initialDelaySeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            exec:
              command:
                - sh
                - -c
                - curl --fail --max-time 2 http://localhost:8080/readyz
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 100m
              memory: 128Mi
          volumeMounts:
            - name: config
              mountPath: /etc/app
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: config
          configMap:
            name: NAME
        - name: tmp
          emptyDir: {}
`
